package draft

import (
	"context"

	"exoc/engine/op"
)

// Recipe is a drafter that has yet to be loaded. It runs whole on rank 0, as a guest of the model's runner.
type Recipe struct {
	// Name is for the log, such as "mtp".
	Name string
	// Taps are the layers whose outputs a Reader needs, as in model.Model.
	Taps     []int
	Programs []*op.Program
	// Limits returns those of the programs, given the model's.
	Limits func(op.Limits) op.Limits
	// Load takes the result of that.
	Load func(context.Context, op.Host, op.Limits) (Drafter, error)
}

// ReaderLimits keeps the model's pages, and has no other kind of cache.
func ReaderLimits(l op.Limits) op.Limits {
	l.WindowPages, l.Slots, l.Overlap = 0, 0, false
	return l
}
