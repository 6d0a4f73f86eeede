package schedule

import (
	"math"

	"exoc/engine/op"
)

// A mark is a position of a prompt at which a later one is likely to branch off, so that the window and the state
// there are worth keeping. A state needs a span to end at it, which may cost a step, so there are few.
const (
	// rewritten is how many of a prompt's last tokens a chat's next turn may lack, such as those that open its reasoning.
	rewritten = 8
	// leastGain is the fewest tokens that are worth a mark.
	leastGain = 2 * op.PageSize
	// Sparse marks lie firstSetback tokens before a prompt's end, then setbackFactor times as far, and so on. So what a new
	// ending has to compute again is in proportion to its length. They fall on a grid, where chunks tend to end anyway.
	firstSetback, setbackFactor, markGrid = 128, 8, 512
)

func (s *Scheduler) lastMark(q *Sequence) int { return s.pool.Border(q.Prompt - rewritten) }

// noteBranch takes how much a sequence has in common with a cached text. A third one is likely to share as much.
func (s *Scheduler) noteBranch(q *Sequence, common int) {
	if branch := min(s.pool.Border(common), s.lastMark(q)); branch >= q.started()+leastGain {
		q.branch = branch
	}
}

// nextMark returns the first beyond a position, or math.MaxInt.
func (s *Scheduler) nextMark(q *Sequence, position int) int {
	next := math.MaxInt
	consider := func(mark, least int) {
		if q.Reuses && mark > position && mark >= least {
			next = min(next, mark)
		}
	}
	if consider(q.branch, leastGain); q.Export { // nothing follows a text that is embedded
		return next
	}
	consider(s.lastMark(q), leastGain)
	for setback := firstSetback; setback < q.Prompt-position; setback *= setbackFactor {
		consider(s.pool.Border((q.Prompt-setback)/markGrid*markGrid), q.reused+markGrid)
	}
	return next
}

// mark keeps the marks that a sequence has reached since a position.
func (s *Scheduler) mark(q *Sequence, since int) {
	for mark := s.nextMark(q, since); mark <= q.started(); mark = s.nextMark(q, mark) {
		s.pool.Mark(&q.table, mark)
	}
}
