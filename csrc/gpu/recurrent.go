package gpu

// #include "host.h"
import "C"

import "exoc/engine/op"

func (l *lowering) lowerConvolve(o op.Convolve) launcher {
	k, a := l.use(convolveKernel.with()), arguments(C.ConvolveArguments{width: C.uint(o.Out.Width), in_stride: C.uint(stride(o.In))})
	pointers := regions(l.step.header, l.step.rows, l.step.spans, l.buffers[o.In.Buffer], l.floats(o.Weights), l.states[o.State], l.buffers[o.Out.Buffer])
	return func(s shape) []launch {
		return []launch{{kernel: k, groups: [3]int{op.CeilDiv(o.Out.Width, 4*k.threads), s.rows(), 1}, arguments: a, regions: pointers}}
	}
}

func (l *lowering) lowerDelta(o op.Delta) launcher {
	const stateMadds = 16 // four instructions for each number, on only part of a GPU
	k := l.use(entry{"delta", o.ValueSize / 4 * C.DELTA_LANES, ""}.with("KEY_SIZE", o.KeySize, "VALUE_SIZE", o.ValueSize))
	a := arguments(C.DeltaArguments{
		key_heads: C.uint(o.KeyHeads), group: C.uint(o.Group), cyclic: flag(o.Cyclic), in_stride: C.uint(stride(o.QKV)),
		gates_stride: C.uint(stride(o.Gates)), gates_start: C.uint(o.GatesStart()), epsilon: C.float(o.Norm.Epsilon),
	})
	pointers := regions(l.step.header, l.step.rows, l.step.spans, l.buffers[o.QKV.Buffer], l.buffers[o.Gates.Buffer],
		l.floats(o.Decays), l.floats(o.StepBiases), l.floats(o.Norm.Weight), l.states[o.State], l.buffers[o.Out.Buffer])
	return func(s shape) []launch {
		return []launch{{kernel: k, groups: [3]int{o.ValueHeads(), s.spans, 1}, arguments: a, regions: pointers, madds: stateMadds * s.rows() * o.StateSize()}}
	}
}
