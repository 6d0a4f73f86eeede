package cpu

// #include "cpu.h"
import "C"

import (
	"fmt"
	"unsafe"

	"exoc/engine/op"
)

func (l *layout) layOutShelves(p *op.Program) {
	for _, floats := range p.Shelves {
		l.shelves = append(l.shelves, allocateSlice[float32](l.memory, floats))
	}
}

// shelf returns one as rows of some width.
func (l *lowering) shelf(shelf, width int) C.Value {
	return C.Value{data: (*C.float)(unsafe.SliceData(l.shelves[shelf])), width: C.int32_t(width)}
}

// vector returns nil for none.
func (l *lowering) vector(v op.Vector) *C.float {
	if v.Len == 0 || l.memory.err != nil {
		return nil
	}
	return (*C.float)(&l.shelves[v.Shelf][v.Offset])
}

func (l *lowering) picture(m op.Map) C.Map {
	return C.Map{data: l.shelf(m.Shelf, 0).data, width: C.int32_t(m.Width), height: C.int32_t(m.Height), channels: C.int32_t(m.Channels)}
}

// Write implements op.Shelved.
func (r *runner) Write(shelf, offset int, numbers []float32) error {
	own, err := r.reach(op.Vector{Shelf: shelf, Offset: offset, Len: len(numbers)})
	copy(own, numbers)
	return err
}

// Read implements op.Shelved.
func (r *runner) Read(shelf, offset int, numbers []float32) error {
	own, err := r.reach(op.Vector{Shelf: shelf, Offset: offset, Len: len(numbers)})
	copy(numbers, own)
	return err
}

func (r *runner) reach(v op.Vector) ([]float32, error) {
	if r.closed {
		return nil, errClosed
	} else if !r.outline.Holds(v) {
		return nil, fmt.Errorf("no shelf holds %+v", v)
	}
	return r.shelves[v.Shelf][v.Offset:][:v.Len], nil
}
