package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
	"uuid"

	"golang.org/x/sync/errgroup"

	"exoc/cluster/store"
	"exoc/engine/native"
	"exoc/internal/wait"
)

const (
	// mostAttempts bounds those in a row to place a model, and to get a reply any further.
	mostAttempts = 5
	// noticeLimit is how long a node that does not answer may still be taken for live.
	noticeLimit = 4 * time.Second
)

// attempt is a placing that is under way here, for any number of callers.
type attempt struct {
	done chan struct{}
	err  error
}

// ensure returns an instance once it serves, and places it if nobody has. That goes on even if the caller leaves.
func (n *Node) ensure(ctx context.Context, w Wish) error {
	n.mutex.Lock()
	a, err := n.placing[w.ID], context.Cause(n.life)
	if a == nil {
		a = &attempt{done: make(chan struct{})}
		n.placing[w.ID] = a
		err = n.spawn(func() {
			defer close(a.done)
			a.err = n.bringUp(n.life, w, serves)
			n.mutex.Lock()
			defer n.mutex.Unlock()
			delete(n.placing, w.ID)
		})
	}
	if n.mutex.Unlock(); err != nil {
		return err
	}
	select {
	case <-a.done:
		return a.err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func serves(i Instance) bool { return i.State.Serves() }

// ensureForCommand is ensure, but a download ends when the caller leaves. Whoever else waits for the instance places it again.
func (n *Node) ensureForCommand(ctx context.Context, w Wish) error {
	err := n.bringUp(ctx, w, serves)
	if i, _ := n.View().Instance(w.ID); ctx.Err() != nil && i.Brief && i.State.before(Connecting) {
		_ = n.stop(n.life, i.Placement, stop{Why: faultf(kindEnded, "its command was interrupted")}) // there is nobody to tell
	}
	return err
}

// bringUp places an instance until it has got far enough, or has failed in a way that would repeat.
func (n *Node) bringUp(ctx context.Context, w Wish, enough func(Instance) bool) (err error) {
	var unfetched error // the first
	for failures := 0; ; {
		var spare []Instance
		if spare, err = n.tryOnce(ctx, w, enough); err == nil {
			return nil
		} else if errors.Is(err, native.ErrNoRoom) && len(spare) > 0 {
			if err = n.stop(ctx, spare[0].Placement, stop{Why: faultf(kindEnded, "another needs its memory"), IfIdle: true}); err == nil {
				continue
			}
		}
		v, again := n.View(), passing(err)
		if node := v.unfetchedOn(w.ID, err); node != "" { // its disk may be full, or it may have no way to the hub
			w.Terms.Without, unfetched = append(w.Terms.Without, node), cmp.Or(unfetched, err)
			err, again = unfetched, len(w.Terms.Without) < len(v.Live())
		} else if errors.Is(err, native.ErrNoRoom) {
			err = cmp.Or(unfetched, err)
		}
		if failures++; !again || failures == mostAttempts || !wait.For(ctx, time.Duration(failures*failures)*100*time.Millisecond) {
			break
		}
	}
	v := n.View()
	if unpinned := slices.DeleteFunc(slices.Clone(v.Instances), func(i Instance) bool { return !i.whole || i.Pinned }); errors.Is(err, native.ErrNoRoom) && len(unpinned) > len(n.spare(v)) {
		err = fmt.Errorf("%w; other models are in use, so it may fit later", err)
	}
	if ctx.Err() == nil {
		epoch := v.nextEpoch(w.ID)
		n.mutex.Lock()
		defer n.mutex.Unlock()
		n.noteFailure(Failure{Instance: w.ID, Model: w.Model.Name, Epoch: epoch, At: time.Now(), Fault: faultOf(err)})
	}
	return err
}

// tryOnce follows the instance's placement, or makes one. It also returns the instances that could make way.
func (n *Node) tryOnce(ctx context.Context, w Wish, enough func(Instance) bool) (spare []Instance, err error) {
	// Ranks that are ending still hold their memory, and a placement that is half leased may be of this very instance.
	v, err := n.awaitAtMost(ctx, leaseLimit+exitLimit, func(v View) bool {
		return !slices.ContainsFunc(v.placements, func(i Instance) bool { return !i.whole })
	})
	if err != nil {
		return nil, err
	}
	i, _ := v.Instance(w.ID)
	p := i.Placement
	if !i.whole {
		if n.removed(w) {
			return nil, ErrRemoved
		}
		p, spare, err = n.propose(ctx, w)
		if now, _ := n.View().Instance(w.ID); now.Token != "" && now.Token != i.Token { // and has the memory that this plan may have lacked
			return nil, faultf(kindTaken, "it was placed by another node meanwhile")
		} else if err == nil {
			err = n.enact(ctx, p)
		}
		if err != nil {
			return spare, err
		}
	}
	_, err = n.await(ctx, func(v View) bool {
		i, _ = v.placement(p.Token)
		return !i.whole || enough(i)
	})
	if err != nil || i.whole {
		return nil, err
	}
	return spare, n.postMortem(ctx, p)
}

// postMortem returns why a placement has ended, once its ranks have.
func (n *Node) postMortem(ctx context.Context, p Placement) error {
	v, err := n.awaitAtMost(ctx, noticeLimit, func(v View) bool {
		_, there := v.placement(p.Token)
		return !there
	})
	if err != nil {
		return err
	} else if f, failed := v.failure(func(f Failure) bool { return f.Token == p.Token }); failed {
		return f.Fault
	}
	return cmp.Or(v.objection(Lease{Placement: p}).orNil(), error(faultf(kindLost, "the node %s was lost", v.nameOf(p.leader()))))
}

func (n *Node) removed(w Wish) bool {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	return n.ledger.deleted(w)
}

func (n *Node) spare(v View) []Instance {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	idle := slices.DeleteFunc(slices.Clone(v.Instances), func(i Instance) bool {
		f := n.fronts[i.Model.ID]
		return i.Pinned || i.State != Ready || f != nil && f.users > 0
	})
	slices.SortFunc(idle, func(a, b Instance) int { return a.Used.Compare(b.Used) })
	return idle
}

// enact leases memory from all of a plan's nodes or none, and then starts them. It asks in the order of their IDs,
// so of two nodes that want the same, one gets all.
func (n *Node) enact(ctx context.Context, p Placement) (err error) {
	var nodes []string
	for _, r := range p.Plan.Ranks {
		nodes = append(nodes, r.Node)
	}
	slices.Sort(nodes)
	s := start{Token: p.Token, Reports: make([]Report, len(nodes))}
	for i := 0; i < len(nodes) && err == nil; i++ {
		s.Reports[i], err = n.order(ctx, nodes[i], command{Lease: &p})
	}
	if err == nil {
		err = n.orderAll(ctx, p, command{Start: &s})
	}
	if err != nil {
		_ = n.stop(n.life, p, stop{Why: faultf(kindEnded, "not all of its nodes could take it")}) // what this misses lapses
	}
	return err
}

func (n *Node) orderAll(ctx context.Context, p Placement, c command) error {
	var all errgroup.Group
	for _, r := range p.Plan.Ranks {
		all.Go(func() error {
			_, err := n.order(ctx, r.Node, c)
			return err
		})
	}
	return all.Wait()
}

// stop returns once the memory of a placement's live nodes is free. The first rank goes first, since the others would report a loss.
func (n *Node) stop(ctx context.Context, p Placement, s stop) error {
	s.Token = p.Token
	_, err := n.order(ctx, p.leader(), command{Stop: &s})
	if s.IfIdle = false; err == nil || errors.Is(err, ErrLost) {
		err = n.orderAll(ctx, p, command{Stop: &s})
	}
	if errors.Is(err, ErrLost) { // such a node ends its rank by itself
		return nil
	}
	return err
}

// Place pins an instance, and returns it once its nodes have set their memory aside. Without an ID it gets a random one.
func (n *Node) Place(ctx context.Context, w Wish) (Instance, error) {
	w.ID, w.Pinned = cmp.Or(w.ID, uuid.New().String()), true
	if _, known := n.View().Instance(w.ID); known {
		return Instance{}, faultf(kindTaken, "there already is an instance %.100q; give another id, or delete that one", w.ID)
	} else if err := n.Settle(ctx); err != nil {
		return Instance{}, err
	}
	n.mutex.Lock()
	w.Made = n.ledger.nextTime(instanceKey + w.ID)
	n.mutex.Unlock()
	if err := n.bringUp(n.life, w, func(i Instance) bool { return i.State != Placing }); err != nil {
		return Instance{}, err
	} else if err := n.write(instanceKey+w.ID, w); err != nil {
		return Instance{}, errors.Join(err, n.Remove(n.life, w.ID))
	}
	i, _ := n.View().Instance(w.ID)
	return i, nil
}

// Remove deletes an instance, and returns once its memory is free. Its replies go on with a replica, or else end with an error.
func (n *Node) Remove(ctx context.Context, id string) (err error) {
	i, known := n.View().Instance(id)
	if !known {
		return faultf(kindUnknown, "there is no instance %.100q", id)
	} else if i.Pinned {
		err = n.write(instanceKey+id, nil)
	}
	if err != nil || i.Token == "" {
		return err
	}
	return n.stop(ctx, i.Placement, stop{Why: faultOf(ErrRemoved)})
}

// Unload ends those instances of a model that are idle and that no user placed.
func (n *Node) Unload(ctx context.Context, model store.Ref, why string) {
	v := n.View()
	v.Instances = slices.Clone(v.Instances)
	for at, i := range v.Instances {
		if i.State == Running { // its first rank knows better: the report of a reply's end comes after that
			v.Instances[at].State = Ready
		}
	}
	for _, i := range n.spare(v) {
		if i.Model.ID == model.ID {
			_ = n.stop(ctx, i.Placement, stop{Why: faultf(kindEnded, "%s", why), IfIdle: true}) // then it was not idle after all
		}
	}
}
