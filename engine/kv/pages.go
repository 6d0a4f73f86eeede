// Package kv accounts for the pages and slots of the caches. It holds no tensors: devices do, and a
// number means the same on every rank.
//
// Pages form a tree, in which a page's parent holds the positions before its own. So a path from
// the root spells a text, and sequences that start alike share the whole pages that they have in
// common. A page that no table holds stays in the tree until its memory is needed.
//
// A page may also carry a window page for the same positions, and snapshots of the recurrent state after
// some of them. Those are scarce, so a table holds only the ones at its end, and a text can go on only
// from a position that still has them.
//
// With op.Limits.PageRun, what is a page here is a whole run of a step's.
package kv

import (
	"container/list"
	"errors"
	"slices"

	"exoc/engine/op"
)

// ErrFull means that the cache has too few free pages or slots.
var ErrFull = errors.New("the KV cache is full")

type page struct {
	number   int32
	index    int     // in a table
	start    int     // its first position
	tokens   []int32 // those that were computed
	parent   *page
	children []*page
	holders  int
	idle     *list.Element // its place in Pool.idle, while it has no holder

	window *entry
	states []*entry
}

// Pool hands out pages: first those that hold nothing, then new ones, then the longest idle.
type Pool struct {
	limits op.Limits
	run    int     // of a step's pages to one here
	size   int     // of a page, in positions
	pages  []*page // all that were ever used, by number
	root   page
	empty  []*page
	// A table lets go of its last page first, so a page never comes before its children here.
	idle list.List

	window         int
	windows, slots *store
	step           int
}

// NewPool returns an empty cache. window is the most positions that a layer with window pages sees.
func NewPool(limits op.Limits, window int) *Pool {
	run := max(limits.PageRun, 1)
	return &Pool{limits: limits, run: run, size: run * op.PageSize, window: window, windows: newStore(limits.WindowPages / run), slots: newStore(limits.Slots)}
}

// free returns how many pages no table holds.
func (p *Pool) free() int { return p.limits.Pages/p.run - len(p.pages) + len(p.empty) + p.idle.Len() }

// Pages returns how many of the limits' pages tables hold, and how many others could be reused.
func (p *Pool) Pages() (held, cached int) {
	return p.limits.Pages - p.free()*p.run, p.idle.Len() * p.run
}

// Used returns the limits, with only the pages and slots that were ever handed out.
func (p *Pool) Used() op.Limits {
	used := p.limits
	used.Pages, used.WindowPages, used.Slots = len(p.pages)*p.run, p.windows.used*p.run, p.slots.used
	return used
}

// Table is what one sequence holds.
type Table struct {
	// Pages are in the order of its positions. So are WindowPages, where they exist; it no longer holds those behind its window.
	Pages, WindowPages []int32

	length       int
	state, next  *entry   // the slot at its end, and the one for its next span if that is another
	trail        []*entry // those for the guesses after that span
	border, mark int      // the last snapshots that it left at the end of a page, and that Mark asked for
}

// Len returns how many positions are computed.
func (t *Table) Len() int { return t.length }

// AppendTables gives a step the tables of a span that needs so many of its pages.
func (p *Pool) AppendTables(step *op.Step, t *Table, pages int) {
	if step.Pages = p.appendRuns(step.Pages, t.Pages, pages); p.windows.size > 0 {
		step.WindowPages = p.appendRuns(step.WindowPages, t.WindowPages, pages)
	}
}

func (p *Pool) appendRuns(table, runs []int32, pages int) []int32 {
	if p.run == 1 {
		return append(table, runs[:pages]...)
	}
	for i := range pages {
		table = append(table, runs[i/p.run]*int32(p.run)+int32(i%p.run))
	}
	return table
}

func (p *Pool) last(t *Table) *page {
	if len(t.Pages) == 0 {
		return &p.root
	}
	return p.pages[t.Pages[len(t.Pages)-1]]
}

// Settle says that the last step is complete, so that what only it reads may go to others. It need not have run
// yet, since a device takes its steps in order.
func (p *Pool) Settle() {
	p.windows.settle()
	p.slots.settle()
	p.step++
}

// Grow readies a table for a span that ends at a position. If it cannot, nothing changes.
func (p *Pool) Grow(t *Table, end int, care Care) error {
	if p.slots.size > 0 && p.slots.free() == 0 && (care == Preserve || !t.ownsState()) || !p.Reserve(t, end) {
		return ErrFull
	}
	p.chooseSlot(t, care)
	return nil
}

// Reserve gives a table the pages for some positions, or else none.
func (p *Pool) Reserve(t *Table, end int) bool {
	lacking := p.lacks(t, end)
	if lacking > p.free() || p.windows.size > 0 && lacking > p.windows.free() {
		return false
	}
	for range lacking {
		if len(p.empty) == 0 && len(p.pages) < p.limits.Pages/p.run {
			p.pages = append(p.pages, &page{number: int32(len(p.pages)), tokens: make([]int32, 0, p.size)})
			p.empty = append(p.empty, p.pages[len(p.pages)-1])
		} else if len(p.empty) == 0 {
			p.erase(p.idle.Front().Value.(*page))
		}
		next := p.empty[len(p.empty)-1]
		p.empty, next.parent, next.index, next.start = p.empty[:len(p.empty)-1], p.last(t), len(t.Pages), len(t.Pages)*p.size
		next.parent.children, t.Pages = append(next.parent.children, next), append(t.Pages, next.number)
		if p.hold(next); p.windows.size > 0 {
			next.window = p.windows.take()
			next.window.page, t.WindowPages = next, append(t.WindowPages, next.window.number)
		}
	}
	return true
}

// lacks returns how many more pages some positions take.
func (p *Pool) lacks(t *Table, positions int) int {
	return max(op.CeilDiv(positions, p.size)-len(t.Pages), 0)
}

// Note records that the span for which a table grew is computed, for some tokens.
func (p *Pool) Note(t *Table, tokens []int32) {
	start := t.length
	for _, token := range tokens {
		g := p.pages[t.Pages[t.length/p.size]]
		g.tokens, t.length = append(g.tokens, token), t.length+1
	}
	for e := range p.windowsOf(t, p.firstSeen(start), p.firstSeen(t.length)) {
		p.windows.outdate(e)
		p.windows.leaving = append(p.windows.leaving, e)
	}
	p.noteState(t)
}

// Release empties a table, and leaves what it held for others to reuse.
func (p *Pool) Release(t *Table) {
	p.preserve(t)
	for p.leave(t); len(t.Pages) > 0; {
		p.pop(t)
	}
	p.arrive(t, 0)
}

// Cut drops what a table has beyond some positions. It keeps fewer if the last page is of use to
// others, and so cannot be written again, or if the window or the state there is gone.
func (p *Pool) Cut(t *Table, positions int) {
	for p.leave(t); len(t.Pages) > 0; p.discard(t) {
		g := p.last(t)
		if length := p.resumable(g, min(positions-g.start, len(g.tokens)), g.private()); length > 0 {
			p.arrive(t, length)
			return
		}
	}
	p.arrive(t, 0)
}

// private reports whether a page is of use only to its one holder.
func (g *page) private() bool { return g.holders == 1 && len(g.children) == 0 }

func (p *Pool) hold(g *page) {
	if g.holders++; g.idle != nil {
		p.idle.Remove(g.idle)
		g.idle = nil
	}
}

// pop lets go of a table's last page.
func (p *Pool) pop(t *Table) {
	g := p.last(t)
	if g.holders--; g.holders == 0 && len(g.tokens) == 0 {
		p.erase(g)
	} else if g.holders == 0 {
		g.idle = p.idle.PushBack(g)
	}
	t.Pages = t.Pages[:g.index]
}

// discard also erases it, unless it is of use to others.
func (p *Pool) discard(t *Table) {
	if g := p.last(t); g.private() {
		p.shorten(g, 0)
	}
	p.pop(t)
}

func (p *Pool) shorten(g *page, tokens int) {
	g.tokens = g.tokens[:tokens]
	for _, e := range slices.Backward(g.states) {
		if e.position > g.start+tokens {
			p.slots.drop(e)
		}
	}
}

// erase takes a page that has no holder and no child out of the tree.
func (p *Pool) erase(g *page) {
	if g.idle != nil {
		p.idle.Remove(g.idle)
	}
	if p.shorten(g, 0); g.window != nil {
		p.windows.drop(g.window)
	}
	g.parent.children = slices.DeleteFunc(g.parent.children, func(sibling *page) bool { return sibling == g })
	g.parent, g.idle, p.empty = nil, nil, append(p.empty, g)
}
