// Package meet lets the ranks of a plan find each other, link up and watch each other.
//
// Two ranks have a data link, which their collective.Group takes over, and a control connection,
// which carries heartbeats, notes, and a rank's last word on why the party is over.
package meet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"exoc/collective"
	"exoc/internal/wait"
)

// waitLimit ends rank 0's wait on a rank that lives but gets nowhere. A step of a huge model can take minutes.
const waitLimit = 15 * time.Minute

// ErrEnded means that rank 0 has closed its party with no failure.
var ErrEnded = errors.New("rank 0 has finished")

// Fault is what ended a party.
type Fault struct {
	Rank int
	Err  error // reads on from the rank's name: "failed: no such file"
}

func (f *Fault) Error() string { return fmt.Sprintf("rank %d %v", f.Rank, f.Err) }
func (f *Fault) Unwrap() error { return f.Err }

func faultf(rank int, format string, a ...any) *Fault { return &Fault{rank, fmt.Errorf(format, a...)} }

// Party is one rank's tie to all others. The first failure of any ends it for all.
type Party struct {
	rank     int
	peers    []atomic.Pointer[peer]
	machines []int
	group    atomic.Pointer[collective.Group]

	// These end in turn: when the cause is known, when the others have been told it, and on Close.
	going, alive, open context.Context
	end                context.CancelCauseFunc
	shut               context.CancelFunc

	tasks   sync.WaitGroup
	closing sync.Once
}

func newParty(rank, size int) *Party {
	p := &Party{rank: rank, peers: make([]atomic.Pointer[peer], size), machines: make([]int, size)}
	p.going, p.end = context.WithCancelCause(context.Background())
	p.open, p.shut = context.WithCancel(context.Background())
	alive, announce := context.WithCancelCause(context.Background())
	p.alive = alive
	p.tasks.Go(func() {
		p.watch()
		announce(context.Cause(p.going))
	})
	return p
}

// convene runs what is left of a party's set-up, which ctx bounds.
func (p *Party) convene(ctx context.Context, setUp func() error) (*Party, error) {
	detach := context.AfterFunc(ctx, func() { p.Fail(context.Cause(ctx)) })
	err := setUp()
	if !detach() {
		err = context.Cause(ctx)
	}
	if err == nil {
		return p, nil
	}
	p.Fail(err)
	_ = p.Close() // the cause says more
	return nil, context.Cause(p.alive)
}

// form takes over the links.
func (p *Party) form(ctx context.Context, links []collective.Link, t collective.Transport, crowded bool) error {
	log := zerolog.Ctx(ctx)
	o := collective.Options{Crowded: crowded, NeedRDMA: t == collective.RDMA, Warn: func(err error) { log.Warn().Msg(err.Error()) }}
	if p.rank == 0 {
		o.Timeout = waitLimit
	}
	group, err := collective.Open(p.rank, links, o)
	if err != nil {
		return err
	}
	if p.group.Store(group); p.going.Err() != nil { // too late for the watch to abort it
		return context.Cause(p.going)
	}
	return group.Form()
}

// Group returns the formed group, which is not tuned. The party aborts it on a failure, and closes it.
func (p *Party) Group() *collective.Group { return p.group.Load() }

// Machine returns the lowest rank on a rank's machine.
func (p *Party) Machine(rank int) int { return p.machines[rank] }

// Alive ends with the party. Its cause is ErrEnded or a *Fault.
func (p *Party) Alive() context.Context { return p.alive }

func (p *Party) peer(rank int) (*peer, error) {
	if rank < 0 || rank >= len(p.peers) || p.peers[rank].Load() == nil {
		return nil, fmt.Errorf("rank %d of %d has no control connection to rank %d", p.rank, len(p.peers), rank)
	}
	return p.peers[rank].Load(), nil
}

// Tell sends v as JSON, and does not wait. Adopted ranks can reach only rank 0, and it them.
func (p *Party) Tell(to int, v any) error {
	q, err := p.peer(to)
	if err != nil {
		return err
	}
	note, err := json.Marshal(v)
	if err != nil {
		return err
	}
	q.outbox.put(note)
	return context.Cause(p.going)
}

// Hear decodes the next thing that a rank has told this one. What came before the party's end can still be heard.
func (p *Party) Hear(ctx context.Context, from int, v any) error {
	q, err := p.peer(from)
	if err != nil {
		return err
	}
	for {
		cause := context.Cause(p.alive)
		if note := q.inbox.take(); note != nil {
			return json.Unmarshal(note, v)
		} else if cause != nil {
			return cause
		}
		select {
		case <-q.inbox.filled:
		case <-p.alive.Done():
		case <-ctx.Done():
			if p.alive.Err() == nil {
				return context.Cause(ctx)
			}
		}
	}
}

// Fail ends the party because of this rank, unless err is the group's and blames another. The others learn why.
func (p *Party) Fail(err error) {
	p.end(faultf(p.rank, "failed: %w", p.Blame(err)))
	<-p.alive.Done()
}

// Blame returns the party's cause in place of an error that follows from it, and any other error as it is.
// A link that was closed says little: its peer may have left because of another, or a rank between may have died.
func (p *Party) Blame(err error) error {
	if lost, ok := errors.AsType[collective.LostError](err); ok {
		if errors.Is(err, collective.ErrLeft) {
			wait.For(p.going, silentBeats*heartbeat)
		}
		p.end(faultf(lost.Rank, "cannot be heard by rank %d: %w", p.rank, lost.Cause))
	}
	if err == nil || p.going.Err() == nil {
		return err
	}
	<-p.alive.Done()
	return context.Cause(p.alive)
}

// Close ends the party and closes its group, on which no call may be under way.
// If any rank but 0 is the first to close, the others take that for a failure.
func (p *Party) Close() (err error) {
	p.closing.Do(func() {
		if p.rank == 0 {
			p.end(ErrEnded)
		}
		p.end(faultf(p.rank, "has left"))
		// A socket that is closed with bytes unread drops what it has yet to send, so let the others hang up first.
		timer := time.AfterFunc(p.linger(), p.shut)
		p.tasks.Wait()
		timer.Stop()
		p.shut()
		if group := p.Group(); group != nil {
			err = group.Close()
		}
	})
	return err
}

// hold runs jobs on connections, and closes those when all are done or the party is closed.
func (p *Party) hold(conns []net.Conn, jobs ...func()) {
	p.tasks.Go(func() {
		release := func() {
			for _, conn := range conns {
				_ = conn.Close() // nothing is left to lose
			}
		}
		defer release()
		defer context.AfterFunc(p.open, release)()
		var all sync.WaitGroup
		for _, job := range jobs {
			all.Go(job)
		}
		all.Wait()
	})
}
