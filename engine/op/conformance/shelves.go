package conformance

import (
	"fmt"
	"math"
	"slices"

	"exoc/engine/op"
)

func shelved(shelves []int, ops ...op.Op) *op.Program { return &op.Program{Ops: ops, Shelves: shelves} }

// sectionStep takes some rows through a section.
func sectionStep(section, base, rows int) *op.Step {
	step := stepOf(blank(rows))
	step.Section, step.Base, step.Spans[0].Prompt = int32(section), int32(base), int32(rows)
	return step
}

// stock fills the first shelves everywhere.
func (r *rig) stock(shelves ...[]float32) {
	r.Helper()
	for _, l := range append([]*loaded{r.reference}, r.all...) {
		for shelf, numbers := range shelves {
			r.must(l.runners[0].(op.Shelved).Write(shelf, 0, numbers))
		}
	}
}

// sweep takes so many rows through a section, in steps of some size, from the last to the first.
func (r *rig) sweep(section, rows, chunk int) {
	r.Helper()
	for base := (rows - 1) / chunk * chunk; base >= 0; base -= chunk {
		r.both(sectionStep(section, base, min(chunk, rows-base)))
	}
}

// shelf returns all of one, on which the twins must agree.
func (r *rig) shelf(shelf int) (got, want []float32) {
	r.Helper()
	read := func(l *loaded) []float32 {
		numbers := make([]float32, l.programs[0].Shelves[shelf])
		r.must(l.runners[0].(op.Shelved).Read(shelf, 0, numbers))
		return numbers
	}
	got = read(r.all[0])
	for i, twin := range r.all[1:] {
		r.same(read(twin), got, "shelf %d of twin %d", shelf, i)
	}
	return got, read(r.reference)
}

func (r *rig) nearShelf(shelf int, bound float64) {
	r.Helper()
	got, want := r.shelf(shelf)
	r.near(got, want, func(int) float64 { return bound }, fmt.Sprint("shelf ", shelf))
}

// A step runs only its section, also if that has an exchange, and touches only its rows.
func testShelves(s suite) {
	const rows = 9
	narrow, wide := op.Value{Width: 37}, op.Value{Buffer: 1, Width: 320}
	p := shelved([]int{rows * 320, rows*320 + 5, 0},
		op.Fetch{Out: narrow}, op.Stash{In: narrow, Shelf: 1}, op.Section{}, op.Section{},
		op.Fetch{Shelf: 1, Out: wide}, op.Sum{Value: wide, Ranks: op.Range{End: 1}}, op.Stash{In: wide})
	r := s.rig(limitsFor(4), p)
	r.stock(s.uniform(p.Shelves[0], -1, 1), s.uniform(p.Shelves[1], -1, 1), nil)
	for _, step := range []*op.Step{sectionStep(0, 21, 3), sectionStep(1, 500, 2), sectionStep(2, 1, 4), sectionStep(0, 0, 1), sectionStep(2, rows-1, 1)} {
		r.both(step)
		r.nearShelf(0, 0)
		r.nearShelf(1, 0)
	}

	runner, written, read := r.all[0].runners[0].(op.Shelved), s.uniform(3, 2, 3), make([]float32, 2)
	s.must(runner.Write(1, p.Shelves[1]-3, written))
	s.must(runner.Read(1, p.Shelves[1]-2, read))
	s.same(read, written[1:], "the end of a shelf")
	for _, at := range [][2]int{{-1, 0}, {3, 0}, {2, 0}, {0, -1}, {1, p.Shelves[1] - 1}, {0, math.MaxInt}} {
		if runner.Write(at[0], at[1], read) == nil || runner.Read(at[0], at[1], read) == nil {
			s.Errorf("shelf %d was reached at %d", at[0], at[1])
		}
	}
	beyond := func(n int32) *op.Step {
		step := sectionStep(0, 0, 2)
		step.Spans[0].Beyond = n
		return step
	}
	for _, step := range []*op.Step{
		sectionStep(-1, 0, 1), sectionStep(3, 0, 1), sectionStep(0, -1, 2), sectionStep(2, rows-1, 2), sectionStep(0, math.MaxInt32, 2), beyond(-1), beyond(3), beyond(math.MaxInt32),
	} {
		if _, err := runner.Run(step); err == nil {
			s.Errorf("the step %+v was run", step)
		}
	}
}

// Guests come and go on a host that only holds weights. What one packed for itself goes with it, and the next packs it anew.
func testHeldWeights(s suite) {
	p := s.model(modelFormats[1])
	step := stepOf([]int32{1, 2, 3}, op.Draw{Row: 2, Given: -1, Report: 3})
	want := s.load(s.devices[0], modelLimits, p).run(step).choices
	held := p.Weights()
	host := s.load(s.devices[0], halfLimits(1), &op.Program{Held: held[:len(held)/2]}).runners[0]
	check := func(guest op.Runner) {
		got, err := guest.Run(step)
		if s.must(err); !slices.Equal(got[0].Top, want[0].Top) {
			s.Fatalf("a guest chose %v, and alone %v", got, want)
		}
	}
	first := s.beside(host, p, modelLimits)
	check(first)
	second := s.beside(host, p, modelLimits)
	s.must(first.Close())
	check(second)
	s.must(second.Close())
	check(s.beside(host, p, modelLimits))
}

func testModulate(s suite) {
	const rows = 5
	for i, width := range []int{32, effort(3072, 288), 96, 64} {
		o := op.Modulate{
			In: op.Value{Width: width}, Epsilon: []float32{1e-6, 0.05, 0, 0}[i], Scale: op.Vector{Shelf: 2, Offset: width + 32, Len: width},
			Finish: op.Finish(i % 2), Out: op.Value{Buffer: 1, Width: width},
		}
		if i < 3 {
			o.Shift = op.Vector{Shelf: 2, Len: width}
		}
		r := s.rig(halfLimits(rows), shelved([]int{rows * width, rows * width, 2*width + 32},
			op.Fetch{Out: o.In}, op.Fetch{Shelf: 1, Out: o.Out}, o, op.Stash{In: o.Out, Shelf: 1}))
		// The first's mean is far beyond its spread. Its sums are exact, though those of its squares are not.
		x := s.multiples(rows*width, 16, 0.125)
		for j := 0; j < len(x) && i == 0; j++ {
			x[j] += 1024
		}
		r.stock(x, s.uniform(rows*width, -1, 1), s.uniform(2*width+32, -1, 1))
		r.sweep(0, rows, 4)
		r.nearShelf(1, 8*roundings(width+8))
	}
}

// One section caches all keys, and another attends to them in steps that look beyond their rows. Every score is exact.
func testJointAttention(s suite) {
	for i, tc := range []struct {
		op.Heads
		rows, chunk, turning, nudges int
	}{
		{op.Heads{Queries: 3, Group: 1, Size: 16}, effort(300, 44), effort(130, 19), 16, 0},
		{op.Heads{Queries: 2, Group: 1, Size: 64}, effort(270, 36), effort(100, 30), 0, 9},
		{op.Heads{Queries: 3, Group: 2, Phase: 1, Size: 8}, effort(259, 10), 7, 4, effort(257, 1)},
		{op.Heads{Queries: 1, Group: 1, Size: 8, Window: 7}, effort(520, 12), effort(16, 9), 0, 0},
		{op.Heads{Queries: 2, Group: 1, Size: 128}, effort(70, 9), effort(64, 5), 128, 0},
		{op.Heads{Queries: 1, Group: 1, Size: 384}, effort(35, 5), effort(18, 5), 0, 0},
		{op.Heads{Queries: 1, Group: 1, Size: op.MaxHeadSize}, effort(40, 6), effort(33, 4), 0, 0},
	} {
		s.run(fmt.Sprintf("%+v", tc), func(s suite) {
			kv, queries := op.Value{Width: 2 * tc.KV() * tc.Size}, op.Value{Width: tc.Queries * tc.Size}
			angles, out := op.Value{Buffer: 1, Width: tc.turning}, op.Value{Buffer: 2, Width: queries.Width}
			all := 2 * tc.rows // two sequences, one after the other
			attend := op.Attend{QKV: queries, Ahead: true, Out: out}
			if tc.nudges > 0 {
				attend.Nudges = s.multiples(tc.Queries*tc.nudges, 8, 0.25)
			}
			turns := []op.Op{op.Fetch{Shelf: 2, Out: angles}}[:min(tc.turning, 1)]
			p := shelved([]int{all * kv.Width, all * queries.Width, all * tc.turning}, slices.Concat(
				turns, []op.Op{op.Fetch{Out: kv}, op.Rotate{QKV: kv, Angles: angles, Neighbours: true, NoQueries: true}, op.Section{}},
				turns, []op.Op{op.Fetch{Shelf: 1, Out: queries}, op.Rotate{QKV: queries, Angles: angles, Scale: 0.25, Neighbours: true, NoKeys: true}},
				[]op.Op{attend, op.Stash{In: out, Shelf: 1}})...)
			p.Caches = []op.Heads{tc.Heads}
			limits := op.Limits{Rows: tc.chunk, Draws: 1, Context: tc.rows, Pages: 2 * op.CeilDiv(tc.rows, op.PageSize), KV: op.F16}
			if i == 2 {
				limits.KV = op.F32
			}
			r, sequences := s.rig(limits, p), s.sequences(limits, 2)
			r.stock(s.multiples(p.Shelves[0], 8, 0.125), s.multiples(p.Shelves[1], 8, 0.125), s.multiples(p.Shelves[2], 4, 0.25))
			for section := range int32(2) {
				for base := 0; base < all; base += tc.chunk {
					step := &op.Step{Section: section, Base: int32(base)}
					for row, end := base, min(base+tc.chunk, all); row < end; {
						position := row % tc.rows
						rows := min(end-row, tc.rows-position)
						span := op.Span{Position: int32(position), Rows: int32(rows), Prompt: int32(tc.rows), Beyond: int32(tc.rows - position - rows)}
						step.Tokens, step.Spans = append(step.Tokens, blank(rows)...), append(step.Spans, span)
						step.Pages, row = append(step.Pages, sequences[row/tc.rows].pages...), row+rows
					}
					r.both(step)
				}
			}
			r.nearShelf(1, softmaxBound(tc.rows, s.roundsPrompts(limits.KV)))
		})
	}
}
