package cpu

import "exoc/engine/op"

// overlap runs a step as two halves, which take turns: one computes a stretch while the other's exchange is made.
// The first stays ahead, so the second finds in the caches all that comes before it.
type overlap struct {
	lanes [2]*lane
	steps [2]op.Step
}

// runHalves returns the second half, which has the draws.
func (r *runner) runHalves(step *op.Step, cut int) (*op.Step, error) {
	o := r.overlap
	step.Halve(cut, &o.steps[0], &o.steps[1])
	o.lanes[0].write(&o.steps[0])
	o.lanes[1].write(&o.steps[1])
	r.idle(op.Pastime{Sleep: true})
	defer r.idle(op.Pastime{})

	// Turn t is stretch t/2 of lane t%2.
	computed, exchanged := make(chan int, 2), make(chan error, 2)
	go func() {
		defer close(exchanged)
		var err error
		for turn := range computed {
			if err == nil {
				err = o.lanes[turn%2].exchange(turn / 2)
			}
			exchanged <- err
		}
	}()
	var err error
	for turn := 0; turn < 2*len(r.stretches) && err == nil; turn++ {
		l := o.lanes[turn%2]
		if start := r.now(); turn >= 2 {
			err = <-exchanged
			r.note(l, l.stretches[turn/2-1].wait, true, start)
		}
		if err == nil {
			r.compute(l, turn/2)
			computed <- turn
		}
	}
	close(computed)
	for range exchanged { // the last stretch has no exchange, so these can only repeat an error
	}
	return &o.steps[1], err
}
