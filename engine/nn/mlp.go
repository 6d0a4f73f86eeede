package nn

import (
	"errors"

	"exoc/engine/op"
)

// MLP is down(activation(gate(x), up(x))). It splits by its inner columns.
type MLP struct {
	Width      int
	Activation op.Activation
	// Squared makes it down(max(up(x), 0)²).
	Squared bool
}

// Check implements Block.
func (m MLP) Check(int) error {
	if m.Width < 1 {
		return errors.New("the config has no intermediate_size")
	}
	return nil
}

// Apply implements Block.
func (m MLP) Apply(g *Graph, layer string, x Tensor) Partial { return m.apply(g, layer+".mlp", x) }

func (m MLP) apply(g *Graph, module string, x Tensor) Partial {
	hidden := x.value.Width
	down := g.linear(module+".down_proj", hidden, m.Width)
	mine := g.share(m.Width, innerUnit(down))
	in := m.in(x, g.value("inner", mine.Len(), x.value.Drawn), func(part string) op.Linear { return outputs(g.linear(module+part, m.Width, hidden), mine) })
	g.emit(in.Product())
	return g.partial("mlp", in.Out, g.inputs(down, mine))
}

// in returns the first half of the MLP, or with a Routing of a mixture of its like.
func (m MLP) in(x Tensor, inner op.Value, linear func(part string) op.Linear) op.ExpertsIn {
	in := op.ExpertsIn{In: x.value, Norm: x.norm, Activation: m.Activation, Out: inner}
	if !m.Squared {
		in.Gate = linear(".gate_proj")
	}
	in.Up = linear(".up_proj")
	return in
}

// innerUnit returns the columns at whose multiples a down projection is cut.
func innerUnit(down op.Linear) int { return max(down.Weight.Matrix.Format().Cut(), op.ActivationGroup) }
