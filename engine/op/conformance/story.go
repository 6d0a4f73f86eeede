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
	row func(position int) [][]float32
	// bound returns how far a result may be from the reference's.
	bound func(position int, halves bool) float64
	// judge, if there is one, takes the place of that. It gets the inputs up to a row's own, and its result.
	judge func(s suite, inputs [][][]float32, got []float32, halves bool)
	// damaged says that some inputs are not finite.
	damaged bool
}

// hold holds the results of a step's rows to the reference's. A row that is spoiled there must be here.
func (s suite) hold(st story, inputs [][][]float32, span op.Span, got, want result) (results [][]float32) {
	for i := range int(span.Rows) {
		position, row := int(span.Position)+i, got.last(i, int(span.Rows))
		halves := position < int(span.Prompt) && s.roundsPrompts(st.kv)
		switch wanted := want.last(i, int(span.Rows)); {
		case st.judge != nil:
			st.judge(s, inputs[:position+1], row, halves)
		case !st.damaged || !slices.ContainsFunc(wanted, isNaN) || !slices.ContainsFunc(row, isNaN):
			bound := st.bound(position, halves)
			s.near(row, wanted, func(int) float64 { return bound }, fmt.Sprint("position ", position))
		}
		results = append(results, row)
	}
	return results
}

func isNaN(x float32) bool { return x != x }

// last returns one of the rows of the last output.
func (r result) last(i, rows int) []float32 {
	all := r.outputs[len(r.outputs)-1]
	return rowOf(all, i, len(all)/rows)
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
	// deepContext is too long to read through. What such a story caches must not depend on positions.
	deepContext = 2000
)

// tell holds a story to the reference. Then it must give the same bits in other chunks, pages and slots, among neighbours, and
// after going back.
func (s suite) tell(st story) {
	for _, prompt := range s.prompts(st.kv, 0, st.context, st.context*2/3) {
		if st.context >= deepContext {
			s.dive(st, prompt)
			continue
		}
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
			return &reader{inputs: fill(lengths[i], st.row), firstSlot: i * storySlots, length: lengths[i]}
		})
		s.deal(readers, limits, prompt)
		for _, q := range readers {
			ring := op.CeilDiv(st.program.Window()+storyRows, op.PageSize) + 1 // nothing is taken back yet, so old pages serve again
			for q.window = fill(len(q.window), func(i int) int32 { return q.window[i%ring] }); q.done < q.length; {
				b := s.read(new(chapter), q, storyRows, st.program.Window())
				got, want := r.both(&b.step, b.inputs...)
				q.results = append(q.results, s.hold(st, q.inputs, b.step.Spans[0], got, want)...)
			}
		}
		s.deal(readers, limits, prompt)
		r.besideRubbish(readers[0], *readers[1], st.program.Window())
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

// besideRubbish starts a sequence after another whose inputs are anything at all, lists too. Its results are too.
func (r *rig) besideRubbish(q *reader, other reader, window int) {
	other.results, other.inputs = nil, fill(other.length, func(int) [][]float32 {
		return fill(len(q.inputs[0]), func(i int) []float32 { return r.rubbish(len(q.inputs[0][i])) })
	})
	b := r.read(r.read(new(chapter), &other, storyRows/2, window), q, effort(20, 2), window)
	for _, l := range r.all {
		got := l.run(&b.step, b.inputs...)
		all := got.outputs[len(got.outputs)-1]
		r.same(all[len(all)-len(b.results):], b.results, "beside rubbish")
	}
}

func (s suite) rubbish(n int) []float32 {
	return fill(n, func(int) float32 {
		return pick(s, nan, inf, -inf, -3e38, 1<<31, 1<<24, 1e5, 0.5, -1, -7, 0, 3, 3, float32(s.IntN(200)))
	})
}

// dive fills the pages of a long sequence as those of many short ones. Then it holds some late rows to the reference,
// and each must give the same bits in a step of its own.
func (s suite) dive(st story, prompt int) {
	run := st.program.PageRun()
	piece := run * op.PageSize
	limits := op.Limits{Rows: max(piece, storyRows), Draws: 1, Context: st.context, Pages: run * op.CeilDiv(st.context, piece), KV: st.kv, PageRun: run}
	r, q := s.rig(limits, st.program), sequence{s.sequences(limits, 1)[0].pages, prompt}
	inputs := fill(st.context, func(position int) [][]float32 { return st.row(position % piece) })
	for first := 0; first < st.context; first += piece {
		rows := min(piece, st.context-first)
		r.both(sequence{pages: q.pages[first/op.PageSize:]}.add(new(op.Step), 0, blank(rows)), sideBySide(inputs[first:][:rows])...)
	}
	const rows = 5
	for _, first := range []int{s.IntN(st.context / 2), st.context*2/3 - 2, st.context - rows} {
		copy(inputs[first:], fill(rows, func(i int) [][]float32 { return st.row(first + i) }))
		step := q.add(new(op.Step), first, blank(rows))
		got, want := r.both(step, sideBySide(inputs[first:][:rows])...)
		for i, row := range s.hold(st, inputs, step.Spans[0], got, want) {
			s.same(r.got(q.add(new(op.Step), first+i, blank(1)), inputs[first+i]...).last(0, 1), row, "position %d alone", first+i)
		}
	}
}

// sideBySide turns the inputs of each row into those of a step.
func sideBySide(rows [][][]float32) [][]float32 {
	return fill(len(rows[0]), func(i int) []float32 {
		return slices.Concat(fill(len(rows), func(row int) []float32 { return rows[row][i] })...)
	})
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
