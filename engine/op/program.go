// Package op is the contract between a model and the hardware. A model records a Program
// once; a Device replays it for every Step, and meets other ranks through a Group.
package op

import "context"

// PageSize is how many positions one page of every cache holds.
const PageSize = 32

// Program is one rank's part of a model.
type Program struct {
	Ops     []Op
	Caches  []Heads   // one KV cache for each attention layer
	Latents []Latent  // one cache for each layer of latent attention
	Indexes []Index   // the keys by which rows pick positions
	Pools   []Pooling // what each Pool keeps of its last inputs
	States  []int     // the floats that each recurrent op keeps in a slot
	Shelves []int     // the floats of each; see Section
	// Held is weights that no op reads, for guests to find.
	Held []Weight
	// Borrows has a guest use its Host's Caches, Latents and Indexes, which must be the same, under the same Limits.
	Borrows bool
}

// Limits bound the steps that a loaded program takes, and so fix its memory.
type Limits struct {
	Rows    int   // tokens in a step
	Draws   int   // draws in a step
	Context int   // positions in a sequence
	Pages   int   // pages that all sequences share
	KV      Float // how keys and values are stored: F16, F32 or Q8
	// WindowPages, if not 0, gives the windowed caches so many pages of their own, and every step a second set of tables.
	WindowPages int
	// Slots is how many recurrent states can be kept.
	Slots int
	// PageRun, if more than 1, has every page table go in runs of so many pages, each from a multiple of it on. See Deal.
	PageRun int
	// Overlap lets a device run a step of many rows as two halves, so that one's exchanges overlap the other's work.
	Overlap bool
}

// Windowed reports whether a cache goes by WindowPages.
func (l Limits) Windowed(h Heads) bool { return h.Window > 0 && l.WindowPages > 0 }

// PagesOf returns how many pages a cache with the same Window and Deal has.
func (l Limits) PagesOf(h Heads) int {
	if l.Windowed(h) {
		return l.WindowPages
	}
	return CeilDiv(l.Pages, h.Deal.Stride())
}

// RowsOf returns the most rows that a value can have.
func (l Limits) RowsOf(v Value) int {
	if v.Drawn {
		return l.Draws
	}
	return l.Rows
}

// Device is hardware that runs programs.
type Device interface {
	// Load checks the program, reads its weights and allocates all that steps will need.
	// The group may be nil if the program has no exchange point.
	Load(ctx context.Context, p *Program, l Limits, g Group) (Runner, error)
}

// Runner is a loaded program. One goroutine uses it at a time.
type Runner interface {
	// Run computes a step. If the program samples, it returns one Choice for each draw,
	// valid until the next call. A row's results never depend on the other rows.
	Run(*Step) ([]Choice, error)
	Close() error
}

// Host is a Runner that can take guests.
type Host interface {
	Runner
	// Beside loads another program, which shares this one's threads and any weights that both have. It is a Host too. Only one
	// of them runs at a time, though a Queue may have steps under way. Guests are closed first,
	// which frees what they alone have.
	Beside(ctx context.Context, p *Program, l Limits, g Group) (Runner, error)
}

// Queue is a Runner that can take a step while the one before it runs, so that the device never waits for the host.
type Queue interface {
	Runner
	// Submit starts a step. Two may be under way. In one that is chained, each of Tokens is the number
	// of a draw of the step before, and stands for the token that it chooses.
	Submit(step *Step, chained bool) error
	// Wait returns what Run would for the oldest step under way.
	Wait() ([]Choice, error)
}
