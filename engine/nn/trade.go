package nn

import (
	"fmt"
	"slices"

	"exoc/engine/op"
)

// trade records an exchange of the pieces that go to each rank of the stage, and that come from it.
func (g *Graph) trade(with func(seat int) (sends, receives []op.Piece)) {
	t := op.Trade{Ranks: g.ranks()}
	for seat := range t.Ranks.Len() {
		sends, receives := with(seat)
		t.Sends, t.Receives = append(t.Sends, sends), append(t.Receives, receives)
	}
	g.emit(t)
}

func allColumns(v op.Value) op.Piece { return op.Piece{Value: v, Columns: op.Range{End: v.Width}} }

// projection is matrices whose results lie side by side, in the buffer of a name.
type projection struct {
	name    string
	linears []op.Linear
}

// whole records projections that every rank needs all of. Each computes its share of their rows and they trade those, unless
// the matrices are small enough to repeat. alike demands the same bits everywhere, even from ranks that round differently.
func (g *Graph) whole(x Tensor, alike bool, projections ...projection) (results []op.Value) {
	var bytes int64
	for _, p := range projections {
		for _, l := range p.linears {
			bytes += l.Weight.Bytes()
		}
	}
	if g.ranks().Len() == 1 || bytes <= g.plan[g.stage].Repeat && !alike {
		for _, p := range projections {
			results = append(results, g.multiply(p.name, x, p.linears...))
		}
		return results
	}
	var own []op.Linear
	pieces := make([][]op.Piece, g.ranks().Len())
	for _, p := range projections {
		result, first := g.value(p.name, widthOf(p.linears), x.value.Drawn), 0
		for _, l := range p.linears {
			shares := g.shares(l.Weight.Rows.Len(), op.StackUnit)
			for seat, rows := range shares {
				pieces[seat] = append(pieces[seat], op.Piece{Value: result, Columns: rows.Plus(first)})
			}
			own, first = append(own, outputs(l, shares[g.seat()])), first+l.Weight.Rows.Len()
		}
		results = append(results, result)
	}
	var share []op.Piece
	for some := range slices.Chunk(own, op.MaxLinears) {
		share = append(share, allColumns(g.multiply(fmt.Sprint("share ", len(share)), x, some...)))
	}
	g.trade(func(seat int) (sends, receives []op.Piece) { return share, pieces[seat] })
	return results
}

// deal returns this rank's part of the context, for a cache that would otherwise be repeated or not.
func (g *Graph) deal(repeated bool) op.Deal {
	if !repeated || !g.plan[g.stage].Context || g.ranks().Len() == 1 {
		return op.Deal{}
	}
	return op.Deal{Ranks: g.ranks().Len(), Turn: g.seat()}
}

// masses returns what op.Attend needs of that name.
func (g *Graph) masses(deal op.Deal, heads int) op.Value {
	if deal.Ranks == 0 {
		return op.Value{}
	}
	return g.value("masses", heads, false)
}

// merged returns the attention of this rank's share of the heads to the whole context.
func (g *Graph) merged(attended, masses op.Value, shares []op.Range) op.Value {
	if masses.Width == 0 {
		return attended
	}
	heads, size, parts := shares[g.seat()].Len(), attended.Width/masses.Width, len(shares)
	merge := op.Merge{
		In: g.value("parts", parts*heads*size, false), Masses: g.value("masses of parts", parts*heads, false),
		Parts: parts, Out: g.value("merged", heads*size, false),
	}
	g.trade(func(seat int) (sends, receives []op.Piece) {
		part := op.Range{Start: seat, End: seat + 1}.Times(heads)
		return []op.Piece{{Value: attended, Columns: shares[seat].Times(size)}, {Value: masses, Columns: shares[seat]}},
			[]op.Piece{{Value: merge.In, Columns: part.Times(size)}, {Value: merge.Masses, Columns: part}}
	})
	g.emit(merge)
	return merge.Out
}
