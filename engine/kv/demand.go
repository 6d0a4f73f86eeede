package kv

// Demand adds up what some tables lack.
type Demand struct{ tables, pages, windowPages, slots int }

// Add counts what a table still has to take, at most, on its way to some length.
func (p *Pool) Add(d *Demand, t *Table, length int) {
	window := WindowPages(p.limits, p.window, 1)/p.run - (len(t.Pages) - p.firstSeen(t.length))
	d.tables, d.pages, d.windowPages = d.tables+1, d.pages+p.lacks(t, length), d.windowPages+max(min(p.lacks(t, length), window), 0)
	if !t.ownsState() {
		d.slots++
	}
	if t.next != nil {
		d.slots--
	}
}

// Meets reports whether enough is free. Several tables must also leave a quarter of the slots, or a crowd would evict every snapshot.
func (p *Pool) Meets(d Demand) bool {
	if d.tables > 1 {
		d.slots += p.slots.size / 4
	}
	return d.pages <= p.free() && (p.windows.size == 0 || d.windowPages <= p.windows.free()) && (p.slots.size == 0 || d.slots <= p.slots.free())
}
