package cpu

// #include "cpu.h"
import "C"

import (
	"unsafe"

	"exoc/engine/op"
)

// lane is a program lowered onto one set of buffers, with a step of its own. Lanes share weights and caches.
type lane struct {
	limits    op.Limits
	sections  [][]stretch
	stretches []stretch // those of the step's section
	step      *C.Step
	trails    []int32
	exchanger op.Exchanger
}

func (l *lowering) newLane(p *op.Program, buffers map[int]*C.float, group op.Group) (*lane, error) {
	l.buffers = buffers
	limits, rows, tables := l.limits, l.limits.Rows, l.limits.Rows*op.CeilDiv(l.limits.Context, op.PageSize)
	var sections [][]stretch
	for _, section := range p.Sections() {
		stretches, err := l.stretches(p.Ops[section.Ops.Start:section.Ops.End])
		if err != nil {
			return nil, err
		}
		sections = append(sections, stretches)
	}
	return &lane{
		limits: l.limits, sections: sections, trails: allocateSlice[int32](l.memory, rows),
		step: keep(l.memory, []C.Step{{
			rows:         allocate[C.Row](l.memory, rows),
			bundles:      allocate[C.Bundle](l.memory, rows),
			spans:        allocate[C.Span](l.memory, rows),
			pages:        allocate[C.int32_t](l.memory, tables),
			window_pages: allocate[C.int32_t](l.memory, tables*min(l.limits.WindowPages, 1)),
			draws:        allocate[C.Draw](l.memory, l.limits.Draws),
		}}, 1),
		exchanger: op.Exchanger{Group: group, Numbers: func(v op.Value) []float32 {
			return unsafe.Slice((*float32)(buffers[v.Buffer]), limits.RowsOf(v)*v.Width)
		}},
	}, nil
}

// exchange makes the one that ends a stretch.
func (l *lane) exchange(stretch int) error {
	return l.exchanger.Rows(l.stretches[stretch].exchange, op.Range{End: int(l.step.row_count)}, int(l.step.draw_count))
}

// write puts a checked step where the kernels read it.
func (l *lane) write(step *op.Step) {
	l.stretches = l.sections[step.Section]
	step.AppendRows(unsafe.Slice((*op.Row)(unsafe.Pointer(l.step.rows)), l.limits.Rows)[:0])
	copy(unsafe.Slice((*int32)(l.step.pages), len(step.Pages)), step.Pages)
	copy(unsafe.Slice((*int32)(l.step.window_pages), len(step.WindowPages)), step.WindowPages)
	trails := l.trails[:copy(l.trails, step.Trails)+1]
	spans := unsafe.Slice(l.step.spans, len(step.Spans))
	bundles, row := unsafe.Slice(l.step.bundles, l.limits.Rows)[:0], int32(0)
	for i, span := range step.Spans {
		if span.Position == 0 {
			span.From = -1
		}
		spans[i] = C.Span{row: C.int32_t(row), rows: C.int32_t(span.Rows), from: C.int32_t(span.From), to: C.int32_t(span.To)}
		if len(step.Trails) > 0 {
			spans[i].drafts, spans[i].trail, trails = C.int32_t(span.Drafts), (*C.int32_t)(&trails[0]), trails[span.Drafts:]
		}
		for end := row + span.Rows; row < end; {
			rows := min(C.BUNDLE_ROWS, end-row)
			bundles = append(bundles, C.Bundle{row: C.int32_t(row), rows: C.int32_t(rows)})
			row += rows
		}
	}
	draws := unsafe.Slice(l.step.draws, len(step.Draws))
	for i, d := range step.Draws {
		draws[i].row = C.int32_t(d.Row)
	}
	l.step.span_count, l.step.base = C.int32_t(len(spans)), C.int32_t(step.Base)
	l.step.row_count, l.step.bundle_count, l.step.draw_count = C.int32_t(row), C.int32_t(len(bundles)), C.int32_t(len(draws))
}
