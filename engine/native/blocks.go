package native

import (
	"math"
	"slices"

	"exoc/engine/op"
)

// load is some weights: their bytes, those that a row reads, and its multiply-adds, which on a CPU weigh by their format.
type load struct{ bytes, active, work, cpuWork float64 }

func (l load) plus(other load, times float64) load {
	return load{l.bytes + times*other.bytes, l.active + times*other.active, l.work + times*other.work, l.cpuWork + times*other.cpuWork}
}

func loadOf(uses ...op.Use) (l load) {
	for _, u := range uses {
		bytes, work, effort := float64(u.Bytes()), u.Share*float64(u.Rows.Len())*float64(u.Columns.Len()), 1.0
		if f := u.Matrix.Format(); !f.Quantized() {
			effort = floatWork
		} else if f.Bits > 4 {
			effort = wideCodesWork
		}
		l = l.plus(load{bytes, u.Share * bytes, work, effort * work}, 1)
	}
	return l
}

// block sums up the ops between two exchanges, so that a rank's part of them can be had for any shares without recording it.
type block struct {
	// Ranks cut shared into so many units, and each has all of repeated.
	shared, repeated load
	units            int
	// kvPart is how much of shared goes by KV heads, of which a rank needs all that its queries read.
	kvPart float64
	// projected is the bytes of shared that make its queries, keys and values.
	projected float64
	heads     op.Heads
	latent    op.Latent
	// These are caches that go with the attention. lent says that its own is another layer's.
	near  op.Latent
	index op.Index
	pools [2]op.Pooling
	lent  bool
	state int // floats
	// attended is the width of an attention's output.
	attended        int
	experts, chosen int
	then            exchange
}

// blocksOf takes the programs of a rank that has all of a stage, and of one beside it whose share is empty.
func blocksOf(full, empty *op.Program) []block {
	blocks, least := cut(full), cut(empty)
	for i := range blocks {
		b := &blocks[i]
		b.shared, b.repeated = b.shared.plus(least[i].shared, -1), least[i].shared
	}
	return blocks
}

func cut(p *op.Program) (blocks []block) {
	var b block
	heads, fused := 0, []op.Use(nil) // the weights of the last product
	for _, o := range p.Ops {
		uses := op.Uses(o)
		switch o := o.(type) {
		case op.Attend:
			b.heads, b.attended, heads = p.Caches[o.Cache], o.Out.Width, p.Caches[o.Cache].Queries
			if len(fused) >= 3 {
				b.kvPart, b.projected = loadOf(fused[1:3]...).bytes, loadOf(fused...).bytes
			}
		case op.AttendLatent:
			b.latent, b.attended, heads = p.Latents[o.Cache], o.Out.Width, p.Latents[o.Cache].Heads
			if o.Near {
				b.near = p.Latents[o.Cache-1]
			}
		case op.HeadProduct:
			heads = o.Heads
		case op.Rotate:
			b.lent = o.NoKeys
		case op.Pick:
			b.index = p.Indexes[o.Cache]
		case op.Pool:
			b.pools = [2]op.Pooling{p.Pools[o.Cache], b.pools[0]}
		case op.Scan:
			b.state, heads = b.state+p.States[o.State], o.Groups
		case op.Convolve:
			b.state += p.States[o.State]
		case op.Delta:
			b.state, heads = b.state+p.States[o.State], o.KeyHeads
		case op.ExpertsOut:
			if o.Experts > 1 {
				b.experts, b.chosen, b.units = o.Experts, o.Chosen(), unitsOf(uses[0].Weight, 0)
			}
		}
		if b.shared = b.shared.plus(loadOf(uses...), 1); len(uses) > 0 {
			fused = uses
		}
		if b.then = exchangeOf(o); b.then == (exchange{}) {
			continue
		}
		if b.units == 0 && len(fused) > 0 && b.then.summed > 0 && fused[0].Share > 0 {
			b.units = unitsOf(fused[0].Weight, heads)
		} else if b.units == 0 && len(fused) > 0 { // it is cut by rows
			b.units = op.CeilDiv(fused[0].Rows.Len(), op.ActivationGroup)
		}
		b.units, b.kvPart = max(b.units, 1), b.kvPart/max(b.shared.bytes, 1)
		blocks, b, heads, fused = append(blocks, b), block{}, 0, nil
	}
	return blocks
}

// unitsOf returns into how many pieces the inputs of a block's last product can be cut. They may be the outputs of some heads.
func unitsOf(w op.Weight, heads int) int {
	grain := op.ActivationGroup
	if heads > 0 {
		grain = max(w.Columns.Len()/heads, 1)
	}
	return op.CeilDiv(w.Columns.Len(), op.LeastMultiple(grain, w.Matrix.Format().Cut()))
}

// cache returns a program that has only its cache and its state.
func (b *block) cache() *op.Program {
	p := &op.Program{Latents: []op.Latent{b.latent, b.near}, Pools: b.pools[:], States: []int{b.state}}
	if !b.lent {
		p.Caches = []op.Heads{b.heads}
	}
	if b.index.Size > 0 {
		p.Indexes = []op.Index{b.index}
	}
	return p
}

// repeatsCache reports whether so many ranks would, unless they split the context.
func (b *block) repeatsCache(ranks int) bool {
	return ranks > 1 && b.latent.Heads > 0 && b.latent.Window == 0 || b.heads.Queries > 0 && b.heads.Window == 0 && ranks > b.heads.KV()
}

// portion is a rank's fractions of a block: of its weights, of those that its worst token of a few reads, and of its cache.
type portion struct{ weights, reads, cache float64 }

// portions follows nn's rules closely enough to choose between plans. The shares add up to 1.
func (b *block) portions(all []portion, shares []float64, byContext bool) []portion {
	const uneven = 1.25 // beyond which experts are dealt whole
	all = b.cutInto(b.units, all, shares)
	whole := false
	for rank, p := range all {
		whole = whole || b.experts > 0 && p.weights > uneven*shares[rank]
	}
	if whole {
		all = b.cutInto(b.experts, all, shares)
		luck := 0.75 * math.Sqrt(2*math.Log(float64(len(shares)))/float64(b.chosen)) // of the rank that has most of the chosen
		for rank, p := range all {
			all[rank].reads += luck * math.Sqrt(p.weights*(1-p.weights))
		}
	}
	if byContext && b.repeatsCache(len(shares)) {
		projected := b.projected / b.shared.bytes
		for rank, p := range all {
			weights := p.weights
			if b.projected > repeatedFar {
				weights = shares[rank]
			} else if b.projected > 0 {
				weights = projected + (1-projected)*shares[rank]
			}
			all[rank] = portion{weights, weights, 1 / float64(len(shares))}
		}
	}
	return all
}

func (b *block) cutInto(units int, all []portion, shares []float64) []portion {
	all = slices.Grow(all[:0], len(shares))
	n, kv := float64(units), float64(b.heads.KV())
	before, start := 0.0, 0.0
	for _, share := range shares {
		before += share
		end := math.Floor(before*n+0.5+1e-9) / n
		p := portion{weights: end - start, cache: end - start}
		if b.latent.Heads > 0 {
			p.cache = 1
		} else if kv > 0 && end > start {
			p.cache = (math.Ceil(end*kv-1e-9) - math.Floor(start*kv+1e-9)) / kv
			p.weights += b.kvPart * (p.cache - p.weights)
		}
		p.reads = p.weights
		all, start = append(all, p), end
	}
	return all
}
