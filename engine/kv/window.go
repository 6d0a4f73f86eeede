package kv

import (
	"iter"

	"exoc/engine/op"
)

// WindowPages returns the Limits.WindowPages that let some sequences go on for ever, given the limits' Rows and PageRun.
func WindowPages(l op.Limits, window, sequences int) int {
	run := max(l.PageRun, 1)
	return run * (sequences*(op.CeilDiv(window, run*op.PageSize)+1) + op.CeilDiv(l.Rows, run*op.PageSize))
}

// firstSeen returns the first window page that a table of some length holds. It is enough for
// the whole of the page that comes next, so that others can go on from that page's start.
func (p *Pool) firstSeen(length int) int { return max(p.Border(length)-p.window+1, 0) / p.size }

// hasWindow reports whether a text that ends in a page still has the window to go on.
func (p *Pool) hasWindow(g *page, length int) bool {
	for first := p.firstSeen(length); p.windows.size > 0 && g != &p.root && g.index >= first; g = g.parent {
		if g.window == nil {
			return false
		}
	}
	return true
}

// windowsOf yields the window pages that a range of a table's pages still have, from the last back.
func (p *Pool) windowsOf(t *Table, first, end int) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		for i := end - 1; i >= first && p.windows.size > 0; i-- {
			if e := p.pages[t.Pages[i]].window; e != nil && !yield(e) {
				return
			}
		}
	}
}
