package kv

// Match is what the cache has of a text.
type Match struct {
	// Common is how many tokens it has pages for, though it may lack the window or the state to go on from there.
	Common int
	// Early says that the best state is only being written in this step. The table is unchanged, and had better wait.
	Early bool

	end    *page
	length int
}

// Reuse moves a table that has some positions of a text as far into it as the cache allows.
//
// Whole pages are shared. A last part of a page can only be taken over, from a page that is idle and
// ends its text, since the new holder will overwrite what follows. Pages that were noted in this very step
// will do, since a device writes all rows' keys before any row attends.
func (p *Pool) Reuse(t *Table, text []int32) Match {
	m := Match{length: t.length}
	if p.search(&p.root, text, &m); m.end == nil {
		return m
	}
	if e := m.end.stateAt(m.length); e != nil && e.step == p.step {
		m.Early = true
		return m
	}
	fork := m.end
	for fork != &p.root && (fork.index >= len(t.Pages) || t.Pages[fork.index] != fork.number) {
		fork = fork.parent
	}
	for p.leave(t); p.last(t) != fork; {
		p.discard(t)
	}
	t.Pages = append(t.Pages, make([]int32, m.end.index+1-len(t.Pages))...)
	for g := m.end; g != fork; g = g.parent {
		p.hold(g)
		t.Pages[g.index] = g.number
	}
	p.arrive(t, m.length)
	return m
}

// search looks below a page for a longer match. Sequences that computed the same page left twins, so there may be several ways to try.
func (p *Pool) search(from *page, text []int32, m *Match) {
	for _, child := range from.children {
		common := 0
		for common < min(len(child.tokens), len(text)) && child.tokens[common] == text[common] {
			common++
		}
		if common == p.size {
			p.search(child, text[common:], m)
		}
		if m.Common = max(m.Common, child.start+common); child.start+common > m.length {
			if length := p.resumable(child, common, child.holders == 0 && len(child.children) == 0); length > m.length {
				m.end, m.length = child, length
			}
		}
	}
}

// resumable returns the greatest length, among those that end in a page's first tokens, from which a text can go on, or 0.
func (p *Pool) resumable(g *page, tokens int, writable bool) int {
	for ; tokens == p.size || tokens > 0 && writable; tokens-- {
		if length := g.start + tokens; (p.slots.size == 0 || g.stateAt(length) != nil) && p.hasWindow(g, length) {
			return length
		}
	}
	return 0
}

// leave lets go of a table's window and state.
func (p *Pool) leave(t *Table) {
	for e := range p.windowsOf(t, p.firstSeen(t.length), len(t.Pages)) {
		p.windows.release(e)
	}
	if p.Abandon(t); t.state != nil {
		p.slots.release(t.state)
		t.state = nil
	}
}

// arrive ends a table at a resumable length in its last page, and holds the window and the state there.
func (p *Pool) arrive(t *Table, length int) {
	g := p.last(t)
	p.shorten(g, length-g.start)
	t.length, t.WindowPages = length, append(t.WindowPages[:0], make([]int32, len(t.Pages)*min(p.windows.size, 1))...)
	for e := range p.windowsOf(t, p.firstSeen(length), len(t.Pages)) {
		p.windows.hold(e)
		t.WindowPages[e.page.index] = e.number
	}
	if t.state = g.stateAt(length); t.state != nil {
		p.slots.hold(t.state)
	}
}

// Mark asks to keep the window and the state at a table's position, which ends a page, for texts that will branch off there.
// That works for the window anywhere in the last span, and for the state at its end.
func (p *Pool) Mark(t *Table, position int) {
	for e := range p.windowsOf(t, p.firstSeen(position), position/p.size) {
		p.windows.rate(e, marked)
	}
	if e := p.stateOf(t, position); e != nil {
		p.slots.rate(e, marked)
	}
	t.mark = position
}

// preserve makes the end of a table worth keeping. Its last mark, too, ages only from now, however long the reply took.
func (p *Pool) preserve(t *Table) {
	if t.mark <= t.length {
		p.Mark(t, t.mark)
	}
	for e := range p.windowsOf(t, p.firstSeen(t.length), len(t.Pages)) {
		e.worth = max(e.worth, recent)
	}
	if border := p.Border(t.length); border > 0 && t.state != nil && p.stateOf(t, border) == nil {
		t.state.worth = recent
	}
	t.mark, t.border = 0, 0
}

// Border returns the start of a position's page.
func (p *Pool) Border(position int) int { return position / p.size * p.size }
