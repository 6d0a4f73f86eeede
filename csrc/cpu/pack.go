package cpu

// #include "cpu.h"
import "C"

import (
	"context"
	"slices"
	"unsafe"

	"exoc/engine/op"
)

// layOut returns a weight's packed shape, without its memory.
func layOut(w op.Weight) C.Matrix {
	f := w.Matrix.Format()
	return C.exoc_lay_out(C.Format{
		bits: C.int32_t(f.Bits), _type: C.int32_t(f.Float), group: C.int32_t(f.Group), table: C.int32_t(f.Table),
		offsets: C.bool(f.Offsets), two_level: C.bool(f.TwoLevel), nibbles: C.bool(f.Nibbles), zero_points: C.bool(f.ZeroPoints),
		row_scales: f.RowScale != op.NoRowScale,
	}, C.int32_t(w.Rows.Len()), C.int32_t(w.Columns.Len()))
}

// pack reads the weights that are new into one run of memory, in the order in which a step reads them.
func (h *house) pack(ctx context.Context, weights []op.Weight) error {
	weights = slices.DeleteFunc(weights, func(w op.Weight) bool { _, known := h.weights[w]; return known })
	offsets, total := make([]int, len(weights)), 0
	for i, w := range weights {
		offsets[i], total = total, total+roundUp(int(layOut(w).bytes), alignment)
	}
	all, packed := h.memory.bytes(total+1), h.weights
	if h.memory.err != nil {
		return h.memory.err
	}
	for i, w := range weights {
		m := layOut(w)
		m.data = (*C.uint8_t)(&all[offsets[i]])
		packed[w] = m
	}

	return op.ShareRuns(ctx, weights, C.PANEL, h.threads, func() op.RunReader {
		var slab op.Slab
		return func(w op.Weight, panels op.Range) (err error) {
			for panel := panels.Start; panel < panels.End && err == nil; panel++ {
				err = packPanel(packed[w], w, panel, &slab)
			}
			return err
		}
	})
}

func packPanel(m C.Matrix, w op.Weight, panel int, slab *op.Slab) error {
	if err := w.ReadPacking(slab, panel, C.PANEL); err != nil {
		return err
	}
	first := func(b []byte) *C.uint8_t { return (*C.uint8_t)(unsafe.SliceData(b)) }
	C.exoc_pack(m, C.int32_t(panel), C.int32_t(slab.Rows), first(slab.Codes), first(slab.Scales), first(slab.Offsets),
		first(slab.BlockScales), first(slab.BlockOffsets), first(slab.RowScales))
	return nil
}
