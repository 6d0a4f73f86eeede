package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"exoc/cluster/store"
)

// command is what one node asks of another. It has one of these fields.
type command struct {
	Lease *Placement
	Start *start
	Stop  *stop
	// These are of a model's files.
	Download, Cancel, Delete *store.Ref
}

// start has the reports of all of a placement's nodes, so that each knows that all hold their leases.
type start struct {
	Token   string
	Reports []Report
}

type stop struct {
	Token string
	Why   *Fault
	// IfIdle is for an instance's first rank.
	IfIdle bool
}

// commandLimit is far more than any takes. A node that is lost ends the wait sooner.
const commandLimit = 30 * time.Second

// order returns once this node's view shows what the command changed.
func (n *Node) order(ctx context.Context, node string, c command) (r Report, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, commandLimit, faultf(kindLost, "it did not answer within %v", commandLimit))
	defer cancel()
	v := n.View()
	if m, _ := v.Node(node); !m.Live {
		return r, faultf(kindLost, "the node %s is not there", v.nameOf(node))
	} else if node == n.ID() {
		return n.obey(ctx, c)
	}
	r, err = exchange[Report](ctx, n.roster.Client(), urlOf(node, "command"), c, noEvents)
	if n.learn(r); err != nil {
		err = fmt.Errorf("the node %s: %w", v.nameOf(node), err)
	}
	return r, err
}

// obey answers with the report as the command left it, even with an error.
func (n *Node) obey(ctx context.Context, c command) (_ Report, err error) {
	switch {
	case c.Lease != nil:
		err = n.grant(*c.Lease)
	case c.Start != nil:
		err = n.begin(ctx, *c.Start)
	case c.Stop != nil:
		err = n.halt(ctx, *c.Stop)
	case c.Download != nil:
		err = n.download(ctx, *c.Download)
	case c.Cancel != nil:
		n.cancelDownload(*c.Cancel)
	case c.Delete != nil:
		err = n.deleteFiles(ctx, *c.Delete)
	}
	return n.report(), err
}

// Download has a node fetch all of a model, and returns once that has begun.
func (n *Node) Download(ctx context.Context, node string, model store.Ref) error {
	_, err := n.order(ctx, node, command{Download: &model})
	return err
}

// CancelDownload ends that. What has come is kept.
func (n *Node) CancelDownload(ctx context.Context, node string, model store.Ref) error {
	_, err := n.order(ctx, node, command{Cancel: &model})
	return err
}

// DeleteFiles has a node delete what it has fetched of a model that it does not run.
func (n *Node) DeleteFiles(ctx context.Context, node string, model store.Ref) error {
	_, err := n.order(ctx, node, command{Delete: &model})
	return err
}

func (n *Node) download(ctx context.Context, model store.Ref) error {
	if _, err := n.Store.Outline(ctx, model); err != nil {
		return err
	}
	n.mutex.Lock()
	defer n.mutex.Unlock()
	if n.errands[model.ID] != nil {
		return nil
	}
	ctx, cancel := context.WithCancel(n.life)
	n.errands[model.ID] = cancel
	return n.spawn(func() {
		if _, err := n.Store.Fetch(ctx, model, nil); !errors.Is(err, context.Canceled) && n.life.Err() == nil {
			n.log.Err(err).Str("model", model.Name).Msg("the download has ended")
			n.cancelDownload(model)
		}
	})
}

func (n *Node) cancelDownload(model store.Ref) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	if cancel := n.errands[model.ID]; cancel != nil {
		cancel()
		delete(n.errands, model.ID)
	}
}

func (n *Node) deleteFiles(ctx context.Context, model store.Ref) error {
	if slices.ContainsFunc(n.report().Leases, func(l Lease) bool { return l.Placement.Model.ID == model.ID || l.Placement.Drafter.ID == model.ID }) {
		return faultf(kindTaken, "%s is running there; delete its instance first", model.Name)
	}
	n.cancelDownload(model)
	return n.Store.Remove(ctx, model)
}
