package native

import (
	"cmp"
	"context"
	"errors"

	"exoc/collective/meet"
	"exoc/engine"
	"exoc/engine/op"
)

// crew is a model's other ranks, whoever started them. The first failure of any ends them all.
type crew interface {
	// blame returns the failure behind an error, which names the rank at fault.
	blame(error) error
	dismiss() error
}

// team is rank 0 with its crew.
type team struct {
	engine.Pipeline
	own   rank
	party *meet.Party
	crew  crew
	trace *trace // or nil
}

// startTeam gives the other ranks their jobs, loads the first job's program, and returns a runner for them all, and rank 0's own.
func startTeam(ctx context.Context, o Options, jobs []job, l layout) (_ op.Runner, own rank, err error) {
	t := new(team)
	defer func() {
		if err != nil {
			_ = t.Close() // the first error says more
		}
	}()
	if o.Trace != "" {
		if t.trace, err = createTrace(ctx, o.Trace); err != nil {
			return nil, own, err
		}
	}
	switch {
	case o.Launch != nil:
		t.party, t.crew = o.Launch.party, o.Launch
	case len(jobs) > 1:
		c, err := startChildren(ctx, len(jobs), o.transport())
		if err != nil {
			return nil, own, err
		}
		t.party, t.crew = c.party, c
	default:
		return loadAlone(ctx, jobs[0], l, t.trace)
	}
	tied, release := tie(ctx, t.party)
	if err = t.load(tied, jobs, l); !release() { // too late: the team is failing, loaded or not
		return nil, own, context.Cause(ctx)
	} else if err != nil {
		return nil, own, t.crew.blame(err)
	}
	return t, t.own, nil
}

func (t *team) load(ctx context.Context, jobs []job, l layout) (err error) {
	for _, j := range jobs[1:] {
		if err := t.party.Tell(j.Rank, order{Job: &j}); err != nil {
			return err
		}
	}
	if t.own, err = jobs[0].load(ctx, l.programs[0], t.party); err != nil {
		return err
	}
	t.Pipeline = engine.Lead(t.own.Runner, t.party.Group(), l.plan)
	for _, j := range jobs[1:] {
		if err := t.party.Hear(ctx, j.Rank, new(any)); err != nil {
			return err
		}
	}
	if t.trace != nil {
		t.trace.start(t.own.events, t.party, l.seats)
	}
	return context.Cause(ctx)
}

// Start implements engine.Pipeline.
func (t *team) Start(step *op.Step) error { return t.crew.blame(t.Pipeline.Start(step)) }

// Finish implements engine.Pipeline.
func (t *team) Finish() ([]op.Choice, error) {
	choices, err := t.Pipeline.Finish()
	return choices, t.crew.blame(err)
}

// Err returns the first failure, even one that came between steps.
func (t *team) Err() error { return t.crew.blame(context.Cause(t.party.Alive())) }

// Close implements op.Runner.
func (t *team) Close() error {
	errs := [3]error{t.trace.close()}
	if t.Pipeline != nil {
		errs[1] = t.Pipeline.Close()
	}
	if t.crew != nil {
		errs[2] = t.crew.dismiss()
	}
	return errors.Join(errs[:]...)
}

// loadAlone leaves a runner as it is, but for a trace to close with it.
func loadAlone(ctx context.Context, j job, l layout, t *trace) (op.Runner, rank, error) {
	own, err := j.load(ctx, l.programs[0], nil)
	if err != nil || t == nil {
		return own.Runner, own, err
	}
	t.start(own.events, nil, l.seats)
	if queue, ok := own.Runner.(op.Queue); ok {
		return tracedQueue{queue, t}, own, nil
	}
	return tracedRunner{own.Runner, t}, own, nil
}

type tracedRunner struct {
	op.Runner
	trace *trace
}

func (r tracedRunner) Close() error { return cmp.Or(r.trace.close(), r.Runner.Close()) }

type tracedQueue struct {
	op.Queue
	trace *trace
}

func (q tracedQueue) Close() error { return tracedRunner{q.Queue, q.trace}.Close() }

// tracedHost has its guests add to its events, if it has any.
type tracedHost struct {
	op.Host
	events *eventLog
}

func (h tracedHost) Beside(ctx context.Context, p *op.Program, l op.Limits, g op.Group) (op.Runner, error) {
	guest, err := h.Host.Beside(ctx, p, l, g)
	if traced, ok := guest.(op.Traced); ok && h.events != nil {
		traced.Trace(h.events.add)
	}
	return guest, err
}
