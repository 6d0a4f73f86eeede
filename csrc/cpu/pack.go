package cpu

// #include "cpu.h"
import "C"

import (
	"context"
	"errors"
	"maps"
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

// batch is the memory of weights that were packed together. It lasts while a runner uses any of them.
type batch struct {
	arena
	users int
}

type packed struct {
	matrix C.Matrix
	batch  *batch
}

// pack reads the weights that are new into one run of memory, in the order in which a step reads them.
func (r *runner) pack(ctx context.Context, weights []op.Weight) error {
	fresh := new(batch)
	r.use(fresh)
	weights = slices.DeleteFunc(weights, func(w op.Weight) bool {
		known, ok := r.weights[w]
		if ok {
			r.use(known.batch)
		}
		return ok
	})
	offsets, total := make([]int, len(weights)), 0
	for i, w := range weights {
		offsets[i], total = total, total+roundUp(int(layOut(w).bytes), alignment)
	}
	all := fresh.bytes(total + 1)
	if fresh.err != nil {
		return fresh.err
	}
	for i, w := range weights {
		m := layOut(w)
		m.data = (*C.uint8_t)(&all[offsets[i]])
		r.weights[w] = packed{m, fresh}
	}

	return op.ShareRuns(ctx, weights, C.PANEL, r.threads, func() op.RunReader {
		var slab op.Slab
		return func(w op.Weight, panels op.Range) (err error) {
			for panel := panels.Start; panel < panels.End && err == nil; panel++ {
				err = packPanel(r.weights[w].matrix, w, panel, &slab)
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

func (r *runner) use(b *batch) {
	if !slices.Contains(r.batches, b) {
		r.batches, b.users = append(r.batches, b), b.users+1
	}
}

// unpack frees the weights that no other runner uses.
func (r *runner) unpack() (err error) {
	for _, b := range r.batches {
		if b.users--; b.users == 0 {
			maps.DeleteFunc(r.weights, func(_ op.Weight, p packed) bool { return p.batch == b })
			err = errors.Join(err, b.release())
		}
	}
	return err
}
