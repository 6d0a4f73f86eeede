package cpu

// #include "cpu.h"
import "C"

import (
	"context"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sync/errgroup"

	"exoc/engine/op"
)

// layOut returns a weight's packed shape, without its memory.
func layOut(w op.Weight) C.Matrix {
	f := w.Matrix.Format()
	return C.exoc_lay_out(C.Format{
		bits: C.int32_t(f.Bits), _type: C.int32_t(f.Float), group: C.int32_t(f.Group),
		offsets: C.bool(f.Offsets), two_level: C.bool(f.TwoLevel),
	}, C.int32_t(w.Rows.Len()), C.int32_t(w.Columns.Len()))
}

func panelCount(w op.Weight) int { return op.CeilDiv(w.Rows.Len(), C.PANEL) }

// packWeights reads the weights into one run of memory, in the order in which a step reads them.
// Each thread holds one panel's rows at a time, so nothing is in memory twice.
func packWeights(ctx context.Context, memory *arena, weights []op.Weight, threads int) (map[op.Weight]C.Matrix, error) {
	const runBytes = hugePage // threads that share a huge page wait for each other while it is cleared
	type run struct {
		weight op.Weight
		panels op.Range
	}
	var runs []run
	offsets, total := make([]int, len(weights)), 0
	for i, w := range weights {
		size, panels := C.PANEL*w.Matrix.Format().RowBytes(w.Columns.Len()), panelCount(w)
		offsets[i], total = total, total+roundUp(int(layOut(w).bytes), alignment)
		for first := 0; first < panels && size > 0; first += op.CeilDiv(runBytes, size) {
			runs = append(runs, run{w, op.Range{Start: first, End: min(first+op.CeilDiv(runBytes, size), panels)}})
		}
	}
	all := memory.bytes(total + 1)
	if memory.err != nil {
		return nil, memory.err
	}
	packed := make(map[op.Weight]C.Matrix, len(weights))
	for i, w := range weights {
		m := layOut(w)
		m.data = (*C.uint8_t)(&all[offsets[i]])
		packed[w] = m
	}

	group, ctx := errgroup.WithContext(ctx)
	var next atomic.Int64
	for range min(threads, maxPackers) {
		group.Go(func() error {
			var slab op.Slab
			for i := int(next.Add(1)) - 1; i < len(runs) && ctx.Err() == nil; i = int(next.Add(1)) - 1 {
				for panel := runs[i].panels.Start; panel < runs[i].panels.End; panel++ {
					if err := packPanel(packed[runs[i].weight], runs[i].weight, panel, &slab); err != nil {
						return err
					}
				}
			}
			return context.Cause(ctx)
		})
	}
	return packed, group.Wait()
}

// maxPackers is enough to keep up with any disk, and bounds the memory that slabs take.
const maxPackers = 32

func packPanel(m C.Matrix, w op.Weight, panel int, slab *op.Slab) error {
	row := w.Rows.Start + panel*C.PANEL
	slab.Resize(w.Matrix.Format(), min(C.PANEL, w.Rows.End-row), w.Columns.Len())
	if err := w.Matrix.Read(slab, row, w.Columns.Start); err != nil {
		return err
	}
	first := func(b []byte) *C.uint8_t { return (*C.uint8_t)(unsafe.SliceData(b)) }
	C.exoc_pack(m, C.int32_t(panel), C.int32_t(slab.Rows), first(slab.Codes), first(slab.Scales), first(slab.Offsets),
		first(slab.BlockScales), first(slab.BlockOffsets))
	return nil
}
