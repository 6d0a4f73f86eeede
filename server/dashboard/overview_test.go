package dashboard

import (
	"encoding/json/v2"
	"io/fs"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"exoc/cluster"
	"exoc/cluster/card"
	"exoc/cluster/place"
	"exoc/cluster/store"
)

func member(id, name string, links ...place.Link) cluster.Member {
	return cluster.Member{Live: true, Report: cluster.Report{Machine: place.Machine{ID: id, Name: name, Links: links}}}
}

func same[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func TestEachPairHasItsWidestLinkThatWorks(t *testing.T) {
	lost := member("d", "mini-1")
	lost.Live = false
	o := Summarize(cluster.View{Nodes: []cluster.Member{
		member("a", "mini-10",
			place.Link{To: "b", Interface: "wifi", Bandwidth: 1e7},
			place.Link{To: "b", Interface: "down", Bandwidth: 9e9, Problem: "no answer"},
			place.Link{To: "b", Interface: "cable", RDMA: "rdma0", Bandwidth: 5e9, Latency: 4 * time.Microsecond},
			place.Link{To: "d", Bandwidth: 1e7}),
		member("b", "mini-2", place.Link{To: "c", Problem: "refused"}),
		member("c", "Air", place.Link{To: "a", Address: "127.0.0.1", Bandwidth: 2e9}),
		lost,
	}}, strings.ToUpper)
	same(t, "links", []Link{
		{From: "a", To: "b", Interface: "cable", Transport: "rdma", Latency: 4000, Bandwidth: 5e9},
		{From: "c", To: "a", Transport: "local", Bandwidth: 2e9},
		{From: "b", To: "c", Transport: "tcp", Problem: "REFUSED"},
	}, o.Links)
	same(t, "problems", []Problem{{"b", "no link to Air works: REFUSED"}}, o.Problems)
	same(t, "order", "cdba", o.Nodes[0].ID+o.Nodes[1].ID+o.Nodes[2].ID+o.Nodes[3].ID)
}

func TestARanksPartIsPutInWords(t *testing.T) {
	rank := func(first, layers int, share float64) place.Rank {
		return place.Rank{FirstLayer: first, Layers: layers, Share: share}
	}
	for want, ranks := range map[string][]place.Rank{
		"all layers":                                      {rank(0, 0, 1)},
		"layers 0-6, layer 7":                             {rank(0, 7, 0.8), rank(7, 1, 0.2)},
		"75% of each layer, 25% of each layer":            {rank(0, 8, 0.75), rank(0, 8, 0.25)},
		"50% of layers 0-3, 50% of layers 0-3, no layers": {rank(0, 4, 0.3), rank(0, 4, 0.3), rank(4, 0, 0.4)},
	} {
		var parts []string
		for _, r := range PlanOf(place.Plan{Layers: 8, Ranks: ranks}, nil).Ranks {
			parts = append(parts, r.Part)
		}
		same(t, "parts", want, strings.Join(parts, ", "))
	}
}

func TestNoPathPassesUnworded(t *testing.T) {
	const path = "/secret/model"
	m := member("a", "a", place.Link{To: "b", Problem: path})
	m.Problems, m.Holdings = []string{path}, []store.Holding{{Path: path, Problem: path}}
	i := cluster.Instance{Problem: path}
	i.Plan = place.Plan{Why: []string{path}, Ranks: []place.Rank{{Files: []string{path}}}, Settings: place.Settings{Draft: path}}
	v := cluster.View{Nodes: []cluster.Member{m, member("b", "b")}, Instances: []cluster.Instance{i}}
	hide := func(string) string { return "hidden" }
	if text, err := json.Marshal([]any{Summarize(v, hide), Models(v, nil, hide)}); err != nil || strings.Contains(string(text), path) {
		t.Errorf("got %s, %v", text, err)
	}
}

func TestModelsThatAreHereComeFirstAndOnce(t *testing.T) {
	a, b := member("a", "a"), member("b", "b")
	a.Holdings = []store.Holding{{Ref: store.Ref{Name: "z/whole", ID: "1"}, Bytes: 9, Have: 4}, {Ref: store.Ref{Name: "m/part", ID: "2"}, Bytes: 9, Have: 1}}
	b.Holdings = []store.Holding{{Ref: store.Ref{Name: "z/whole", ID: "1"}, Bytes: 9, Have: 9}, {Ref: store.Ref{Name: "a/drafter", ID: "3"}, Drafter: true}}
	cards := []card.Card{{ModelID: "Z/Whole"}, {ModelID: "a/card"}, {ModelID: "a/pictures", Tasks: []string{"TextToImage"}}, {ModelID: "a/speech", Tasks: []string{"TextToSpeech"}}}
	var got []string
	for _, m := range Models(cluster.View{Self: "a", Nodes: []cluster.Member{a, b}}, cards, strings.TrimSpace) {
		got = append(got, m.Name+strings.Repeat("+", len(m.Copies)))
	}
	same(t, "models", []string{"z/whole++", "a/card", "a/pictures", "m/part+"}, got)
}

func TestThePageNeitherParsesMarkupNorLoadsFromElsewhere(t *testing.T) {
	forbidden := regexp.MustCompile(`(inner|outer|Adjacent)HTML|DOMParser|document\.write|\beval\(|(src=|href=|from |url\()"?(https?:)?//`)
	files, _ := fs.ReadDir(page, "page")
	for _, file := range files {
		content, contentType, found := File(file.Name())
		if !found || strings.HasPrefix(contentType, ";") || forbidden.Match(content) {
			t.Errorf("%s has the type %q, and %q", file.Name(), contentType, forbidden.Find(content))
		}
	}
}
