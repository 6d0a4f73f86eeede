package bench

import (
	"fmt"
	"slices"

	"exoc/engine/op"
)

func ones(n int) []float32 { return slices.Repeat([]float32{1}, n) }

// expertsHarness times a route and both products, in the shape of Qwen3-30B-A3B. Each copy has other weights.
func expertsHarness(rows, bytes int) harness {
	const experts, chosen, hidden, inner = 128, 8, 2048, 768
	in, logits, inside := op.Value{Width: hidden}, op.Value{Buffer: 1, Width: experts}, op.Value{Buffer: 2, Width: chosen * inner}
	routing := op.Routing{Routes: op.Value{Buffer: 3, Width: 2 * chosen}, Experts: experts, Own: op.Range{End: experts}}
	const layers = 2 // whose weights, at one row, are met by as many routers as it takes to outgrow the cache
	copies := max(op.CeilDiv(bytes, 3*rows*chosen*inner*q4.RowBytes(hidden)), layers)
	return harness{name: fmt.Sprint("experts/", rows), rows: rows, copies: copies, build: func() *op.Program {
		return repeated(in, copies, func(i int) []op.Op {
			stack := func(part, rows, columns int) op.Linear {
				return op.Linear{Weight: randomWeight(q4, 3*(i%layers)+part, experts*rows, columns)}
			}
			return []op.Op{
				op.Product{In: in, Linears: []op.Linear{{Weight: randomWeight(q4, i, experts, hidden)}}, Out: logits},
				op.Route{Logits: logits, Renormalize: true, Gains: ones(experts), Out: routing.Routes},
				op.ExpertsIn{Routing: routing, In: in, Gate: stack(0, inner, hidden), Up: stack(1, inner, hidden), Out: inside},
				op.ExpertsOut{Routing: routing, In: inside, Down: stack(2, hidden, inner), Out: op.Value{Buffer: 4, Width: hidden}},
			}
		})
	}}
}

// kimiLatent is Kimi K2's attention.
var kimiLatent = op.Latent{Heads: 64, Size: 512, Rope: 64}

func headProductHarness(rows, bytes int) harness {
	const plain = 128
	l := kimiLatent
	in, out := op.Value{Width: l.Heads * (plain + l.Rope)}, op.Value{Buffer: 1, Width: l.Heads * l.Size}
	copies := op.CeilDiv(bytes, rows*out.Width*q4.RowBytes(plain))
	return harness{name: fmt.Sprint("head-product/", rows), rows: rows, copies: copies, build: func() *op.Program {
		return repeated(in, copies, func(i int) []op.Op {
			return []op.Op{op.HeadProduct{In: in, Heads: l.Heads, Stack: randomWeight(q4, i, out.Width, plain), Out: out}}
		})
	}}
}

func latentHarness(name string, kv op.Float, rows int, lists op.Value) harness {
	l := kimiLatent
	in, angles, queries := op.Value{Width: l.Width()}, op.Value{Buffer: 1, Width: l.Rope}, op.Value{Buffer: 2, Width: l.Heads * l.Rope}
	absorbed, out := op.Value{Buffer: 3, Width: l.Heads * l.Size}, op.Value{Buffer: 4, Width: l.Heads * l.Size}
	return harness{name: fmt.Sprintf("%s/%v/%d", name, kv, rows), q8: kv == op.Q8, rows: rows, depth: 2048, copies: 1, build: func() *op.Program {
		return &op.Program{Latents: []op.Latent{l}, Ops: []op.Op{
			op.Receive{Value: in}, op.Angles{Frequencies: ones(l.Rope / 2), Gain: 1, Out: angles},
			op.Receive{Value: queries}, op.Receive{Value: absorbed},
			op.RotateLatent{In: in, Queries: queries, Angles: angles, Norm: op.Norm{Weight: ones(l.Size)}},
			op.AttendLatent{Absorbed: absorbed, Queries: queries, Scale: 0.01, Picks: lists, Out: out},
		}}
	}}
}

// mergeHarness times one of four ranks.
func mergeHarness(rows int) harness {
	const ranks, copies = 4, 16
	l := kimiLatent
	o := op.Merge{
		In: op.Value{Width: l.Heads * l.Size}, Masses: op.Value{Buffer: 1, Width: l.Heads}, Parts: ranks, Out: op.Value{Buffer: 2, Width: l.Heads / ranks * l.Size},
	}
	return harness{name: fmt.Sprint("merge/", rows), rows: rows, copies: copies, build: func() *op.Program {
		return received([]op.Value{o.In, o.Masses}, slices.Repeat([]op.Op{o}, copies)...)
	}}
}

// deltaHarness times the convolution and the delta rule, in the shape of Qwen3.5-35B-A3B.
func deltaHarness(rows, bytes int) harness {
	d := op.Delta{KeyHeads: 16, Group: 2, KeySize: 128, ValueSize: 128, Norm: op.Norm{Weight: ones(128), Epsilon: 1e-6}}
	d.Out, d.Decays, d.StepBiases = op.Value{Buffer: 2, Width: d.ValueHeads() * d.ValueSize}, slices.Repeat([]float32{-0.1}, d.ValueHeads()), ones(d.ValueHeads())
	d.QKV = op.Value{Buffer: 1, Width: 2*d.KeyHeads*d.KeySize + d.Out.Width}
	d.Gates = op.Value{Width: d.QKV.Width + d.Out.Width + 2*d.ValueHeads()}
	return recurrentHarness("delta", rows, bytes, d.Gates, d.QKV, d.StateSize(), func(state int) op.Op {
		d.State = state
		return d
	})
}

// scanHarness times the convolution and Mamba2's scan, in the shape of Nemotron 3 Nano.
func scanHarness(rows, bytes int) harness {
	s := op.Scan{Groups: 8, Group: 8, HeadSize: 64, StateWidth: 128}
	s.Out, s.Decays, s.StepBiases, s.Skips = op.Value{Buffer: 2, Width: s.Heads() * s.HeadSize}, slices.Repeat([]float32{-0.1}, s.Heads()), ones(s.Heads()), ones(s.Heads())
	s.In = op.Value{Buffer: 1, Width: s.Out.Width + 2*s.Groups*s.StateWidth}
	s.Gates = op.Value{Width: s.In.Width + s.Out.Width + s.Heads()}
	return recurrentHarness("scan", rows, bytes, s.Gates, s.In, s.StateSize(), func(state int) op.Op {
		s.State = state
		return s
	})
}

func recurrentHarness(name string, rows, bytes int, in, convolved op.Value, stateSize int, rule func(state int) op.Op) harness {
	c := op.Convolve{In: in, Weights: ones(op.Taps * convolved.Width), Out: convolved}
	copies := op.CeilDiv(bytes, rows*4*stateSize)
	return harness{name: fmt.Sprint(name, "/", rows), rows: rows, depth: op.PageSize, copies: copies, build: func() *op.Program {
		p := repeated(in, copies, func(i int) []op.Op {
			c.State = 2 * i
			return []op.Op{c, rule(2*i + 1)}
		})
		p.States = slices.Repeat([]int{c.StateSize(), stateSize}, copies)
		return p
	}}
}

// streamsHarness times the hyper-connections around one block of DeepSeek V4 Flash.
func streamsHarness(rows int) harness {
	const hidden, copies, logits = 4096, 8, op.Streams + op.StreamMixes
	b := op.Blend{
		In: op.Value{Width: op.Streams * hidden}, Logits: op.Value{Buffer: 1, Width: logits}, Gains: ones(logits), Biases: ones(logits), Epsilon: 1e-6, Rounds: 20,
		Out: op.Value{Buffer: 2, Width: hidden}, Mixes: op.Value{Buffer: 3, Width: op.StreamMixes},
	}
	s := op.Spread{In: op.Value{Buffer: 4, Width: hidden}, Mixes: b.Mixes, Out: b.In}
	return harness{name: fmt.Sprint("streams/", rows), rows: rows, copies: copies, build: func() *op.Program {
		return received([]op.Value{b.In, b.Logits, s.In}, slices.Repeat([]op.Op{b, s}, copies)...)
	}}
}

// turnHarness readies the queries of DeepSeek V4 Flash's index.
func turnHarness(rows int) harness {
	const copies = 8
	angles := op.Angles{Frequencies: ones(32), Gain: 1, Out: op.Value{Buffer: 1, Width: 64}}
	o := op.Turn{Value: op.Value{Width: 64 * 128}, Size: 128, Norm: op.Norm{Weight: ones(128)}, Angles: angles.Out, First: 64, Neighbours: true, Mixed: true}
	return harness{name: fmt.Sprint("turn/", rows), rows: rows, copies: copies, build: func() *op.Program {
		return received([]op.Value{o.Value}, append([]op.Op{angles}, slices.Repeat([]op.Op{o}, copies)...)...)
	}}
}

func layerHarnesses(rows, bytes int) []harness {
	return []harness{
		expertsHarness(rows, bytes), headProductHarness(rows, bytes),
		latentHarness("latent", op.F16, rows, op.Value{}), latentHarness("latent", op.Q8, rows, op.Value{}),
		mergeHarness(rows), deltaHarness(rows, bytes), scanHarness(rows, bytes), streamsHarness(rows), turnHarness(rows),
		rowHarness("gate", rows, func(x op.Value) op.Op {
			return op.Gate{Value: op.Value{Buffer: 1, Width: x.Width}, Ups: op.Piece{Value: x, Columns: op.Range{End: x.Width}}, Activation: op.GELU}
		}),
		rowHarness("join", rows, func(x op.Value) op.Op {
			return op.Normalize{In: x, Norm: op.Norm{Weight: ones(x.Width)}, Scale: 1, Out: x}
		}),
		rowHarness("cap", rows, func(x op.Value) op.Op { return op.Cap{Value: x, Limit: 30} }),
		rowHarness("squares", rows, func(x op.Value) op.Op {
			return op.Squares{In: x, Columns: [2]op.Range{{End: x.Width}}, Out: op.Value{Buffer: 1, Width: 2}}
		}),
	}
}
