// Package cluster runs models across the nodes that hold one key. There is no master and no shared log: each node is the authority on
// its own memory, files and ranks, and reports them to all others. Any node may place a model, by leasing memory from those that it chose.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"exoc/cluster/gauge"
	"exoc/cluster/members"
	"exoc/cluster/place"
	"exoc/cluster/store"
	"exoc/engine/hub"
	"exoc/engine/native"
)

// Config describes a node.
type Config struct {
	// Dir holds its state. The next four are as in members.Config.
	Dir, Listen, Join, Name string
	Peers                   []string
	// Options have this machine's Hub, Device, Threads, InstructionSet and Trace, and in Memory the most that the node and its ranks
	// may take. The rest apply to the models that this node places when a request needs them.
	Options native.Options
	Version string
}

// Node is this process's part of a cluster. Any goroutine may use it.
type Node struct {
	Store *store.Store

	config Config
	roster *members.Roster
	gauge  *gauge.Gauge
	log    *zerolog.Logger
	life   context.Context
	end    context.CancelCauseFunc
	tasks  sync.WaitGroup
	// started is closed once the fields above are set.
	started chan struct{}
	// news is raised when this node's report changes, and changes when its view does.
	news, changes signal
	// loadingAlone lets ranks that size themselves load one at a time, so that each sees what the last took.
	loadingAlone chan struct{}

	mutex    sync.Mutex
	serial   int64
	traced   bool              // a rank has been given the trace
	leases   map[string]*lease // by token
	failures []Failure
	ledger   ledger
	peers    map[string]*peer // by ID
	placing  map[string]*attempt
	fronts   map[string]*front
	errands  map[string]context.CancelFunc // downloads that a user asked for, by model
}

// errStopping is a loss, since it may reach another node before that sees this one leave.
var errStopping error = faultf(kindLost, "the node is stopping")

// Start joins the cluster, and returns without waiting for other nodes. Logs go to the context's logger.
func Start(ctx context.Context, c Config) (_ *Node, err error) {
	n := &Node{
		config: c, log: zerolog.Ctx(ctx), started: make(chan struct{}), loadingAlone: make(chan struct{}, 1),
		leases: map[string]*lease{}, peers: map[string]*peer{}, placing: map[string]*attempt{}, fronts: map[string]*front{}, errands: map[string]context.CancelFunc{},
	}
	n.life, n.end = context.WithCancelCause(context.WithoutCancel(ctx))
	defer func() {
		if err != nil {
			n.end(err)
		}
	}()
	n.roster, err = members.Start(n.life, members.Config{
		Dir: c.Dir, Listen: c.Listen, Join: c.Join, Peers: c.Peers, Name: c.Name, Handler: n.handler(), Changed: n.changes.raise,
	})
	if err != nil {
		return nil, err
	}
	if n.ledger, err = openLedger(n.roster.Dir()); err == nil {
		n.Store, err = store.Open(n.life, store.Config{
			Dir: filepath.Join(c.Dir, "files"), Self: n.ID(), Hub: c.Options.Hub, Client: n.roster.Client(), Peers: n.storePeers, Changed: n.announce,
		})
	}
	if err != nil {
		n.end(err)
		return nil, errors.Join(err, n.roster.Close())
	}
	n.gauge = gauge.Start(n.life, gauge.Config{Dir: c.Dir, Roster: n.roster, Options: c.Options, Busy: n.busy, Changed: n.announce, Commitments: func() (int64, int64) {
		n.mutex.Lock()
		defer n.mutex.Unlock()
		return n.commitments()
	}})
	close(n.started)
	n.tasks.Go(n.tend)
	return n, nil
}

// ID returns this node's.
func (n *Node) ID() string { return n.roster.Self().ID }

// JoinLine returns the command that adds another machine, with the cluster's key, or "" if none could reach this one.
func (n *Node) JoinLine() string { return n.roster.JoinLine() }

// Settings returns those of the models that this node places when a request needs them.
func (n *Node) Settings() place.Settings { return place.SettingsOf(n.config.Options) }

// Hub returns the one from which this node downloads.
func (n *Node) Hub() *hub.Hub { return n.config.Options.Hub }

// Changed returns a channel that is closed when the View may next differ.
func (n *Node) Changed() <-chan struct{} { return n.changes.next() }

// Close ends this node's ranks, and leaves the cluster. Other nodes place again what a user had placed.
func (n *Node) Close() error {
	n.mutex.Lock()
	n.end(errStopping)
	n.mutex.Unlock()
	err := n.roster.Close()
	n.tasks.Wait()
	n.gauge.Wait()
	for _, f := range n.fronts {
		err = errors.Join(err, f.close())
	}
	return errors.Join(err, n.Store.Close())
}

// spawn runs a task that Close waits for, unless the node is stopping. The caller holds the mutex.
func (n *Node) spawn(task func()) error {
	if n.life.Err() == nil {
		n.tasks.Go(task)
	}
	return context.Cause(n.life)
}

// tend does all that follows from the view, whenever that changes and as time passes.
func (n *Node) tend() {
	const patrol = 5 * time.Second // for what goes by the clock, and for the machine's free memory
	ticker := time.NewTicker(patrol)
	defer ticker.Stop()
	repairs := repairs{}
	for n.life.Err() == nil {
		changed := n.Changed()
		n.followPeers()
		v := n.View()
		n.dropStrays(v)
		n.dropFronts(v)
		repairs.tend(n, v)
		select {
		case <-changed:
		case <-ticker.C:
			n.announce()
		case <-n.life.Done():
		}
	}
}

// await returns the first view of which something holds.
func (n *Node) await(ctx context.Context, holds func(View) bool) (View, error) {
	for {
		changed := n.Changed()
		if v := n.View(); holds(v) {
			return v, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return View{}, context.Cause(ctx)
		case <-n.life.Done():
			return View{}, context.Cause(n.life)
		}
	}
}

// awaitAtMost is await, but takes the view as it is after some time.
func (n *Node) awaitAtMost(ctx context.Context, limit time.Duration, holds func(View) bool) (View, error) {
	bound, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	v, err := n.await(bound, holds)
	if err != nil && ctx.Err() == nil && n.life.Err() == nil {
		return n.View(), nil
	}
	return v, err
}

// handler answers the other nodes, and commands on this machine.
func (n *Node) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/store/", func(w http.ResponseWriter, r *http.Request) { n.Store.ServeHTTP(w, r) })
	mux.HandleFunc("/gauge/", func(w http.ResponseWriter, r *http.Request) { n.gauge.ServeHTTP(w, r) })
	mux.HandleFunc("GET /reports", n.streamReports)
	mux.Handle("POST /command", serveCall(n.obey))
	writing.serveNode(mux, n)
	painting.serveNode(mux, n)
	n.serveVisitors(mux)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-n.started:
			mux.ServeHTTP(w, r)
		case <-n.life.Done():
			http.Error(w, fmt.Sprint(context.Cause(n.life)), http.StatusServiceUnavailable)
		}
	})
}

// signal wakes all who wait for it. The zero value is ready.
type signal struct {
	mutex  sync.Mutex
	raised chan struct{}
}

func (s *signal) next() <-chan struct{} {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.raised == nil {
		s.raised = make(chan struct{})
	}
	return s.raised
}

func (s *signal) raise() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.raised != nil {
		close(s.raised)
		s.raised = nil
	}
}
