package schedule

import (
	"slices"

	"exoc/engine/kv"
	"exoc/engine/op"
)

// A device that keeps its sampled tokens can start a step before the caller has seen the last one's. That
// step is a guess: that each sequence takes its token and changes nothing else. A wrong guess has only
// written past the end of its sequence, and into a slot of its own, so it is simply ignored.

// guess is a row of a step that was started ahead.
type guess struct {
	Asker
	source int // the draw of the step before that chose its token
	token  int32
	prompt int
	draw   op.Draw
	biases []op.Candidate
}

// Ahead returns the chained step that will follow the one under way, or nil if a sequence has other work, drafts or a mask, or slots are short.
func (s *Scheduler) Ahead(sequences []*Sequence) *op.Step {
	if slices.ContainsFunc(sequences, func(q *Sequence) bool { return q.unstarted() > 0 || q.Mask != nil || len(q.Drafts)+len(q.tried) > 0 }) {
		return nil
	}
	askers := s.flights[0].Askers
	if s.pool.Settle(); !s.pool.CanSpare(len(askers)) {
		return nil
	}
	s.step.Reset()
	for source, a := range askers {
		q, position := a.Sequence, a.Position+1
		if q == nil || position != len(q.Tokens) || position+1 >= min(q.Limit, s.limits.Context+1) ||
			s.pool.Grow(&q.table, position+1, kv.Preserve) != nil {
			continue
		}
		draw := s.addDraw(q, len(s.guesses), -1, nil)
		s.guesses = append(s.guesses, guess{Asker: Asker{q, position}, source: source, prompt: q.Prompt, draw: draw, biases: q.Biases})
		s.step.Tokens = append(s.step.Tokens, int32(source))
		s.AppendSpan(&s.step, q, op.Range{Start: position, End: position + 1})
	}
	if len(s.guesses) == 0 {
		return nil
	}
	return &s.step
}

// chose notes the choices of the step before the one ahead, which has none if it failed.
func (s *Scheduler) chose(choices []op.Choice) {
	for i := range s.guesses {
		if s.guesses[i].token = -1; choices != nil {
			s.guesses[i].token = choices[s.guesses[i].source].Token
		}
	}
}

// Adopt makes the step ahead the one under way, with the rows that were guessed right. It reports whether there were any.
func (s *Scheduler) Adopt(sequences []*Sequence) bool {
	f, right := s.board(), 0
	for _, g := range s.guesses {
		if q := g.Sequence; slices.Contains(sequences, q) && g.holds() {
			s.advance(Part{Sequence: q, Row: len(f.Askers), Position: g.Position, Rows: 1})
			right++
		} else if q != nil {
			s.pool.Abandon(&q.table)
			g.Sequence = nil
		}
		f.Askers = append(f.Askers, g.Asker)
	}
	if s.guesses = s.guesses[:0]; right > 0 {
		s.takeOff(Rows{Decoded: right}, right)
	}
	return right > 0
}

func (g *guess) holds() bool {
	q := g.Sequence
	return q.Computed() == g.Position && len(q.Tokens) == g.Position+1 && q.Tokens[g.Position] == g.token &&
		q.Prompt == g.prompt && q.DrawFrom <= g.Position && q.Sampling == g.draw.Sampling && q.Report == g.draw.Report &&
		q.Export == g.draw.Export && q.Mask == nil && slices.Equal(q.Biases, g.biases)
}

// forget drops a sequence's guess, whose page may be about to go to another.
func (s *Scheduler) forget(q *Sequence) {
	for i := range s.guesses {
		if s.guesses[i].Sequence == q {
			s.guesses[i].Sequence = nil
		}
	}
}
