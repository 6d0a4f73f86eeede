package nn

import (
	"fmt"

	"exoc/engine/op"
)

// DeltaNet is a gated delta net: a short convolution, and then a state for each value head in place of a cache. It splits by key
// heads, each with the value heads that read it.
type DeltaNet struct {
	KeyHeads, ValueHeads, KeySize, ValueSize int
	Taps                                     int
	Cyclic                                   bool // as in op.Delta
	Epsilon                                  float32
}

// Check implements Block.
func (d DeltaNet) Check(int) error {
	fits := func(size int) bool { return size > 0 && size <= op.MaxDeltaHead && size%op.DeltaUnit == 0 }
	switch {
	case d.KeyHeads < 1 || d.ValueHeads < 1 || d.ValueHeads%d.KeyHeads != 0:
		return fmt.Errorf("the config's %d linear value heads cannot share %d key heads", d.ValueHeads, d.KeyHeads)
	case !fits(d.KeySize) || !fits(d.ValueSize) || d.Taps != op.Taps:
		return fmt.Errorf("the config's linear heads are %d by %d, after a convolution of %d; exoc takes multiples of %d up to %d, after one of %d",
			d.KeySize, d.ValueSize, d.Taps, op.DeltaUnit, op.MaxDeltaHead, op.Taps)
	}
	return nil
}

// share returns this rank's key heads, and the runs of value heads that read them.
func (d DeltaNet) share(g *Graph, out op.Linear) (keys op.Range, values []op.Range) {
	group := d.ValueHeads / d.KeyHeads
	if !d.Cyclic {
		keys = g.shareHeads(d.KeyHeads, group*d.ValueSize, out)[g.seat()]
		return keys, []op.Range{keys.Times(group)}
	}
	if keys = g.shareHeads(d.KeyHeads, d.ValueSize, out)[g.seat()]; d.KeyHeads*d.ValueSize%out.Weight.Matrix.Format().Cut() != 0 {
		keys = g.share(d.KeyHeads, d.KeyHeads) // later runs would start within a group of weights
	}
	if keys.Len() == 0 {
		return op.Range{}, []op.Range{{}}
	}
	for first := 0; first < d.ValueHeads; first += d.KeyHeads {
		values = append(values, keys.Plus(first))
	}
	return keys, values
}

// Apply implements Block.
func (d DeltaNet) Apply(g *Graph, layer string, x Tensor) Partial {
	module, hidden := layer+".linear_attn", x.value.Width
	keyWidth, valueWidth := d.KeyHeads*d.KeySize, d.ValueHeads*d.ValueSize
	out := g.linear(module+".out_proj", hidden, valueWidth)
	keys, values := d.share(g, out)
	channels := []op.Range{keys.Times(d.KeySize), keys.Times(d.KeySize).Plus(keyWidth)}
	var columns []op.Range
	for _, run := range values {
		columns, channels = append(columns, run.Times(d.ValueSize)), append(channels, run.Times(d.ValueSize).Plus(2*keyWidth))
	}
	project := func(part string, rows int, runs []op.Range) op.Linear {
		return g.gathered(g.linear(module+".in_proj_"+part, rows, hidden), runs...)
	}
	qkv := project("qkv", 2*keyWidth+valueWidth, channels)
	projected := g.multiply("qkv", x, qkv, project("z", valueWidth, columns), project("b", d.ValueHeads, values), project("a", d.ValueHeads, values))

	convolve := op.Convolve{
		In: projected, Weights: byTap(g.Vector(module+".conv1d.weight", (2*keyWidth+valueWidth)*op.Taps), channels),
		State: len(g.program.States), Out: g.value("convolved", qkv.Weight.Rows.Len(), false),
	}
	delta := op.Delta{
		QKV: convolve.Out, Gates: projected, KeyHeads: keys.Len(), Group: d.ValueHeads / d.KeyHeads, KeySize: d.KeySize, ValueSize: d.ValueSize,
		Cyclic: d.Cyclic, Norm: g.norm(module+".norm", d.ValueSize, d.Epsilon), State: convolve.State + 1,
		Decays:     elements(g.Vector(module+".decay", d.ValueHeads), values...),
		StepBiases: elements(g.Vector(module+".dt_bias", d.ValueHeads), values...),
	}
	delta.Out = g.value("attended", delta.ValueHeads()*d.ValueSize, false)
	g.program.States = append(g.program.States, convolve.StateSize(), delta.StateSize())
	g.emit(convolve)
	g.emit(delta)
	return g.mixed(delta.Out, g.inputs(out, columns...))
}

// byTap turns some channels of [channel][tap] into [tap][channel].
func byTap(weights []float32, channels []op.Range) (turned []float32) {
	for tap := range op.Taps {
		for _, run := range channels {
			for c := run.Start; c < run.End; c++ {
				turned = append(turned, weights[c*op.Taps+tap])
			}
		}
	}
	return turned
}
