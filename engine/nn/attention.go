package nn

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"exoc/engine/op"
)

// Norms says how queries and keys are normed before RoPE.
type Norms uint8

// The ways to norm them.
const (
	NoNorms Norms = iota
	EachHead
	AllHeads
)

// Gate says where the sigmoids come from that weigh attention's output.
type Gate uint8

// The kinds of gate.
const (
	NoGate       Gate = iota
	HeadGate          // g_proj has one for each head
	ChannelGates      // q_proj has one for each channel, after each head's query
)

// Attention is grouped-query attention. It splits by query heads, and each rank also computes and caches the KV heads that
// its own read. With more ranks than KV heads, a stage may instead have every rank attend with all heads to its part of the context.
type Attention struct {
	Heads, KVHeads, HeadSize int
	Rope                     RopeConfig
	Window                   int     // 0 for none
	Scale                    float32 // of the scores; 0 for 1/sqrt(HeadSize)
	Norms                    Norms
	Epsilon                  float32
	Gate                     Gate
	Sinks                    bool
	Ahead                    bool // as in op.Attend
	// NormedValues puts a norm with no weight on each value. KeysAsValues takes them from the keys' projection.
	NormedValues, KeysAsValues bool
	// Growth and GrowthPeriod make queries larger at far positions; see op.Rotate.
	Growth       float32
	GrowthPeriod int
	// A layer with a Lender has only queries, and reads the cache of that layer, which Lends it and is otherwise the same.
	Lends  bool
	Lender string
	// Indexer, if any, picks blocks.
	Indexer Indexer
}

// Check implements Block.
func (a Attention) Check(int) error {
	if a.Heads < 1 || a.KVHeads < 1 || a.Heads%a.KVHeads != 0 || a.HeadSize < 1 || a.HeadSize > op.MaxHeadSize || a.HeadSize%2 != 0 {
		return fmt.Errorf("the config's %d heads of size %d cannot share %d KV heads", a.Heads, a.HeadSize, a.KVHeads)
	}
	if a.Indexer != (Indexer{}) && (a.Indexer.Heads != a.KVHeads || a.Indexer.Block == 0) {
		return fmt.Errorf("the config's indexer has %d heads and blocks of %d; it needs blocks, and a head for each of the %d KV heads",
			a.Indexer.Heads, a.Indexer.Block, a.KVHeads)
	}
	rope, err := a.Rope.Rope(a.HeadSize)
	if err != nil {
		return err
	}
	return a.Indexer.check(2 * len(rope.Frequencies))
}

// Relay implements Relayer. A stage that lacks the lender fills a cache of its own, from that layer's input.
func (a Attention) Relay(hidden int) (r Relay, makes bool) {
	if a.Lends || a.Lender != "" {
		r = Relay{fmt.Sprint("input of window ", a.Window), hidden}
	}
	return r, a.Lends
}

// place is a rank's part of one cache.
type place struct {
	cache    int
	deal     op.Deal
	shares   []op.Range // of the query heads whose results each rank takes on
	mine, kv op.Range   // the heads with which this one attends
}

func (a Attention) place(g *Graph, shares []op.Range) place {
	p := place{deal: g.deal(a.Window == 0 && len(shares) > a.KVHeads), shares: shares, mine: shares[g.seat()]}
	if p.deal.Ranks > 0 {
		p.mine = op.Range{End: a.Heads}
	}
	size, group := a.HeadSize, a.Heads/a.KVHeads
	heads := op.Heads{
		Queries: p.mine.Len(), Group: group, Phase: p.mine.Start % group, Size: size, Window: a.Window, Gates: [...]int{0, 1, size}[a.Gate], Deal: p.deal,
	}
	p.kv = op.Range{End: heads.KV()}.Plus(p.mine.Start / group)
	p.cache = g.cache(heads)
	return p
}

// Apply implements Block.
func (a Attention) Apply(g *Graph, layer string, x Tensor) Partial {
	module, size := layer+".self_attn", a.HeadSize
	o := g.linear(module+".o_proj", x.value.Width, a.Heads*size)
	relay, _ := a.Relay(x.value.Width)
	p, lent := g.lent[a.Lender]
	if !lent {
		p = a.place(g, g.shareHeads(a.Heads, size, o))
	}
	if a.Lender != "" && !lent {
		g.lent[a.Lender] = p
		a.rotate(g, a.Lender+".self_attn", Tensor{value: g.relayed(relay)}, p, op.Rotate{NoQueries: true})
	} else if a.Lends {
		g.lent[layer] = p
		if slices.Contains(g.Leaving, relay) {
			g.relay(relay, x)
		}
	}

	attend := op.Attend{Cache: p.cache, Ahead: a.Ahead, Block: a.Indexer.Block, OnlyDrawn: g.onlyDrawn(), Masses: g.masses(p.deal, a.Heads)}
	if a.Indexer.Count > 0 {
		attend.Picks = a.Indexer.pickBlocks(g, module, x, p.kv, p.deal, g.anglesOf(a.Rope, size, 0), a.Epsilon)
	}
	attend.QKV, attend.Out = a.rotate(g, module, x, p, op.Rotate{NoKeys: a.Lender != ""}), g.value("attended", p.mine.Len()*size, false)
	if a.Sinks && p.deal.Turn == 0 {
		attend.Sinks = elements(g.Vector(module+".sinks", a.Heads), p.mine)
	}
	g.emit(attend)
	return g.mixed(g.merged(attend.Out, attend.Masses, p.shares), g.inputs(o, p.shares[g.seat()].Times(size)))
}

// rotate projects x, fills in and records a Rotate, and returns the queries.
func (a Attention) rotate(g *Graph, module string, x Tensor, p place, r op.Rotate) op.Value {
	r.Angles, r.Cache = g.anglesOf(a.Rope, a.HeadSize, 0), p.cache
	r.Scale, r.Growth, r.GrowthPeriod = cmp.Or(a.Scale, float32(1/math.Sqrt(float64(a.HeadSize)))), a.Growth, a.GrowthPeriod
	if linears := a.projections(g, module, x.value.Width, p, r); p.deal.Ranks > 0 {
		r.QKV = g.whole(x, false, projection{"qkv", linears})[0]
	} else {
		r.QKV = g.multiply("qkv", x, linears...)
	}
	if drawn := r.QKV; drawn.Drawn {
		r.QKV = g.value("placed", drawn.Width, false)
		g.emit(op.Place{In: drawn, Out: r.QKV})
	}
	a.norm(g, module, &r, p.mine, p.kv)
	if a.Norms == AllHeads && p.deal.Ranks == 0 {
		g.sum(r.MeanSquares)
	}
	g.emit(r)
	return r.QKV
}

// projections returns those that a Rotate takes, in the order of op.Heads.
func (a Attention) projections(g *Graph, module string, hidden int, p place, r op.Rotate) (all []op.Linear) {
	size, values := a.HeadSize, ".v_proj"
	if a.KeysAsValues {
		values = ".k_proj"
	}
	some := func(part string, heads int, own op.Range) op.Linear {
		return outputs(g.linear(module+part, heads*size, hidden), own.Times(size))
	}
	if !r.NoKeys {
		all = []op.Linear{some(".k_proj", a.KVHeads, p.kv), some(values, a.KVHeads, p.kv)}
	}
	switch {
	case r.NoQueries:
		return all
	case a.Gate == ChannelGates:
		both := g.linear(module+".q_proj", 2*a.Heads*size, hidden)
		half := func(i int) op.Linear {
			return g.stack(module, p.mine, func(head int) op.Linear {
				return outputs(both, op.Range{Start: 2*head + i, End: 2*head + i + 1}.Times(size))
			})
		}
		return []op.Linear{half(0), all[0], all[1], half(1)}
	case a.Gate == HeadGate:
		all = append(all, outputs(g.linear(module+".g_proj", a.Heads, hidden), p.mine))
	}
	return slices.Insert(all, 0, some(".q_proj", a.Heads, p.mine))
}

func (a Attention) norm(g *Graph, module string, r *op.Rotate, mine, kv op.Range) {
	size, group := a.HeadSize, a.Heads/a.KVHeads
	if a.NormedValues {
		r.ValueNorm = plainNorm(size, a.Epsilon)
	}
	if a.Norms == EachHead && !r.NoQueries {
		r.QueryNorm = g.norm(module+".q_norm", size, a.Epsilon)
	}
	if a.Norms == EachHead && !r.NoKeys {
		r.KeyNorm = g.norm(module+".k_norm", size, a.Epsilon)
	}
	if a.Norms != AllHeads {
		return
	}
	r.QueryNorm, r.KeyNorm = g.norm(module+".q_norm", a.Heads*size, a.Epsilon), g.norm(module+".k_norm", a.KVHeads*size, a.Epsilon)
	r.QueryNorm.Weight, r.KeyNorm.Weight = elements(r.QueryNorm.Weight, mine.Times(size)), elements(r.KeyNorm.Weight, kv.Times(size))
	// Of the ranks that have a KV head, the one with its first query counts it.
	counted := op.Range{Start: mine.Len() + min(mine.Start%group, 1, kv.Len()), End: mine.Len() + kv.Len()}
	r.MeanSquares = g.value("mean squares", 2, false)
	g.emit(op.Squares{
		In: r.QKV, Columns: [2]op.Range{{End: mine.Len() * size}, counted.Times(size)},
		Factors: [2]float32{1 / float32(a.Heads*size), 1 / float32(a.KVHeads*size)}, Out: r.MeanSquares,
	})
}
