package nn

import "exoc/engine/op"

// Partial is a block's last products, of whose sum each rank has a part. Only Add and Sum can use it.
type Partial struct {
	name     string
	width    int
	products []func(op.Finish, op.Value)
	// drawn says that only the rows that are drawn need go on.
	drawn bool
}

// partial ends a block with one product.
func (g *Graph) partial(name string, in op.Value, l op.Linear) Partial {
	return Partial{name, l.Weight.Rows.Len(), []func(op.Finish, op.Value){func(finish op.Finish, out op.Value) {
		g.emit(op.Product{In: in, Linears: []op.Linear{l}, Finish: finish, Out: out})
	}}, in.Drawn}
}

// mixed ends a block that mixes positions. After the last of those no op looks at other rows.
func (g *Graph) mixed(in op.Value, l op.Linear) Partial {
	if g.onlyDrawn() {
		in = g.drawn("input", in)
	}
	return g.partial("mixed", in, l)
}

func (g *Graph) leads() bool { return g.seat() == 0 }

func (g *Graph) sum(v op.Value) {
	if g.ranks().Len() > 1 {
		g.emit(op.Sum{Value: v, Ranks: g.ranks(), Payload: g.plan[g.stage].Payload})
	}
}

func (g *Graph) drawn(name string, v op.Value) op.Value {
	if v.Drawn {
		return v
	}
	out := g.value("drawn "+name, v.Width, true)
	g.emit(op.Select{In: v, Out: out})
	return out
}

func (g *Graph) finish(y Partial, first op.Finish, out op.Value) Tensor {
	for _, product := range y.products {
		product(first, out)
		first = op.Add
	}
	g.sum(out)
	return Tensor{value: out}
}

// Add returns x + y, in x's memory. The stage's first rank adds its part to x, and the others
// overwrite x with theirs, so one sum in place finishes both the product and the residual.
func (g *Graph) Add(x Tensor, y Partial) Tensor {
	if y.drawn {
		x.value = g.drawn("residual", x.value)
	}
	if g.leads() {
		return g.finish(y, op.Add, x.value)
	}
	return g.finish(y, op.Store, x.value)
}

// Sum returns y whole, for a norm that must come before the residual.
func (g *Graph) Sum(y Partial) Tensor {
	return g.finish(y, op.Store, g.value("sum of "+y.name, y.width, y.drawn))
}

// Join returns scale * (x + y), in x's memory. Either may be behind a norm.
func (g *Graph) Join(x, y Tensor, scale float32) Tensor {
	if y.value.Drawn {
		x.value = g.drawn("residual", x.value)
	}
	if x.norm.Weight != nil {
		g.emit(op.Normalize{In: x.value, Norm: x.norm, Scale: 1, Out: x.value})
	}
	g.emit(op.Normalize{In: y.value, Norm: y.norm, Finish: op.Add, Scale: scale, Out: x.value})
	return Tensor{value: x.value}
}
