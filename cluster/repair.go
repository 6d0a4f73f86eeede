package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

const (
	// steadyAfter is how long a placement must last for its instance's earlier failures to be forgotten.
	steadyAfter = time.Minute
	// regrowAfter is how long an instance that is short of nodes must be idle before it moves to those that have come.
	regrowAfter = 10 * time.Second
)

// repairs are what the live node with the lowest ID does for the pinned instances, by their IDs. While the cluster is
// parted each side has such a node. A node with a request does not wait for it.
type repairs map[string]*repair

type repair struct {
	underWay atomic.Bool
	// Attempts are bounded, but start afresh in another situation.
	attempts  int
	situation string
	last      time.Time
}

func (all repairs) tend(n *Node, v View) {
	for id := range all {
		if _, there := v.Instance(id); !there {
			delete(all, id)
		}
	}
	if v.Live()[0].Machine.ID != v.Self {
		return
	}
	for _, i := range v.Instances {
		if !i.Pinned {
			continue
		} else if all[i.ID] == nil {
			all[i.ID] = new(repair)
		}
		if r := all[i.ID]; !r.underWay.Load() && r.due(v, i) {
			r.underWay.Store(true)
			n.mutex.Lock()
			_ = n.spawn(func() { r.run(n, i) }) // a node that stops leaves it to the next
			n.mutex.Unlock()
		}
	}
}

// due counts an attempt, if one is.
func (r *repair) due(v View, i Instance) bool {
	if situation := v.situation(i.ID); situation != r.situation || i.State.Serves() && time.Since(r.last) > steadyAfter {
		r.situation, r.attempts = situation, 0
	}
	regrows := v.outgrows(i) && time.Since(i.Used) > regrowAfter
	if i.Token != "" && !regrows || r.attempts == mostAttempts || r.attempts > 0 && i.State == Failed {
		return false
	}
	r.attempts, r.last = r.attempts+1, time.Now()
	return true
}

// outgrows reports whether an idle instance is short of nodes, and more have come.
func (v View) outgrows(i Instance) bool {
	return i.State == Ready && i.Plan.Short && len(v.Live()) > i.Among
}

// regrow ends such an instance, unless it is in use, so that it can be placed again.
func (n *Node) regrow(ctx context.Context, i Instance) error {
	return n.stop(ctx, i.Placement, stop{Why: faultf(kindEnded, "it moves to the nodes that have come"), IfIdle: true})
}

// situation changes when nodes come or go, or other instances do.
func (v View) situation(instance string) string {
	var ids []string
	for _, m := range v.Live() {
		ids = append(ids, m.Machine.ID)
	}
	for _, i := range v.Instances {
		if i.ID != instance && i.State.Serves() {
			ids = append(ids, i.ID)
		}
	}
	return fmt.Sprint(ids)
}

func (r *repair) run(n *Node, i Instance) {
	defer n.changes.raise()
	defer r.underWay.Store(false)
	err := n.Settle(n.life)
	if err == nil && i.Token != "" {
		err = n.regrow(n.life, i)
	}
	if err == nil {
		err = n.ensure(n.life, i.Wish)
	}
	if err != nil && n.life.Err() == nil && !errors.Is(err, ErrRemoved) {
		n.log.Error().Str("model", i.Model.Name).Str("instance", i.ID).Err(err).Msg("cannot place an instance; it is tried again when the cluster changes")
	}
}
