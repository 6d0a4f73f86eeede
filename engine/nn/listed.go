package nn

import (
	"fmt"
	"slices"

	"exoc/engine/op"
	"exoc/engine/weights"
)

// listed returns the experts that a module's table lists for each row's token.
func (e Experts) listed(g *Graph, module string, drawn bool) op.Value {
	table, given := g.matrix(module, e.Listed, e.Chosen), g.value("listed", e.Chosen, false)
	if g.Has(module + ".weight") { // made-up weights list nothing
		table = expertLists{table, module, e.Count}
	}
	g.emit(op.Embed{Table: op.Whole(table), Out: given})
	if drawn {
		return g.drawn("listed", given)
	}
	return given
}

// expertLists checks, as it is read, that each row names different experts. A Route would choose others without a word.
type expertLists struct {
	op.Matrix
	module  string
	experts int
}

func (m expertLists) Read(dst *op.Slab, row, column int) error {
	if err := m.Matrix.Read(dst, row, column); err != nil {
		return err
	}
	list := make([]float32, dst.Columns)
	for i := range dst.Rows {
		for j := range list {
			if list[j] = dst.At(i, j); list[j] != float32(int(list[j])) || list[j] < 0 || int(list[j]) >= m.experts || slices.Contains(list[:j], list[j]) {
				return fmt.Errorf("%s gives token %d the experts %v, which are not different ones of the %d: %w", m.module, row+i, list[:j+1], m.experts, weights.ErrDamaged)
			}
		}
	}
	return nil
}
