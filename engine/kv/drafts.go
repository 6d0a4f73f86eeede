package kv

// AppendTrail takes a slot for the state after each of some guesses that follow a table's span, if CanSpare said so.
func (p *Pool) AppendTrail(slots []int32, t *Table, guesses int) []int32 {
	for i := 0; i < guesses && p.slots.size > 0; i++ {
		t.trail = append(t.trail, p.slots.take())
		slots = append(slots, t.trail[i].number)
	}
	return slots
}

// Confirm notes the first of those guesses as computed, and lets go of the rest.
func (p *Pool) Confirm(t *Table, tokens []int32) {
	for i := range tokens {
		if p.passBorder(t); p.slots.size > 0 {
			t.next = t.trail[i]
		}
		p.Note(t, tokens[i:i+1])
	}
	p.dropTrail(t, min(len(tokens), len(t.trail)))
}

func (p *Pool) dropTrail(t *Table, from int) {
	for _, e := range t.trail[from:] {
		p.slots.release(e)
	}
	t.trail = t.trail[:0]
}
