package studio

import (
	"cmp"

	"exoc/engine/op"
)

// Task is a work that is loaded. After an error it does nothing, so a run of calls needs only one check, by Err or Close.
type Task struct {
	runner op.Shelved
	host   *resident
	bytes  int64
	chunk  int
	halted func() error
	step   op.Step
	err    error
}

// Sequence is rows of the shelves that attend to each other.
type Sequence struct {
	Rows op.Range
	// FirstPage is where it lies in the caches.
	FirstPage int
	// Tokens, if set, has one for each row.
	Tokens []int32
}

// Write puts numbers on a shelf.
func (t *Task) Write(shelf, offset int, numbers []float32) {
	if t.err == nil {
		t.err = t.runner.Write(shelf, offset, numbers)
	}
}

// Read fills numbers from one, and returns them.
func (t *Task) Read(shelf, offset int, numbers []float32) []float32 {
	if t.err == nil {
		t.err = t.runner.Read(shelf, offset, numbers)
	}
	return numbers
}

// Run takes some rows through a section that has no attention.
func (t *Task) Run(section int, rows op.Range) {
	t.eachChunk(section, rows, func(chunk op.Range) { t.add(Sequence{Rows: chunk}, chunk, 0) })
}

// Attend takes some rows through a section, each in its own among the sequences. Those are in order, with no gap between.
func (t *Task) Attend(section int, rows op.Range, sequences ...Sequence) {
	t.eachChunk(section, rows, func(chunk op.Range) {
		for _, q := range sequences {
			if own := (op.Range{Start: max(chunk.Start, q.Rows.Start), End: min(chunk.End, q.Rows.End)}); own.Len() > 0 {
				t.add(q, own, 1)
			}
		}
	})
}

// eachChunk runs steps of even size, since a short last one would read all weights for a few rows.
func (t *Task) eachChunk(section int, rows op.Range, fill func(chunk op.Range)) {
	const unit = 32 // a GPU's tile
	size := op.CeilDiv(rows.Len(), max(op.CeilDiv(rows.Len(), t.chunk), 1))
	size = min(op.CeilDiv(size, unit)*unit, t.chunk)
	for start := rows.Start; start < rows.End && t.err == nil; start += size {
		if t.err = t.halted(); t.err == nil {
			t.step.Reset()
			t.step.Section, t.step.Base = int32(section), int32(start)
			fill(op.Range{Start: start, End: min(start+size, rows.End)})
			_, t.err = t.runner.Run(&t.step)
		}
	}
}

// add appends a span, whose pages lie so far apart.
func (t *Task) add(q Sequence, rows op.Range, stride int) {
	own, s := rows.Plus(-q.Rows.Start), &t.step
	span := op.Span{Position: int32(own.Start), Rows: int32(own.Len()), Prompt: int32(q.Rows.Len()), Beyond: int32(q.Rows.Len() - own.End)}
	for page := range span.Pages() {
		s.Pages = append(s.Pages, int32(q.FirstPage+stride*page))
	}
	s.Spans = append(s.Spans, span)
	if q.Tokens != nil {
		s.Tokens = append(s.Tokens, q.Tokens[own.Start:own.End]...)
	} else {
		s.Tokens = append(s.Tokens, make([]int32, own.Len())...)
	}
}

// Err returns the first error.
func (t *Task) Err() error { return t.err }

// Close returns that too. The weights stay.
func (t *Task) Close() error {
	t.host.tasks, t.host.open = t.host.tasks-t.bytes, t.host.open-1
	return cmp.Or(t.err, t.runner.Close())
}
