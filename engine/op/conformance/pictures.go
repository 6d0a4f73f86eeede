package conformance

import (
	"fmt"
	"math"

	"exoc/engine/op"
)

func floatsOf(m op.Map) int { return m.Pixels() * m.Channels }

func testUnfold(s suite) {
	for i, o := range []op.Unfold{
		{From: op.Map{Width: 6, Height: 4, Channels: 32}},
		{From: op.Map{Width: 3, Height: 2, Channels: 96}, Doubled: true},
		{From: op.Map{Width: effort(38, 4), Height: 6, Channels: 64}, Factors: op.Vector{Shelf: 1, Offset: 32}},
		{From: op.Map{Width: 2, Height: effort(8, 2), Channels: effort(544, 96)}, Factors: op.Vector{Shelf: 1}, Normed: true},
		{From: op.Map{Width: effort(19, 1), Height: 3, Channels: 32}, Factors: op.Vector{Shelf: 1}, Normed: true, Doubled: true},
	} {
		s.run(fmt.Sprintf("%+v", o), func(s suite) {
			channels, bound := o.From.Channels, 0.0
			if o.Out.Width = op.TileTerms * channels; o.Factors.Shelf > 0 {
				o.Factors.Len = 2 * channels
				bound = 4 * 8 * (expError + roundings(channels+12)) // a term has 4 numbers
			}
			across, down := o.Tiles()
			r := s.rig(halfLimits(32), shelved([]int{floatsOf(o.From), 2*channels + 32, across * down * o.Out.Width}, o, op.Stash{In: o.Out, Shelf: 2}))
			x := s.multiples(floatsOf(o.From), 16, 0.125)
			clear(rowOf(x, 1, channels))
			if !o.Normed {
				x[5] = -400 // beyond where an exponential overflows, with any scale
			}
			r.stock(x, s.uniform(2*channels+32, 0.5, 2))
			r.sweep(0, across*down, []int{4, 5, 32}[min(i, 2)])
			r.nearShelf(2, bound)
		})
	}
}

// Every sum is exact.
func testFold(s suite) {
	for _, o := range []op.Fold{
		{To: op.Map{Width: 6, Height: 4, Channels: 32}},
		{To: op.Map{Width: effort(22, 2), Height: 4, Channels: effort(544, 96)}, Finish: op.Add},
		{To: op.Map{Width: 3, Height: 3, Channels: 64}, Halved: true},
		{To: op.Map{Width: 1, Height: 2, Channels: 32}, Halved: true, Finish: op.Add},
	} {
		s.run(fmt.Sprintf("%+v", o), func(s suite) {
			o.In.Width, o.Bias = op.TileTerms*o.To.Channels, s.multiples(o.To.Channels, 16, 0.125)
			across, down := o.Tiles()
			p := shelved([]int{floatsOf(o.To) + 3, across * down * o.In.Width}, op.Fetch{Shelf: 1, Out: o.In}, o)
			r := s.rig(halfLimits(5), p)
			r.stock(s.multiples(p.Shelves[0], 16, 0.125), s.multiples(p.Shelves[1], 16, 0.125))
			r.sweep(0, across*down, 5)
			r.nearShelf(0, 0)
		})
	}
}

// Every sum is exact. What lies after the map must not count.
func testMoments(s suite) {
	for _, m := range []op.Map{{Width: 3, Height: 1, Channels: effort(544, 96)}, {Width: 23, Height: effort(37, 12), Channels: 32}} {
		o, runs := op.Moments{From: m, Out: op.Value{Width: 2 * m.Channels}}, op.CeilDiv(m.Pixels(), op.MomentRun)
		r := s.rig(halfLimits(3), shelved([]int{floatsOf(m) + m.Channels, runs * o.Out.Width}, o, op.Stash{In: o.Out, Shelf: 1}))
		r.stock(append(s.multiples(floatsOf(m), 16, 0.125), repeat(m.Channels, nan)...))
		r.sweep(0, runs, effort(3, 1))
		r.nearShelf(1, 0)
	}
}

func pictureProgram() (*op.Program, op.Limits) {
	m := op.Map{Width: 4, Height: 2, Channels: 32}
	terms, x, y := op.Value{Width: op.TileTerms * 32}, op.Value{Buffer: 1, Width: 64}, op.Value{Buffer: 2, Width: 64}
	factors := op.Vector{Shelf: 1, Len: 64}
	p := shelved([]int{floatsOf(m), 128},
		op.Unfold{From: m, Factors: factors, Out: terms}, op.Fold{In: terms, Bias: make([]float32, 32), To: m}, op.Moments{From: m, Out: x}, op.Section{},
		op.Fetch{Out: x}, op.Modulate{In: x, Scale: factors, Shift: factors, Out: y}, op.Stash{In: y},
		op.Attend{QKV: x, Ahead: true, Nudges: make([]float32, 6), Out: y})
	p.Caches = []op.Heads{{Queries: 2, Group: 1, Size: 32}}
	return p, halfLimits(2)
}

var badPicturePrograms = map[string]func(*op.Program, *op.Limits){
	"negative shelf":          func(p *op.Program, _ *op.Limits) { p.Shelves = append(p.Shelves, -1) },
	"shelf that wraps":        func(p *op.Program, _ *op.Limits) { p.Shelves[1] = math.MaxInt32 + 1 },
	"map beyond its shelf":    func(p *op.Program, _ *op.Limits) { p.Shelves[0]-- },
	"section without shelves": func(p *op.Program, _ *op.Limits) { p.Ops, p.Shelves = []op.Op{op.Section{}}, nil },
	"shelves that overlap":    func(p *op.Program, l *op.Limits) { p.Ops, l.Overlap = p.Ops[:1], true },
	"odd side":                edit(func(o *op.Unfold) { o.From.Width-- }),
	"narrow terms":            edit(func(o *op.Unfold) { o.Out.Width-- }),
	"short factors":           edit(func(o *op.Unfold) { o.Factors.Len-- }),
	"normed without factors":  edit(func(o *op.Unfold) { o.Factors, o.Normed = op.Vector{}, true }),
	"short bias of a fold":    edit(func(o *op.Fold) { o.Bias = o.Bias[1:] }),
	"gated fold":              edit(func(o *op.Fold) { o.Finish = op.Gated }),
	"empty map":               edit(func(o *op.Fold) { o.To.Width = 0 }),
	"odd channels":            edit(func(o *op.Moments) { o.From.Channels, o.Out.Width = 16, 32 }),
	"narrow moments":          edit(func(o *op.Moments) { o.Out.Width-- }),
	"fetch from no shelf":     edit(func(o *op.Fetch) { o.Shelf = 2 }),
	"stash on no shelf":       edit(func(o *op.Stash) { o.Shelf = -1 }),
	"drawn stash":             edit(func(o *op.Stash) { o.In.Drawn = true }),
	"shift beyond its shelf":  edit(func(o *op.Modulate) { o.Shift.Offset = 96 }),
	"no scale":                edit(func(o *op.Modulate) { o.Scale = op.Vector{} }),
	"even nudges":             edit(func(o *op.Attend) { o.Nudges = o.Nudges[:4] }),
	"causal nudges":           edit(func(o *op.Attend) { o.Ahead = false }),
}
