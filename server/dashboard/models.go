package dashboard

import (
	"cmp"
	"slices"
	"strings"

	"exoc/cluster"
	"exoc/cluster/card"
	"exoc/cluster/store"
)

// Model is one that a user may pick.
type Model struct {
	Name   string `json:"name"`
	Bytes  int64  `json:"bytes"`
	Copies []Copy `json:"copies"`
	Image  bool   `json:"image,omitzero"`
}

// Copy is a store.Holding with its node, and without its path.
type Copy struct {
	Node     string          `json:"node"`
	Model    string          `json:"model"`
	ID       string          `json:"id"`
	Bytes    int64           `json:"bytes"`
	Have     int64           `json:"have_bytes"`
	Foreign  bool            `json:"foreign,omitzero"`
	Download *store.Download `json:"download,omitzero"`
	Problem  string          `json:"problem,omitzero"`
}

func copyOf(node string, h store.Holding, word func(string) string) Copy {
	return Copy{node, h.Name, h.ID, h.Bytes, h.Have, h.Foreign, h.Download, word(h.Problem)}
}

// Models returns those that some node has whole, and then the other holdings and the cards. It takes word as Summarize does.
func Models(v cluster.View, cards []card.Card, word func(string) string) []Model {
	copies := map[string][]Copy{}
	for _, n := range v.Nodes {
		for _, h := range n.Holdings {
			copies[h.ID] = append(copies[h.ID], copyOf(n.Machine.ID, h, word))
		}
	}
	var whole, others []Model
	held := map[string]bool{}
	for _, h := range v.Holdings() {
		if held[strings.ToLower(h.Name)] = true; h.Drafter {
			continue
		}
		if m := (Model{h.Name, h.Bytes, copies[h.ID], h.Image}); slices.ContainsFunc(m.Copies, func(c Copy) bool { return c.Have >= c.Bytes }) {
			whole = append(whole, m)
		} else {
			others = append(others, m)
		}
	}
	for _, c := range cards {
		if (c.MakesText() || c.MakesImages()) && !held[strings.ToLower(c.ModelID)] {
			others = append(others, Model{Name: c.ModelID, Bytes: c.Size.Bytes, Image: c.MakesImages()})
		}
	}
	slices.SortFunc(others, func(a, b Model) int { return cmp.Compare(strings.ToLower(a.Name), strings.ToLower(b.Name)) })
	return append(whole, others...)
}
