package nn

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"

	"exoc/engine/op"
)

// LatentAttention caches one latent and one small key for all heads. Each head's key matrix is folded into its query, and its
// value matrix follows the attention. It splits by heads. Every rank has the whole cache, unless its stage deals that out,
// and then each attends with all heads.
type LatentAttention struct {
	Heads           int
	QueryRank, Rank int // the first is 0 for queries straight from the input
	// A query has Plain channels and then Turned ones.
	Plain, Turned, ValueSize int
	Rope                     RopeConfig
	Epsilon                  float32
	Indexer                  Indexer
}

// Relay implements Relayer.
func (a LatentAttention) Relay(int) (r Relay, makes bool) {
	if a.Indexer.Count > 0 {
		r = a.Indexer.picks(1)
	}
	return r, !a.Indexer.Shared
}

// Check implements Block.
func (a LatentAttention) Check(int) error {
	if !fits(a.Rank, op.StackUnit, op.MaxLatent) || !fits(a.Plain, op.StackUnit, op.MaxHeadSize) || !fits(a.ValueSize, op.StackUnit, op.MaxHeadSize) ||
		!fits(a.Turned, 8, op.MaxLatentRope) || cmp.Or(a.Rope.Partial, 1) != 1 {
		return fmt.Errorf("the config's kv_lora_rank, qk_nope_head_dim, v_head_dim and qk_rope_head_dim are %d, %d, %d and %d; "+
			"exoc takes multiples of %d up to %d, and for the last, all turned, of 8 up to %d", a.Rank, a.Plain, a.ValueSize, a.Turned, op.StackUnit, op.MaxLatent, op.MaxLatentRope)
	}
	if a.Indexer.Count > 0 && a.QueryRank == 0 {
		return errors.New("the config has an indexer, but no q_lora_rank for it to read")
	}
	_, err := a.Rope.Rope(a.Turned)
	return cmp.Or(err, a.Indexer.check(a.Turned))
}

// Apply implements Block.
func (a LatentAttention) Apply(g *Graph, layer string, x Tensor) Partial {
	module, hidden, size := layer+".self_attn", x.value.Width, a.Plain+a.Turned
	o := g.linear(module+".o_proj", hidden, a.Heads*a.ValueSize)
	shares, deal := g.shareHeads(a.Heads, a.ValueSize, o), g.deal(true)
	mine := shares[g.seat()]
	g.program.Latents = append(g.program.Latents, op.Latent{Heads: mine.Len(), Size: a.Rank, Rope: a.Turned, Deal: deal})
	cache := len(g.program.Latents) - 1
	eachHead := func(part, name string, in op.Value, rows, columns int) op.Value {
		stack := g.stack(module+part, mine, func(head int) op.Linear { return g.linear(module+part+"."+strconv.Itoa(head), rows, columns) })
		out := g.value(name, mine.Len()*rows, false)
		g.emit(op.HeadProduct{In: in, Heads: mine.Len(), Stack: stack.Weight, Out: out})
		return out
	}

	down := []projection{{"latent", []op.Linear{g.linear(module+".kv_a_proj_with_mqa", a.Rank+a.Turned, hidden)}}}
	if a.QueryRank > 0 {
		down = append(down, projection{"query latent", []op.Linear{g.linear(module+".q_a_proj", a.QueryRank, hidden)}})
	}
	n, indexes := a.Indexer, a.Indexer.Count > 0 && !a.Indexer.Shared
	if indexes {
		down = append(down, projection{"index key", []op.Linear{g.linear(module+".indexer.wk", n.Size, hidden)}}, n.weights(g, module, hidden))
	}
	latents := g.whole(x, false, down...)
	angles, picks, queryModule := g.anglesOf(a.Rope, a.Turned, 0), g.relayed(n.picks(1)), ".q_proj"
	if a.QueryRank > 0 {
		x, queryModule = g.RMSNorm(module+".q_a_layernorm", Tensor{value: latents[1]}, a.Epsilon), ".q_b_proj"
	}
	if indexes {
		key := n.turning(latents[2], g.norm(module+".indexer.k_norm", n.Size, a.Epsilon), angles, 0)
		key.Bias = g.Vector(module+".indexer.k_norm.bias", n.Size)
		picks = n.pickTokens(g, module, x, key, latents[3], angles, 0)
	}
	queries := g.multiply("qkv", x, outputs(g.linear(module+queryModule, a.Heads*size, x.value.Width), mine.Times(size)))
	absorbed := eachHead(".embed_q", "absorbed", queries, a.Rank, a.Plain)
	if deal.Ranks > 0 {
		g.program.Latents[cache].Heads = a.Heads
		absorbed, queries = a.allQueries(g, absorbed, queries, shares)
	}
	g.emit(op.RotateLatent{
		In: latents[0], Queries: queries, Angles: angles, Norm: g.norm(module+".kv_a_layernorm", a.Rank, a.Epsilon), Cache: cache,
	})
	attend := op.AttendLatent{
		Absorbed: absorbed, Queries: queries, Scale: a.scale(), Cache: cache, Picks: picks,
		Out: g.value("attended", absorbed.Width, false), Masses: g.masses(deal, a.Heads),
	}
	g.emit(attend)
	values := eachHead(".unembed_out", "absorbed", g.merged(attend.Out, attend.Masses, shares), a.ValueSize, a.Rank)
	return g.mixed(values, g.inputs(o, mine.Times(a.ValueSize)))
}

// allQueries gives every rank each head's absorbed query, and the channels that are to be turned.
func (a LatentAttention) allQueries(g *Graph, absorbed, queries op.Value, shares []op.Range) (allAbsorbed, allTurned op.Value) {
	allAbsorbed, allTurned = g.value("all absorbed", a.Heads*a.Rank, false), g.value("all turned", a.Heads*a.Turned, false)
	own := []op.Piece{allColumns(absorbed)}
	for end := a.Plain + a.Turned; end <= queries.Width; end += a.Plain + a.Turned {
		own = append(own, op.Piece{Value: queries, Columns: op.Range{Start: end - a.Turned, End: end}})
	}
	g.trade(func(seat int) (sends, receives []op.Piece) {
		return own, []op.Piece{{Value: allAbsorbed, Columns: shares[seat].Times(a.Rank)}, {Value: allTurned, Columns: shares[seat].Times(a.Turned)}}
	})
	return allAbsorbed, allTurned
}

func (a LatentAttention) scale() float32 {
	scale := 1 / math.Sqrt(float64(a.Plain+a.Turned))
	if a.Rope.Kind() != "default" {
		scale *= math.Pow(a.Rope.mScale(a.Rope.MScaleAll), 2)
	}
	return float32(scale)
}
