package cluster

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"exoc/engine"
	"exoc/engine/diffusion"
)

// craft is what one kind of model does. Its value is the route by which tasks reach a node, and then a rank.
type craft[Task, Event, Outcome any] string

const (
	writing  craft[engine.Task, engine.Event, engine.Outcome]            = "work"
	painting craft[diffusion.Request, diffusion.Event, diffusion.Result] = "paint"
)

// work is a task for one placement.
type work[Task any] struct {
	Token string
	Task  Task
}

// send passes a task to an instance.
func (c craft[Task, Event, Outcome]) send(ctx context.Context, n *Node, i Instance, t Task, tell func(Event) error) (Outcome, error) {
	if i.leader() == n.ID() {
		return c.sendHere(ctx, n, work[Task]{i.Token, t}, tell)
	}
	return exchange[Outcome](ctx, n.roster.Client(), urlOf(i.leader(), string(c)), work[Task]{i.Token, t}, tell)
}

// serveNode takes what other nodes send.
func (c craft[Task, Event, Outcome]) serveNode(mux *http.ServeMux, n *Node) {
	mux.Handle("POST /"+string(c), serveWork(func(ctx context.Context, w work[Task], tell func(Event) error) (Outcome, error) {
		return c.sendHere(ctx, n, w, tell)
	}))
}

// sendHere is for an instance whose first rank is on this node.
func (c craft[Task, Event, Outcome]) sendHere(ctx context.Context, n *Node, w work[Task], tell func(Event) error) (o Outcome, _ error) {
	n.mutex.Lock()
	l := n.leases[w.Token]
	if l == nil || !l.Rank.State.Serves() {
		n.mutex.Unlock()
		return o, faultf(kindLost, "its instance has ended")
	}
	l.Rank.State, l.Activity.Tasks = Running, l.Activity.Tasks+1
	n.mutex.Unlock()
	n.announce()
	defer n.update(l, func() {
		if l.Activity.Tasks, l.Activity.Used = l.Activity.Tasks-1, time.Now(); l.Activity.Tasks == 0 {
			reply, _ := any(o).(engine.Outcome)
			l.Rank.State, l.Activity.Decode = Ready, cmp.Or(l.Activity.Decode, reply.DecodeRate) // a short reply ends between two bulletins
		}
	})
	return exchange[Outcome](ctx, l.client, rankURL+string(c), w.Task, tell)
}

// serveRank has a rank's model do what its node sends.
func (c craft[Task, Event, Outcome]) serveRank(mux *http.ServeMux, m loadedModel, do func(context.Context, Task, func(Event) error) (Outcome, error)) {
	mux.Handle("POST /"+string(c), serveWork(func(ctx context.Context, t Task, tell func(Event) error) (nothing Outcome, _ error) {
		o, err := do(ctx, t, tell)
		if err != nil && m.Err() != nil {
			return nothing, faultf(kindLost, "%v", err)
		}
		return o, err
	}))
}
