package nn

import (
	"fmt"

	"exoc/engine/op"
)

// Mamba is Mamba2: a short convolution, and then a state for each head in place of a cache. It splits by groups of heads, since
// its norm spans a group.
type Mamba struct {
	Groups, Heads, HeadSize, StateWidth int
	Taps                                int
	Epsilon                             float32
}

// Check implements Block.
func (m Mamba) Check(int) error {
	switch {
	case !fits(m.HeadSize, op.ScanUnit, op.MaxDeltaHead) || !fits(m.StateWidth, op.DeltaUnit, op.MaxDeltaHead) || m.Taps != op.Taps:
		return fmt.Errorf("the config's Mamba heads are %d by %d, after a convolution of %d; exoc takes multiples of %d and %d up to %d, after one of %d",
			m.HeadSize, m.StateWidth, m.Taps, op.ScanUnit, op.DeltaUnit, op.MaxDeltaHead, op.Taps)
	case m.Groups < 1 || m.Heads < 1 || m.Heads%m.Groups != 0 || m.Heads/m.Groups*m.HeadSize%op.DeltaUnit != 0:
		return fmt.Errorf("the config's %d Mamba heads of %d cannot form %d groups, each of a multiple of %d channels", m.Heads, m.HeadSize, m.Groups, op.DeltaUnit)
	}
	return nil
}

// Apply implements Block.
func (m Mamba) Apply(g *Graph, layer string, x Tensor) Partial {
	module, hidden, inner, states := layer+".mamba", x.value.Width, m.Heads*m.HeadSize, m.Groups*m.StateWidth
	out := g.linear(module+".out_proj", hidden, inner)
	groups := g.shareHeads(m.Groups, inner/m.Groups, out)[g.seat()]
	heads := groups.Times(m.Heads / m.Groups)
	columns, convolved := heads.Times(m.HeadSize), inner+2*states

	// The rows of in_proj are z, then x, B and C, which pass the convolution, and then dt.
	in := g.linear(module+".in_proj", inner+convolved+m.Heads, hidden)
	channels := []op.Range{columns, groups.Times(m.StateWidth).Plus(inner), groups.Times(m.StateWidth).Plus(inner + states)}
	passing := g.gathered(outputs(in, op.Range{End: convolved}.Plus(inner)), channels...)
	projected := g.multiply("qkv", x, passing, outputs(in, columns), outputs(in, heads.Plus(inner+convolved)))

	each := func(name string) []float32 { return elements(g.Vector(module+name, m.Heads), heads) }
	scan := op.Scan{
		In: g.convolve(module, projected, convolved, channels), Gates: projected, Groups: groups.Len(), Group: m.Heads / m.Groups,
		HeadSize: m.HeadSize, StateWidth: m.StateWidth, Decays: each(".decay"), StepBiases: each(".dt_bias"), Skips: each(".D"),
		Out: g.value("attended", columns.Len(), false),
	}
	scan.State = g.state(scan.StateSize())
	norm := g.norm(module+".norm", inner, m.Epsilon)
	norm.Weight = elements(norm.Weight, columns)
	g.emit(scan, op.Turn{Value: scan.Out, Size: inner / m.Groups, Norm: norm})
	return g.mixed(scan.Out, g.inputs(out, columns))
}
