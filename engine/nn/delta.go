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
	switch {
	case d.KeyHeads < 1 || d.ValueHeads < 1 || d.ValueHeads%d.KeyHeads != 0:
		return fmt.Errorf("the config's %d linear value heads cannot share %d key heads", d.ValueHeads, d.KeyHeads)
	case !fits(d.KeySize, op.DeltaUnit, op.MaxDeltaHead) || !fits(d.ValueSize, op.DeltaUnit, op.MaxDeltaHead) || d.Taps != op.Taps:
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
	keys = g.shareHeads(d.KeyHeads, d.ValueSize, out)[g.seat()]
	if d.KeyHeads*d.ValueSize%out.Weight.Matrix.Format().Cut() != 0 {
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

	delta := op.Delta{
		QKV: g.convolve(module, projected, 2*keyWidth+valueWidth, channels), Gates: projected,
		KeyHeads: keys.Len(), Group: d.ValueHeads / d.KeyHeads, KeySize: d.KeySize, ValueSize: d.ValueSize,
		Cyclic: d.Cyclic, Norm: g.norm(module+".norm", d.ValueSize, d.Epsilon),
		Decays:     elements(g.Vector(module+".decay", d.ValueHeads), values...),
		StepBiases: elements(g.Vector(module+".dt_bias", d.ValueHeads), values...),
	}
	delta.Out = g.value("attended", delta.ValueHeads()*d.ValueSize, false)
	delta.State = g.state(delta.StateSize())
	g.emit(delta)
	return g.mixed(delta.Out, g.inputs(out, columns...))
}
