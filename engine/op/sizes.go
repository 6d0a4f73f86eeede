package op

import "cmp"

// Use is a weight, and the share of it that one row meets on average.
type Use struct {
	Weight
	Share float64
}

// Uses returns the weights that an op reads. A lookup's share counts as nothing.
func Uses(o Op) (all []Use) {
	switch o := o.(type) {
	case Embed:
		return []Use{{o.Table, 0}}
	case Product:
		for _, l := range o.Linears {
			all = append(all, Use{l.Weight, 1})
		}
	case HeadProduct:
		return []Use{{o.Stack, 1}}
	case ExpertsIn:
		for _, l := range o.Product().Linears {
			all = append(all, Use{l.Weight, o.share()})
		}
	case ExpertsOut:
		return []Use{{o.Down.Weight, o.share()}}
	}
	return all
}

func (r Routing) share() float64 { return float64(r.Chosen()) / float64(r.Experts) }

// Weights lists the distinct weights of the program, in order of first use.
func (p *Program) Weights() (all []Weight) {
	seen := map[Weight]bool{}
	add := func(w Weight) {
		if !seen[w] {
			all, seen[w] = append(all, w), true
		}
	}
	for _, w := range p.Held {
		add(w)
	}
	for _, o := range p.Ops {
		for _, u := range Uses(o) {
			add(u.Weight)
		}
	}
	return all
}

// WeightBytes returns the size of the program's matrices.
func (p *Program) WeightBytes() (n int64) {
	for _, w := range p.Weights() {
		n += w.Bytes()
	}
	return n
}

// ActiveBytes returns how much of them one row reads, with even routing.
func (p *Program) ActiveBytes() int64 {
	n := 0.0
	for _, o := range p.Ops {
		for _, u := range Uses(o) {
			n += u.Share * float64(u.Bytes())
		}
	}
	return int64(n)
}

// kept calls visit with how each cache is paged, and the bytes of each position that it keeps.
func (p *Program) kept(kv Float, visit func(paging Heads, bytes int)) {
	for _, h := range p.Caches {
		visit(h, h.bytes(kv))
	}
	for _, l := range p.Latents {
		visit(l.Paging(), l.Bytes(kv))
	}
	for _, index := range p.Indexes {
		visit(Heads{Deal: index.Deal}, index.Bytes(kv))
	}
	for _, pooling := range p.Pools {
		visit(pooling.Paging(), pooling.Bytes())
	}
}

func (h Heads) bytes(kv Float) int { return 2 * h.KV() * kv.HeadBytes(h.Size) }

// Window returns the most positions that a windowed layer sees, or 0 if there is none.
func (p *Program) Window() (positions int) {
	p.kept(F32, func(paging Heads, _ int) { positions = max(positions, paging.Window) })
	return positions
}

// PositionBytes returns what the layers that see every position keep of each, on average.
func (p *Program) PositionBytes(kv Float) int64 { return p.positionBytes(kv, false) }

// WindowPositionBytes returns the same for the windowed layers.
func (p *Program) WindowPositionBytes(kv Float) int64 { return p.positionBytes(kv, true) }

func (p *Program) positionBytes(kv Float, windowed bool) (n int64) {
	p.kept(kv, func(paging Heads, bytes int) {
		if paging.Window > 0 == windowed {
			n += int64(CeilDiv(bytes, paging.Deal.Stride()))
		}
	})
	return n
}

// Sight is what a row reads of one cache: so many kept positions, of some bytes, at some multiply-adds each.
type Sight struct{ Positions, Bytes, Madds int }

// Sights returns what an op reads of the caches for a row with so many positions up to its own.
func (p *Program) Sights(o Op, kv Float, depth int) []Sight {
	seen := func(paging Heads, picked int) int {
		return CeilDiv(min(depth, cmp.Or(paging.Window, picked, depth)), paging.Deal.Stride())
	}
	latent := func(l Latent, picks int) Sight {
		return Sight{seen(l.Paging(), picks*max(l.Deal.Ratio, 1)), l.Bytes(kv), l.Heads * (l.Size + l.Width())}
	}
	switch o := o.(type) {
	case Attend:
		h := p.Caches[o.Cache]
		return []Sight{{seen(h, o.Picks.Width/max(h.KV(), 1)*o.Block), h.bytes(kv), 2 * h.Queries * h.Size}}
	case AttendLatent:
		if o.Near {
			return []Sight{latent(p.Latents[o.Cache-1], 0), latent(p.Latents[o.Cache], o.Picks.Width)}
		}
		return []Sight{latent(p.Latents[o.Cache], o.Picks.Width)}
	case Pick:
		index := p.Indexes[o.Cache]
		return []Sight{{seen(Heads{Deal: index.Deal}, 0), index.Bytes(kv), o.Queries.Width}}
	default:
		return nil
	}
}

// StateBytes returns the size of a slot.
func (p *Program) StateBytes() (n int64) {
	for _, floats := range p.States {
		n += 4 * int64(floats)
	}
	return n
}

// CacheBytes returns the size of all pages, slots and shelves.
func (p *Program) CacheBytes(l Limits) int64 {
	n := p.StateBytes() * int64(l.Slots)
	for _, floats := range p.Shelves {
		n += 4 * int64(floats)
	}
	if p.Borrows {
		return n
	}
	return n + PageSize*(p.PositionBytes(l.KV)*int64(l.Pages)+p.WindowPositionBytes(l.KV)*int64(l.PagesOf(Heads{Window: 1})))
}

// Buffers returns how many floats each buffer must hold.
func (p *Program) Buffers(l Limits) map[int]int {
	sizes := map[int]int{}
	for _, o := range p.Ops {
		for _, v := range o.Values() {
			sizes[v.Buffer] = max(sizes[v.Buffer], l.RowsOf(v)*v.Width)
		}
	}
	return sizes
}
