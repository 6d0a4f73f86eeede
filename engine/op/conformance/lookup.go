package conformance

import (
	"math"

	"exoc/engine/op"
)

func testEmbed(s suite) {
	for _, f := range someFormats(s) {
		s.run(formatName(f), func(s suite) {
			table := s.weight(f, pick(s, 0, 1, 33, 33, 33), columnsFor(f, pick(s, 1, 70, 290)))
			tokens := []int32{math.MinInt32, math.MaxInt32}
			for token := table.Rows.Start - 1; token <= table.Rows.End; token += effort(1, 3) {
				tokens = append(tokens, int32(token))
			}
			out := op.Value{Width: table.Columns.Len()}
			r := s.rig(limitsFor(len(tokens)), program(input(out), op.Embed{Table: table, Out: out}, output(out)))
			got, want := r.both(stepOf(tokens), repeat(len(tokens)*out.Width, nan))
			sizes := s.termSizes(table)
			s.near(got.outputs[0], want.outputs[0], func(i int) float64 {
				token := int(tokens[i/out.Width])
				if !f.Quantized() || !table.Rows.Contains(token) {
					return 0
				}
				return roundings(4) * rowOf(sizes, token-table.Rows.Start, out.Width)[i%out.Width]
			}, "rows")
		})
	}
}

func testSelect(s suite) {
	const rows, draws = 5, 9
	for _, width := range []int{0, 1, 37} {
		in, out := op.Value{Width: width}, op.Value{Buffer: 1, Width: width, Drawn: true}
		limits := limitsFor(rows)
		limits.Draws = draws
		r := s.rig(limits, program(input(in), op.Select{In: in, Out: out}, output(out)))
		for _, n := range []int{draws, 0, 1} {
			step := stepOf(blank(rows), fill(n, func(int) op.Draw { return greedy(s.IntN(rows)) })...)
			got, want := r.both(step, s.uniform(rows*width, -1, 1))
			s.same(got.outputs[0], want.outputs[0], "%d draws of width %d", n, width)
		}
	}
}

// Two ranks sum their inputs, and one hands the sum to a third.
func testExchange(s suite) {
	const rows = 4
	for _, v := range []op.Value{{Width: 37}, {Width: 5, Drawn: true}, {}} {
		sum := op.Sum{Value: v, Ranks: op.Range{End: 2}}
		r := s.rig(limitsFor(rows), program(input(v), sum, output(v)), program(input(v), sum, op.Send{Value: v, To: 2}),
			program(op.Receive{Value: v, From: 1}, output(v)))
		n := op.Limits{Rows: 3, Draws: 1}.RowsOf(v) * v.Width
		a, b := s.uniform(n, -1, 1), s.uniform(n, -1, 1)
		for _, got := range r.got(stepOf(blank(3), greedy(0)), a, b).outputs {
			s.same(got, fill(n, func(i int) float32 { return a[i] + b[i] }), "the sum of %+v", v)
		}
	}
}
