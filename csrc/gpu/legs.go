package gpu

import (
	"slices"

	"exoc/csrc/gpu/driver"
	"exoc/engine/op"
)

const (
	// batchMadds keeps a batch within a tenth of a second on the slowest GPU. macOS kills longer ones if a display is on.
	batchMadds = 100e9
	// mostShapes bounds what is kept recorded. Sections share it, but each has room for leastShapes.
	mostShapes, leastShapes = 256, 16
)

// leg is the launches that go to the GPU before the host must wait for it: stretches that fences and passing exchanges join.
type leg struct {
	batches []driver.Batch
	to      int // its last stretch
}

type legKey struct {
	shape
	from  int  // its first stretch
	opens bool // it starts by copying the step
	joins bool // it goes on past the exchanges that let it
	bare  bool // it has no stretch
}

// reopening brings back the counts that an expired fence zeroed.
func reopening(s shape) legKey {
	s.fenced = false
	return legKey{shape: s, opens: true, bare: true}
}

// launches lists a leg.
func (l *lowering) launches(key legKey) (all []launch, to int) {
	add := func(next launcher) { all = append(all, next(key.shape)...) }
	if key.opens {
		add(l.begin)
	}
	if key.bare {
		return all, 0
	} else if key.from > 0 {
		add(key.stretches[key.from-1].exchange.enter)
	}
	for to = key.from; ; to++ {
		for _, o := range key.stretches[to].ops {
			add(o)
		}
		e := key.stretches[to].exchange
		if e != nil && key.fenced && e.fenced != nil {
			add(e.fenced)
			continue
		} else if e != nil && key.joins && e.passes {
			add(inTurn(e.leave, e.enter))
			continue
		} else if e != nil {
			add(e.leave)
		}
		return slices.DeleteFunc(all, func(l launch) bool { return slices.Contains(l.groups[:], 0) }), to
	}
}

func (l *lowering) mostLegs() (legs int) {
	for _, s := range l.sections {
		legs += max(mostShapes/len(l.sections), leastShapes) * len(s.stretches)
	}
	return legs
}

// leg records a leg when it is first needed.
func (r *runner) leg(key legKey) (leg, error) {
	if known, ok := r.legs[key]; ok {
		return known, nil
	}
	if len(r.legs) >= r.mostLegs() {
		if err := r.forgetLegs(); err != nil {
			return leg{}, err
		}
	}
	all, to := r.launches(key)
	for i := 0; i < len(all) && key.spare; i++ {
		all[i] = r.onSpares(all[i])
	}
	recorded := leg{to: to}
	for len(all) > 0 {
		var some []driver.Launch
		for madds := 0; len(all) > 0 && (madds == 0 || madds+all[0].madds <= batchMadds); all = all[1:] {
			some, madds = append(some, all[0].resolve()), madds+all[0].madds
		}
		batch, err := r.queue.Record(some)
		if err != nil {
			return leg{}, err
		}
		recorded.batches = append(recorded.batches, batch)
	}
	r.legs[key] = recorded
	return recorded, nil
}

// rehearse records every leg of a shape that may be fenced. Which of them a step takes depends on the clock, and
// a rank that stopped to record one would make its peers' fences expire too.
func (r *runner) rehearse(s shape) error {
	if _, known := r.legs[reopening(s)]; known {
		return nil
	}
	for _, s.fenced = range [...]bool{false, true} {
		for key := (legKey{shape: s, opens: true, joins: true}); key.from < len(s.stretches); {
			l, err := r.leg(key)
			if err != nil {
				return err
			}
			key.from, key.opens = l.to+1, false
		}
	}
	_, err := r.leg(reopening(s))
	return err
}

func (r *runner) forgetLegs() error {
	if err := r.await(r.submitted); err != nil {
		return err
	}
	for _, l := range r.legs {
		for _, batch := range l.batches {
			batch.Release()
		}
	}
	clear(r.legs)
	return nil
}

// submit starts a leg of a step, and returns its last stretch.
func (r *runner) submit(key legKey, step *op.Step) (to int, err error) {
	l, err := r.leg(key)
	if err != nil || len(l.batches) == 0 {
		return l.to, err
	}
	r.tracer.submitted(tracedLeg{r.tracer.now(), len(step.Tokens), r.submitted + len(l.batches)})
	for _, batch := range l.batches {
		if err := r.await(r.submitted - driver.MaxSubmitted + 1); err != nil {
			return 0, err
		}
		if err := r.queue.Submit(batch); err != nil {
			return 0, err
		}
		r.submitted++
	}
	return l.to, nil
}
