package conformance

import (
	"fmt"
	"math"
	"slices"

	"exoc/engine/op"
)

const rowwiseRows = 7

// checkRows holds the outputs of ops that remember nothing to the reference. The last row must give the same bits alone, and
// after rows of rubbish. The first op is an input.
func (s suite) checkRows(p *op.Program, bound func(output, i int, want []float32) float64, inputs ...[]float32) {
	s.Helper()
	const rows = rowwiseRows
	r, v := s.rig(halfLimits(rows), p), p.Ops[0].Values()[0]
	got, want := r.both(eitherRows(v, rows), inputs...)
	for j, all := range want.outputs {
		s.near(got.outputs[j], all, func(i int) float64 { return bound(j, i, all) }, fmt.Sprint("output ", j))
	}
	for _, n := range []int{1, 3} {
		again := r.got(eitherRows(v, n), fill(len(inputs), func(i int) []float32 {
			width := len(inputs[i]) / rows
			return append(s.rubbish((n-1)*width), rowOf(inputs[i], rows-1, width)...)
		})...)
		for j, all := range got.outputs {
			s.same(rowOf(again.outputs[j], n-1, len(all)/rows), rowOf(all, rows-1, len(all)/rows), "output %d of the last of %d rows", j, n)
		}
	}
}

func testPlace(s suite) {
	const rows = 6
	for _, width := range []int{0, 37, 300} {
		o := op.Place{In: op.Value{Width: width, Drawn: true}, Out: op.Value{Buffer: 1, Width: width}}
		r, x := s.rig(limitsFor(rows), program(input(o.In), input(o.Out), o, output(o.Out))), s.uniform(rows*width, -1, 1)
		for _, drawn := range [][]int{{5, 0, 2, 0}, {}, {3}} {
			in := slices.Concat(fill(len(drawn), func(i int) []float32 { return rowOf(x, drawn[i], width) })...)
			got, want := r.both(stepOf(blank(rows), fill(len(drawn), func(i int) op.Draw { return greedy(drawn[i]) })...), in, repeat(len(x), nan))
			s.same(got.outputs[0], want.outputs[0], "rows %v of %d numbers", drawn, width)
		}
	}
}

func testTurn(s suite) {
	for _, tc := range []struct {
		name                    string
		heads, weights, turning int
		op.Turn
	}{
		{"a layer norm, turned and mixed", 1, 128, 64, op.Turn{Size: 128, Bias: s.uniform(128, -1, 1), Mixed: true}},
		{"neighbours at the end", 3, 512, 64, op.Turn{Size: 512, First: 448, Neighbours: true}},
		{"neighbours back", 5, 0, 8, op.Turn{Size: 64, First: 24, Neighbours: true, Back: true}},
		{"halves back, in runs of 32", 2, 192, 24, op.Turn{Size: 96, First: 8, Back: true, Mixed: true}},
		{"all channels", 33, 0, 128, op.Turn{Size: 128}},
		{"wide groups", 2, 2112, 0, op.Turn{Size: 1056}},
		{"a wide layer norm", 1, 1056, 0, op.Turn{Size: 1056, Bias: s.uniform(1056, -1, 1)}},
		{"only mixed", 2, 0, 0, op.Turn{Size: 32, Mixed: true}},
		{"no heads", 0, 32, 8, op.Turn{Size: 32}},
	} {
		s.run(tc.name, func(s suite) {
			o, pairs := tc.Turn, tc.turning/2
			o.Value, o.Angles = op.Value{Width: tc.heads * o.Size}, op.Value{Buffer: 1, Width: tc.turning}
			if tc.weights > 0 {
				o.Norm = op.Norm{Weight: s.uniform(tc.weights, 0.5, 2), Epsilon: 0.05}
			}
			angles := slices.Concat(fill(rowwiseRows, func(int) []float32 {
				turns := s.uniform(pairs, 0, 2*math.Pi)
				return fill(2*pairs, func(i int) float32 { return float32(math.Cos(float64(turns[i%pairs]) - float64(i/pairs)*math.Pi/2)) })
			})...)
			s.checkRows(program(input(o.Value), input(o.Angles), o, output(o.Value)), func(_, i int, want []float32) float64 {
				size := abs(want[i]) + 16 // a channel's partner, its mean and its bias may each cancel it
				if o.Mixed {
					size = 16 * float64(o.Size&-o.Size)
				}
				return roundings(min(tc.weights, o.Size)+20) * size
			}, s.uniform(rowwiseRows*o.Value.Width, -1, 2), angles)
		})
	}
}

func testGate(s suite) {
	for i, a := range activations {
		width := []int{96, effort(1056, 64), 32, 32}[i]
		v, ups := op.Value{Width: width, Drawn: i == 2}, op.Value{Buffer: 1, Width: i*33 + width, Drawn: i == 2}
		o := op.Gate{Value: v, Ups: op.Piece{Value: ups, Columns: op.Range{End: width}.Plus(32 * i)}, Activation: a}
		x, y := s.uniform(rowwiseRows*width, -4, 4), s.uniform(rowwiseRows*ups.Width, -3, 3)
		copy(x, []float32{0, -87, -89, 89, -1e4, 1e4})
		s.checkRows(program(input(v), input(ups), o, output(v)), func(_, j int, want []float32) float64 {
			up := rowOf(y, j/width, ups.Width)[32*i+j%width]
			return gatedSlack(a, estimate{value: float64(x[j])}, estimate{value: float64(up)}) + unit*abs(want[j])
		}, x, y)
	}
	alone, x := op.Gate{Value: op.Value{Width: 96}, Activation: op.GELU}, s.uniform(rowwiseRows*96, -4, 4)
	s.checkRows(program(input(alone.Value), alone, output(alone.Value)), func(_, j int, want []float32) float64 {
		return gatedSlack(alone.Activation, estimate{value: float64(x[j])}, estimate{value: 1}) + unit*abs(want[j])
	}, x)
	none := op.Gate{Ups: op.Piece{Value: op.Value{Buffer: 1}}}
	s.checkRows(program(input(none.Value), none), nil, nil)
}

// Every x is exact, and some are far beyond where an exponential overflows.
func testBlend(s suite) {
	for i, tc := range []struct{ width, rounds int }{{96, 20}, {effort(4128, 288), 1}, {32, 0}, {32, 3}} {
		value := func(buffer, width int) op.Value { return op.Value{Buffer: buffer, Width: width, Drawn: i >= 2} }
		mixes := op.StreamMixes * min(tc.rounds, 1)
		o := op.Blend{
			In: value(0, op.Streams*tc.width), Logits: value(1, op.Streams+mixes), Gains: s.multiples(op.Streams+mixes, 4, 0.25),
			Biases: s.multiples(op.Streams+mixes, 8, 0.25), Epsilon: []float32{1e-6, 0.01}[i%2], Rounds: tc.rounds, Out: value(2, tc.width), Mixes: value(3, mixes),
		}
		logits := s.multiples(rowwiseRows*o.Logits.Width, 16, 0.25)
		copy(logits, s.multiples(o.Logits.Width, 2, 400))
		s.checkRows(program(input(o.In), input(o.Logits), o, output(o.Out), output(o.Mixes)), func(output, _ int, _ []float32) float64 {
			if output == 0 {
				return op.Streams * (expError + roundings(4+op.Streams))
			}
			// No entry is above 1. What one pass adds to its error, later ones move between rows and columns, which count it twice each.
			return 4 * (2*expError + roundings(8+2*tc.rounds*(op.Streams+2)))
		}, s.uniform(rowwiseRows*o.In.Width, -1, 1), logits)
	}
}

func testSpread(s suite) {
	for i, width := range []int{effort(4128, 288), 32, 96} {
		value := func(buffer, width int) op.Value { return op.Value{Buffer: buffer, Width: width, Drawn: i == 1} }
		o := op.Spread{In: value(0, width), Mixes: value(1, op.StreamMixes), Out: value(2, op.Streams*width)}
		streams, bound := s.uniform(rowwiseRows*o.Out.Width, -1, 1), (op.Streams+1)*roundings(op.Streams+2)
		if i == 2 {
			o.Mixes.Width, streams, bound = 0, repeat(len(streams), nan), 0
		}
		s.checkRows(program(input(o.In), input(o.Mixes), input(o.Out), o, output(o.Out)), func(int, int, []float32) float64 { return bound },
			s.uniform(rowwiseRows*width, -1, 1), s.uniform(rowwiseRows*o.Mixes.Width, 0, 1), streams)
	}
}
