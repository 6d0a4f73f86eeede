// Package schedule decides which rows run in the next step. It has no clock and no tensors.
package schedule

import (
	"time"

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
	// Drafts go with its next step, as far as there is room, if it is Ready. See Confirm.
	Drafts []Draft

	table    kv.Table
	underWay int     // of the table's positions
	tried    []int32 // the drafts of its last step
	reused   int
	furthest int // that it has itself computed to
	branch   int // where it leaves a cached text
}

// Computed returns how many tokens are in the cache, and have had their answers.
func (s *Sequence) Computed() int { return s.started() - s.underWay }

// started also counts those of the steps under way.
func (s *Sequence) started() int { return s.table.Len() }

func (s *Sequence) unstarted() int { return len(s.Tokens) - s.started() }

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
	case s.started() < s.Prompt:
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
	// Chunk, if set, bounds the rows of a step that are read in chunks. Least is the smallest that is worth a step.
	Chunk, Least int
	// Now is for a caller who times flights.
	Now time.Time

	limits   op.Limits
	stages   int
	pool     *kv.Pool
	step     op.Step
	flights  []*Flight // those under way, from the oldest, and then spare ones
	underWay int
	guesses  []guess
	spare    int // rows of the step being filled that drafts may still take
}

// New returns a scheduler with an empty cache. window is the most positions that a layer with window pages sees.
func New(limits op.Limits, window, stages int) *Scheduler {
	s := &Scheduler{limits: limits, stages: stages, pool: kv.NewPool(limits, window)}
	for range s.MostUnderWay() {
		s.flights = append(s.flights, new(Flight))
	}
	return s
}

// Pages returns how many sequences hold, and how many others are kept for reuse.
func (s *Scheduler) Pages() (held, cached int) { return s.pool.Pages() }

// Used returns the limits, with only the pages and slots that were ever used.
func (s *Scheduler) Used() op.Limits { return s.pool.Used() }

// Next starts a step, which is valid until the next call. Sequences that are decoding go first, a group at a time,
// so that a long prompt never stalls them; the others fill the rows that remain, in order. One that finds no page or
// slot waits. The step is nil if enough are under way or nothing can start, with kv.ErrFull if that is for lack of room.
func (s *Scheduler) Next(sequences []*Sequence) (_ *op.Step, full error) {
	if s.underWay == s.MostUnderWay() {
		return nil, nil
	}
	decoders, readers, pending := 0, 0, 0
	for _, q := range sequences {
		if q.Decoding() {
			decoders++
		} else {
			readers, pending = readers+min(q.unstarted(), 1), pending+q.Pending()
		}
	}
	if s.underWay == s.stages && decoders > 0 {
		return nil, nil
	}
	s.step.Reset()
	s.pool.Settle()
	s.board()
	s.spare = s.spareRows(s.Group(decoders), readers, min(pending, s.chunk(pending)))
	fill := func(decoding bool, spans, rows int) {
		for _, q := range sequences {
			if q.unstarted() > 0 && q.Decoding() == decoding && len(s.step.Spans) < spans && len(s.step.Tokens) < rows {
				if err := s.add(q, rows-len(s.step.Tokens)); err != nil {
					full = err
				}
			}
		}
	}
	fill(true, s.Group(decoders), s.limits.Rows)
	decoded, read := len(s.step.Spans), len(s.step.Tokens)
	if fill(false, s.limits.Rows, min(read+s.chunk(pending), s.limits.Rows)); len(s.step.Tokens) == 0 {
		return nil, full
	}
	s.takeOff(Rows{decoded, len(s.step.Tokens) - read}, s.Group(decoders))
	return &s.step, nil
}

// reuse reports whether the sequence should wait for a state that this step writes.
func (s *Scheduler) reuse(q *Sequence) (early bool) {
	reusable, before := min(q.DrawFrom, len(q.Tokens)-1), q.started()
	if !q.Reuses || reusable <= before {
		return false
	}
	match := s.pool.Reuse(&q.table, q.Tokens[:reusable])
	q.reused += max(q.started()-max(before, q.furthest), 0)
	s.noteBranch(q, match.Common)
	s.mark(q, q.started()-1)
	return match.Early
}

func (s *Scheduler) add(q *Sequence, rows int) error {
	if early := s.reuse(q); early {
		return nil
	}
	start := q.started()
	silent := min(max(q.DrawFrom, start)-start, q.unstarted())
	end := start + min(q.unstarted(), rows, silent+s.limits.Draws-len(s.step.Draws))
	if end == start {
		return nil
	} else if s.limits.Slots > 1 {
		end = min(end, s.nextMark(q, start))
	}
	if err := s.pool.Grow(&q.table, end, q.care()); err != nil {
		return err
	}
	f := s.boarding()
	for position := start + silent; position < end; position++ {
		given := int32(-1)
		if position+1 < len(q.Tokens) {
			given = q.Tokens[position+1]
		}
		s.addDraw(q, len(s.step.Tokens)+position-start, given, q.Mask)
		f.Askers = append(f.Askers, Asker{q, position})
	}
	p := Part{Sequence: q, Row: len(s.step.Tokens), Position: start, Rows: end - start, draw: len(s.step.Draws) - 1}
	if s.step.Tokens = append(s.step.Tokens, q.Tokens[start:end]...); q.Ready() && silent == 0 {
		drafts := s.fitDrafts(q, rows)
		s.addDrafts(q, drafts)
		p.Drafted, q.Drafts = len(drafts), q.Drafts[:0]
	}
	s.AppendSpan(&s.step, q, op.Range{Start: start, End: end + p.Drafted})
	s.step.Spans[len(s.step.Spans)-1].Drafts = int32(p.Drafted)
	s.advance(p)
	return nil
}

func (s *Scheduler) addDraw(q *Sequence, row int, given int32, mask Masker) op.Draw {
	d := op.Draw{Sampling: q.Sampling, Row: int32(row), Given: given, Report: q.Report, Export: q.Export}
	if given < 0 {
		if s.step.Biases, d.Biases = append(s.step.Biases, q.Biases...), int32(len(q.Biases)); mask != nil {
			s.step.Masks, d.Masked = mask.AppendMask(s.step.Masks)
		}
	}
	s.step.Draws = append(s.step.Draws, d)
	return d
}

// AppendSpan gives a step some positions for which a sequence has pages, with their tables.
func (s *Scheduler) AppendSpan(step *op.Step, q *Sequence, positions op.Range) {
	span := op.Span{Position: int32(positions.Start), Rows: int32(positions.Len()), Prompt: int32(q.Prompt)}
	span.From, span.To = q.table.Slots()
	step.Spans = append(step.Spans, span)
	s.pool.AppendTables(step, &q.table, span.Pages())
}

func (s *Scheduler) advance(p Part) {
	q, end, f := p.Sequence, p.Position+p.Rows, s.boarding()
	f.Parts, q.underWay = append(f.Parts, p), q.underWay+p.Rows
	s.pool.Note(&q.table, q.Tokens[p.Position:end])
	s.mark(q, p.Position)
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

// Rewind drops them from the cache alone, so that they are computed again. So are those under way,
// and those back to the nearest window and state.
func (s *Scheduler) Rewind(q *Sequence, tokens int) {
	tokens = min(tokens, q.Computed())
	s.recall(q)
	s.pool.Cut(&q.table, tokens)
}

// Release gives up a sequence's pages, for any to reuse. It keeps its tokens, and they are all pending again.
func (s *Scheduler) Release(q *Sequence) {
	s.recall(q)
	s.pool.Release(&q.table)
}

// Pin has a sequence that has ended hold just what others can share of it.
func (s *Scheduler) Pin(q *Sequence) {
	whole := s.pool.Border(q.started())
	s.Release(q)
	s.pool.Settle()
	s.pool.Reuse(&q.table, q.Tokens[:whole])
}
