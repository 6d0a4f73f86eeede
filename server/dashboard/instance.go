package dashboard

import (
	"cmp"
	"fmt"
	"slices"

	"exoc/cluster"
	"exoc/cluster/place"
	"exoc/cluster/store"
)

// Instance is a model that runs, or is meant to.
type Instance struct {
	ID    string        `json:"id"`
	Model string        `json:"model"`
	State cluster.State `json:"state"`
	Image bool          `json:"image,omitzero"`
	Plan
	// Tasks are under way. Measured is the speed of all its replies together, when it last made any.
	Tasks    int     `json:"tasks"`
	Measured float64 `json:"measured_tok_s"`
	// Problem is why it last failed, even if it has been mended since.
	Problem string `json:"problem,omitzero"`
}

// Plan is a place.Plan with no files in it.
type Plan struct {
	Ranks    []Rank   `json:"ranks"`
	Split    string   `json:"split,omitzero"`
	Quantize string   `json:"quantize,omitzero"`
	Context  int      `json:"context"`
	Decode   float64  `json:"decode_tok_s"`
	Prefill  float64  `json:"prefill_tok_s"`
	Short    bool     `json:"short,omitzero"`
	Why      []string `json:"why"`
	// Step and Pipelines are an image model's.
	Step      float64 `json:"step_s,omitzero"`
	Pipelines int     `json:"pipelines,omitzero"`
}

// Rank is one node's shard. Only an instance's has a State.
type Rank struct {
	Node string `json:"node"`
	// Part says in words what it has of the model, and Share how much that is of the weights.
	Part     string        `json:"part"`
	Share    float64       `json:"share"`
	Bytes    int64         `json:"bytes"`
	State    cluster.State `json:"state,omitzero"`
	Progress float64       `json:"progress"`
}

// PlanOf takes word as Summarize does.
func PlanOf(p place.Plan, word func(string) string) Plan {
	plan := Plan{Split: p.Settings.Split, Quantize: p.Settings.Quantize, Context: p.Context, Decode: p.Decode, Prefill: p.Prefill, Short: p.Short}
	plan.Step, plan.Pipelines = p.Step, p.Pipelines
	for at, r := range p.Ranks {
		own := p
		if half := len(p.Ranks) / 2; p.Pipelines == 2 { // each has the whole model
			own.Ranks = p.Ranks[at/half*half:][:half]
		}
		plan.Ranks = append(plan.Ranks, Rank{Node: r.Node, Part: partOf(own, r), Share: r.Share, Bytes: r.Bytes})
	}
	for _, reason := range p.Why {
		plan.Why = append(plan.Why, word(reason))
	}
	return plan
}

func partOf(p place.Plan, r place.Rank) string {
	var stage float64
	for _, other := range p.Ranks {
		if other.FirstLayer == r.FirstLayer && other.Layers == r.Layers {
			stage += other.Share
		}
	}
	layers := fmt.Sprintf("layers %d-%d", r.FirstLayer, r.FirstLayer+r.Layers-1)
	switch {
	case len(p.Ranks) == 1:
		return "all layers"
	case r.Layers == 0:
		return "no layers"
	case r.Layers == p.Layers:
		layers = "each layer"
	case r.Layers == 1:
		layers = fmt.Sprint("layer ", r.FirstLayer)
	}
	if stage > r.Share {
		return fmt.Sprintf("%.0f%% of %s", 100*r.Share/stage, layers)
	}
	return layers
}

func instanceOf(v cluster.View, i cluster.Instance, word func(string) string) Instance {
	plan := PlanOf(i.Plan, word)
	plan.Context = cmp.Or(i.Capacity.Context, plan.Context)
	for at, r := range i.Ranks {
		plan.Ranks[at].State, plan.Ranks[at].Progress, plan.Ranks[at].Bytes = r.State, r.Progress, cmp.Or(r.Bytes, plan.Ranks[at].Bytes)
	}
	image := plan.Step > 0 || slices.ContainsFunc(v.Holdings(), func(h store.Holding) bool { return h.Image && h.ID == i.Model.ID })
	return Instance{i.ID, i.Model.Name, i.State, image, plan, i.Tasks, i.Decode, word(i.Problem)}
}
