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
}

// Check implements Block.
func (a Attention) Check(int) error {
	if a.Heads < 1 || a.KVHeads < 1 || a.Heads%a.KVHeads != 0 || a.HeadSize < 1 || a.HeadSize > op.MaxHeadSize || a.HeadSize%2 != 0 {
		return fmt.Errorf("the config's %d heads of size %d cannot share %d KV heads", a.Heads, a.HeadSize, a.KVHeads)
	}
	_, err := a.Rope.Rope(a.HeadSize)
	return err
}

// Apply implements Block.
func (a Attention) Apply(g *Graph, layer string, x Tensor) Partial {
	module, size, group := layer+".self_attn", a.HeadSize, a.Heads/a.KVHeads
	o := g.linear(module+".o_proj", x.value.Width, a.Heads*size)
	shares := g.shareHeads(a.Heads, size, o)
	mine, deal := shares[g.seat()], g.deal(a.Window == 0 && len(shares) > a.KVHeads)
	if deal.Ranks > 0 {
		mine = op.Range{End: a.Heads}
	}
	heads := op.Heads{
		Queries: mine.Len(), Group: group, Phase: mine.Start % group, Size: size, Window: a.Window, Gates: [...]int{0, 1, size}[a.Gate], Deal: deal,
	}
	kv := op.Range{Start: mine.Start / group, End: mine.Start/group + heads.KV()}
	g.program.Caches = append(g.program.Caches, heads)

	rotate := op.Rotate{
		Angles: g.anglesOf(a.Rope, size), Cache: len(g.program.Caches) - 1,
		Scale: cmp.Or(a.Scale, float32(1/math.Sqrt(float64(size)))), Growth: a.Growth, GrowthPeriod: a.GrowthPeriod,
	}
	if linears := a.projections(g, module, x.value.Width, mine, kv); deal.Ranks > 0 {
		rotate.QKV = g.whole(x, false, projection{"qkv", linears})[0]
	} else {
		rotate.QKV = g.multiply("qkv", x, linears...)
	}
	if a.norm(g, module, &rotate, mine, kv); a.Norms == AllHeads && deal.Ranks == 0 {
		g.sum(rotate.MeanSquares)
	}
	attend := op.Attend{QKV: rotate.QKV, Cache: rotate.Cache, Ahead: a.Ahead, Out: g.value("attended", mine.Len()*size, false), Masses: g.masses(deal, a.Heads)}
	if a.Sinks && deal.Turn == 0 {
		attend.Sinks = elements(g.Vector(module+".sinks", a.Heads), mine)
	}
	g.emit(rotate)
	g.emit(attend)
	return g.mixed(g.merged(attend.Out, attend.Masses, shares), g.inputs(o, shares[g.seat()].Times(size)))
}

// projections returns those of some query heads and KV heads, in the order of op.Heads.
func (a Attention) projections(g *Graph, module string, hidden int, mine, kv op.Range) []op.Linear {
	size, values := a.HeadSize, ".v_proj"
	if a.KeysAsValues {
		values = ".k_proj"
	}
	k := outputs(g.linear(module+".k_proj", a.KVHeads*size, hidden), kv.Times(size))
	v := outputs(g.linear(module+values, a.KVHeads*size, hidden), kv.Times(size))
	if a.Gate == ChannelGates {
		both := g.linear(module+".q_proj", 2*a.Heads*size, hidden)
		half := func(i int) op.Linear {
			return g.stack(module, mine, func(head int) op.Linear {
				return outputs(both, op.Range{Start: 2*head + i, End: 2*head + i + 1}.Times(size))
			})
		}
		return []op.Linear{half(0), k, v, half(1)}
	}
	all := []op.Linear{outputs(g.linear(module+".q_proj", a.Heads*size, hidden), mine.Times(size)), k, v}
	if a.Gate == HeadGate {
		all = append(all, outputs(g.linear(module+".g_proj", a.Heads, hidden), mine))
	}
	return all
}

func (a Attention) norm(g *Graph, module string, r *op.Rotate, mine, kv op.Range) {
	size, group := a.HeadSize, a.Heads/a.KVHeads
	if a.NormedValues {
		r.ValueNorm = op.Norm{Weight: slices.Repeat([]float32{1}, size), Epsilon: a.Epsilon}
	}
	if a.Norms == EachHead {
		r.QueryNorm, r.KeyNorm = g.norm(module+".q_norm", size, a.Epsilon), g.norm(module+".k_norm", size, a.Epsilon)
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
