package nn

import (
	"slices"

	"exoc/engine/op"
)

// Tap has the stage's first rank send x to rank 0, for a drafter.
func (g *Graph) Tap(x Tensor) {
	if !g.leads() {
		return
	}
	if x.norm.Weight != nil {
		normed := g.value("tapped", x.value.Width, x.value.Drawn)
		g.emit(op.Normalize{In: x.value, Norm: x.norm, Scale: 1, Out: normed})
		x.value = normed
	}
	g.emit(op.Send{Value: x.value})
}

// Received returns the rows that the host has for a drafter.
func (g *Graph) Received(width int) Tensor {
	x := g.value("received", width, false)
	g.emit(op.Receive{Value: x})
	return Tensor{value: x}
}

// Fuse multiplies two tensors of one width, side by side, down to that width.
func (g *Graph) Fuse(module string, a, b Tensor) Tensor {
	width := a.value.Width
	both, out := g.linear(module, width, 2*width), g.value("fused", width, false)
	left, right := g.inputs(both, op.Range{End: width}), g.inputs(op.Linear{Weight: both.Weight}, op.Range{Start: width, End: 2 * width})
	g.emit(op.Product{In: a.value, Norm: a.norm, Linears: []op.Linear{left}, Out: out})
	g.emit(op.Product{In: b.value, Norm: b.norm, Linears: []op.Linear{right}, Finish: op.Add, Out: out})
	return Tensor{value: out}
}

// FuseStreams returns each of the streams of a state, behind a norm, times one module, plus x times another.
func (g *Graph) FuseStreams(norm, each, other string, state, x Tensor, epsilon float32) Tensor {
	width, fused := x.value.Width, g.value("fused", state.value.Width, false)
	stack := g.stack(each, op.Range{End: op.Streams}, func(int) op.Linear { return g.linear(each, width, width) })
	g.emit(op.Turn{Value: state.value, Size: width, Norm: g.norm(norm, width, epsilon)},
		op.HeadProduct{In: state.value, Heads: op.Streams, Stack: stack.Weight, Out: fused},
		op.Product{In: x.value, Norm: x.norm, Linears: slices.Repeat([]op.Linear{g.linear(other, width, width)}, op.Streams), Finish: op.Add, Out: fused})
	return Tensor{value: fused}
}
