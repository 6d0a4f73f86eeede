package nn

import (
	"fmt"
	"math"

	"exoc/engine/op"
)

// CompressedAttention has one vector for each position, which all heads read as key and as value. A row sees a window of those, and
// one pooled from each run of Ratio positions before it. It splits by the groups of its output projection. Every rank has the whole
// cache, unless its stage deals out the pooled ones.
type CompressedAttention struct {
	Heads, Size, QueryRank int
	Groups, GroupRank      int
	Window, Ratio          int // the latter is 0 for the window alone
	// With an Indexer, which picks among the pools, these also take in the run before their own.
	Indexer Indexer
	Rope    RopeConfig // of a head's last channels
	Epsilon float32
}

// Check implements Block.
func (a CompressedAttention) Check(int) error {
	rope, err := a.Rope.Rope(a.Size)
	if err != nil {
		return err
	}
	switch turned := 2 * len(rope.Frequencies); {
	case a.Size > op.MaxLatent || a.Size%op.StackUnit != 0 || turned%8 != 0 || turned > op.MaxLatentRope:
		return fmt.Errorf("the config's heads have %d channels, and turn %d; exoc takes multiples of %d up to %d, and of 8 up to %d",
			a.Size, turned, op.StackUnit, op.MaxLatent, op.MaxLatentRope)
	case a.Groups < 1 || a.Heads%a.Groups != 0 || a.GroupRank < 1 || a.GroupRank%op.StackUnit != 0 || a.QueryRank < 1:
		return fmt.Errorf("the config's %d heads cannot come from a q_lora_rank of %d and go to %d o_groups of rank %d, which must be a multiple of %d",
			a.Heads, a.QueryRank, a.Groups, a.GroupRank, op.StackUnit)
	case a.Window < 1 || a.Ratio != 0 && !powerOfTwo(a.Ratio, op.MaxRatio):
		return fmt.Errorf("the config has a window of %d, and compresses by %d; exoc needs a window, and takes powers of two up to %d", a.Window, a.Ratio, op.MaxRatio)
	default:
		return a.Indexer.check(turned)
	}
}

// Apply implements Block.
func (a CompressedAttention) Apply(g *Graph, layer string, x Tensor) Partial {
	module, hidden, each := layer+".self_attn", x.value.Width, a.Heads/a.Groups
	o := g.linear(module+".o_b_proj", hidden, a.Groups*a.GroupRank)
	shares := g.shareHeads(a.Groups, a.GroupRank, o)
	groups, deal, angles := shares[g.seat()], g.deal(a.Ratio > 0), g.anglesOf(a.Rope, a.Size, 0)
	for i := range shares {
		shares[i] = shares[i].Times(each)
	}
	turning := func(v op.Value, norm op.Norm) op.Turn {
		return op.Turn{Value: v, Size: a.Size, Norm: norm, Angles: angles, First: a.Size - angles.Width, Neighbours: true}
	}

	down := []projection{
		{"query latent", []op.Linear{g.linear(module+".q_a_proj", a.QueryRank, hidden)}}, {"latent", []op.Linear{g.linear(module+".kv_proj", a.Size, hidden)}},
	}
	pools := a.compressor(module+".compressor", a.Size)
	keys := a.compressor(module+".indexer", a.Indexer.Size)
	if a.Ratio > 0 {
		down = append(down, pools.inputs(g, "to pool", hidden))
	}
	if a.Indexer.Count > 0 {
		down = append(down, keys.inputs(g, "index key", hidden), a.Indexer.weights(g, module, hidden))
	}
	projected := g.whole(x, false, down...)
	queryLatent := g.RMSNorm(module+".q_a_norm", Tensor{value: projected[0]}, a.Epsilon)

	attend := op.AttendLatent{Scale: float32(1 / math.Sqrt(float64(a.Size))), Masses: g.masses(deal, a.Heads)}
	if a.Indexer.Count > 0 {
		key := keys.pool(g, projected[3])
		key.Mixed = true
		attend.Picks = a.Indexer.pickTokens(g, module, queryLatent, key, projected[4], angles, a.Ratio)
	}
	mine := shares[g.seat()]
	attend.Absorbed = g.multiply("qkv", queryLatent, outputs(g.linear(module+".q_b_proj", a.Heads*a.Size, a.QueryRank), mine.Times(a.Size)))
	g.emit(turning(attend.Absorbed, plainNorm(a.Size, a.Epsilon)))
	if deal.Ranks > 0 {
		own, every := allColumns(attend.Absorbed), g.value("all absorbed", a.Heads*a.Size, false)
		g.trade(func(seat int) (sends, receives []op.Piece) {
			return []op.Piece{own}, []op.Piece{{Value: every, Columns: shares[seat].Times(a.Size)}}
		})
		attend.Absorbed, mine = every, op.Range{End: a.Heads}
	}

	keep := func(turn op.Turn, window int, deal op.Deal) {
		attend.Cache = len(g.program.Latents)
		g.program.Latents = append(g.program.Latents, op.Latent{Heads: mine.Len(), Size: a.Size, Window: window, Deal: deal})
		g.emit(turn, op.KeepLatent{In: turn.Value, Cache: attend.Cache})
	}
	keep(turning(projected[1], g.norm(module+".kv_norm", a.Size, a.Epsilon)), a.Window, op.Deal{})
	deal.Ratio = a.Ratio
	if a.Ratio > 0 {
		keep(pools.pool(g, projected[2]), 0, deal)
	}
	if deal.Turn == 0 {
		attend.Near, attend.Sinks = a.Ratio > 0, elements(g.Vector(module+".sinks", a.Heads), mine)
	}
	attend.Out = g.value("attended", attend.Absorbed.Width, false)
	g.emit(attend)

	back := turning(g.merged(attend.Out, attend.Masses, shares), op.Norm{}) // since the values were turned too
	back.Back = true
	grouped := op.HeadProduct{
		In: back.Value, Heads: groups.Len(), Out: g.value("absorbed", groups.Len()*a.GroupRank, false),
		Stack: a.groupMatrices(g, module+".o_a_proj", groups).Weight,
	}
	g.emit(back, grouped)
	return g.mixed(grouped.Out, g.inputs(o, groups.Times(a.GroupRank)))
}

// groupMatrices returns those of some groups, one below the other. Some of MLX's files have a module for each.
func (a CompressedAttention) groupMatrices(g *Graph, module string, groups op.Range) op.Linear {
	width := a.Heads / a.Groups * a.Size
	if !g.Has(module + ".0.weight") {
		return outputs(g.linear(module, a.Groups*a.GroupRank, width), groups.Times(a.GroupRank))
	}
	return g.stack(module, groups, func(i int) op.Linear { return g.linear(fmt.Sprint(module, ".", i), a.GroupRank, width) })
}

// compressor pools runs of positions into vectors, for the attention or for its indexer.
type compressor struct {
	op.Pooling
	module string
	of     CompressedAttention
}

func (a CompressedAttention) compressor(module string, size int) compressor {
	return compressor{op.Pooling{Size: size, Ratio: a.Ratio, Overlap: a.Indexer.Count > 0}, module, a}
}

func (c compressor) inputs(g *Graph, name string, hidden int) projection {
	return projection{name, []op.Linear{g.linear(c.module+".kv_proj", c.Width()/2, hidden), g.linear(c.module+".gate_proj", c.Width()/2, hidden)}}
}

// pool records the pooling, and returns the op that readies its result. That stands at the first position of its run.
func (c compressor) pool(g *Graph, in op.Value) op.Turn {
	pooled, angles := g.value("pooled", c.Size, false), g.anglesOf(c.of.Rope, c.of.Size, c.Ratio-1)
	g.emit(op.Pool{In: in, Biases: g.Vector(c.module+".position_bias", c.Ratio*c.Width()/2), Cache: len(g.program.Pools), Out: pooled})
	g.program.Pools = append(g.program.Pools, c.Pooling)
	return op.Turn{
		Value: pooled, Size: c.Size, Norm: g.norm(c.module+".kv_norm", c.Size, c.of.Epsilon), Angles: angles, First: c.Size - angles.Width, Neighbours: true,
	}
}
