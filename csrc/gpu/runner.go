package gpu

// #include "host.h"
import "C"

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"exoc/engine/op"
)

// runner is a program loaded on a GPU.
type runner struct {
	*lowering
	*house
	guest    bool
	outline  op.Program // its shelves, and its caches for a guest that borrows them
	bounds   op.Sections
	group    op.Group
	messages [slots]message
	legs     map[legKey]leg
	fence    fence

	exchanger, spareExchanger op.Exchanger
	halves                    [2]op.Step

	started, collected int // steps
	flights            [slots]flight
	failure            error

	rows   []op.Row
	places []int // of each row, after the reordering
}

// flight is a step that was started.
type flight struct {
	slot    int
	batches int // how many must end
	draws   []op.Draw
}

// admit loads a program into a runner that has its house and group.
func (d *Device) admit(ctx context.Context, r *runner, p *op.Program, l op.Limits, lent loan) (_ op.Runner, err error) {
	if err := p.CheckGroup(r.group); err != nil {
		return nil, err
	}
	if r.lowering, err = d.lower(p, l, lent); err != nil {
		return nil, err
	}
	r.outline, r.legs = op.Program{Caches: p.Caches, Latents: p.Latents, Indexes: p.Indexes, Shelves: p.Shelves}, map[legKey]leg{}
	r.bounds = p.Sections()
	if err := r.load(ctx); err != nil {
		_ = r.Close() // the first error says more
		return nil, err
	}
	r.constants, r.weights = nil, nil
	if !p.Exchanges() && r.sampler != nil {
		return queue{r}, nil
	}
	return r, nil
}

func (r *runner) load(ctx context.Context) (err error) {
	if !r.guest {
		if r.queue, err = r.driver.NewQueue(); err != nil {
			return err
		}
	}
	for _, a := range []*arena{&r.device, &r.host} {
		if err := a.allocate(r.queue); err != nil {
			return err
		}
	}
	for _, c := range r.constants {
		if err := c.region.Buffer.Write(c.region.Offset, c.data); err != nil {
			return err
		}
	}
	if r.sampler != nil {
		if err := r.sampler.load(ctx, r.house, r.options.Host, r.limits, r.group); err != nil {
			return err
		}
	}
	for slot := range r.messages {
		r.messages[slot] = r.step.message(slot)
	}
	r.exchanger = op.Exchanger{Group: r.group, Numbers: func(v op.Value) []float32 { return hostSlice[float32](r.mail[v.Buffer]) }}
	r.spareExchanger = op.Exchanger{Group: r.group, Numbers: func(v op.Value) []float32 { return hostSlice[float32](r.spares[r.mail[v.Buffer]]) }}
	r.fence.signals = &hostSlice[C.Signals](r.signals)[0]

	work, ctx := errgroup.WithContext(ctx)
	work.SetLimit(r.options.Threads + 1)
	work.Go(func() error { return packWeights(ctx, r.weights, r.matrices, r.options.Threads) })
	for _, k := range r.kernels {
		work.Go(func() (err error) {
			if err = context.Cause(ctx); err == nil {
				_, err = k.compiled()
			}
			return err
		})
	}
	return work.Wait()
}

// Run implements op.Runner.
func (r *runner) Run(step *op.Step) ([]op.Choice, error) {
	if len(r.shelves) > 0 {
		return nil, r.runBehind(step)
	} else if r.started > r.collected {
		return nil, errors.New("step: another is under way; wait for it first")
	}
	if err := r.start(step, false); err != nil {
		return nil, err
	}
	choices, err := r.collect()
	if err == nil && r.sampler != nil && r.sampler.shared() {
		defer r.tracer.note("Sample", false, len(step.Tokens), r.tracer.now())
		return r.sampler.sampleShared(step, r.exchanger.Numbers(r.sampler.op.Logits))
	}
	return choices, err
}

func (r *runner) latest() *flight { return &r.flights[(r.started+slots-1)%slots] }

func (r *runner) check(step *op.Step, chained bool) error {
	if err := cmp.Or(step.Check(r.limits), r.bounds.Check(step)); err != nil {
		return err
	}
	if r.started-r.collected == slots {
		return fmt.Errorf("step: %d are under way; wait for one first", slots)
	}
	before := len(r.latest().draws)
	for _, draw := range step.Tokens {
		if chained && (draw < 0 || int(draw) >= before) {
			return fmt.Errorf("step: it takes a token from draw %d of the %d before it", draw, before)
		}
	}
	if r.sampler == nil {
		return nil
	}
	return r.sampler.op.CheckStep(step)
}

// start returns once the GPU has all of a step, which is after its last exchange.
func (r *runner) start(step *op.Step, chained bool) error {
	if err := cmp.Or(r.failure, r.broken); err != nil {
		return err
	}
	if err := r.check(step, chained); err != nil {
		return err
	}
	slot := 0 // where it can be, since each slot has its own batches
	if r.started > r.collected {
		slot = (r.latest().slot + 1) % slots
	}
	if cut := step.Cut(r.limits); cut > 0 && r.spares != nil {
		r.failure = r.advanceHalves(step, cut)
	} else {
		r.failure = r.advance(r.write(step, slot, chained), step)
	}
	if r.failure != nil {
		return r.failure
	}
	r.started++
	f := r.latest()
	f.slot, f.batches, f.draws = slot, r.submitted, append(f.draws[:0], step.Draws...)
	return nil
}

func (r *runner) advance(s shape, step *op.Step) error {
	if err := r.exchanges(0, s.early, s, step); err != nil {
		return err
	}
	if r.fences && len(s.stretches) > 1 && s.tiled == 0 && s.narrow <= C.NARROW_ROWS {
		if err := r.rehearse(s); err != nil {
			return err
		}
		s.fenced = r.fence.try()
	}
	for key, last := (legKey{shape: s, opens: true, joins: true}), len(s.stretches)-1; ; {
		to, err := r.submit(key, step)
		if err != nil || key.from == last {
			return err
		}
		switch expired, err := r.serve(key, to, step); {
		case err != nil:
			return err
		case expired != 0:
			key.from, key.opens, key.fenced = expired, false, false
			if _, err := r.submit(reopening(s), step); err != nil {
				return err
			}
		case to == last:
			return nil
		default:
			key.from, key.opens = to+1, false
			if err := r.exchange(key.from, s, step); err != nil {
				return err
			}
		}
	}
}

// collect waits for the oldest step.
func (r *runner) collect() ([]op.Choice, error) {
	if r.failure != nil {
		return nil, r.failure
	} else if r.started == r.collected {
		return nil, errors.New("step: none is under way")
	}
	f := &r.flights[r.collected%slots]
	r.collected++
	if r.failure = r.await(f.batches); r.failure != nil {
		return nil, r.failure
	}
	if r.sampler == nil || r.sampler.shared() {
		return nil, nil
	}
	return r.sampler.collect(f.slot, f.draws)
}

// Close implements op.Runner.
func (r *runner) Close() error {
	if r.sampler, r.failure = nil, errClosed; !r.guest {
		return r.close()
	} else if r.forgetLegs() != nil {
		return nil // the GPU may still use the memory, which now goes with the first runner's
	}
	return errors.Join(r.device.free(), r.host.free())
}

// queue is a runner whose steps need nothing of the host, so that one can start before the last has ended.
type queue struct{ *runner }

// Submit implements op.Queue.
func (q queue) Submit(step *op.Step, chained bool) error { return q.start(step, chained) }

// Wait implements op.Queue.
func (q queue) Wait() ([]op.Choice, error) { return q.collect() }
