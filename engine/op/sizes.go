package op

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
		return []Use{{o.Gate.Weight, o.share()}, {o.Up.Weight, o.share()}}
	case ExpertsOut:
		return []Use{{o.Down.Weight, o.share()}}
	}
	return all
}

func (r Routing) share() float64 { return float64(r.Chosen()) / float64(r.Experts) }

// Weights lists the distinct weights of the program, in order of first use.
func (p *Program) Weights() (all []Weight) {
	seen := map[Weight]bool{}
	for _, o := range p.Ops {
		for _, u := range Uses(o) {
			if !seen[u.Weight] {
				all, seen[u.Weight] = append(all, u.Weight), true
			}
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

// Window returns the most positions that a windowed layer sees, or 0 if there is none.
func (p *Program) Window() (positions int) {
	for _, h := range p.Caches {
		positions = max(positions, h.Window)
	}
	return positions
}

// PositionBytes returns what the layers that see every position keep of each, on average.
func (p *Program) PositionBytes(kv Float) int64 {
	n := p.headBytes(kv, false)
	for _, l := range p.Latents {
		n += int64(CeilDiv(l.Bytes(kv), l.Deal.Stride()))
	}
	return n
}

// WindowPositionBytes returns the same for the windowed layers.
func (p *Program) WindowPositionBytes(kv Float) int64 { return p.headBytes(kv, true) }

func (p *Program) headBytes(kv Float, windowed bool) (n int64) {
	for _, h := range p.Caches {
		if h.Window > 0 == windowed {
			n += int64(CeilDiv(2*h.KV()*kv.HeadBytes(h.Size), h.Deal.Stride()))
		}
	}
	return n
}

// StateBytes returns the size of a slot.
func (p *Program) StateBytes() (n int64) {
	for _, floats := range p.States {
		n += 4 * int64(floats)
	}
	return n
}

// CacheBytes returns the size of all pages and slots.
func (p *Program) CacheBytes(l Limits) int64 {
	if p.Borrows {
		return p.StateBytes() * int64(l.Slots)
	}
	return PageSize*(p.PositionBytes(l.KV)*int64(l.Pages)+p.WindowPositionBytes(l.KV)*int64(l.PagesOf(Heads{Window: 1}))) +
		p.StateBytes()*int64(l.Slots)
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
