package gpu

import (
	"time"

	"exoc/engine/op"
)

// tracer times legs as the host sees them: from when one was submitted, or the one before it ended, until a wait finds
// it ended. So an exchange that is fenced, or that the other half of a step hides, lies within a leg.
type tracer struct {
	report func(op.Event)
	legs   []tracedLeg // that are under way
}

type tracedLeg struct {
	start   time.Time
	rows    int
	batches int // how many must end
}

// Trace implements op.Traced.
func (r *runner) Trace(report func(op.Event)) { r.tracer = tracer{report: report} }

func (t *tracer) now() (now time.Time) {
	if t.report != nil {
		now = time.Now()
	}
	return now
}

// note traces what has just ended.
func (t *tracer) note(name string, wait bool, rows int, start time.Time) {
	if t.report != nil {
		t.report(op.Event{Name: name, Wait: wait, Start: start, End: time.Now(), Rows: rows})
	}
}

func (t *tracer) submitted(l tracedLeg) {
	if t.report != nil {
		t.legs = append(t.legs, l)
	}
}

func (t *tracer) ended(batches int) {
	if len(t.legs) == 0 || t.legs[0].batches > batches {
		return
	}
	t.note("GPU", false, t.legs[0].rows, t.legs[0].start)
	if t.legs = t.legs[1:]; len(t.legs) > 0 {
		t.legs[0].start = time.Now()
	}
}
