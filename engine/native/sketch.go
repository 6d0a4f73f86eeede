package native

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"exoc/engine/draft"
	"exoc/engine/hub"
	"exoc/engine/model"
	"exoc/engine/nn"
	"exoc/engine/op"
	"exoc/engine/weights"
)

// Sketch is a model's headers, for planning on machines that are only described. Any goroutine may use it.
type Sketch struct {
	// Context is the model's own, and Hidden the width of its residual.
	Layers, Context, Hidden int
	// Weights is their size in bytes.
	Weights int64

	o       Options
	m       *model.Model
	source  *shapes
	drafter *draft.Recipe // or nil
	// full and empty are the two ranks of a tensor plan, of which one has all.
	full, empty *op.Program
	tied        bool
	// These are of full.
	window, pageRun int
	blocks          []block
	// before has, for each slice, how many of each block come before it. The slices are the embedding, the layers and the head.
	before [][]int
	// files has those of each slice. drafterFiles are the model's that its drafter reads, and allFiles counts the model's.
	files        [][]string
	drafterFiles []string
	allFiles     int
}

// allOrNothing are shares that tell what ranks cut up from what they repeat.
var allOrNothing = []float64{1, 1e-9}

// NewSketch reads a model's headers, wherever they are, and those of any drafter. Options that belong to a machine are ignored.
func NewSketch(ctx context.Context, name string, o Options) (_ *Sketch, err error) {
	o.Device, o.Threads, o.Launch = cpuDevice, 1, &Launch{size: min(cmp.Or(o.Shards, len(o.Shares), o.Stages, 1), MaxShards)}
	if o, err = o.withHub(); err != nil {
		return nil, err
	}
	file, err := browse(ctx, o.Hub, name, hub.NeedAll, weights.Open)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	m, err := model.Open(file)
	if err != nil {
		return nil, err
	} else if err := file.CheckRounding(o.rounding()); err != nil {
		return nil, err
	}
	touched := file.Watch()
	own := touched()
	d := drafting{o: o, m: opened{source: file, Model: m}}
	defer d.close()
	drafter, err := d.recipe(ctx)
	if err != nil {
		return nil, err
	}
	s := &Sketch{o: d.o, m: m, drafter: drafter, drafterFiles: touched()}
	s.allFiles, file.Metadata = len(union(own, s.drafterFiles)), nil
	return s, s.study(file, touched)
}

// SketchOf is NewSketch for a shape.
func SketchOf(shape Shape, o Options) (_ *Sketch, err error) {
	s := new(Sketch)
	o.Device, o.Launch = cpuDevice, &Launch{size: cmp.Or(o.Shards, len(o.Shares), o.Stages, 1)}
	if s.o, err = o.Complete(); err == nil {
		s.m, err = shape.model()
	}
	if err != nil {
		return nil, err
	}
	return s, s.study(shape.source(), func() []string { return nil })
}

func union(lists ...[]string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists...))))
}

// study records each slice as a stage of its own.
func (s *Sketch) study(source weights.Source, touched func() []string) (err error) {
	s.Layers, s.Context, s.Hidden = s.m.Layers, s.m.Context, s.m.Residual()
	s.source = &shapes{from: source, has: map[string]bool{}, matrices: map[string]op.Matrix{}}
	both := func(plan nn.Plan, first int) (full, empty *op.Program, err error) {
		if full, err = record(s.source, s.m, s.o.rounding(), plan, first); err == nil {
			empty, err = record(s.source, s.m, s.o.rounding(), plan, first+1)
		}
		return full, empty, err
	}
	var order []int
	ends := []int{0}
	for slice := range s.Layers + 2 {
		own := op.Range{Start: max(slice-1, 0), End: min(slice, s.Layers)}
		plan := nn.Plan{
			{Layers: op.Range{End: own.Start}, Shares: []float64{1}}, {Layers: own, Shares: allOrNothing, Repeat: repeatedFar},
			{Layers: op.Range{Start: own.End, End: s.Layers}, Shares: []float64{1}},
		}
		first := min(slice, 1)
		full, empty, err := both(plan[1-first:min(3, s.Layers+3-slice)], first)
		if err != nil {
			return err
		}
		for _, b := range blocksOf(full, empty) {
			if !slices.Contains(s.blocks, b) {
				s.blocks = append(s.blocks, b)
			}
			order = append(order, slices.Index(s.blocks, b))
		}
		ends, s.files = append(ends, len(order)), append(s.files, touched())
	}
	for _, end := range ends {
		counts := make([]int, len(s.blocks))
		for _, b := range order[:end] {
			counts[b]++
		}
		s.before = append(s.before, counts)
	}
	s.source.from = nil
	if s.full, s.empty, err = both(nn.Plan{{Layers: op.Range{End: s.Layers}, Shares: allOrNothing, Repeat: repeatedFar}}, 0); err != nil {
		return err
	}
	s.window, s.pageRun = s.full.Window(), s.full.PageRun()
	s.Weights, s.tied = s.full.WeightBytes(), s.source.matrices["lm_head"] == nil
	whole := layout{programs: []*op.Program{s.full}, seats: make([]Seat, 1)}
	return whole.fit(s.Context, s.o, map[int]int64{0: boundless}, false) // it checks the options against the model
}

// slicesOf returns those of a plan's stage.
func (s *Sketch) slicesOf(plan nn.Plan, stage int) op.Range {
	r := plan[stage].Layers.Plus(1)
	if stage == 0 {
		r.Start = 0
	}
	if stage == len(plan)-1 {
		r.End++
	}
	return r
}

// count returns how many of a block some slices have.
func (s *Sketch) count(slices op.Range, block int) float64 {
	return float64(s.before[slices.End][block] - s.before[slices.Start][block])
}

// filesOf returns nil for all of them.
func (s *Sketch) filesOf(l layout, stage, rank int) []string {
	own := s.slicesOf(l.plan, stage)
	if l.drafter != nil && own.End == s.Layers+1 { // a tap of the last layer has the head's norm
		own.End++
	}
	files := union(s.files[own.Start:own.End]...)
	if rank == 0 && l.drafter != nil {
		files = union(files, s.drafterFiles)
	}
	if len(files) == s.allFiles {
		return nil
	}
	return append([]string{}, files...)
}

// shapes notes what recordings ask of a source. Once that is taken away it answers from memory, which is much quicker.
type shapes struct {
	from     weights.Source
	has      map[string]bool
	matrices map[string]op.Matrix
}

func (s *shapes) Has(name string) bool {
	if s.from != nil && s.from.Has(name) {
		s.has[name] = true
	}
	return s.has[name]
}

func (s *shapes) Matrix(module string, rows, columns int) (m op.Matrix, err error) {
	if s.from != nil {
		s.matrices[module], err = s.from.Matrix(module, rows, columns)
	}
	return s.matrices[module], err
}

func (s *shapes) Vector(name string, length int) ([]float32, error) {
	if s.from != nil {
		return s.from.Vector(name, length)
	}
	return weights.Random{}.Vector(name, length)
}

// turns reports whether some of its matrices may be stored transposed.
func (s *Sketch) turns() bool {
	return len(s.full.Latents) > 0 || strings.HasPrefix(s.m.Type, "gpt_oss")
}
