package native

import (
	"context"
	"errors"
	"slices"

	"exoc/engine/diffusion"
	"exoc/engine/hub"
	"exoc/engine/kv"
	"exoc/engine/model"
	"exoc/engine/nn"
	"exoc/engine/op"
	"exoc/engine/weights"
)

// Survey is the memory that a model would take under some options. Sizes are in bytes.
type Survey struct {
	Family string `json:"family"`
	Layers int    `json:"layers"`
	// Active is the part of Weights that one token reads, if routing is even.
	Weights int64 `json:"weight_bytes"`
	Active  int64 `json:"active_bytes"`
	// Token is what the full and latent layers keep of each token.
	Token int64 `json:"kv_bytes_per_token"`
	// The windowed layers keep WindowBytes of each sequence, for its last Window tokens. The recurrent ones keep State.
	Window      int   `json:"window"`
	WindowBytes int64 `json:"window_bytes"`
	State       int64 `json:"state_bytes"`

	// Context and Cache are in tokens, as in Options. A default shrinks to what fits, if anything does.
	Context      int `json:"context"`
	Cache        int `json:"cache_tokens"`
	ModelContext int `json:"model_context"`
	// Places is how many texts' windows and states are kept, running or cached, or 0 if those are no limit.
	Places int `json:"places"`
	// Draft is "off", "lookup" or the kind of drafter. Rank 0 counts its memory, of which DraftWeights are the weights that it adds.
	Draft        string `json:"draft"`
	DraftWeights int64  `json:"draft_weight_bytes"`
	// Split is "tensor", "context" or "pipeline", as in Options, in a pipeline of so many Stages.
	Split  string      `json:"split"`
	Stages int         `json:"stages"`
	Ranks  []RankShare `json:"ranks"`
	Total  int64       `json:"total_bytes"`

	// Free is the machine's own memory. Problem says why the model does not fit.
	Free    int64  `json:"free_bytes"`
	Fits    bool   `json:"fits"`
	Problem string `json:"problem,omitempty"`
}

// RankShare is one rank's part of a Survey.
type RankShare struct {
	Device     string `json:"device"`
	FirstLayer int    `json:"first_layer"`
	Layers     int    `json:"layers"`
	Weights    int64  `json:"weight_bytes"`
	Token      int64  `json:"kv_bytes_per_token"`
	// Cache is all pages and recurrent states, and Work is the buffers of a step.
	Cache int64 `json:"cache_bytes"`
	Work  int64 `json:"work_bytes"`
	Total int64 `json:"total_bytes"`
}

var errPlanOfLaunch = errors.New("a plan is for this machine alone; leave the launch out")

// Plan says what Load would take, from a model's headers alone. It downloads no weights.
// The rows that only pad a vocabulary count, though Load leaves them out: only the tokenizer could tell.
func Plan(ctx context.Context, name string, o Options) (*Survey, error) {
	o, err := o.withHub()
	if err != nil {
		return nil, err
	} else if o.Launch != nil {
		return nil, errPlanOfLaunch
	}
	file, err := browse(ctx, o.Hub, name, hub.NeedAll, weights.Open)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	m, err := model.Open(file)
	if err != nil {
		return nil, err
	}
	d := drafting{o: o, m: opened{source: file, Model: m}}
	defer d.close()
	drafter, err := d.recipe(ctx)
	if err != nil {
		return nil, err
	}
	planner := newPlanner(file, m, d.o, drafter)
	whole, err := planner.record(nn.TensorPlan(m.Layers, []float64{1})) // ranks may hold copies, so their shares do not add up to the model
	if err != nil {
		return nil, err
	}
	p, kind := whole[0], o.kvType()
	s := &Survey{
		Family: m.Type, Layers: m.Layers, ModelContext: m.Context, Weights: p.WeightBytes(), Active: p.ActiveBytes(), Token: p.PositionBytes(kind),
		Window: p.Window(), WindowBytes: int64(p.Window()) * p.WindowPositionBytes(kind), State: p.StateBytes(),
	}
	if err := s.place(ctx, planner); err != nil {
		return nil, err
	}
	return s, nil
}

type opener func(path string) (*weights.Checkpoint, error)

// browse opens a model's headers, wherever they are.
func browse(ctx context.Context, h *hub.Hub, name string, need hub.Need, local opener) (file *weights.Checkpoint, err error) {
	remote, path, err := h.Browse(ctx, name, need)
	if err == nil && diffusion.IsModel(remote, path) {
		err = NameKind(name, ErrPaints)
	} else if err == nil && remote != nil {
		file, err = weights.OpenFS(remote, path)
	} else if err == nil {
		file, err = local(path)
	}
	if err == nil {
		file.KeepHeaders()
	}
	return file, err
}

// place fills in what depends on this machine.
func (s *Survey) place(ctx context.Context, planner *planner) error {
	l, err := planner.lay(ctx)
	programs, seats := l.programs, l.seats
	s.Free, s.Split, s.Stages = planner.free[0]+planner.o.Promised, l.split(), len(l.plan)
	if s.Fits = err == nil; errors.Is(err, ErrNoRoom) {
		s.Problem = err.Error()
		for _, seat := range slices.DeleteFunc(slices.Clone(seats), Seat.onCPU) {
			seat.GPU.Info.Free = boundless
		}
		err = l.fit(s.ModelContext, planner.o, map[int]int64{0: boundless}, false)
	}
	if err != nil {
		return err
	}
	limits := l.limits
	s.Context, s.Cache, s.Draft = limits.Context, limits.Pages*op.PageSize, l.drafterName(planner.o)
	if s.Places = (limits.Slots - l.trails) / 2; limits.WindowPages > 0 {
		s.Places = most(1, limits.WindowPages, 1, func(n int) bool { return kv.WindowPages(limits, s.Window, n) <= limits.WindowPages })
	}
	for _, stage := range l.plan {
		for range stage.Shares {
			rank := len(s.Ranks)
			p := programs[rank]
			r := RankShare{
				Device: seats[rank].String(), FirstLayer: stage.Layers.Start, Layers: stage.Layers.Len(),
				Weights: p.WeightBytes(), Token: p.PositionBytes(limits.KV), Cache: p.CacheBytes(limits),
			}
			if rank == 0 && l.drafter != nil {
				s.DraftWeights = addedWeights([]*op.Program{p}, l.drafter.Programs...)
				r.Weights += s.DraftWeights
				for _, guest := range l.drafter.Programs {
					r.Cache += guest.CacheBytes(l.drafter.Limits(limits))
				}
			}
			r.Total, _ = l.footprint(op.Range{Start: rank, End: rank + 1})
			r.Work = r.Total - r.Weights - r.Cache
			s.Ranks, s.Total = append(s.Ranks, r), s.Total+r.Total
		}
	}
	return nil
}
