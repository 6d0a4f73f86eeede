package place

import (
	"context"
	"errors"
	"fmt"

	"exoc/engine/diffusion"
	"exoc/engine/native"
)

const splitTensor, splitContext, splitPipeline = "tensor", "context", "pipeline"

// Model is what the planner knows of a model, from its headers. It may be kept, and any goroutine may use it.
type Model struct {
	// It has one of these two.
	sketch   *native.Sketch
	painter  *native.PainterSketch
	settings Settings
}

// Study reads the headers at a path, where weight files may be only heads. Settings.Draft is a mode or another such path.
func Study(ctx context.Context, path string, s Settings) (*Model, error) {
	if diffusion.IsModel(nil, path) {
		return studyPainter(ctx, path, s)
	}
	o := s.Over(native.Options{})
	o.Pipelines = 0 // a node has them for its image models
	sketch, err := native.NewSketch(ctx, path, o)
	if errors.Is(err, native.ErrPaints) { // on the hub
		return studyPainter(ctx, path, s)
	} else if err != nil {
		return nil, err
	}
	return &Model{sketch: sketch, settings: SettingsOf(o)}, nil
}

// Terms narrow the choice.
type Terms struct {
	// Nodes, if set, are the IDs of all that must be used, as far as they are there. LeastNodes is a floor in the same way.
	Nodes      []string `json:"nodes,omitzero"`
	LeastNodes int      `json:"least_nodes,omitzero"`
	// Roomy refuses a plan sooner than shrink a default context below 32,768.
	Roomy bool `json:"-"`
	// Without has the IDs of nodes that whoever gathers the machines is to leave out.
	Without []string `json:"-"`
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
	// An image model has neither, and no Context, but the seconds of a Step at its usual size. With two Pipelines,
	// each half of the ranks takes one branch of guidance.
	Step      float64 `json:"step_s,omitzero"`
	Pipelines int     `json:"pipelines,omitzero"`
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
	// Room is what to give that process as native.Options.Memory, so that it sizes itself within Bytes.
	Room int64 `json:"room_bytes"`
	// Files are the weight files that it reads, within the model's folder, or nil for all.
	Files []string `json:"files,omitzero"`
	// Links has its way to each rank. Its own is zero, and one with a Problem is forwarded.
	Links []Link `json:"links"`
}

// Place returns the fastest plan that fits. If none does, its error wraps native.ErrNoRoom and has the bytes needed and free.
func (m *Model) Place(machines []Machine, t Terms) (Plan, error) {
	s := m.newSearch(machines, t)
	if len(s.nodes) == 0 {
		return Plan{}, errors.New("no node has measured its speed yet; try again, or see exoc doctor")
	} else if m.painter != nil {
		return s.placePainter(machines)
	}
	var rings []ring
	for _, set := range s.sets() {
		rings = append(rings, s.rings(set)...)
	}
	rounds := s.rounds()
	for _, caution := range []float64{1, 1.02, 1.06, 1.2} { // an estimate of memory may be low
		all := s.candidates(rings, rounds, caution)
		if len(all) == 0 && caution == 1 { // or high
			all = s.candidates(rings, rounds[len(rounds)-1:], 0.98)
		}
		if len(all) == 0 {
			break
		}
		best, vetoed := s.choose(all)
		f, err := s.verify(best)
		if err == nil {
			p := s.planOf(best.ring, f)
			p.Layers, p.Decode, p.Prefill = s.sketch.Layers, best.decode, best.prefill
			p.Why = s.explain(machines, all, best, vetoed, f)
			return p, nil
		} else if !errors.Is(err, native.ErrNoRoom) {
			return Plan{}, err
		}
	}
	if len(rings) == 0 {
		return Plan{}, s.noRing()
	}
	last := rounds[len(rounds)-1]
	return Plan{}, s.refusal(last[len(last)-1])
}

func (s *search) noRing() error {
	return fmt.Errorf("%s cannot form a ring of working links; see exoc doctor, or name other nodes", s.names(s.required))
}

// verify lays a candidate out as its ranks will.
func (s *search) verify(c candidate) (native.Fitting, error) {
	shares, split := sharesOf(c.plan), splitTensor
	if len(s.settings.Shares) == len(shares) {
		shares = s.settings.Shares
	}
	if c.plan[0].Context {
		split = splitContext
	} else if c.wholeLayers() {
		split = splitPipeline
	}
	return s.sketch.Fit(c.sites, c.way, shares, split, len(c.plan), s.terms.Roomy)
}

func (s *search) planOf(c ring, f native.Fitting) Plan {
	p := Plan{Settings: s.settings, Context: f.Context, Short: len(c.nodes) < s.least}
	if len(c.nodes) > 1 {
		p.Settings = SettingsOf(f.Options)
	}
	weights := 0.0
	for _, r := range f.Ranks {
		weights += float64(r.Weights)
	}
	for _, stage := range f.Plan {
		for range stage.Shares {
			rank := len(p.Ranks)
			r := f.Ranks[rank]
			p.Ranks = append(p.Ranks, Rank{
				Node: s.nodes[c.nodes[rank]].ID, FirstLayer: stage.Layers.Start, Layers: stage.Layers.Len(),
				Share: float64(r.Weights) / weights, Bytes: r.Bytes, Room: r.Room, Files: r.Files, Links: c.links(rank),
			})
		}
	}
	return p
}
