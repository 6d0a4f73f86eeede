package nn

import "exoc/engine/op"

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
