package conformance

import (
	"fmt"

	"exoc/engine/op"
)

// Blocks of rows that see one another, over a context whose keys came with no queries. Every score is exact.
func testAttentionAhead(s suite) {
	for _, h := range []op.Heads{{Queries: 4, Group: 2, Size: 8}, {Queries: 3, Group: 3, Size: 16, Window: 7}} {
		s.run(fmt.Sprintf("%+v", h), func(s suite) {
			const context, rows, block = 288, 250, 16
			kv, qkv, angles := op.Value{Width: 2 * h.KV() * h.Size}, op.Value{Buffer: 1, Width: h.Width()}, op.Value{Buffer: 2, Width: 4}
			out, other := op.Value{Buffer: 3, Width: h.Queries * h.Size}, op.Value{Buffer: 4, Width: h.Queries * h.Size}
			p := program(input(kv), input(qkv), input(angles),
				op.Rotate{QKV: qkv, Angles: angles, Scale: 0.5}, op.Attend{QKV: qkv, Ahead: true, Out: out}, output(out),
				op.Rotate{QKV: kv, Angles: angles, NoQueries: true}, op.Attend{QKV: qkv, Ahead: true, Out: other}, output(other))
			p.Caches = []op.Heads{h}
			limits := op.Limits{Rows: rows, Draws: 1, Context: context, Pages: 2 * context / op.PageSize, KV: op.F16}
			r, q := s.rig(limits, p), s.sequences(limits, 2)
			q[1].prompt = 3
			// The second step crosses the end of a section, and the last takes back most of it.
			for _, step := range []*op.Step{
				q[0].add(new(op.Step), 0, blank(rows)),
				q[1].add(q[0].add(new(op.Step), rows, blank(block)), 0, blank(5)),
				q[0].add(q[1].add(new(op.Step), 5, blank(1)), rows+3, blank(block/2)),
			} {
				n, all := len(step.Tokens), step.AppendRows(nil)
				got, want := r.both(step, s.multiples(n*kv.Width, 8, 0.125), s.multiples(n*qkv.Width, 8, 0.125), s.multiples(n*4, 4, 0.25))
				for i := range want.outputs {
					s.near(got.outputs[i], want.outputs[i], func(j int) float64 {
						row := all[j/out.Width]
						return softmaxBound(context, row.Position < row.Prompt && s.roundsPrompts(op.F16))
					}, fmt.Sprint(step.Spans))
				}
			}
		})
	}
}

// Layers that read another's cache bring only queries, and the last of them need only the rows that are drawn.
func testSharedCache(s suite) {
	for _, h := range []op.Heads{{Queries: 4, Group: 2, Size: 8}, {Queries: 3, Group: 2, Phase: 1, Size: 16, Window: 7}, {Group: 1, Size: 8}} {
		s.run(fmt.Sprintf("%+v", h), func(s suite) {
			rows := effort(150, 20)
			qkv, angles, queries := op.Value{Width: h.Width()}, op.Value{Buffer: 1, Width: 4}, op.Value{Buffer: 2, Width: h.Queries * h.Size}
			out, drawn := op.Value{Buffer: 3, Width: queries.Width}, op.Value{Buffer: 4, Width: queries.Width, Drawn: true}
			p := program(input(qkv), input(angles), input(queries), op.Rotate{QKV: qkv, Angles: angles, Scale: 1},
				op.Rotate{QKV: queries, Angles: angles, Scale: 0.5, NoKeys: true},
				op.Attend{QKV: queries, OnlyDrawn: true, Out: out}, op.Select{In: out, Out: drawn}, output(drawn), op.Attend{QKV: queries, Out: out}, output(out))
			p.Caches = []op.Heads{h}
			limits := op.Limits{Rows: rows + 3, Draws: 4, Context: 2 * rows, Pages: 4 * op.CeilDiv(rows, op.PageSize), KV: op.F16}
			r, q := s.rig(limits, p), s.sequences(limits, 2)
			q[0].prompt = 2*rows - 1
			for _, step := range []*op.Step{
				q[0].add(new(op.Step), 0, blank(rows)),
				q[1].add(q[0].add(&op.Step{Draws: []op.Draw{greedy(rows + 2), greedy(rows - 2), greedy(1), greedy(1)}}, rows, blank(rows-1)), 0, blank(4)),
				q[0].add(&op.Step{Draws: []op.Draw{greedy(0)}}, 2*rows-1, blank(1)),
			} {
				n := len(step.Tokens)
				got, want := r.both(step, s.multiples(n*qkv.Width, 8, 0.125), s.multiples(n*4, 4, 0.25), s.multiples(n*queries.Width, 8, 0.125))
				bound := softmaxBound(2*rows, n > 1 && s.roundsPrompts(op.F16))
				for i := range want.outputs {
					s.near(got.outputs[i], want.outputs[i], func(int) float64 { return bound }, fmt.Sprint(step.Spans))
				}
			}
		})
	}
}
