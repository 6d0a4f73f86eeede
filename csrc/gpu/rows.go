package gpu

// #include "host.h"
import "C"

import (
	"exoc/csrc/gpu/driver"
	"exoc/engine/op"
)

// These ops take each row by itself, in one launch.

func (l *lowering) lowerEmbed(o op.Embed) launcher {
	k, table := l.use(embedKernel.with("FORMAT_0", formatType(o.Table.Matrix.Format()))), l.matrices[o.Table]
	a := arguments(C.EmbedArguments{
		table: table.layout, first_token: C.uint(o.Table.Rows.Start), width: C.uint(o.Out.Width), stride: C.uint(stride(o.Out)),
	})
	return func(s shape) []launch {
		return []launch{{
			kernel: k, groups: [3]int{s.rows(), 1, 1}, arguments: a,
			regions: regions(l.step.header, l.step.rows, table.region, l.buffers[o.Out.Buffer]),
		}}
	}
}

func (l *lowering) lowerSelect(o op.Select) launcher {
	k, a := l.use(selectKernel.with()), arguments(C.CopyArguments{width: C.uint(o.In.Width), stride: C.uint(stride(o.In))})
	return func(s shape) []launch {
		return []launch{{
			kernel: k, groups: [3]int{op.CeilDiv(o.In.Width, k.threads), s.draws, 1}, arguments: a,
			regions: regions(l.step.header, l.step.draws, l.buffers[o.In.Buffer], l.buffers[o.Out.Buffer]),
		}}
	}
}

func (l *lowering) lowerNormalize(o op.Normalize) launcher {
	k := l.use(normalizeKernel.with())
	pointers := regions(l.step.header, l.buffers[o.In.Buffer], l.floats(o.Norm.Weight), l.buffers[o.Out.Buffer])
	a := arguments(C.NormalizeArguments{
		width: C.uint(o.In.Width), stride: C.uint(stride(o.In)), count: countOf(o.In, C.COUNT_ROWS), normed: flag(o.Norm.Weight != nil),
		finish: C.uint(o.Finish), epsilon: C.float(o.Norm.Epsilon), scale: C.float(o.Scale),
	})
	return func(s shape) []launch {
		return []launch{{kernel: k, groups: [3]int{s.rowsOf(o.In), 1, 1}, arguments: a, regions: pointers}}
	}
}

func (l *lowering) lowerCap(o op.Cap) launcher {
	k := l.use(capKernel.with())
	a := arguments(C.CapArguments{stride: C.uint(stride(o.Value)), count: countOf(o.Value, C.COUNT_ROWS), limit: C.float(o.Limit)})
	return func(s shape) []launch {
		return []launch{{
			kernel: k, groups: [3]int{op.CeilDiv(o.Value.Width, k.threads), s.rowsOf(o.Value), 1}, arguments: a,
			regions: regions(l.step.header, l.buffers[o.Value.Buffer]),
		}}
	}
}

func (l *lowering) lowerSquares(o op.Squares) launcher {
	k, a := l.use(squaresKernel.with()), C.SquaresArguments{in_stride: C.uint(stride(o.In)), out_stride: C.uint(stride(o.Out))}
	for i, columns := range o.Columns {
		a.starts[i], a.ends[i], a.factors[i] = C.uint(columns.Start), C.uint(columns.End), C.float(o.Factors[i])
	}
	return func(s shape) []launch {
		return []launch{{
			kernel: k, groups: [3]int{s.rows(), len(o.Columns), 1}, arguments: arguments(a),
			regions: regions(l.step.header, l.buffers[o.In.Buffer], l.buffers[o.Out.Buffer]),
		}}
	}
}

// byQuads launches a thread for every four columns of a value's rows, after some threadgroups with other work.
func byQuads(k *kernel, v op.Value, others int, a []byte, pointers ...*driver.Region) launcher {
	return func(s shape) []launch {
		return []launch{{kernel: k, groups: [3]int{others + op.CeilDiv(v.Width, 4*k.threads), s.rowsOf(v), 1}, arguments: a, regions: pointers}}
	}
}

func (l *lowering) lowerPlace(o op.Place) launcher {
	a := arguments(C.CopyArguments{width: C.uint(o.Out.Width), stride: C.uint(stride(o.Out))})
	return byQuads(l.use(placeKernel.with()), o.Out, 0, a, l.step.header, l.step.draws, l.buffers[o.In.Buffer], l.buffers[o.Out.Buffer])
}

func (l *lowering) lowerGate(o op.Gate) launcher {
	a := arguments(C.GateArguments{
		width: C.uint(o.Value.Width), up_stride: C.uint(stride(o.Ups.Value)), up_start: C.uint(o.Ups.Columns.Start),
		count: countOf(o.Value, C.COUNT_ROWS), activation: activationArgument(o.Activation),
	})
	return byQuads(l.use(gateKernel.with()), o.Value, 0, a, l.step.header, l.buffers[o.Value.Buffer], l.optional(o.Ups.Value))
}

func (l *lowering) lowerBlend(o op.Blend) launcher {
	a := C.StreamsArguments{
		width: C.uint(o.Out.Width), count: countOf(o.Out, C.COUNT_ROWS), mixed: flag(o.Mixes.Width > 0), rounds: C.uint(o.Rounds), epsilon: C.float(o.Epsilon),
	}
	return byQuads(l.use(blendKernel.with()), o.Out, int(a.mixed), arguments(a), l.step.header, l.buffers[o.In.Buffer], l.buffers[o.Logits.Buffer],
		l.floats(o.Gains), l.floats(o.Biases), l.buffers[o.Out.Buffer], l.optional(o.Mixes))
}

func (l *lowering) lowerSpread(o op.Spread) launcher {
	a := arguments(C.StreamsArguments{width: C.uint(o.In.Width), count: countOf(o.In, C.COUNT_ROWS), mixed: flag(o.Mixes.Width > 0)})
	return byQuads(l.use(spreadKernel.with()), o.In, 0, a, l.step.header, l.buffers[o.In.Buffer], l.optional(o.Mixes), l.buffers[o.Out.Buffer])
}

func (l *lowering) lowerTurn(o op.Turn) launcher {
	heads, changed := o.Value.Width/o.Size, op.Range{End: o.Size}
	if o.Norm.Weight == nil && !o.Mixed {
		changed = op.Range{Start: o.First / C.LANES * C.LANES, End: roundUp(o.First+o.Angles.Width, C.LANES)}
	}
	a := C.TurnArguments{
		heads: C.uint(heads), size: C.uint(o.Size), start: C.uint(changed.Start), end: C.uint(changed.End),
		normed: flag(o.Norm.Weight != nil), norm_step: flag(len(o.Norm.Weight) > o.Size) * C.uint(o.Size), centered: flag(o.Bias != nil),
		mixed: flag(o.Mixed), pairs: C.uint(o.Angles.Width / 2), first: C.uint(o.First), neighbours: flag(o.Neighbours),
		angle_stride: C.uint(stride(o.Angles)), epsilon: C.float(o.Norm.Epsilon), direction: 1,
	}
	if o.Back {
		a.direction = -1
	}
	k := l.use(turnKernel.with("TURNS", min(max(changed.Len(), C.LANES), op.MaxHeadSize)/C.LANES))
	pointers := regions(l.step.header, l.buffers[o.Value.Buffer], l.optional(o.Angles), l.floats(o.Norm.Weight), l.floats(o.Bias))
	return func(s shape) []launch {
		return []launch{{kernel: k, groups: [3]int{op.CeilDiv(s.rows()*heads*C.LANES, k.threads), 1, 1}, arguments: arguments(a), regions: pointers}}
	}
}

func (l *lowering) lowerRoute(o op.Route) launcher {
	l.sorted = op.Routing{}
	k := l.use(routeKernel.with("TURNS", op.CeilDiv(o.Logits.Width, C.LANES)))
	a := arguments(C.RouteArguments{
		experts: C.uint(o.Logits.Width), chosen: C.uint(o.Out.Width / 2), in_stride: C.uint(stride(o.Logits)), out_stride: C.uint(stride(o.Out)),
		count: countOf(o.Out, C.COUNT_ROWS), sigmoid: flag(o.Sigmoid), rooted: flag(o.Rooted), biased: flag(o.Bias != nil),
		groups: C.uint(o.Groups), kept_groups: C.uint(o.KeptGroups), renormalize: flag(o.Renormalize), given_stride: C.uint(stride(o.Given)),
	})
	pointers := regions(l.step.header, l.buffers[o.Logits.Buffer], l.floats(o.Bias), l.floats(o.Gains), l.optional(o.Given), l.buffers[o.Out.Buffer])
	return func(s shape) []launch {
		return []launch{{kernel: k, groups: [3]int{s.rowsOf(o.Out), 1, 1}, arguments: a, regions: pointers}}
	}
}
