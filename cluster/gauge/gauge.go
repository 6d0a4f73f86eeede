// Package gauge measures a node's device, and its links to the others.
package gauge

import (
	"context"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"exoc/cluster/members"
	"exoc/cluster/place"
	"exoc/engine/native"
)

// Config describes a gauge.
type Config struct {
	// Dir keeps the device's speeds, for a start at which it is too busy to be measured.
	Dir    string
	Roster *members.Roster
	// Options has the node's Device, Threads and InstructionSet. Memory, if above 0, bounds what measuring takes.
	Options native.Options
	// Busy reports whether a rank here is loading or running, which a measurement would disturb and be misled by.
	Busy func() bool
	// Commitments returns the bytes that all ranks here may come to take, and the part that they have not yet.
	// A GPU's free memory follows from them, and measuring leaves them alone. Machine calls it.
	Commitments func() (leased, promised int64)
	// Changed is called when Machine has a new speed or link. It must not wait.
	Changed func()
}

// lifetime is how long a figure serves before it is measured again, when the nodes are idle.
const lifetime = time.Hour

// Gauge measures by itself, when nodes come or their addresses change. A node that is alone measures nothing until it is asked to.
type Gauge struct {
	config Config
	life   context.Context
	log    *zerolog.Logger
	tasks  sync.WaitGroup
	// turn is held for each measurement that involves this node, so that no two overlap. asking is held by who may next take it for a link.
	turn, asking lock
	// wake has the device looked at.
	wake chan struct{}
	rdma rdmaNames

	mutex  sync.Mutex
	device device
	free   freeMemory
	peers  map[string]*peer // by ID, also those that are lost
	links  []place.Link     // of those that are live; it is replaced, never changed
	// received has the bytes a second that have come in, by interface and sender.
	received map[string]map[string]float64
}

// Start returns at once. The gauge ends with the context, whose logger it uses.
func Start(ctx context.Context, c Config) *Gauge {
	if c.Commitments == nil {
		c.Commitments = func() (int64, int64) { return 0, 0 }
	}
	g := &Gauge{
		config: c, life: ctx, log: zerolog.Ctx(ctx), turn: make(lock, 1), asking: make(lock, 1), wake: make(chan struct{}, 1),
		device: device{Rating: c.Options.Processor()}, peers: map[string]*peer{}, received: map[string]map[string]float64{},
	}
	g.tasks.Go(g.tendDevice)
	return g
}

// Wait returns once the gauge has ended, and left no process.
func (g *Gauge) Wait() {
	<-g.life.Done()
	g.mutex.Lock() // whoever gets it later starts no task
	g.links = nil
	g.mutex.Unlock()
	g.tasks.Wait()
}

// Machine returns what is known, with the device's free memory as it is now. A live node has no link until all its addresses were tried.
func (g *Gauge) Machine() place.Machine {
	self := g.config.Roster.Self()
	leased, promised := g.config.Commitments()
	g.mutex.Lock()
	defer g.mutex.Unlock()
	d := &g.device
	m := place.Machine{
		ID: self.ID, Name: self.Name, Device: d.Device, Chip: d.Chip, Threads: d.Threads,
		Memory: d.Memory, Free: d.room(g.free.now(), leased-promised), Bandwidth: d.Bandwidth, Compute: d.Compute, Paused: d.Paused, Links: g.links,
	}
	if most := g.config.Options.Memory; most > 0 {
		m.Memory = min(m.Memory, most)
	}
	if d.Discrete && d.held && leased == 0 { // the last rank has gone, perhaps because the card had less than it seemed to
		d.sighted = time.Time{}
		g.poke()
	}
	d.held = leased > 0
	return m
}

// Problems has a sentence for each thing that a user should know.
func (g *Gauge) Problems() []string {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if g.device.err == nil {
		return nil
	}
	return []string{g.device.err.Error()}
}

func (g *Gauge) poke() {
	select {
	case g.wake <- struct{}{}:
	default:
	}
}

// steady keeps a figure unless a new one differs by more than some share of it, so that noise changes no plan.
func steady(old, fresh, share float64) float64 {
	if math.Abs(fresh-old) <= share*old {
		return old
	}
	return fresh
}

// lock is a mutex whose waiters stand in line, and can give up.
type lock chan struct{}

func (l lock) take(ctx context.Context) error {
	select {
	case l <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (l lock) try() bool {
	select {
	case l <- struct{}{}:
		return true
	default:
		return false
	}
}

func (l lock) release() { <-l }

// dawdle sleeps for between a time and twice that, so that nodes fall out of step. It reports whether ctx is still going.
func dawdle(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d + rand.N(d)):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
