package reference

import (
	"math"
	"slices"

	"exoc/engine/op"
)

func (r *runner) blend(o op.Blend) {
	epsilon := float64(o.Epsilon)
	for i := range r.step.RowsOf(o.In) {
		x, sums := widened(r.row(o.Logits, i)), make([]float64, o.Out.Width)
		for j := range x {
			x[j] = x[j]*float64(o.Gains[j]) + float64(o.Biases[j])
		}
		for j, v := range r.row(o.In, i) {
			sums[j%len(sums)] += (sigmoid(x[j/len(sums)]) + epsilon) * float64(v)
		}
		if finish(r.row(o.Out, i), sums, op.Store); o.Mixes.Width == 0 {
			continue
		}
		weights, matrix := x[op.Streams:][:op.Streams], x[2*op.Streams:]
		for j := range weights {
			weights[j] = 2 * sigmoid(weights[j])
		}
		for row := range slices.Chunk(matrix, op.Streams) {
			normalizer := logSumExp(slices.Clip(row))
			for j := range row {
				row[j] = math.Exp(row[j]-normalizer) + epsilon
			}
		}
		for pass := range 2*o.Rounds - 1 {
			line := func(j int) int { return [...]int{j % op.Streams, j / op.Streams}[pass%2] }
			var totals [op.Streams]float64
			for j, v := range matrix {
				totals[line(j)] += v
			}
			for j := range matrix {
				matrix[j] /= totals[line(j)] + epsilon
			}
		}
		finish(r.row(o.Mixes, i), x[op.Streams:], op.Store)
	}
}

func (r *runner) spread(o op.Spread) {
	for i := range r.step.RowsOf(o.In) {
		in, mixes, out := r.row(o.In, i), widened(r.row(o.Mixes, i)), r.row(o.Out, i)
		sums := widened(slices.Repeat(in, op.Streams))
		for j := 0; j < len(sums) && len(mixes) > 0; j++ {
			stream, channel := j/len(in), j%len(in)
			sums[j] *= mixes[stream]
			for from := range op.Streams {
				sums[j] += mixes[(1+from)*op.Streams+stream] * float64(out[from*len(in)+channel])
			}
		}
		finish(out, sums, op.Store)
	}
}
