package nn

import (
	"fmt"

	"exoc/engine/op"
	"exoc/engine/weights"
)

// linear returns a whole module, with its bias if the checkpoint has one.
func (g *Graph) linear(module string, rows, columns int) op.Linear {
	l := op.Linear{Weight: op.Whole(g.matrix(module, rows, columns))}
	if g.Has(module + ".bias") {
		l.Bias = g.Vector(module+".bias", rows)
	}
	return l
}

// outputs keeps some of a linear's outputs.
func outputs(l op.Linear, rows op.Range) op.Linear {
	l.Weight.Rows = rows.Plus(l.Weight.Rows.Start)
	if l.Bias != nil {
		l.Bias = elements(l.Bias, rows)
	}
	return l
}

// inputs keeps some of a whole linear's inputs, which makes its result partial. One rank keeps the bias.
func (g *Graph) inputs(l op.Linear, columns ...op.Range) op.Linear {
	var parts []op.Weight
	for _, r := range columns {
		parts = append(parts, op.Weight{Matrix: l.Weight.Matrix, Rows: l.Weight.Rows, Columns: r})
	}
	stack, err := weights.StackColumns(parts...)
	g.fail(err)
	if !g.leads() {
		l.Bias = nil
	}
	return op.Linear{Weight: stack, Bias: l.Bias}
}

// elements copies runs of a vector.
func elements(vector []float32, runs ...op.Range) []float32 {
	some := []float32{}
	for _, r := range runs {
		some = append(some, vector[r.Start:r.End]...)
	}
	return some
}

// stack puts what part returns for each of some numbers one below the other. With none, it is part 0 without its rows.
func (g *Graph) stack(module string, numbers op.Range, part func(i int) op.Linear) (l op.Linear) {
	if numbers.Len() == 0 {
		l.Weight = part(0).Weight
		l.Weight.Rows.End = l.Weight.Rows.Start
		return l
	}
	var parts []op.Weight
	for i := numbers.Start; i < numbers.End; i++ {
		next := part(i)
		parts, l.Bias = append(parts, next.Weight), append(l.Bias, next.Bias...)
	}
	var err error
	if l.Weight, err = weights.StackRows(parts...); err != nil {
		g.fail(fmt.Errorf("%s: %w", module, err))
	} else if l.Bias != nil && len(l.Bias) != l.Weight.Rows.Len() {
		g.fail(fmt.Errorf("%s: only some have a bias: %w", module, weights.ErrDamaged))
	}
	return l
}

// gathered keeps several runs of a whole linear's outputs.
func (g *Graph) gathered(l op.Linear, runs ...op.Range) op.Linear {
	return g.stack("", op.Range{End: len(runs)}, func(i int) op.Linear { return outputs(l, runs[i]) })
}

// multiply records a product that is no part of a sum.
func (g *Graph) multiply(name string, x Tensor, linears ...op.Linear) op.Value {
	out := g.value(name, widthOf(linears), x.value.Drawn)
	g.emit(op.Product{In: x.value, Norm: x.norm, Linears: linears, Out: out})
	return out
}

func widthOf(linears []op.Linear) (width int) {
	for _, l := range linears {
		width += l.Weight.Rows.Len()
	}
	return width
}
