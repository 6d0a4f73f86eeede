package cpu

// #include "cpu.h"
import "C"

import (
	"cmp"
	"context"
	"errors"
	"time"
	"unsafe"

	"exoc/engine/op"
)

// house is what a runner shares with its guests.
type house struct {
	*Device
	pool    *C.Pool
	memory  *arena
	weights map[op.Weight]C.Matrix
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

	guest, closed bool
	// These are for a guest that borrows them.
	lent                     op.Program // only its caches
	caches, latents, indexes []C.Cache
}

func (h *house) load(ctx context.Context, p *op.Program, limits op.Limits, g op.Group, host *runner) (*runner, error) {
	err := cmp.Or(p.Check(limits), p.CheckGroup(g))
	if err == nil && host == nil {
		err = p.CheckHost(limits, nil, limits)
	} else if err == nil {
		err = p.CheckHost(limits, &host.lent, host.limits)
	}
	if err == nil {
		err = h.pack(ctx, p.Weights())
	}
	if err != nil {
		return nil, err
	}
	l := &lowering{layout: newLayout(p, limits, h.memory), isa: h.isa, weights: h.weights}
	if p.Borrows {
		l.caches, l.latents, l.indexes = host.caches, host.latents, host.indexes
	} else {
		l.layOutCaches(p)
	}
	l.layOutStates(p)
	r := &runner{
		house: h, group: g, guest: host != nil, scratch: l.newScratch(h.threads),
		lent: op.Program{Caches: p.Caches, Latents: p.Latents, Indexes: p.Indexes}, caches: l.caches, latents: l.latents, indexes: l.indexes,
	}
	if r.lane, err = l.newLane(p, l.buffers, g); err == nil && limits.Overlap {
		r.overlap = &overlap{lanes: [2]*lane{1: r.lane}}
		r.overlap.lanes[0], err = l.newLane(p, l.halfBuffers, g)
	}
	r.sampler = l.sampler
	r.idler, _ = g.(op.Idler)
	return r, cmp.Or(err, h.memory.err)
}

// Beside implements op.Host. A guest's memory goes with the first runner's.
func (r *runner) Beside(ctx context.Context, p *op.Program, l op.Limits, g op.Group) (op.Runner, error) {
	guest, err := r.load(ctx, p, l, g, r)
	if err != nil {
		return nil, err
	}
	return guest, nil
}

// Run implements op.Runner.
func (r *runner) Run(step *op.Step) (choices []op.Choice, err error) {
	if r.closed || r.pool == nil {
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

// Close implements op.Runner.
func (r *runner) Close() error {
	if r.closed = true; r.guest {
		return nil
	}
	return r.close()
}

func (h *house) close() error {
	if h.pool != nil {
		C.exoc_pool_free(h.pool)
		h.pool = nil
	}
	return h.memory.release()
}
