package native

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"sync"
	"time"

	"exoc/engine/diffusion"
)

// PainterSurvey is the memory that an image model would take under some options, for a picture of its usual size. Sizes are in bytes.
type PainterSurvey struct {
	Family  string `json:"family"`
	Blocks  int    `json:"layers"`
	Side    int    `json:"side"`
	Weights int64  `json:"weight_bytes"`
	// Each of the Pipelines has so many Stages.
	Split      string      `json:"split"`
	Stages     int         `json:"stages"`
	Pipelines  int         `json:"pipelines"`
	Components []Component `json:"components"`
	// Total has all components loaded together, and Least has them take turns.
	Total int64 `json:"total_bytes"`
	Least int64 `json:"least_bytes"`

	// Free is the machine's own memory. Problem says why the model, or a picture of that size, does not fit.
	Free    int64  `json:"free_bytes"`
	Fits    bool   `json:"fits"`
	InTurn  bool   `json:"in_turn"`
	Problem string `json:"problem,omitempty"`
}

// Component is one rank's part of one, in a PainterSurvey.
type Component struct {
	Name    string `json:"name"`
	Rank    int    `json:"rank"`
	Device  string `json:"device"`
	Weights int64  `json:"weight_bytes"`
	Work    int64  `json:"work_bytes"`
}

// PainterSketch is an image model's headers, for planning. Any goroutine may use it.
type PainterSketch struct {
	diffusion.Description
	Blocks int
	// Weights is the size of all components in bytes.
	Weights int64

	o        Options
	matrices int
	mutex    sync.Mutex
	m        *diffusion.Model
}

// NewPainterSketch is NewSketch for an image model.
func NewPainterSketch(ctx context.Context, name string, o Options) (*PainterSketch, error) {
	o.Device, o.Threads, o.Launch = cpuDevice, 1, &Launch{size: min(cmp.Or(o.Shards, len(o.Shares), o.Stages, 1), MaxShards)}
	return sketchPainter(ctx, name, o)
}

func sketchPainter(ctx context.Context, name string, o Options) (*PainterSketch, error) {
	o, err := o.forPainter()
	if err != nil {
		return nil, err
	}
	m, err := browsePainter(ctx, o.Hub, name, func(remote fs.FS, path string) (*diffusion.Model, error) {
		return diffusion.Survey(remote, path, o.rounding())
	})
	if err != nil {
		return nil, err
	}
	defer m.Close() // the headers stay
	whole, err := (&painterPlanner{o: o, m: m}).load(wholePlan(m.Transformer), []Seat{{Threads: 1}}, 0, leastSide)
	if err != nil {
		return nil, err
	}
	s := &PainterSketch{Description: m.Description, Blocks: m.Transformer.Blocks(), Weights: whole.weights(), o: o, m: m}
	for _, c := range whole {
		s.matrices += len(c.Program.Weights())
	}
	return s, nil
}

// PlanPainter is Plan for an image model.
func PlanPainter(ctx context.Context, name string, o Options) (*PainterSurvey, error) {
	if o.Launch != nil {
		return nil, errPlanOfLaunch
	}
	sketch, err := sketchPainter(ctx, name, o)
	if err != nil {
		return nil, err
	}
	p := &painterPlanner{o: sketch.o, m: sketch.m}
	l, err := p.lay(ctx)
	if err != nil && !errors.Is(err, ErrNoRoom) {
		return nil, err
	}
	s := &PainterSurvey{
		Family: sketch.Family, Blocks: sketch.Blocks, Side: usualSide * sketch.Unit, Weights: sketch.Weights, Split: l.split(), Stages: len(l.plan[0]), Pipelines: len(l.plan),
		Total: p.hostBytes(), Least: p.hostBytes(), Free: p.free[0] + o.Promised, Fits: err == nil, InTurn: err == nil && l.inTurn(),
	}
	if err != nil {
		s.Problem = err.Error()
	} else if l.level < usualNeed {
		s.Problem = "there is room only for smaller pictures"
	}
	for rank, own := range l.loads {
		for _, c := range own {
			s.Components = append(s.Components, Component{c.Name, rank, l.seats[rank].String(), c.weights, c.rest})
		}
		s.Total, s.Least = s.Total+own.whole(), s.Least+own.largest().bytes()
	}
	return s, nil
}

// painterVocabulary is about the most that an image model's tokenizers have.
const painterVocabulary = 160_000

// Fit is as a Sketch's, but that the shares may be nil, and it chooses whatever the split, the stages and Options.Pipelines leave open.
func (s *PainterSketch) Fit(sites []Site, ways Ways, shares []float64, split string, stages int) (f Fitting, err error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	p := &painterPlanner{premises: premises{free: map[int]int64{}}, o: s.o, m: s.m, ways: ways, compute: map[int]float64{}}
	p.o.Launch, p.o.Shards, p.o.Shares, p.o.Split, p.o.Stages = &Launch{size: len(sites)}, len(sites), shares, split, stages
	if p.o, err = p.o.Complete(); err != nil {
		return f, err
	}
	var seats []Seat
	for rank, site := range sites {
		p.free[rank] = site.Free - site.reserve(rank, len(sites), s.matrices, painterVocabulary) - slack(site.Free)
		p.compute[rank] = cmp.Or(site.Compute, site.Bandwidth*habitsOf(site.Device).intensity)
		if seats = append(seats, site.seat(rank, p.free[rank]-rankOverhead)); site.Device == "metal" {
			seats[rank].GPU.Info.Unified = true
		}
	}
	l, err := p.arrange(seats)
	if err != nil {
		return f, err
	}
	f = Fitting{Options: p.o, Plan: l.plan.Flat(), Step: time.Duration(p.stepSeconds(l.plan, seats) * float64(time.Second)), InTurn: l.inTurn(), Small: l.level < usualNeed}
	f.Options.Launch, f.Options.Split, f.Options.Stages, f.Options.Pipelines = nil, l.split(), len(l.plan[0]), len(l.plan)
	for rank, site := range sites {
		unused := max(l.memory[rank]-l.loads[rank].ample(), 0) + slack(site.Free) - slack(min(l.loads[rank].ample(), site.Free))
		r := Fitted{Weights: l.loads[rank].weights(), Bytes: site.Free - unused, Room: p.free[rank] + slack(site.Free) - unused}
		if rank > 0 {
			if r.Files, err = s.m.Transformer.Files(l.plan, rank); err != nil {
				return f, err
			}
			r.Files = append([]string{}, r.Files...) // nil would be all
		}
		f.Ranks = append(f.Ranks, r)
	}
	return f, nil
}
