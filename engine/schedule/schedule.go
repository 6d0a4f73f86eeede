// Package schedule decides which rows run in the next step. It has no clock and no tensors.
package schedule

import (
	"exoc/engine/kv"
	"exoc/engine/op"
)

// Masker says which tokens may come next. It appends nothing if all may.
type Masker interface {
	AppendMask(dst []uint32) (out []uint32, masked bool)
}

// Sequence is a text on its way through the model. Appending a token gives it more to compute.
type Sequence struct {
	Tokens []int32
	// Prompt is how many of the tokens were given, not generated.
	Prompt int
	// DrawFrom is the first position that asks what follows it. Where the sequence already has
	// that token it is scored, and at the end one is sampled.
	DrawFrom int
	// These are as in op.Draw and op.Step. The mask and the biases apply only to a token that is sampled.
	Sampling op.Sampling
	Report   int32
	Export   bool
	Mask     Masker
	Biases   []op.Candidate
	// Limit, if set, is the length up to which the caller means to append each sampled token. A device may then work ahead.
	Limit int
	// Reuses lets it take the positions before DrawFrom from the cache, and has it leave snapshots for others.
	Reuses bool

	table    kv.Table
	reused   int
	furthest int // that it has itself computed to
	branch   int // where it leaves a cached text
}

// Computed returns how many tokens are in the cache.
func (s *Sequence) Computed() int { return s.table.Len() }

// Reused returns how many tokens it has taken from the cache, and had not computed before.
func (s *Sequence) Reused() int { return s.reused }

// Pending returns how many tokens are yet to be computed.
func (s *Sequence) Pending() int { return len(s.Tokens) - s.Computed() }

// Decoding reports whether all that it needs is one row for a token that was generated.
func (s *Sequence) Decoding() bool { return s.Pending() == 1 && s.Computed() >= s.Prompt }

// care says how likely its next span is to be taken back.
func (s *Sequence) care() kv.Care {
	switch {
	case s.Decoding() && s.Limit > 0:
		return kv.Overwrite
	case s.Computed() < s.Prompt:
		return kv.Spare
	default:
		return kv.Tentative
	}
}

// Asker is the sequence and position that a draw stands for.
type Asker struct {
	Sequence *Sequence
	Position int
}

// Rows counts those of decoding sequences, and those that were read in chunks.
type Rows struct{ Decoded, Read int }

// Scheduler fills steps from sequences, and gives them their pages.
type Scheduler struct {
	// Chunk, if set, bounds the rows of a step that are read in chunks.
	Chunk int

	limits  op.Limits
	pool    *kv.Pool
	step    op.Step
	rows    Rows
	askers  []Asker
	guesses []guess
}

// New returns a scheduler with an empty cache. window is the most positions that a layer with window pages sees.
func New(limits op.Limits, window int) *Scheduler {
	return &Scheduler{limits: limits, pool: kv.NewPool(limits, window)}
}

// Rows returns those of the last step.
func (s *Scheduler) Rows() Rows { return s.rows }

// Pages returns how many sequences hold, and how many others are kept for reuse.
func (s *Scheduler) Pages() (held, cached int) { return s.pool.Pages() }

// Used returns the limits, with only the pages and slots that were ever used.
func (s *Scheduler) Used() op.Limits { return s.pool.Used() }

// Next returns a step and who asks each of its draws, both valid until the next call, and counts its
// rows as computed. Sequences that are decoding go first, so that a long prompt never stalls them;
// the others fill the rows that remain, in order. One that finds no page or slot waits. The step is nil if
// nothing is pending, and the error is kv.ErrFull if all that is must wait.
func (s *Scheduler) Next(sequences []*Sequence) (_ *op.Step, _ []Asker, full error) {
	s.step.Reset()
	s.pool.Settle()
	s.askers = s.askers[:0]
	fill := func(decoding bool, rows int) {
		for _, q := range sequences {
			if q.Pending() > 0 && q.Decoding() == decoding && len(s.step.Tokens) < rows {
				if err := s.add(q, rows-len(s.step.Tokens)); err != nil {
					full = err
				}
			}
		}
	}
	fill(true, s.limits.Rows)
	decoded, rows := len(s.step.Tokens), s.limits.Rows
	if s.Chunk > 0 {
		rows = min(rows, decoded+s.Chunk)
	}
	fill(false, rows)
	if s.rows = (Rows{decoded, len(s.step.Tokens) - decoded}); len(s.step.Tokens) == 0 {
		return nil, nil, full
	}
	return &s.step, s.askers, nil
}

// reuse reports whether the sequence should wait for a state that this step writes.
func (s *Scheduler) reuse(q *Sequence) (early bool) {
	reusable, before := min(q.DrawFrom, len(q.Tokens)-1), q.Computed()
	if !q.Reuses || reusable <= before {
		return false
	}
	match := s.pool.Reuse(&q.table, q.Tokens[:reusable])
	q.reused += max(q.Computed()-max(before, q.furthest), 0)
	s.noteBranch(q, match.Common)
	s.mark(q, q.Computed()-1)
	return match.Early
}

func (s *Scheduler) add(q *Sequence, rows int) error {
	if early := s.reuse(q); early {
		return nil
	}
	start := q.Computed()
	silent := min(max(q.DrawFrom, start)-start, q.Pending())
	end := start + min(q.Pending(), rows, silent+s.limits.Draws-len(s.step.Draws))
	if end == start {
		return nil
	} else if s.limits.Slots > 1 {
		end = min(end, s.nextMark(q, start))
	}
	if err := s.pool.Grow(&q.table, end, q.care()); err != nil {
		return err
	}
	for position := start + silent; position < end; position++ {
		given := int32(-1)
		if position+1 < len(q.Tokens) {
			given = q.Tokens[position+1]
		}
		s.addDraw(q, len(s.step.Tokens)+position-start, given)
		s.askers = append(s.askers, Asker{q, position})
	}
	s.step.Tokens = append(s.step.Tokens, q.Tokens[start:end]...)
	s.addSpan(q, start, end)
	s.advance(q, end)
	return nil
}

func (s *Scheduler) addDraw(q *Sequence, row int, given int32) op.Draw {
	d := op.Draw{Sampling: q.Sampling, Row: int32(row), Given: given, Report: q.Report, Export: q.Export}
	if given < 0 {
		if s.step.Biases, d.Biases = append(s.step.Biases, q.Biases...), int32(len(q.Biases)); q.Mask != nil {
			s.step.Masks, d.Masked = q.Mask.AppendMask(s.step.Masks)
		}
	}
	s.step.Draws = append(s.step.Draws, d)
	return d
}

func (s *Scheduler) addSpan(q *Sequence, start, end int) {
	span := op.Span{Position: int32(start), Rows: int32(end - start), Prompt: int32(q.Prompt)}
	span.From, span.To = q.table.Slots()
	s.step.Spans = append(s.step.Spans, span)
	s.pool.AppendTables(&s.step, &q.table, span.Pages())
}

func (s *Scheduler) advance(q *Sequence, end int) {
	start := q.Computed()
	s.pool.Note(&q.table, q.Tokens[start:end])
	s.mark(q, start)
	q.furthest = max(q.furthest, end)
}

// Admit reports whether the cache has room for all the tokens of a new sequence and of those that are running.
// If so it already holds what it can reuse.
func (s *Scheduler) Admit(q *Sequence, running []*Sequence) bool {
	before := q.reused
	s.pool.Settle()
	s.reuse(q)
	var demand kv.Demand
	s.pool.Add(&demand, &q.table, len(q.Tokens))
	for _, other := range running {
		s.pool.Add(&demand, &other.table, len(other.Tokens))
	}
	if !s.pool.Meets(demand) {
		s.Release(q)
		q.reused = before
		return false
	}
	return true
}

// Keep drops all but a sequence's first tokens, from it and from the cache.
func (s *Scheduler) Keep(q *Sequence, tokens int) {
	s.Rewind(q, tokens)
	q.Tokens = q.Tokens[:tokens]
}

// Rewind drops them from the cache alone, so that they are computed again. So are those back to the nearest window and state.
func (s *Scheduler) Rewind(q *Sequence, tokens int) {
	s.forget(q)
	s.pool.Cut(&q.table, tokens)
}

// Release gives up a sequence's pages, for any to reuse. It keeps its tokens, and they are all pending again.
func (s *Scheduler) Release(q *Sequence) {
	s.forget(q)
	s.pool.Release(&q.table)
}

// Pin has a sequence that has ended hold just what others can share of it.
func (s *Scheduler) Pin(q *Sequence) {
	whole := s.pool.Border(q.Computed())
	s.Release(q)
	s.pool.Settle()
	s.pool.Reuse(&q.table, q.Tokens[:whole])
}
