package place

import "context"

// Model is what the planner knows of a model, from its headers. It may be kept, and any goroutine may use it.
type Model struct{}

// Study reads the headers at a path, where weight files may be only heads. Settings.Draft is a mode or another such path.
func Study(ctx context.Context, path string, s Settings) (*Model, error) { panic("unwritten") }

// Terms narrow the choice.
type Terms struct {
	// Nodes, if set, are the IDs of all that must be used, as far as they are there. LeastNodes is a floor in the same way.
	Nodes      []string `json:"nodes,omitzero"`
	LeastNodes int      `json:"least_nodes,omitzero"`
	// Roomy refuses a plan sooner than shrink a default context below 32,768.
	Roomy bool `json:"-"`
	// Prefer orders machines that are otherwise as good, such as by the bytes of the model that they have.
	Prefer map[string]float64 `json:"-"`
}

// Plan is a model's place on some machines, with one rank on each.
type Plan struct {
	// Ranks are in the order of their ring.
	Ranks []Rank `json:"ranks"`
	// Settings leave nothing open for several ranks, but the transport of each link. For one they are those that were studied.
	Settings Settings `json:"settings"`
	Context  int      `json:"context"`
	Layers   int      `json:"layers"`
	// Decode and Prefill are the tokens a second that one reply is predicted to get.
	Decode  float64 `json:"decode_tok_s"`
	Prefill float64 `json:"prefill_tok_s"`
	// Short says that it has fewer nodes than the settings or the terms asked for.
	Short bool `json:"short,omitzero"`
	// Why has a sentence for each choice, and for each machine that is left out.
	Why []string `json:"why"`
}

// Rank is one machine's part of a Plan.
type Rank struct {
	Node       string `json:"node"`
	FirstLayer int    `json:"first_layer"`
	Layers     int    `json:"layers"`
	// Share is its part of the weights, from 0 to 1. Bytes is the most memory that its process may take.
	Share float64 `json:"share"`
	Bytes int64   `json:"bytes"`
	// Files are the weight files that it reads, within the model's folder.
	Files []string `json:"files"`
	// Links has its way to each rank. Its own is zero.
	Links []Link `json:"links"`
}

// Place returns the fastest plan that fits. If none does, its error wraps native.ErrNoRoom and has the bytes needed and free.
func (m *Model) Place(machines []Machine, t Terms) (Plan, error) { panic("unwritten") }
