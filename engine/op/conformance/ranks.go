package conformance

import (
	"fmt"
	"math"
	"slices"

	"exoc/engine/op"
)

func masses(deal op.Deal, heads int) op.Value {
	return op.Value{Buffer: 5, Width: heads * min(deal.Ranks, 1)}
}

// tellAttention tells a story for its output, and again for its masses if it has any. A relative error of a sum is an
// absolute one of its log, which also rounds at the size of the largest score.
func (s suite) tellAttention(out, masses op.Value, largestScore float64, st story) {
	ops, bound := slices.Clip(st.program.Ops), st.bound
	st.program.Ops = append(ops, output(out))
	if s.tell(st); masses.Width == 0 {
		return
	}
	st.program.Ops = append(ops, output(masses))
	st.bound = func(position int, halves bool) float64 {
		return bound(position, halves) + roundings(4)*(largestScore+math.Log(float64(position+2)))
	}
	s.tell(st)
}

// The long ones keep more than a section, and each late turn has rows that see nothing.
func testDealtAttention(s suite) {
	heads := func(queries, size, gates, ranks, turn int) op.Heads {
		return op.Heads{Queries: queries, Group: 2, Size: size, Gates: gates, Deal: op.Deal{Ranks: ranks, Turn: turn}}
	}
	for _, a := range []attentionOptions{
		{Heads: heads(2, 8, 0, 2, 1), context: effort(1100, 70), kv: op.F16},
		{Heads: heads(4, 16, 1, 3, 0), context: effort(200, 40), sinks: true, means: true},
		{Heads: heads(2, 40, 40, 10, 7), context: effort(700, 30), kv: op.F16},
	} {
		s.run(fmt.Sprintf("%+v", a.Heads), a.test)
	}
	for _, l := range []latent{
		{Latent: op.Latent{Heads: 3, Size: 32, Rope: 8, Deal: op.Deal{Ranks: 3, Turn: 2}}, context: effort(900, 100), kv: op.F16},
		{Latent: op.Latent{Heads: 35, Size: 64, Rope: 16, Deal: op.Deal{Ranks: 5}}, context: effort(170, 9), kv: op.Q8},
	} {
		s.run(fmt.Sprintf("%+v", l), l.test)
	}
}

func testMerge(s suite) {
	const rows = 5
	for _, shape := range []struct{ parts, heads, size int }{{2, 1, 2}, {3, 5, 40}, {10, 2, 512}, {32, 1, 64}, {3, 0, 8}} {
		o := op.Merge{
			In: op.Value{Width: shape.parts * shape.heads * shape.size}, Masses: op.Value{Buffer: 1, Width: shape.parts * shape.heads},
			Parts: shape.parts, Out: op.Value{Buffer: 2, Width: shape.heads * shape.size},
		}
		r := s.rig(limitsFor(rows), program(input(o.In), input(o.Masses), o, output(o.Out)))
		in, weights := s.uniform(rows*o.In.Width, -1, 1), s.multiples(rows*o.Masses.Width, 24, 0.25)
		for i := range weights { // far from zero, far apart, or nothing but for one part
			if weights[i] += []float32{0, 300, -300, pick[float32](s, 0, 200), 0}[i/o.Masses.Width]; i%o.Masses.Width/shape.heads != 1 && s.IntN(3) == 0 {
				weights[i] = -inf
				clear(rowOf(in, i, shape.size))
			}
		}
		got, want := r.both(stepOf(blank(rows)), in, weights)
		s.near(got.outputs[0], want.outputs[0], func(int) float64 { return 2 * float64(shape.parts) * (expError + roundings(3)) }, fmt.Sprint(shape))
		if shape.heads > 0 {
			in[0], weights[0] = nan, nan
			s.same(r.got(stepOf(blank(rows)), in, weights).outputs[0][:1], []float32{nan}, "damage")
		}
	}
}

// Rank r gives rank p its columns [p, 2p) of one value and then all of another, so that sizes differ and some are 0.
func testTrade(s suite) {
	const ranks, rows = 3, 4
	for _, drawn := range []bool{false, true} {
		a, b := op.Value{Width: 5, Drawn: drawn}, op.Value{Buffer: 1, Width: 33, Drawn: drawn}
		step, n := stepOf(blank(3), greedy(0), greedy(2)), op.Limits{Rows: 3, Draws: 2}.RowsOf(a)
		var programs []*op.Program
		var inputs, want [][]float32
		for rank := range ranks {
			as, bs := op.Value{Buffer: 2, Width: ranks * rank, Drawn: drawn}, op.Value{Buffer: 3, Width: ranks * b.Width, Drawn: drawn}
			t := op.Trade{Ranks: op.Range{End: ranks}}
			for peer := range ranks {
				place := op.Range{Start: peer, End: peer + 1}
				t.Sends = append(t.Sends, []op.Piece{{Value: a, Columns: op.Range{Start: peer, End: 2 * peer}}, {Value: b, Columns: op.Range{End: b.Width}}})
				t.Receives = append(t.Receives, []op.Piece{{Value: as, Columns: place.Times(rank)}, {Value: bs, Columns: place.Times(b.Width)}})
			}
			programs = append(programs, program(input(a), input(b), t, output(as), output(bs)))
			inputs = append(inputs, s.uniform(n*a.Width, -1, 1), s.uniform(n*b.Width, -1, 1))
		}
		for rank := range ranks {
			var as, bs []float32
			for i := range n * ranks {
				row, peer := i/ranks, i%ranks
				as, bs = append(as, rowOf(inputs[2*peer], row, a.Width)[rank:2*rank]...), append(bs, rowOf(inputs[2*peer+1], row, b.Width)...)
			}
			want = append(want, as, bs)
		}
		got, reference := s.rig(limitsFor(rows), programs...).both(step, inputs...)
		for i := range want {
			s.same(got.outputs[i], want[i], "output %d", i)
			s.same(reference.outputs[i], want[i], "the reference's output %d", i)
		}
	}
}

// A story's long steps are halved and its short ones are not, and both must give the same bits.
func testHalves(s suite) {
	s.overlaps = true
	s.run("window", attentionOptions{Heads: op.Heads{Queries: 2, Group: 2, Size: 8, Window: 37}, context: effort(270, 100), kv: op.F16}.test)
	s.run("state", func(s suite) { tellConvolve(s, 32, 100) })
}
