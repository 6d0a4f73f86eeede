package nn

import (
	"fmt"
	"math"
	"slices"

	"exoc/engine/op"
)

// Plan is a pipeline of stages. Ranks are numbered through the stages in order, and rank 0 leads.
// One machine is the plan with one stage of one rank.
type Plan []Stage

// Stage is a run of layers that one or more ranks compute together.
type Stage struct {
	Layers op.Range
	// Shares has the relative size of each rank's part of the heads, MLP columns and vocabulary.
	Shares []float64
	// Unlike says that its ranks round differently, so that they cannot each choose experts for themselves.
	Unlike bool
	// Context has the layers whose caches would be repeated on its ranks deal them out by position.
	Context bool
	// Repeat is the most bytes of weights that every rank multiplies by for itself, to save an exchange.
	Repeat int64
	// Payload is what its sums and its output travel as: F32 or BF16.
	Payload op.Float
}

// TensorPlan has every rank take its share of each layer.
func TensorPlan(layers int, shares []float64) Plan {
	return Plan{{Layers: op.Range{End: layers}, Shares: shares}}
}

// PipelinePlan has every rank take its share of the layers.
func PipelinePlan(layers int, shares []float64) (plan Plan) {
	for rank := range shares {
		plan = append(plan, Stage{Layers: portion(layers, 1, shares, rank), Shares: []float64{1}})
	}
	return plan
}

// Ranks returns the ranks of a stage.
func (p Plan) Ranks(stage int) (r op.Range) {
	for _, s := range p[:stage+1] {
		r = op.Range{Start: r.End, End: r.End + len(s.Shares)}
	}
	return r
}

// Feeder returns which of a stage's ranks sends its output to a rank of the next.
func Feeder(stage op.Range, rank int) int { return stage.Start + (rank-stage.End)%stage.Len() }

// Tapper returns the rank that taps a layer's output, or with -1 the embedding.
func (p Plan) Tapper(layer int) int {
	return p.Ranks(max(slices.IndexFunc(p, func(s Stage) bool { return s.Layers.Contains(layer) }), 0)).Start
}

// Size returns the number of ranks.
func (p Plan) Size() int { return p.Ranks(len(p) - 1).End }

// Check returns an error unless the plan covers the layers in order, with sound shares.
func (p Plan) Check(layers int) error {
	next := 0
	for _, s := range p {
		if len(s.Shares) == 0 || slices.ContainsFunc(s.Shares, func(x float64) bool { return !(x > 0 && x < 1e100) }) {
			return fmt.Errorf("the shares %v are not all positive numbers", s.Shares)
		}
		if s.Layers.Start != next || !s.Layers.Within(layers) {
			return fmt.Errorf("a stage has layers %v, where layer %d of %d is next", s.Layers, next, layers)
		}
		next = s.Layers.End
	}
	if next != layers || len(p) == 0 {
		return fmt.Errorf("the plan covers %d of %d layers", next, layers)
	}
	return nil
}

// portion returns part i of n things, cut at the multiples of unit that come nearest to the shares.
// Nothing has to divide evenly, and a part may be empty.
func portion(n, unit int, shares []float64, i int) op.Range {
	border := func(i int) int {
		before, total := 0.0, 0.0
		for j, share := range shares {
			total += share
			if j < i {
				before = total
			}
		}
		return min(int(math.Round(before/total*float64(op.CeilDiv(n, unit))))*unit, n)
	}
	return op.Range{Start: border(i), End: border(i + 1)}
}
