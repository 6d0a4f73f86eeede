package nn

import (
	"fmt"

	"exoc/engine/op"
)

// Indexer has each row pick the Count positions that its attention reads, by one small key for each. The zero value picks all.
type Indexer struct {
	Heads, Size, Count int
	// Neighbours says how RoPE pairs its channels, as in op.Turn.
	Neighbours bool
	// Shared takes the picks of the last layer that has its own.
	Shared bool
	// Block, if not 0, has each head pick blocks of so many positions, for one KV head. The Recent last are always among them.
	Block, Recent int
}

func (n Indexer) check(turned int) error {
	switch {
	case n == Indexer{}:
	case n.Heads < 1 || n.Heads > op.MaxIndexHeads || n.Size < turned || n.Size > op.MaxIndexSize || n.Size%op.StackUnit != 0 || turned%8 != 0:
		return fmt.Errorf("the config's indexer has %d heads of %d, and turns %d channels; exoc takes up to %d heads, of a multiple of %d up to %d, and turns a multiple of 8",
			n.Heads, n.Size, turned, op.MaxIndexHeads, op.StackUnit, op.MaxIndexSize)
	case n.Count < 1 || n.Count > op.MaxPicks || n.Recent < 0 || n.Recent > n.Count:
		return fmt.Errorf("the config's indexer picks %d, of which %d are recent; exoc takes 1 to %d", n.Count, n.Recent, op.MaxPicks)
	case n.Block != 0 && !powerOfTwo(n.Block, op.MaxBlock):
		return fmt.Errorf("the config's indexer picks blocks of %d; exoc takes powers of two up to %d", n.Block, op.MaxBlock)
	}
	return nil
}

func (n Indexer) picks(lists int) Relay { return Relay{"picks", lists * n.Count} }

// weights is the projection that weighs its heads.
func (n Indexer) weights(g *Graph, module string, hidden int) projection {
	return projection{"index weights", []op.Linear{g.linear(module+".indexer.weights_proj", n.Heads, hidden)}}
}

// turning readies a query or a key. Mixing both changes no rank, and spreads the large channels for 8 bits.
func (n Indexer) turning(v op.Value, norm op.Norm, angles op.Value, first int) op.Turn {
	return op.Turn{Value: v, Size: n.Size, Norm: norm, Angles: angles, First: first, Neighbours: n.Neighbours, Mixed: true}
}

// pickTokens makes one list for all of a latent's heads. Every rank needs it, and ranks that round differently would each come to their
// own, so those always deal the keys out.
func (n Indexer) pickTokens(g *Graph, module string, queryLatent Tensor, key op.Turn, weights, angles op.Value, ratio int) op.Value {
	queries := g.whole(queryLatent, false, projection{"index queries", []op.Linear{g.linear(module+".indexer.wq_b", n.Heads*n.Size, queryLatent.value.Width)}})[0]
	deal := g.deal(true)
	if g.plan[g.stage].Unlike && g.ranks().Len() > 1 {
		deal = op.Deal{Ranks: g.ranks().Len(), Turn: g.seat()}
	}
	deal.Ratio = ratio
	return n.pick(g, n.turning(queries, op.Norm{}, angles, key.First), key, weights, deal)
}

// pickBlocks makes a list for each of some KV heads.
func (n Indexer) pickBlocks(g *Graph, module string, x Tensor, kv op.Range, deal op.Deal, angles op.Value, epsilon float32) op.Value {
	module += ".indexer"
	key := projection{"index key", []op.Linear{g.linear(module+".k_proj", n.Size, x.value.Width)}}
	own := outputs(g.linear(module+".q_proj", n.Heads*n.Size, x.value.Width), kv.Times(n.Size))
	var both []op.Value
	if deal.Ranks > 0 {
		both = g.whole(x, false, key, projection{"index queries", []op.Linear{own}})
	} else {
		both = append(g.whole(x, false, key), g.multiply("index queries", x, own))
	}
	queries := n.turning(both[1], g.norm(module+".q_norm", n.Size, epsilon), angles, 0)
	keys := n.turning(both[0], g.norm(module+".k_norm", n.Size, epsilon), angles, 0)
	if kv.Len() == 0 {
		return op.Value{}
	}
	return n.pick(g, queries, keys, op.Value{}, deal)
}

// pick caches the key and picks. Where keys are dealt, each rank picks among its own, and all pick again among those.
func (n Indexer) pick(g *Graph, queries, key op.Turn, weights op.Value, deal op.Deal) op.Value {
	index := op.Index{Size: n.Size, Deal: deal}
	pick := op.Pick{Queries: queries.Value, Weights: weights, Cache: len(g.program.Indexes), Block: n.Block, Recent: n.Recent}
	picks := g.relayed(n.picks(pick.Lists(index)))
	pick.Out = picks
	if deal.Ranks > 0 {
		pick.Out, pick.Scores = g.value("own picks", picks.Width, false), g.value("own scores", picks.Width, false)
	}
	g.program.Indexes = append(g.program.Indexes, index)
	g.emit(queries, key, op.KeepIndex{In: key.Value, Cache: pick.Cache}, pick)
	if deal.Ranks == 0 {
		return picks
	}
	repick := op.Repick{
		In: g.value("all picks", deal.Ranks*picks.Width, false), Scores: g.value("all scores", deal.Ranks*picks.Width, false),
		Parts: deal.Ranks, Lists: pick.Lists(index), Out: picks,
	}
	g.trade(func(seat int) (sends, receives []op.Piece) {
		part := op.Range{Start: seat, End: seat + 1}.Times(picks.Width)
		return []op.Piece{allColumns(pick.Out), allColumns(pick.Scores)}, []op.Piece{{Value: repick.In, Columns: part}, {Value: repick.Scores, Columns: part}}
	})
	g.emit(repick)
	return picks
}
