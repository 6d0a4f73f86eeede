package schedule

import (
	"math"
	"slices"
	"time"

	"exoc/engine/op"
)

// A pipeline has a step under way for each of its stages. Every rank takes them in order, so to the cache a step is
// complete once it has started, and the next may go on from it. Only answers come later, when it lands.

// Flight is a step from its start until its answers are in.
type Flight struct {
	// Askers has one for each draw, with no Sequence if that has since taken its rows back.
	Askers []Asker
	Rows   Rows
	// Began is the scheduler's Now at its start.
	Began time.Time
	// Load is what its time depends on: the size of a group, if it decodes, and the largest chunk under way with it.
	Load Rows

	// Drafted counts the rows of guesses, which Rows does not.
	Drafted int
	Parts   []Part
}

// Part is a sequence's rows in a flight.
type Part struct {
	Sequence *Sequence
	// Its Rows start at a Row of the step, and at a Position. Those that were Drafted follow, and after landing some are Accepted.
	Row, Position, Rows, Drafted, Accepted int

	draw int // before the first guess
}

// OldestRows returns all the rows of the oldest step under way.
func (s *Scheduler) OldestRows() int {
	return s.flights[0].Rows.Decoded + s.flights[0].Rows.Read + s.flights[0].Drafted
}

// UnderWay returns how many steps have started and not landed.
func (s *Scheduler) UnderWay() int { return s.underWay }

// Group returns how many of some decoding sequences share a step, so that there are steps for all stages.
func (s *Scheduler) Group(decoders int) int { return op.CeilDiv(decoders, s.stages) }

// MostUnderWay is one more than the stages of a pipeline, so that none waits for a link. That one is only for
// times when nobody decodes, since it would delay every token.
func (s *Scheduler) MostUnderWay() int { return s.stages + min(s.stages-1, 1) }

// chunk returns how many of some pending rows to read in a step. While a pipeline fills and drains it loses the time
// of a chunk for each stage but one, and each chunk costs a reading of the weights, which is taken to be worth
// Least rows. The sum of the two is lowest at a square root. So chunks shrink towards the end, as their rows get dearer.
func (s *Scheduler) chunk(pending int) int {
	rows := s.limits.Rows
	if s.stages > 1 {
		const leastTile = 8
		unit := max(s.Least, leastTile)
		best := int(math.Sqrt(float64(2 * unit * pending / (s.stages - 1))))
		if best >= op.PageSize { // others can share whole pages
			unit = max(unit, op.PageSize)
		}
		rows = min(rows, max(best/unit, 1)*unit)
	}
	if s.Chunk > 0 {
		return min(rows, s.Chunk)
	}
	return rows
}

// boarding returns the flight that is being filled.
func (s *Scheduler) boarding() *Flight { return s.flights[s.underWay] }

func (s *Scheduler) board() *Flight {
	f := s.boarding()
	*f = Flight{Askers: f.Askers[:0], Parts: f.Parts[:0], Began: s.Now}
	return f
}

func (s *Scheduler) takeOff(rows Rows, group int) {
	f := s.boarding()
	f.Rows, f.Load = rows, Rows{min(rows.Decoded, 1) * group, rows.Read}
	for _, other := range s.flights[:s.underWay] {
		f.Load.Read, other.Load.Read = max(f.Load.Read, other.Rows.Read), max(other.Load.Read, rows.Read)
	}
	s.underWay++
}

// Land counts the rows of the oldest step under way as computed. It has no choices if it failed. The flight is valid until the next starts.
func (s *Scheduler) Land(choices []op.Choice) *Flight {
	s.chose(choices)
	f := s.flights[0]
	s.flights, s.underWay = append(slices.Delete(s.flights, 0, 1), f), s.underWay-1
	for i, p := range f.Parts {
		p.Sequence.underWay -= p.Rows
		f.judge(&f.Parts[i], choices)
	}
	return f
}

// recall has a sequence take no part in the steps under way. They still write its pages, but before any later step does.
func (s *Scheduler) recall(q *Sequence) {
	for _, f := range s.flights[:s.underWay] {
		f.Parts = slices.DeleteFunc(f.Parts, func(p Part) bool { return p.Sequence == q })
		for i, a := range f.Askers {
			if a.Sequence == q {
				f.Askers[i].Sequence = nil
			}
		}
	}
	q.underWay, q.tried, q.Drafts = 0, q.tried[:0], q.Drafts[:0]
	s.forget(q)
}
