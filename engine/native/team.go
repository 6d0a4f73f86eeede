package native

import (
	"cmp"
	"context"
	"errors"
	"io"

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

// team is what rank 0 has beside its own share. Alone, it has no party and no crew.
type team struct {
	party *meet.Party
	crew  crew
	trace *trace // or nil
}

// start gives the other ranks their jobs, and calls load while they load theirs. That returns rank 0's events, if it is traced.
// The caller dismisses the team, even after an error.
func (t *team) start(ctx context.Context, o Options, jobs []job, load func(context.Context) (*eventLog, error)) (err error) {
	if o.Trace != "" {
		if t.trace, err = createTrace(ctx, o.Trace); err != nil {
			return err
		}
	}
	switch {
	case o.Launch != nil:
		t.party, t.crew = o.Launch.party, o.Launch
	case len(jobs) > 1:
		c, err := startChildren(ctx, len(jobs), o.transport())
		if err != nil {
			return err
		}
		t.party, t.crew = c.party, c
	default:
		return t.load(ctx, jobs, load)
	}
	tied, release := tie(ctx, t.party)
	if err = t.load(tied, jobs, load); !release() { // too late: the team is failing, loaded or not
		return context.Cause(ctx)
	}
	return t.blame(err)
}

func (t *team) load(ctx context.Context, jobs []job, load func(context.Context) (*eventLog, error)) error {
	for _, j := range jobs[1:] {
		if err := t.party.Tell(j.Rank, order{Job: &j}); err != nil {
			return err
		}
	}
	events, err := load(ctx)
	if err != nil {
		return err
	}
	for _, j := range jobs[1:] {
		if err := t.party.Hear(ctx, j.Rank, new(any)); err != nil {
			return err
		}
	}
	if t.trace != nil {
		t.trace.start(events, t.party, jobs)
	}
	return context.Cause(ctx)
}

func (t *team) blame(err error) error {
	if t.crew == nil {
		return err
	}
	return t.crew.blame(err)
}

// Err returns the first failure, even one that came between steps.
func (t *team) Err() error {
	if t.party == nil {
		return nil
	}
	return t.blame(context.Cause(t.party.Alive()))
}

// dismiss also closes rank 0's share, which may be nil.
func (t *team) dismiss(own io.Closer) error {
	errs := [3]error{t.trace.close()}
	if own != nil {
		errs[1] = own.Close()
	}
	if t.crew != nil {
		errs[2] = t.crew.dismiss()
	}
	return errors.Join(errs[:]...)
}

// pipeline is a text model's team.
type pipeline struct {
	engine.Pipeline
	*team
}

// startTeam returns a runner for all ranks, and rank 0's own. That of a rank alone is left as it is, but for a trace to close with it.
func startTeam(ctx context.Context, o Options, jobs []job, l layout) (runner op.Runner, own rank, err error) {
	t := new(team)
	err = t.start(ctx, o, jobs, func(ctx context.Context) (_ *eventLog, err error) {
		if own, err = jobs[0].load(ctx, l.programs[0], t.party); err == nil {
			runner = own.Runner
		}
		return own.events, err
	})
	queue, queues := runner.(op.Queue)
	switch {
	case err != nil:
		_ = t.dismiss(runner) // the first error says more
		return nil, own, err
	case t.party != nil:
		runner = pipeline{engine.Lead(runner, t.party.Group(), l.plan), t}
	case t.trace != nil && queues:
		runner = tracedQueue{queue, t.trace}
	case t.trace != nil:
		runner = tracedRunner{runner, t.trace}
	}
	return runner, own, nil
}

// Start implements engine.Pipeline.
func (p pipeline) Start(step *op.Step) error { return p.blame(p.Pipeline.Start(step)) }

// Finish implements engine.Pipeline.
func (p pipeline) Finish() ([]op.Choice, error) {
	choices, err := p.Pipeline.Finish()
	return choices, p.blame(err)
}

// Close implements op.Runner.
func (p pipeline) Close() error { return p.dismiss(p.Pipeline) }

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
