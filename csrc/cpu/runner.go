package cpu

// #include "cpu.h"
import "C"

import (
	"context"
	"errors"
	"time"
	"unsafe"

	"exoc/engine/op"
)

// runner is a program loaded on the CPU.
type runner struct {
	*lane
	overlap *overlap // if steps may be halved
	group   op.Group
	idler   op.Idler // the group, if it is one
	memory  *arena
	pool    *C.Pool
	sampler *sampler
	trace   func(op.Event)
}

func (r *runner) load(ctx context.Context, d *Device, p *op.Program, limits op.Limits) error {
	weights, err := packWeights(ctx, r.memory, p.Weights(), d.threads)
	if err != nil {
		return err
	}
	l := &lowering{layout: newLayout(p, limits, r.memory), isa: d.isa, weights: weights}
	l.layOutCaches(p)
	if r.lane, err = l.newLane(p, l.buffers, r.group); err != nil {
		return err
	}
	if limits.Overlap {
		r.overlap = &overlap{lanes: [2]*lane{1: r.lane}}
		if r.overlap.lanes[0], err = l.newLane(p, l.halfBuffers, r.group); err != nil {
			return err
		}
	}
	r.sampler = l.sampler
	r.idler, _ = r.group.(op.Idler)
	scratch := l.newScratch(d.threads)
	if r.memory.err != nil {
		return r.memory.err
	}
	r.pool, err = d.newPool(scratch)
	return err
}

// Run implements op.Runner.
func (r *runner) Run(step *op.Step) (choices []op.Choice, err error) {
	if r.pool == nil {
		return nil, errors.New("the program is closed")
	}
	if err := step.Check(r.limits); err != nil {
		return nil, err
	}
	if r.sampler != nil {
		if err := r.sampler.op.CheckStep(step); err != nil {
			return nil, err
		}
	}
	if cut := step.Cut(r.limits); cut > 0 {
		step, err = r.runHalves(step, cut)
	} else {
		err = r.runWhole(step)
	}
	if err != nil || r.sampler == nil || len(step.Draws) == 0 {
		return nil, err
	}
	defer r.note(r.lane, "Sample", false, r.now())
	return r.sampler.sample(r, step)
}

func (r *runner) runWhole(step *op.Step) error {
	r.write(step)
	r.idle(op.Pastime{Chore: C.exoc_warm, State: unsafe.Pointer(C.exoc_pool_caller(r.pool))})
	defer r.idle(op.Pastime{})
	for i, s := range r.stretches {
		r.compute(r.lane, i)
		start := r.now()
		if err := r.exchange(i); err != nil {
			return err
		}
		r.note(r.lane, s.wait, true, start)
	}
	return nil
}

func (r *runner) idle(p op.Pastime) {
	if r.idler != nil {
		r.idler.Idle(p)
	}
}

// compute runs a stretch, up to its exchange point.
func (r *runner) compute(l *lane, stretch int) {
	s := &l.stretches[stretch]
	C.exoc_pool_expect(r.pool, s.next)
	if r.trace == nil && len(s.calls) > 0 {
		C.exoc_pool_run(r.pool, &s.calls[0], C.int32_t(len(s.calls)), l.step)
	}
	for i := 0; r.trace != nil && i < len(s.calls); i++ {
		start := time.Now()
		C.exoc_pool_run(r.pool, &s.calls[i], 1, l.step)
		r.note(l, s.names[i], false, start)
	}
}

// Trace implements op.Traced.
func (r *runner) Trace(trace func(op.Event)) { r.trace = trace }

func (r *runner) now() (t time.Time) {
	if r.trace != nil {
		t = time.Now()
	}
	return t
}

// note traces what has just ended, unless it has no name.
func (r *runner) note(l *lane, name string, wait bool, start time.Time) {
	if r.trace != nil && name != "" {
		r.trace(op.Event{Name: name, Wait: wait, Start: start, End: time.Now(), Rows: int(l.step.row_count)})
	}
}

// Close implements op.Runner.
func (r *runner) Close() error {
	if r.pool != nil {
		C.exoc_pool_free(r.pool)
		r.pool = nil
	}
	return r.memory.release()
}
