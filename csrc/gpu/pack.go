package gpu

// #include "host.h"
import "C"

import (
	"context"
	"unsafe"

	"exoc/csrc/gpu/driver"
	"exoc/engine/op"
)

// matrix is a weight in the layout of kernels/weights.h.
type matrix struct {
	layout C.Matrix
	region *driver.Region
}

func panelCount(w op.Weight) int { return op.CeilDiv(w.Rows.Len(), C.PANEL) }

func layOut(w op.Weight) C.Matrix {
	const cacheLine = 128
	f, columns := w.Matrix.Format(), w.Columns.Len()
	size := C.PANEL * roundUp(columns, 2*C.PIECE) * f.Float.Size()
	if f.Quantized() {
		size = C.PANEL * columns * f.Bits / 8
	}
	scales, offsets, blockScales, blockOffsets := f.LevelBytes(C.PANEL * columns)
	place := func(bytes int) (word C.uint) {
		word, size = C.uint(size/4), size+bytes
		return word
	}
	m := C.Matrix{
		rows: C.uint(w.Rows.Len()), scales: place(scales), block_scales: place(blockScales),
		offsets: place(offsets), block_offsets: place(blockOffsets), row_scales: place(C.PANEL * f.RowScaleSize()),
	}
	m.panel_words = C.uint(roundUp(size, cacheLine) / 4)
	return m
}

// packWeights reads the weights into their regions. Each thread holds a short run of panels at a time.
func packWeights(ctx context.Context, weights []op.Weight, packed map[op.Weight]matrix, threads int) error {
	return op.ShareRuns(ctx, weights, C.PANEL, threads, func() op.RunReader {
		var slab op.Slab
		var staged []uint32
		return func(w op.Weight, panels op.Range) error {
			m := packed[w]
			words := int(m.layout.panel_words)
			staged = op.Sized(staged, panels.Len()*words)
			clear(staged)
			for i := range panels.Len() {
				if err := w.ReadPacking(&slab, panels.Start+i, C.PANEL); err != nil {
					return err
				}
				packPanel(staged[i*words:], m.layout, &slab)
			}
			return m.region.Buffer.Write(m.region.Offset+4*int64(panels.Start*words), op.Bytes(staged))
		}
	})
}

func packPanel(to []uint32, layout C.Matrix, slab *op.Slab) {
	first := func(b []byte) *C.uint8_t {
		if len(b) == 0 {
			return nil
		}
		return (*C.uint8_t)(&b[0])
	}
	f := slab.Format
	C.exoc_gpu_pack((*C.uint32_t)(unsafe.SliceData(to)), layout, C.SlabShape{
		rows: C.uint32_t(slab.Rows), columns: C.uint32_t(slab.Columns), bits: C.uint32_t(f.Bits), group: C.uint32_t(f.Group),
		float_size: C.uint32_t(f.Float.Size()), scale_size: C.uint32_t(f.ScaleSize()), offset_size: C.uint32_t(f.OffsetSize()),
	}, first(slab.Codes), first(slab.Scales), first(slab.Offsets), first(slab.BlockScales), first(slab.BlockOffsets), first(slab.RowScales))
}
