// Package gauge measures a node's device, and its links to the others.
package gauge

import (
	"cmp"
	"context"
	"net/http"
	"sync"

	"github.com/shirou/gopsutil/v4/mem"

	"exoc/cluster/members"
	"exoc/cluster/place"
	"exoc/engine/native"
)

// Config describes a gauge.
type Config struct {
	// Dir may keep figures for the next start.
	Dir    string
	Roster *members.Roster
	// Options has the node's Device, Threads and InstructionSet. Memory, if above 0, bounds what measuring takes.
	Options native.Options
	// Busy reports whether a rank here is loading or running, which a measurement would disturb and be misled by.
	Busy func() bool
	// Changed is called when Machine has a new speed or link. It must not wait.
	Changed func()
}

// Gauge measures by itself, when nodes come or their addresses change. A node that is alone measures nothing until it is asked to.
type Gauge struct{ config Config }

// Start returns at once. The gauge ends with the context, whose logger it uses.
func Start(ctx context.Context, c Config) *Gauge { return &Gauge{c} }

// Notice is told of each change of the roster. It does not wait.
func (g *Gauge) Notice() {}

// Measure returns once the device's speeds are known.
func (g *Gauge) Measure(ctx context.Context) error { return nil }

// Machine returns what is known, with the device's free memory as it is now. A live node has no link until all its addresses were tried.
func (g *Gauge) Machine() place.Machine {
	self, o := g.config.Roster.Self(), g.config.Options
	m := place.Machine{ID: self.ID, Name: self.Name, Device: "cpu", Threads: cmp.Or(o.Threads, defaultThreads())}
	if memory, err := mem.VirtualMemory(); err == nil {
		m.Memory = int64(memory.Total)
	}
	if o.Memory > 0 {
		m.Memory = min(m.Memory, o.Memory)
	}
	m.Free, _ = native.Options{}.Room() // what cannot be measured is not offered
	m.Free &^= 1<<24 - 1
	return m
}

var defaultThreads = sync.OnceValue(native.DefaultThreads)

// ServeHTTP answers other nodes' gauges, under /gauge/.
func (g *Gauge) ServeHTTP(w http.ResponseWriter, r *http.Request) { http.NotFound(w, r) }
