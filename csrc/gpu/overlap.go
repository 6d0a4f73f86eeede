package gpu

import (
	"slices"

	"exoc/csrc/gpu/driver"
	"exoc/engine/op"
)

// Under op.Limits.Overlap a long step runs as two halves, which take turns: the GPU computes a stretch of one while the
// host makes the other's exchange. Both have the same launches, but the first has spare buffers and mail.

func (l *lowering) layOutSpares(p *op.Program) {
	if !l.limits.Overlap || len(l.current().stretches) == 1 {
		return
	}
	buffers, mail := l.layOutValues(p, op.Limits{Rows: l.limits.Rows / 2})
	l.spares = map[*driver.Region]*driver.Region{}
	for buffer := range buffers {
		l.spares[l.buffers[buffer]] = buffers[buffer]
	}
	for buffer := range mail {
		l.spares[l.mail[buffer]] = mail[buffer]
	}
}

// onSpares moves a launch to the first half's memory.
func (l *lowering) onSpares(moved launch) launch {
	moved.regions = slices.Clone(moved.regions)
	for i, r := range moved.regions {
		if spare, ok := l.spares[r]; ok {
			moved.regions[i] = spare
		}
	}
	return moved
}

// advanceHalves is advance for a step that is cut. The second half has the draws, and so the slot that a whole step would.
func (r *runner) advanceHalves(step *op.Step, cut int) error {
	step.Halve(cut, &r.halves[0], &r.halves[1])
	shapes := [2]shape{r.write(&r.halves[0], 1, false), r.write(&r.halves[1], 0, false)}
	shapes[0].spare = true
	// Turn t is stretch t/2 of half t%2. Each opens, since the GPU holds one step at a time.
	for turn := range 2 * len(shapes[0].stretches) {
		half, other, before := turn%2, 1-turn%2, r.submitted
		if _, err := r.submit(legKey{shape: shapes[half], from: turn / 2, opens: true}, &r.halves[half]); err != nil {
			return err
		}
		if n := (turn + 1) / 2; n > 0 && n < len(shapes[0].stretches) {
			if err := r.await(before); err != nil {
				return err
			}
			if err := r.exchange(n, shapes[other], &r.halves[other]); err != nil {
				return err
			}
		}
	}
	return nil
}
