// Package gauge measures a node's device, and its links to the others.
package gauge

import (
	"context"
	"net/http"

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
type Gauge struct{}

// Start returns at once. The gauge ends with the context, whose logger it uses.
func Start(ctx context.Context, c Config) *Gauge { panic("unwritten") }

// Notice is told of each change of the roster. It does not wait.
func (g *Gauge) Notice() { panic("unwritten") }

// Measure returns once the device's speeds are known.
func (g *Gauge) Measure(ctx context.Context) error { panic("unwritten") }

// Machine returns what is known, with the device's free memory as it is now. A live node has no link until all its addresses were tried.
func (g *Gauge) Machine() place.Machine { panic("unwritten") }

// ServeHTTP answers other nodes' gauges, under /gauge/.
func (g *Gauge) ServeHTTP(w http.ResponseWriter, r *http.Request) { panic("unwritten") }
