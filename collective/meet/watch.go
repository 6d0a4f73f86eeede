package meet

import (
	"context"
	"errors"
	"iter"
	"time"

	"exoc/internal/wait"
)

// A rank counts its own heartbeats and not the clock, so time in which it was itself suspended is held against nobody.
const (
	heartbeat = 250 * time.Millisecond
	// silentBeats is how long a rank may be silent, or its data stuck.
	silentBeats = 12
	// forwardedBeats stands for it where ranks lie between. Those are nearer to the fault, and must have time to report it.
	forwardedBeats = 18
	// startingBeats stands for it until a child's first word. Many processes start slowly on a busy machine.
	startingBeats = 120
)

// linger bounds the wait for last words to leave. After a failure it is short, as some rank may never take them.
func (p *Party) linger() time.Duration {
	if errors.Is(context.Cause(p.going), ErrEnded) {
		return silentBeats * heartbeat
	}
	return 2 * heartbeat
}

// flow is what the watch remembers of a data link.
type flow struct {
	received uint64
	stuck    int // heartbeats
}

func (p *Party) attached() iter.Seq[*peer] {
	return func(yield func(*peer) bool) {
		for rank := range p.peers {
			if q := p.peers[rank].Load(); q != nil && !yield(q) {
				return
			}
		}
	}
}

// watch returns when the party is over. It aborts the group last, so that the others hear the cause before they see links close.
func (p *Party) watch() {
	for flows := make([]flow, len(p.peers)); wait.For(p.going, heartbeat); {
		for q := range p.attached() {
			if fault := p.checkSilence(q); fault != nil {
				p.end(fault)
			} else if fault := p.checkFlow(q, &flows[q.rank]); fault != nil {
				p.end(fault)
			}
		}
	}
	patience, cancel := context.WithTimeout(context.Background(), p.linger())
	defer cancel()
	for q := range p.attached() {
		select {
		case <-q.told:
		case <-patience.Done():
		}
	}
	if group := p.Group(); group != nil {
		group.Abort(context.Cause(p.going))
	}
}

func (p *Party) checkSilence(q *peer) *Fault {
	limit := int32(silentBeats)
	if q.forwarded {
		limit = forwardedBeats
	}
	if q.parent || q.quiet.Add(1) <= limit {
		return nil
	}
	return faultf(q.rank, "has been silent for %v, as rank %d hears it; it was stopped, the link between them is cut, or a machine is overloaded",
		time.Duration(limit)*heartbeat, p.rank)
}

// checkFlow finds a data link that is cut while the control connection lives.
func (p *Party) checkFlow(q *peer, f *flow) *Fault {
	group := p.Group()
	if group == nil || !q.remote {
		return nil
	}
	now := group.Progress(q.rank)
	if now.Received != f.received || !now.Waiting || q.sent.Load() <= now.Received {
		*f = flow{received: now.Received}
	} else if q.quiet.Load() < silentBeats/3 { // or else its silence will tell more
		f.stuck++
	}
	if f.stuck <= silentBeats {
		return nil
	}
	return faultf(q.rank, "is running, but its data has not reached rank %d for %v; check the cable between them", p.rank, silentBeats*heartbeat)
}
