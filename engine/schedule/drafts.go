package schedule

import (
	"slices"

	"exoc/engine/op"
)

// A decoding sequence may bring guesses at its next tokens, which get rows and draws too. Each draw is answered as
// long as the guesses before it were the tokens chosen. The cache takes no note of a guess until it is confirmed, so a
// wrong one has only written past the sequence's end, and into a slot of its own.

// Draft is a guess at a token, with the mask of the one after it.
type Draft struct {
	Token int32
	Mask  Masker
}

// Ready reports whether the sequence's next step will decode, and may take Drafts.
func (s *Sequence) Ready() bool { return s.Decoding() && s.underWay == 0 }

// Reserve gives a sequence the pages for some positions beyond its tokens, if it can.
func (s *Scheduler) Reserve(q *Sequence, positions int) bool {
	return s.pool.Reserve(&q.table, len(q.Tokens)+positions)
}

// spareRows returns how many drafts a step can take and keep nobody waiting. Every sequence keeps a draw, and a chunk
// keeps up to half of the rows.
func (s *Scheduler) spareRows(decoders, readers, chunk int) int {
	rows := max(s.limits.Rows-decoders, 0)
	return max(min(rows-min(chunk, op.CeilDiv(rows, 2)), s.limits.Draws-decoders-readers), 0)
}

// fitDrafts returns those of a sequence that has grown for its one row, for which there is room.
func (s *Scheduler) fitDrafts(q *Sequence, rows int) []Draft {
	count := min(len(q.Drafts), s.spare, rows-1, s.limits.Draws-len(s.step.Draws), s.limits.Context-len(q.Tokens))
	for count > 0 && (!s.pool.CanSpare(count) || !s.Reserve(q, count)) {
		count--
	}
	s.spare -= count
	return q.Drafts[:count]
}

// addDrafts follows the row and the draw of a sequence.
func (s *Scheduler) addDrafts(q *Sequence, drafts []Draft) {
	f := s.boarding()
	for i, d := range drafts {
		s.addDraw(q, len(s.step.Tokens), -1, d.Mask)
		s.step.Tokens, q.tried = append(s.step.Tokens, d.Token), append(q.tried, d.Token)
		f.Askers, f.Drafted = append(f.Askers, Asker{q, len(q.Tokens) + i}), f.Drafted+1
	}
	s.step.Trails = s.pool.AppendTrail(s.step.Trails, &q.table, len(drafts))
}

// judge keeps of a part's guesses those that were chosen, and drops the askers after them.
func (f *Flight) judge(p *Part, choices []op.Choice) {
	q := p.Sequence
	for choices != nil && p.Accepted < p.Drafted && choices[p.draw+p.Accepted].Token == q.tried[p.Accepted] {
		p.Accepted++
	}
	for i := p.Accepted; i < p.Drafted && choices != nil; i++ {
		f.Askers[p.draw+1+i].Sequence = nil
	}
	q.tried = q.tried[:p.Accepted]
}

// Confirm counts as computed the right guesses that the caller has appended since their step landed. It must come before the next.
func (s *Scheduler) Confirm(q *Sequence) {
	start, count := q.started(), min(len(q.tried), q.unstarted())
	for !slices.Equal(q.tried[:count], q.Tokens[start:][:count]) {
		count--
	}
	s.pool.Confirm(&q.table, q.tried[:count])
	q.tried, q.furthest = q.tried[:0], max(q.furthest, start+count)
}
