package nn

import (
	"slices"

	"exoc/engine/op"
)

// Streams is hyper-connections, with which the residual is several streams. Every rank mixes them for itself. The zero value is
// a plain residual.
type Streams struct {
	// These are as in op.Blend.
	Rounds  int
	Epsilon float32
	// NormEpsilon is that of the norm before their logits.
	NormEpsilon float32
}

// Width returns that of the residual.
func (s Streams) Width(hidden int) int {
	if s.Rounds == 0 {
		return hidden
	}
	return op.Streams * hidden
}

// Around gives a block a blend of the streams, and spreads its output over them.
func (s Streams) Around(g *Graph, module string, streams Tensor, block func(x Tensor) Partial) Tensor {
	blend := s.blend(g, module, streams.value, op.Streams, op.Streams, op.Streams*op.Streams)
	y := g.Sum(block(Tensor{value: blend.Out}))
	if y.value.Drawn {
		streams.value, blend.Mixes = g.drawn("residual", streams.value), g.drawn("mixes", blend.Mixes)
	}
	g.emit(op.Spread{In: y.value, Mixes: blend.Mixes, Out: streams.value})
	return streams
}

// blend takes logits that come in parts, each with one gain.
func (s Streams) blend(g *Graph, module string, streams op.Value, parts ...int) op.Blend {
	b := op.Blend{In: streams, Epsilon: s.Epsilon, Rounds: s.Rounds, Out: g.value("blend", streams.Width/op.Streams, streams.Drawn)}
	for i, gain := range g.Vector(module+".scale", len(parts)) {
		b.Gains = append(b.Gains, slices.Repeat([]float32{gain}, parts[i])...)
	}
	b.Biases, b.Mixes = g.Vector(module+".base", len(b.Gains)), g.value("mixes", len(b.Gains)-op.Streams, streams.Drawn)
	b.Logits = g.multiply("stream logits", Tensor{streams, plainNorm(streams.Width, s.NormEpsilon)}, g.linear(module, len(b.Gains), streams.Width))
	g.emit(b)
	return b
}
