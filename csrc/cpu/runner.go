package cpu

// #include "cpu.h"
import "C"

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"
	"unsafe"

	"exoc/engine/op"
)

var errClosed = errors.New("the program is closed")

// house is what a runner shares with its guests.
type house struct {
	*Device
	pool    *C.Pool
	weights map[op.Weight]packed
}

// runner is a program loaded on the CPU.
type runner struct {
	*house
	*lane
	overlap *overlap // if steps may be halved
	group   op.Group
	idler   op.Idler // the group, if it is one
	scratch *C.Scratch
	sampler *sampler
	trace   func(op.Event)

	memory  arena
	batches []*batch
	outline op.Program // only its caches and shelves
	bounds  op.Sections
	shelves [][]float32

	host   *runner // or nil
	guests []*runner
	closed bool
	// These are for a guest that borrows them.
	caches, latents, indexes []C.Cache
}

// open loads a program, or else closes the runner.
func (r *runner) open(ctx context.Context, p *op.Program, l op.Limits, g op.Group) (op.Runner, error) {
	if err := r.load(ctx, p, l, g); err != nil {
		_ = r.Close() // the first error says more
		return nil, err
	}
	return r, nil
}

func (r *runner) load(ctx context.Context, p *op.Program, limits op.Limits, g op.Group) error {
	err := cmp.Or(p.Check(limits), p.CheckGroup(g))
	if err == nil && r.host == nil {
		err = p.CheckHost(limits, nil, limits)
	} else if err == nil {
		err = p.CheckHost(limits, &r.host.outline, r.host.limits)
	}
	if err == nil {
		err = r.pack(ctx, p.Weights())
	}
	if err != nil {
		return err
	}
	l := &lowering{layout: newLayout(p, limits, &r.memory), isa: r.isa, weights: r.weights}
	if p.Borrows {
		l.caches, l.latents, l.indexes = r.host.caches, r.host.latents, r.host.indexes
	} else {
		l.layOutCaches(p)
	}
	l.layOutStates(p)
	l.layOutShelves(p)
	r.outline, r.bounds = op.Program{Caches: p.Caches, Latents: p.Latents, Indexes: p.Indexes, Shelves: slices.Clone(p.Shelves)}, p.Sections()
	r.caches, r.latents, r.indexes, r.shelves = l.caches, l.latents, l.indexes, l.shelves
	r.group, r.scratch = g, l.newScratch(r.threads)
	if r.lane, err = l.newLane(p, l.buffers, g); err == nil && limits.Overlap {
		r.overlap = &overlap{lanes: [2]*lane{1: r.lane}}
		r.overlap.lanes[0], err = l.newLane(p, l.halfBuffers, g)
	}
	r.sampler = l.sampler
	r.idler, _ = g.(op.Idler)
	return cmp.Or(err, r.memory.err)
}

// Beside implements op.Host.
func (r *runner) Beside(ctx context.Context, p *op.Program, l op.Limits, g op.Group) (op.Runner, error) {
	if r.closed {
		return nil, errClosed
	}
	guest := &runner{house: r.house, host: r}
	r.guests = append(r.guests, guest)
	return guest.open(ctx, p, l, g)
}

// Run implements op.Runner.
func (r *runner) Run(step *op.Step) (choices []op.Choice, err error) {
	if r.closed {
		return nil, errClosed
	}
	if err := cmp.Or(step.Check(r.limits), r.bounds.Check(step)); err != nil {
		return nil, err
	}
	if r.sampler != nil {
		if err := r.sampler.op.CheckStep(step); err != nil {
			return nil, err
		}
	}
	C.exoc_pool_equip(r.pool, r.scratch)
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

// Close implements op.Runner. Guests that are still open close with it.
func (r *runner) Close() (err error) {
	if r.closed {
		return nil
	}
	for len(r.guests) > 0 {
		err = errors.Join(err, r.guests[0].Close())
	}
	if r.closed = true; r.host == nil {
		C.exoc_pool_free(r.pool)
	} else {
		r.host.guests = slices.DeleteFunc(r.host.guests, func(guest *runner) bool { return guest == r })
		C.exoc_pool_forget(r.pool)
	}
	return errors.Join(err, r.unpack(), r.memory.release())
}
