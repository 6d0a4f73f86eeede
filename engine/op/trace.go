package op

import (
	"reflect"
	"time"
)

// Event is something that a rank did in a step, or waited for.
type Event struct {
	Name       string
	Wait       bool
	Start, End time.Time
	Rows       int
}

// Traced is a Runner that can tell what it does, at some cost in speed.
type Traced interface {
	Runner
	// Trace has a function called with the events of each later step, by the goroutine that runs it.
	Trace(func(Event))
}

// Name returns the kind of an op.
func Name(o Op) string { return reflect.TypeOf(o).Name() }
