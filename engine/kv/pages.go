// Package kv accounts for the pages of the KV cache. It holds no tensors: devices do, and a
// page's number means the same on every rank.
package kv

import (
	"errors"
	"slices"

	"exoc/engine/op"
)

// ErrFull means that the cache has too few free pages.
var ErrFull = errors.New("the KV cache is full")

// Pool hands out pages. It reuses freed ones first, so that memory is touched only as far as
// the most that were ever in use.
type Pool struct {
	size, touched int
	freed         []int32
}

// NewPool returns a pool of free pages.
func NewPool(pages int) *Pool { return &Pool{size: pages} }

// Free returns how many pages are not in use.
func (p *Pool) Free() int { return p.size - p.touched + len(p.freed) }

// Table lists the pages of one sequence, in the order of its positions.
type Table []int32

// Resize makes a table just large enough for a number of positions. If it cannot, nothing changes.
func (p *Pool) Resize(t *Table, positions int) error {
	want := op.CeilDiv(positions, op.PageSize)
	if want-len(*t) > p.Free() {
		return ErrFull
	}
	for len(*t) < want {
		if last := len(p.freed) - 1; last >= 0 {
			*t, p.freed = append(*t, p.freed[last]), p.freed[:last]
		} else {
			*t, p.touched = append(*t, int32(p.touched)), p.touched+1
		}
	}
	for _, page := range slices.Backward((*t)[want:]) {
		p.freed = append(p.freed, page)
	}
	*t = (*t)[:want]
	return nil
}
