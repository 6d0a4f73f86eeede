package gpus

import (
	"math"

	"exoc/engine/op"
)

const trialWindow = 37

func (t Trial) deal() op.Deal { return op.Deal{Ranks: t.Dealt, Ratio: t.Ratio} }

// masses is empty unless the cache is dealt.
func (t Trial) masses(heads int) op.Value { return op.Value{Buffer: 5, Width: min(t.Dealt, 1) * heads} }

// attentionProgram ends as a model may: with queries that bring no keys, and with attention for only the drawn rows.
func attentionProgram(t Trial) *op.Program {
	h, angles := t.Heads, anglesOf(t.Heads.Size/2)
	qkv, out := op.Value{Width: h.Width()}, op.Value{Buffer: 1, Width: h.Queries * h.Size}
	norm := op.Norm{Weight: cycle(h.Size, 1), Epsilon: 1e-5}
	rotate := op.Rotate{QKV: qkv, Angles: angles.Out, QueryNorm: norm, KeyNorm: norm, Scale: float32(1 / math.Sqrt(float64(h.Size)))}
	attend := op.Attend{QKV: qkv, Sinks: cycle(h.Queries, -1, 2), Block: t.Block, Out: out, Masses: t.masses(h.Queries)}
	rotate.Neighbours, attend.Ahead = t.has("neighbours"), t.has("ahead")
	if t.has("nudged") {
		attend.Nudges = cycle(9*h.Queries, 1, -2, 0.5, 3, -1, 0, 2)
	}
	if t.Block > 0 {
		attend.Picks = op.Value{Buffer: 3, Width: h.KV() * t.count()}
	}
	p := withLists(around([]op.Value{qkv}, out, angles, rotate, attend), attend.Picks)
	drawn := op.Value{Buffer: 4, Width: out.Width, Drawn: true}
	rotate.QKV, rotate.NoKeys, attend.OnlyDrawn, h.Deal = out, true, true, t.deal()
	p.Ops = append(p.Ops, op.Send{Value: attend.Masses}, op.Receive{Value: out}, rotate, op.Send{Value: out},
		attend, op.Select{In: out, Out: drawn}, op.Send{Value: drawn})
	p.Caches = []op.Heads{h}
	return p
}

func latentProgram(t Trial) *op.Program {
	l := op.Latent{Heads: t.Sizes[0], Size: t.Sizes[1], Rope: t.Sizes[2], Deal: t.deal()}
	in, absorbed := op.Value{Width: l.Width()}, op.Value{Buffer: 4, Width: l.Heads * l.Size}
	attend := op.AttendLatent{
		Absorbed: absorbed, Scale: float32(2 / math.Sqrt(float64(l.Width()))), Near: t.has("near"),
		Out: op.Value{Buffer: 1, Width: absorbed.Width}, Masses: t.masses(l.Heads),
	}
	inputs := []op.Value{in, absorbed}
	var ops []op.Op
	var latents []op.Latent
	if attend.Near {
		near := op.Value{Buffer: 3, Width: l.Size}
		inputs, ops, attend.Cache = append(inputs, near), append(ops, op.KeepLatent{In: near}), 1
		latents = append(latents, op.Latent{Heads: l.Heads, Size: l.Size, Window: trialWindow})
	}
	if angles := anglesOf(l.Rope / 2); l.Rope > 0 {
		attend.Queries = op.Value{Buffer: 3, Width: l.Heads * (8 + l.Rope)}
		inputs = append(inputs, attend.Queries)
		ops = append(ops, angles, op.RotateLatent{In: in, Queries: attend.Queries, Angles: angles.Out, Norm: signs(l.Size)})
	} else {
		ops = append(ops, op.KeepLatent{In: in, Cache: attend.Cache})
	}
	if t.has("windowed") {
		l.Window = trialWindow
	}
	if t.has("sinks") {
		attend.Sinks = cycle(l.Heads, -1, 2)
	}
	if t.has("picked") {
		attend.Picks = op.Value{Buffer: 6, Width: t.count()}
	}
	p := withLists(around(inputs, attend.Out, append(ops, attend)...), attend.Picks)
	p.Ops, p.Latents = append(p.Ops, op.Send{Value: attend.Masses}), append(latents, l)
	return p
}
