package op

import "slices"

// Deal says which positions of a cache a rank keeps: of every Ranks in a row, the one at its Turn. They lie one after the
// other, so a run of that many pages takes one page of its memory. The zero value keeps all.
//
// With a Ratio, a power of two, only the last of every so many positions counts. In any case the slot of a kept position
// is the one that the page table gives it, divided by the Stride.
type Deal struct{ Ranks, Turn, Ratio int }

// Stride returns how far apart the kept positions are.
func (d Deal) Stride() int { return max(d.Ranks, 1) * max(d.Ratio, 1) }

// First returns the first that is kept.
func (d Deal) First() int { return (d.Turn+1)*max(d.Ratio, 1) - 1 }

// Keeps reports whether a position is this rank's.
func (d Deal) Keeps(position int) bool { return position%d.Stride() == d.First() }

// slotRun returns the run of pages in which no two kept positions share a slot. In one of Stride pages, they also fill whole pages.
func (d Deal) slotRun() int { return max(d.Ranks, 1) * CeilDiv(max(d.Ratio, 1), PageSize) }

func (d Deal) fits(l Limits, run int) bool {
	return fitsInt32(d.Ranks) && d.Turn >= 0 && d.Turn < max(d.Ranks, 1) && (d.Ratio == 0 || isRatio(d.Ratio)) && max(l.PageRun, 1)%run == 0
}

// weighed reports whether an attention of some heads has Masses just if its cache is dealt.
func (d Deal) weighed(masses Value, heads int) bool {
	return d.Ranks == 0 && masses.Width == 0 || d.Ranks > 0 && masses.Width == heads && heads > 0
}

// PageRun returns the least Limits.PageRun for the program.
func (p *Program) PageRun() int {
	run := 1
	for _, h := range p.Caches {
		run = LeastMultiple(run, h.Deal.Stride())
	}
	for _, l := range p.Latents {
		run = LeastMultiple(run, l.Deal.slotRun())
	}
	for _, index := range p.Indexes {
		run = LeastMultiple(run, index.Deal.Stride())
	}
	return run
}

// Merge joins the attention of the same heads to several parts of their context. In has each part's outputs in turn, and
// Masses their masses. Out is the mean of the outputs, each weighing the exponential of its mass, added in that order.
type Merge struct {
	In, Masses Value
	Parts      int
	Out        Value
}

// Heads returns how many are merged.
func (o Merge) Heads() int { return o.Masses.Width / max(o.Parts, 1) }

// Values implements Op.
func (o Merge) Values() []Value { return []Value{o.In, o.Masses, o.Out} }

func (o Merge) check(*Program) error {
	size := o.Out.Width / max(o.Heads(), 1)
	return require(apart(o), !o.In.Drawn, o.Parts > 0, o.Masses.Width == o.Parts*o.Heads(), o.In.Width == o.Parts*o.Out.Width,
		o.Out.Width == size*o.Heads(), size <= MaxHeadSize)
}

// SplitsContext reports whether any attention's cache is dealt among ranks.
func (p *Program) SplitsContext() bool {
	return slices.ContainsFunc(p.Caches, func(h Heads) bool { return h.Deal.Ranks > 1 }) ||
		slices.ContainsFunc(p.Latents, func(l Latent) bool { return l.Deal.Ranks > 1 })
}
