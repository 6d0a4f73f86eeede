package native

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync/atomic"
	"syscall"

	"golang.org/x/term"

	"exoc/collective/launcher"
	"exoc/collective/meet"
)

// ErrServed is what loading returns on a launch's other ranks, once rank 0 has ended well.
var ErrServed = errors.New("this rank has served its share of the model")

// Launch is this process's place among ranks that mlx.launch, mpirun, srun or a user started. A nil one is that of a
// process alone, for Leads and End.
type Launch struct {
	party      *meet.Party
	rank, size int
	transport  string
	vouched    bool // that all ranks have the same model, and each its own Options.Memory
	ctx        context.Context
	cancel     context.CancelCauseFunc
	taken      atomic.Bool // by a model
}

// Join meets the other ranks, if the environment says that a launcher started this process, and otherwise returns nil.
// Every rank then loads the same model with the same options, and Options.Launch set. Rank 0 gets the model. On the
// others loading returns only when rank 0 has called End, with ErrServed or the reason for a failure.
func Join(ctx context.Context, o Options) (*Launch, error) {
	config, err := FindMeeting()
	if config == nil {
		return nil, err
	}
	return (&Launch{}).join(ctx, *config, o)
}

// FindMeeting returns where Join would meet the other ranks, or nil if no launcher started this process.
func FindMeeting() (*Meeting, error) {
	return launcher.Find(launcher.Environment{
		Get: os.Getenv, Open: func(path string) (fs.File, error) { return os.Open(path) },
		Terminal: term.IsTerminal(syscall.Stdin) || term.IsTerminal(syscall.Stderr),
	})
}

// Meeting says where a rank finds the others.
type Meeting = meet.Config

// Lost reports whether an error is that of another rank, or of the way to it.
func (l *Launch) Lost(err error) bool {
	fault, ok := errors.AsType[*meet.Fault](err)
	return ok && (l == nil || fault.Rank != l.rank)
}

// JoinAt is Join for a process that was told its place, by someone who sees to it that all ranks have the same model.
// Each then needs only the weight files of its own share.
func JoinAt(ctx context.Context, config Meeting, o Options) (*Launch, error) {
	return (&Launch{vouched: true}).join(ctx, config, o)
}

func (l *Launch) join(ctx context.Context, config Meeting, o Options) (_ *Launch, err error) {
	l.rank, l.size = config.Rank, config.Size
	o.Launch = l
	if o, err = o.Complete(); err != nil {
		return nil, err
	}
	l.transport, config.Transport = o.Transport, o.transport()
	if l.party, err = meet.Gather(ctx, config); err != nil {
		return nil, err
	}
	l.ctx, l.cancel = whileAlive(ctx, l.party)
	return l, nil
}

// whileAlive returns a context that also ends with a party, for the same cause.
func whileAlive(ctx context.Context, party *meet.Party) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	context.AfterFunc(party.Alive(), func() { cancel(context.Cause(party.Alive())) })
	return ctx, cancel
}

// tie is whileAlive, and the party also fails if ctx ends before release. That ends any wait on a link.
func tie(ctx context.Context, party *meet.Party) (_ context.Context, release func() bool) {
	detach := context.AfterFunc(ctx, func() { fail(party, context.Cause(ctx)) })
	tied, cancel := whileAlive(ctx, party)
	return tied, func() bool {
		defer cancel(nil)
		return detach()
	}
}

// Leads reports whether this process is rank 0, or alone.
func (l *Launch) Leads() bool { return l == nil || l.rank == 0 }

// Context is Join's, and also ends when a rank fails.
func (l *Launch) Context() context.Context { return l.ctx }

// End leaves the launch, after any model is closed. The other ranks learn of the error, if there is one. It returns how
// this process should end: with that error, or with the failure of another rank that came before it. ErrServed becomes nil.
func (l *Launch) End(err error) error {
	if l == nil {
		return err
	}
	defer l.cancel(nil)
	interrupted := errors.Is(err, context.Canceled) && errors.Is(context.Cause(l.ctx), context.Canceled)
	switch cause := context.Cause(l.party.Alive()); {
	case errors.Is(err, ErrServed):
		err = nil
	case cause == nil && err != nil:
		fail(l.party, err)
	case !interrupted && !errors.Is(cause, meet.ErrEnded):
		err = cause
	}
	if closeErr := l.party.Close(); err == nil {
		return closeErr
	}
	return err
}

func fail(party *meet.Party, err error) {
	if errors.Is(err, context.Canceled) {
		err = errors.New("it was interrupted")
	}
	party.Fail(err)
}

func (l *Launch) blame(err error) error { return l.party.Blame(err) }

// dismiss leaves the ranks to End, which knows how all went.
func (l *Launch) dismiss() error { return nil }

// enter returns nil only on rank 0, or with no launch. The other ranks serve.
func (l *Launch) enter(ctx context.Context, m subject, o Options) error {
	if l == nil {
		return nil
	} else if err := l.take(o); err != nil || l.Leads() {
		return err
	}
	return l.serve(ctx, m, o)
}

// take gives the ranks to a model.
func (l *Launch) take(o Options) error {
	if l.taken.Swap(true) {
		return errors.New("the ranks of a launch hold one model, once; launch them again for another")
	} else if o.Transport != l.transport {
		return fmt.Errorf("the ranks joined with the transport %s, so they cannot load with %s", l.transport, o.Transport)
	}
	return nil
}
