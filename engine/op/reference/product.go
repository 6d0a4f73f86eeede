package reference

import (
	"math"
	"slices"

	"exoc/engine/op"
)

func (r *runner) embed(o op.Embed) {
	for i, row := range r.rows {
		clear(r.row(o.Out, i))
		if token := int(row.Token); o.Table.Rows.Contains(token) {
			copy(r.row(o.Out, i), part(r.weights[o.Table], token-o.Table.Rows.Start, o.Out.Width))
		}
	}
}

func (r *runner) product(o op.Product) {
	for i := range r.step.RowsOf(o.In) {
		x, out := normalized(r.row(o.In, i), o.Norm), r.row(o.Out, i)
		var results []float64
		for _, l := range o.Linears {
			results = append(results, r.multiply(l, 0, l.Weight.Rows.Len(), x)...)
		}
		finishProduct(o, out, results)
	}
}

func finishProduct(o op.Product, out []float32, results []float64) {
	for j := range out {
		switch o.Finish {
		case op.Gated:
			results[j] = Activate(o.Activation, results[j], results[len(out)+j])
		case op.Squared:
			results[j] = math.Pow(max(results[j], 0), 2)
		}
	}
	finish(out, results, o.Finish)
}

// multiply applies one of a stack of matrices that have so many rows each.
func (r *runner) multiply(l op.Linear, matrix, rows int, x []float64) []float64 {
	if r.RoundsInputs && l.Weight.Matrix.Format().Integral() {
		x = slices.Clone(x)
		for group := range slices.Chunk(x, op.ActivationGroup) {
			step := op.GroupScale(group)
			for i := range group {
				group[i] = math.Round(group[i]/step) * step
			}
		}
	}
	results := make([]float64, rows)
	for j := range results {
		if results[j] = dot(x, part(r.weights[l.Weight], matrix*rows+j, len(x))); l.Bias != nil {
			results[j] += float64(l.Bias[matrix*rows+j])
		}
	}
	return results
}

func finish(out []float32, results []float64, how op.Finish) {
	for j := range out {
		if how == op.Add {
			results[j] += float64(out[j])
		}
		out[j] = float32(results[j])
	}
}

// Activate joins a gate and an up projection.
func Activate(a op.Activation, gate, up float64) float64 {
	a = a.Filled()
	g, limit := min(gate, float64(a.GateLimit)), float64(a.UpLimit)
	return min(g*sigmoid(g*(float64(a.Slope)+float64(a.Cubic)*g*g)), float64(a.Ceiling)) * (min(max(up, -limit), limit) + float64(a.UpBias))
}

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

func (r *runner) normalize(o op.Normalize) {
	for i := range r.step.RowsOf(o.In) {
		out := r.row(o.Out, i)
		for j, x := range normalized(r.row(o.In, i), o.Norm) {
			if o.Finish == op.Add {
				x += float64(out[j])
			}
			out[j] = float32(x * float64(o.Scale))
		}
	}
}

func (r *runner) limit(o op.Cap) {
	all := r.all(o.Value)
	for i, x := range all {
		all[i] = float32(float64(o.Limit)*math.Tanh(float64(x)/float64(o.Limit))) + 0*x
	}
}

func widened(x []float32) []float64 { return normalized(x, op.Norm{}) }

func normalized(x []float32, n op.Norm) []float64 {
	y := make([]float64, len(x))
	for i := range x {
		y[i] = float64(x[i])
	}
	return normalizedBy(y, n, dot(y, x)/float64(len(x)))
}

func normalizedBy(y []float64, n op.Norm, meanSquare float64) []float64 {
	rms := math.Sqrt(meanSquare + float64(n.Epsilon))
	for i, weight := range n.Weight {
		y[i] *= float64(weight) / rms
	}
	return y
}

func dot(a []float64, b []float32) (sum float64) {
	for i := range a {
		sum += a[i] * float64(b[i])
	}
	return sum
}
