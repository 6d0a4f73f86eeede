package reference

import (
	"cmp"
	"math"
	"slices"

	"exoc/engine/op"
)

func (r *runner) route(o op.Route) {
	for i := range r.step.RowsOf(o.Logits) {
		logits, out := widened(r.row(o.Logits, i)), r.row(o.Out, i)
		damaged := slices.ContainsFunc(logits, func(x float64) bool { return !(math.Abs(x) <= math.MaxFloat32) })
		scores, merits := scored(o, logits)
		if damaged || o.Given.Width > 0 {
			clear(merits)
		}
		for expert := range merits {
			if !damaged && slices.Contains(r.row(o.Given, i), float32(expert)) {
				merits[expert] = 1
			}
		}
		chosen, total := bestFirst(merits)[:len(out)/2], 1e-20
		for _, expert := range chosen {
			total += scores[expert]
		}
		if damaged {
			total = math.NaN()
		} else if !o.Renormalize {
			total = 1
		}
		for j, expert := range chosen {
			out[j], out[len(chosen)+j] = float32(expert), float32(scores[expert]/total*float64(o.Gains[expert]))
		}
	}
}

// scored returns the experts' scores, and what they rank by.
func scored(o op.Route, logits []float64) (scores, merits []float64) {
	normalizer := logSumExp(logits)
	for e, logit := range logits {
		score, merit := math.Exp(logit-normalizer), logit
		if root := math.Sqrt(softplus(logit)); o.Rooted {
			score, merit = root, root
		} else if o.Sigmoid {
			score, merit = sigmoid(logit), sigmoid(logit)
		}
		if o.Bias != nil {
			merit += float64(o.Bias[e])
		}
		scores, merits = append(scores, score), append(merits, merit)
	}
	if o.Groups == 0 {
		return scores, merits
	}
	groups := slices.Collect(slices.Chunk(merits, len(merits)/o.Groups))
	var pairs []float64
	for _, group := range groups {
		order := bestFirst(group)
		pairs = append(pairs, group[order[0]]+group[order[1]])
	}
	for _, dropped := range bestFirst(pairs)[o.KeptGroups:] {
		for e := range groups[dropped] {
			groups[dropped][e] = math.Inf(-1)
		}
	}
	return scores, merits
}

func bestFirst(merits []float64) (order []int) {
	for i := range merits {
		order = append(order, i)
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(merits[b], merits[a]) })
	return order
}

// eachChoice visits those of a row's choices that this rank has, with their places in its stacks.
func (r *runner) eachChoice(o op.Routing, row int, visit func(choice, matrix int, weight float64)) {
	routes := r.row(o.Routes, row)
	for choice, expert := range routes[:o.Chosen()] {
		if o.Own.Contains(int(expert)) {
			visit(choice, int(expert)-o.Own.Start, float64(routes[o.Chosen()+choice]))
		}
	}
}

func (r *runner) expertsIn(o op.ExpertsIn) {
	inner := o.Out.Width / o.Chosen()
	for i := range r.step.RowsOf(o.In) {
		x := normalized(r.row(o.In, i), o.Norm)
		r.eachChoice(o.Routing, i, func(choice, matrix int, _ float64) {
			var results []float64
			for _, l := range o.Product().Linears {
				results = append(results, r.multiply(l, matrix, inner, x)...)
			}
			finishProduct(o.Product(), part(r.row(o.Out, i), choice, inner), results)
		})
	}
}

func (r *runner) expertsOut(o op.ExpertsOut) {
	for i := range r.step.RowsOf(o.In) {
		sums := make([]float64, o.Out.Width)
		r.eachChoice(o.Routing, i, func(choice, matrix int, weight float64) {
			for j, y := range r.multiply(o.Down, matrix, len(sums), widened(part(r.row(o.In, i), choice, o.In.Width/o.Chosen()))) {
				sums[j] += weight * y
			}
		})
		finish(r.row(o.Out, i), sums, o.Finish)
	}
}

func (r *runner) headProduct(o op.HeadProduct) {
	for i := range r.rows {
		for head := range o.Heads {
			x, out := part(r.row(o.In, i), head, o.In.Width/o.Heads), part(r.row(o.Out, i), head, o.Out.Width/o.Heads)
			finish(out, r.multiply(op.Linear{Weight: o.Stack}, head, len(out), widened(x[:o.Stack.Columns.Len()])), op.Store)
		}
	}
}
