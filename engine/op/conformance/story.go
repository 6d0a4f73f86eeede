package conformance

import (
	"fmt"
	"slices"

	"exoc/engine/op"
)

// story is a program that remembers, on sequences of some length. Its last op sends the result.
type story struct {
	program *op.Program
	context int
	kv      op.Float
	// row returns one position's part of each input.
	row func() [][]float32
	// bound returns how far a result may be from the reference's.
	bound func(position int, halves bool) float64
}

// reader is a sequence on its way through a story. It keeps a snapshot, to go back to.
type reader struct {
	sequence
	window            []int32
	inputs            [][][]float32 // by position
	results           [][]float32
	done, slot        int
	kept, keptSlot    int
	firstSlot, length int
}

const (
	storySlots  = 3 + storyDrafts // for each reader
	storyDrafts = 3
	storyRows   = 130
)

// tell holds a story to the reference. Then it must give the same bits in other chunks, pages and slots, among neighbours, and
// after going back.
func (s suite) tell(st story) {
	for _, prompt := range s.prompts(st.kv, 0, st.context, st.context*2/3) {
		lengths := []int{st.context, min(st.context, effort(37, 3)), 1}
		run := st.program.PageRun()
		pages := len(lengths) * run * op.CeilDiv(st.context, run*op.PageSize)
		limits := op.Limits{
			Rows: storyRows, Draws: 1, Context: st.context, Pages: pages, KV: st.kv, Slots: storySlots * len(lengths), PageRun: run, Overlap: s.overlaps,
		}
		if st.program.Window() > 0 {
			limits.WindowPages = pages + len(lengths)
		}
		r := s.rig(limits, st.program)
		readers := fill(len(lengths), func(i int) *reader {
			return &reader{inputs: fill(lengths[i], func(int) [][]float32 { return st.row() }), firstSlot: i * storySlots, length: lengths[i]}
		})
		s.deal(readers, limits, prompt)
		for _, q := range readers {
			for q.done < q.length {
				first := q.done
				b := s.read(new(chapter), q, storyRows, st.program.Window())
				got, want := r.both(&b.step, b.inputs...)
				all := got.outputs[len(got.outputs)-1]
				width := len(all) / (q.done - first)
				s.near(all, want.outputs[len(want.outputs)-1], func(i int) float64 {
					return st.bound(first+i/width, first+i/width < prompt && s.roundsPrompts(st.kv))
				}, fmt.Sprint("rows from ", first))
				q.results = append(q.results, fill(q.done-first, func(i int) []float32 { return rowOf(all, i, width) })...)
			}
		}
		for s.deal(readers, limits, prompt); readers[0].done < st.context; {
			b := new(chapter)
			for _, i := range s.Perm(len(readers)) {
				if q := readers[i]; q.done == q.length || s.IntN(8) == 0 {
					q.done, q.slot = q.kept, q.keptSlot
				}
				s.read(b, readers[i], pick(s, 1, 1, 2, 2+s.IntN(16), 40), st.program.Window())
			}
			got := r.got(&b.step, b.inputs...)
			s.same(got.outputs[len(got.outputs)-1], b.results, "a step of %v", b.step.Spans)
		}
	}
}

// deal starts all readers anew, in pages that hold whatever the last left.
func (s suite) deal(readers []*reader, l op.Limits, prompt int) {
	pages, window := s.sequences(l, len(readers)), s.sequences(op.Limits{Pages: l.WindowPages}, len(readers))
	for i, q := range readers {
		q.sequence, q.window = sequence{pages[i].pages, prompt}, window[i].pages
		q.done, q.kept, q.slot, q.keptSlot = 0, 0, q.firstSlot, q.firstSlot
	}
}

// chapter is a step, its inputs, and what it gave before.
type chapter struct {
	step    op.Step
	inputs  [][]float32
	results []float32
}

func (s suite) read(b *chapter, q *reader, rows, window int) *chapter {
	rows = min(rows, q.length-q.done)
	if s.IntN(2) == 0 {
		q.kept, q.keptSlot = q.done, q.slot
	}
	q.add(&b.step, q.done, blank(rows))
	span := &b.step.Spans[len(b.step.Spans)-1]
	for span.From = int32(q.slot); q.slot == q.keptSlot || s.IntN(3) == 0; {
		q.slot = q.firstSlot + s.IntN(storySlots)
	}
	span.To = int32(q.slot)
	for page := 0; page < span.Pages() && window > 0; page++ {
		if b.step.WindowPages = append(b.step.WindowPages, q.window[page]); (page+1)*op.PageSize <= q.done+1-window {
			b.step.WindowPages[len(b.step.WindowPages)-1] = 0
		}
	}
	for end := q.done + rows; q.done < end; q.done++ {
		b.inputs = slices.Grow(b.inputs, len(q.inputs[0]))[:len(q.inputs[0])]
		for i, part := range q.inputs[q.done] {
			b.inputs[i] = append(b.inputs[i], part...)
		}
		if q.done < len(q.results) {
			b.results = append(b.results, q.results[q.done]...)
		}
	}
	if drafts := min(rows-1, q.done-q.prompt-1, storyDrafts); len(q.results) == q.length && drafts > 0 && s.IntN(2) == 0 {
		s.draft(b, q, 1+s.IntN(drafts))
	}
	return b
}

// draft makes the last rows of a reader's span drafts, and goes on from any of them.
func (s suite) draft(b *chapter, q *reader, drafts int) {
	span := &b.step.Spans[len(b.step.Spans)-1]
	trail := slices.DeleteFunc(fill(storySlots, func(i int) int32 { return int32(q.firstSlot + i) }), func(slot int32) bool {
		return slot == span.From || slot == span.To || int(slot) == q.keptSlot
	})[:drafts]
	span.Drafts, b.step.Trails = int32(drafts), append(b.step.Trails, trail...)
	accepted := s.IntN(drafts + 1)
	if q.done -= drafts - accepted; accepted > 0 {
		q.slot = int(trail[accepted-1])
	}
}
