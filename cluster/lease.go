package cluster

import (
	"context"
	"errors"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/rs/zerolog"

	"exoc/cluster/place"
	"exoc/engine"
)

const (
	// leaseLimit is how long memory stays set aside for a placement that is not started.
	leaseLimit = 10 * time.Second
	// briefLimit is how long a command's instance stays idle.
	briefLimit   = 5 * time.Minute
	keptFailures = 64
	// nodeBytes is what a node keeps of its budget for itself and for tokenizers.
	nodeBytes = 96 << 20
)

// lease is this node's part of a placement. The node's mutex guards it.
type lease struct {
	Lease
	life context.Context
	end  context.CancelCauseFunc
	// started is closed when all nodes hold theirs, and gone when this one's memory is free again.
	started, gone chan struct{}
	door          net.Listener // keeps the rank's port until it needs it
	client        *http.Client // of its process, once that is ready
}

func (l *lease) planned() place.Rank { return l.Placement.Plan.Ranks[l.Placement.rankOf(l.Rank.Node)] }

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

// commitments returns the bytes that all ranks here may come to take, and those that they have not yet. The caller holds the mutex.
func (n *Node) commitments() (leased, promised int64) {
	for _, l := range n.leases {
		leased, promised = leased+l.Rank.Bytes, promised+max(l.Rank.Bytes-l.Rank.Resident, 0)
	}
	return leased, promised
}

// room returns how much of the device's free memory a new rank may take. The caller holds the mutex.
func (n *Node) room(free int64) int64 {
	leased, promised := n.commitments()
	if free -= promised; n.config.Options.Memory > 0 {
		free = min(free, n.config.Options.Memory-nodeBytes-leased)
	}
	return max(free, 0)
}

func (n *Node) busy() bool {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	for _, l := range n.leases {
		if l.Rank.State == Loading || l.Rank.State == Running {
			return true
		}
	}
	return false
}

// grant sets memory aside.
func (n *Node) grant(p Placement) (err error) {
	rank, free := p.rankOf(n.ID()), n.gauge.Machine().Free
	if rank < 0 {
		return errors.New("the plan has no rank for it")
	}
	n.mutex.Lock()
	defer n.mutex.Unlock()
	for _, l := range n.leases {
		if l.Placement.ID == p.ID {
			return faultf(kindTaken, "it already has a rank of the instance %s", p.ID)
		}
	}
	l := &lease{Placement: p, Rank: Rank{Node: n.ID(), State: Placing, Bytes: p.Plan.Ranks[rank].Bytes}, started: make(chan struct{}), gone: make(chan struct{})}
	if room := n.room(free); l.Rank.Bytes > room { // its plan was made from an older report
		return faultf(kindTaken, "its rank needs %s, but only %s is still free", size(l.Rank.Bytes), size(room))
	}
	if len(p.Plan.Ranks) > 1 {
		if l.door, err = net.Listen("tcp", net.JoinHostPort(n.roster.Host(), "0")); err != nil {
			return err
		}
		l.Rank.Port = l.door.Addr().(*net.TCPAddr).Port
	}
	l.life, l.end = context.WithCancelCause(n.life)
	n.leases[p.Token] = l
	n.announce()
	return n.spawn(func() { n.release(l, n.hold(l)) })
}

func (n *Node) begin(ctx context.Context, s start) error {
	n.learn(s.Reports...)
	_, err := n.awaitAtMost(ctx, leaseLimit/2, func(v View) bool { // a node that has just joined may not know all others yet
		p, _ := v.placement(s.Token)
		return p.whole || p.Token == ""
	})
	n.mutex.Lock()
	defer n.mutex.Unlock()
	l := n.leases[s.Token]
	if err != nil || l == nil || l.Rank.State != Placing {
		return errors.Join(err, faultf(kindLost, "its lease has lapsed"))
	}
	l.Rank.State = Downloading
	close(l.started)
	n.announce()
	return nil
}

// hold returns why a lease has ended.
func (n *Node) hold(l *lease) error {
	select {
	case <-l.started:
		return n.runRank(l)
	case <-time.After(leaseLimit):
		return faultf(kindLost, "the node that placed it did not start it within %v", leaseLimit)
	case <-l.life.Done():
		return nil
	}
}

// update changes a lease, unless it is ending.
func (n *Node) update(l *lease, change func()) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	if before := l.Lease; l.life.Err() == nil {
		if change(); l.Rank != before.Rank || l.Activity != before.Activity {
			n.announce()
		}
	}
}

// cut ends a lease. The caller holds the mutex.
func (n *Node) cut(l *lease, why error) {
	if l.end(why); l.Rank.State != ShuttingDown {
		l.Rank.State = ShuttingDown
		n.announce()
	}
}

// release comes after the rank's process has ended. One report tells both that it is gone, and why.
func (n *Node) release(l *lease, err error) {
	l.end(err)
	if l.door != nil {
		_ = l.door.Close() // it may be closed already
	}
	p, why := l.Placement, faultOf(context.Cause(l.life))
	level := zerolog.WarnLevel
	if errors.Is(why, ErrEnded) || errors.Is(why, ErrRemoved) || n.life.Err() != nil {
		level = zerolog.InfoLevel
	}
	n.log.WithLevel(level).Str("model", p.Model.Name).Str("why", why.Message).Msg("unloaded")
	n.mutex.Lock()
	defer n.mutex.Unlock()
	delete(n.leases, p.Token)
	n.noteFailure(Failure{p.ID, p.Model.Name, p.Epoch, p.Token, time.Now(), why, l.Rank.State == Downloading && n.life.Err() == nil}) // one that was cut is shutting down
	close(l.gone)
}

// noteFailure keeps of each instance why its last placement ended, which other nodes may have yet to read, and why it last
// could not be placed. The caller holds the mutex.
func (n *Node) noteFailure(f Failure) {
	kept := slices.DeleteFunc(slices.Clone(n.failures), func(old Failure) bool {
		return old.Instance == f.Instance && (old.Token == "") == (f.Token == "")
	})
	n.failures = append(kept[max(len(kept)+1-keptFailures, 0):], f)
	n.announce()
}

// halt returns once the rank's memory is free.
func (n *Node) halt(ctx context.Context, s stop) error {
	n.mutex.Lock()
	l := n.leases[s.Token]
	busy := l != nil && s.IfIdle && l.Rank.State != Ready
	if l != nil && !busy {
		n.cut(l, s.Why)
	}
	if n.mutex.Unlock(); busy {
		return faultf(kindTaken, "%s is in use", l.Placement.Model.Name)
	} else if l == nil {
		return nil
	}
	select {
	case <-l.gone:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// dropStrays ends each rank here whose placement no longer stands. Every node judges its own, so none is left after a partition.
func (n *Node) dropStrays(v View) {
	self, _ := v.Node(v.Self)
	n.mutex.Lock()
	defer n.mutex.Unlock()
	for _, seen := range self.Leases {
		if l := n.leases[seen.Placement.Token]; l != nil && seen.Rank.State != Placing {
			if why := v.objection(seen); why != nil {
				n.cut(l, why)
			} else if n.ledger.deleted(l.Placement.Wish) {
				n.cut(l, ErrRemoved)
			}
		}
	}
}

// objection returns why a lease that was started should end, or nil.
func (v View) objection(l Lease) *Fault {
	p := l.Placement
	own, _ := v.placement(p.Token)
	for _, r := range own.Ranks {
		if m, _ := v.Node(r.Node); !m.Live {
			return faultf(kindLost, "the node %s was lost", v.nameOf(r.Node))
		} else if f, failed := find(m.Failures, func(f Failure) bool { return f.Token == p.Token }); failed {
			return faultf(f.Fault.Kind, "%s", f.Fault.Message)
		} else if !slices.ContainsFunc(m.Leases, func(other Lease) bool { return other.Placement.Token == p.Token }) {
			return faultf(kindLost, "the node %s has restarted", v.nameOf(r.Node))
		}
	}
	if standing, _ := v.Instance(p.ID); own.whole && standing.Token != p.Token {
		return faultf(kindEnded, "it was placed again while the cluster was parted")
	} else if p.Brief && l.Rank.State == Ready && time.Since(l.Activity.Used) > briefLimit {
		return faultf(kindEnded, "it was idle for %v", briefLimit)
	}
	return nil
}

// Conditions returns, as they are now, those of the instances whose first rank is on this node, by their IDs.
func (n *Node) Conditions(ctx context.Context) map[string]engine.Condition {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	clients, all := map[string]*http.Client{}, map[string]engine.Condition{}
	n.mutex.Lock()
	for _, l := range n.leases {
		if l.Rank.State.Serves() {
			clients[l.Placement.ID] = l.client
		}
	}
	n.mutex.Unlock()
	for id, client := range clients {
		if c, err := exchange[engine.Condition](ctx, client, rankURL+"condition", nil, noEvents); err == nil {
			all[id] = c
		}
	}
	return all
}
