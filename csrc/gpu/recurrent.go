package gpu

// #include "host.h"
import "C"

import "exoc/engine/op"

// stateMadds is what a row costs for each number of a state: four instructions, on only part of a GPU.
const stateMadds = 16

func (l *lowering) lowerConvolve(o op.Convolve) launcher {
	k, a := l.use(convolveKernel.with()), arguments(C.ConvolveArguments{width: C.uint(o.Out.Width), in_stride: C.uint(stride(o.In)), biased: flag(o.Bias != nil)})
	pointers := regions(l.step.header, l.step.rows, l.step.spans, l.buffers[o.In.Buffer], l.floats(o.Weights), l.floats(o.Bias), l.states[o.State], l.buffers[o.Out.Buffer])
	return func(s shape) []launch {
		return []launch{{kernel: k, groups: [3]int{op.CeilDiv(o.Out.Width, 4*k.threads), s.rows(), 1}, arguments: a, regions: pointers}}
	}
}

func (l *lowering) lowerDelta(o op.Delta) launcher {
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

func (l *lowering) lowerScan(o op.Scan) launcher {
	k, a := l.use(scanKernel.with()), arguments(C.ScanArguments{
		groups: C.uint(o.Groups), group: C.uint(o.Group), head_size: C.uint(o.HeadSize), state_width: C.uint(o.StateWidth),
		in_stride: C.uint(stride(o.In)), gates_stride: C.uint(stride(o.Gates)), gates_start: C.uint(o.GatesStart()), out_stride: C.uint(stride(o.Out)),
	})
	pointers := regions(l.step.header, l.step.rows, l.step.spans, l.buffers[o.In.Buffer], l.buffers[o.Gates.Buffer],
		l.floats(o.Decays), l.floats(o.StepBiases), l.floats(o.Skips), l.states[o.State], l.buffers[o.Out.Buffer])
	return func(s shape) []launch {
		return []launch{{kernel: k, groups: [3]int{o.Out.Width / C.SCAN_CHANNELS, s.spans, 1}, arguments: a, regions: pointers, madds: stateMadds * s.rows() * o.StateSize()}}
	}
}
