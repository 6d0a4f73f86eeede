package kv

import "cmp"

// Care says how much a span should spare the state that it starts from. One that others hold is always spared.
type Care int8

const (
	// Overwrite is the fastest, for a span that is unlikely to be taken back.
	Overwrite Care = iota
	// Spare leaves it as a snapshot until the next step, if slots are plentiful. The span is then cheap to take back.
	Spare
	// Tentative does so if any slot is free.
	Tentative
	// Preserve never overwrites it.
	Preserve
)

// Slots returns those of the span for which the table grew.
func (t *Table) Slots() (from, to int32) {
	switch {
	case t.state != nil && t.next != nil:
		return t.state.number, t.next.number
	case t.state != nil:
		return t.state.number, t.state.number
	case t.next != nil:
		return t.next.number, t.next.number
	}
	return 0, 0
}

func (t *Table) ownsState() bool { return t.state != nil && t.state.holders == 1 }

// CanSpare reports whether some spans can each have a second slot, and still leave half of all for snapshots or evict none.
func (p *Pool) CanSpare(spans int) bool {
	s := p.slots
	return s.size == 0 || spans <= s.free()-s.lasting || 2*(s.held+spans) <= s.size
}

// chooseSlot gives a table a slot to go on in, if its state is to stay. That is so of the last at the end
// of a page: others can share only whole pages, and a rollback then has less than one to compute again.
func (p *Pool) chooseSlot(t *Table, care Care) {
	if p.slots.size == 0 {
		return
	}
	if p.passBorder(t) {
		care = max(care, Spare)
	}
	if !t.ownsState() || (care >= Tentative || t.state.worth == marked) && p.slots.free() > 0 || care == Spare && p.CanSpare(1) {
		t.next = p.slots.take()
	}
}

// passBorder reports whether a table goes on from the end of a page, whose snapshot then replaces the last.
func (p *Pool) passBorder(t *Table) bool {
	if t.length%p.size != 0 {
		return false
	} else if t.border < t.length {
		p.slots.outdate(p.stateOf(t, t.border))
	}
	t.border = t.length
	return true
}

// Abandon is for a table whose span, for which it grew, does not count after all.
func (p *Pool) Abandon(t *Table) {
	if p.dropTrail(t, 0); t.next != nil {
		p.slots.release(t.next)
		t.next = nil
	}
}

func (p *Pool) noteState(t *Table) {
	if t.next != nil && t.state != nil {
		p.slots.leaving = append(p.slots.leaving, t.state)
	}
	if t.state, t.next = cmp.Or(t.next, t.state), nil; t.state == nil {
		return
	}
	e, g := t.state, p.pages[t.Pages[(t.length-1)/p.size]]
	e.detach()
	e.page, e.position, e.step, g.states = g, t.length, p.step, append(g.states, e)
	if t.length%p.size == 0 {
		e.worth = recent
	}
}

func (g *page) stateAt(position int) *entry {
	for _, e := range g.states {
		if e.position == position {
			return e
		}
	}
	return nil
}

// stateOf returns the snapshot after some of a table's positions, if there is one.
func (p *Pool) stateOf(t *Table, position int) *entry {
	if position == 0 || position > t.length {
		return nil
	}
	return p.pages[t.Pages[(position-1)/p.size]].stateAt(position)
}
