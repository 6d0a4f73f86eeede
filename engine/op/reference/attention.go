package reference

import (
	"math"
	"math/bits"
	"slices"

	"exoc/engine/op"
)

func (r *runner) angles(o op.Angles) {
	for i, row := range r.rows {
		out := r.row(o.Out, i)
		for j, frequency := range o.Frequencies {
			// Models are trained with the angle rounded to float32.
			sin, cos := math.Sincos(float64(float32(float32(max(int(row.Position)-o.Lag, 0)) * frequency)))
			out[j], out[len(o.Frequencies)+j] = float32(float64(o.Gain)*cos), float32(float64(o.Gain)*sin)
		}
	}
}

// cached returns the key and value of one KV head, at a position of a row's sequence.
func (r *runner) cached(cache int, row op.Row, position, head int) (key, value []float32) {
	h := r.program.Caches[cache]
	all := part(r.caches[cache], r.slotIn(h, row, position), 2*h.KV()*h.Size)
	return part(all, head, h.Size), part(all, h.KV()+head, h.Size)
}

func (r *runner) squares(o op.Squares) {
	for i := range r.rows {
		for j, columns := range o.Columns {
			x := r.row(o.In, i)[columns.Start:columns.End]
			r.row(o.Out, i)[j] = float32(dot(widened(x), x) * float64(o.Factors[j]))
		}
	}
}

func (r *runner) rotate(o op.Rotate) {
	h := r.program.Caches[o.Cache]
	queries := h.Queries
	if o.NoQueries {
		queries = 0
	}
	for i, row := range r.rows {
		qkv, angles, scale := r.row(o.QKV, i), r.row(o.Angles, i), float64(o.Scale)
		if o.Growth != 0 {
			scale *= 1 + float64(o.Growth)*math.Log(float64(1+int(row.Position)/o.GrowthPeriod))
		}
		normed := func(x []float32, n op.Norm, kind, head int) []float64 {
			if o.MeanSquares.Width == 0 {
				return normalized(x, n)
			}
			n.Weight = part(n.Weight, head, h.Size)
			return normalizedBy(widened(x), n, float64(r.row(o.MeanSquares, i)[kind]))
		}
		for head := range queries {
			query := part(qkv, head, h.Size)
			for j, x := range r.mixed(turned(normed(query, o.QueryNorm, 0, head), angles, o.Neighbours), false) {
				query[j] = float32(x * scale)
			}
		}
		for head := 0; head < h.KV() && !o.NoKeys && h.Deal.Keeps(int(row.Position)); head++ {
			key, value := r.cached(o.Cache, row, int(row.Position), head)
			for j, x := range r.mixed(turned(normed(part(qkv, queries+head, h.Size), o.KeyNorm, 1, head), angles, o.Neighbours), true) {
				key[j] = float32(x)
			}
			finish(value, normalized(part(qkv, queries+h.KV()+head, h.Size), o.ValueNorm), op.Store)
			round(r.limits.KV, key)
			round(r.limits.KV, value)
		}
	}
}

func turned(x []float64, angles []float32, neighbours bool) []float64 {
	pairs := len(angles) / 2
	for i := range pairs {
		a, b, cos, sin := i, pairs+i, float64(angles[i]), float64(angles[pairs+i])
		if neighbours {
			a, b = 2*i, 2*i+1
		}
		x[a], x[b] = x[a]*cos-x[b]*sin, x[b]*cos+x[a]*sin
	}
	return x
}

// mixed returns a query or a key as a Q8 cache wants it, and for other caches as it is.
func (r *runner) mixed(x []float64, key bool) []float64 {
	if r.limits.KV != op.Q8 {
		return x
	}
	if key {
		return hadamard(x, 1/float64(len(x)&-len(x)))
	}
	return hadamard(x, 1)
}

func hadamard(x []float64, factor float64) []float64 {
	n, y := len(x)&-len(x), make([]float64, len(x))
	for i := range y {
		for j := range n {
			y[i] += factor * x[i/n*n+j] * float64(1-bits.OnesCount(uint(i&j))%2*2)
		}
	}
	return y
}

// round makes a key or a value what the cache keeps of it. Finite numbers stay finite, and others spoil them all.
func round(kv op.Float, head []float32) {
	const largestF16, leastPeak = 65504, 0x1p-100
	var peak float32
	for _, x := range head {
		peak = max(peak, x, -x)
	}
	for i, x := range head {
		x, top := min(max(x, -largestF16), largestF16), min(peak, largestF16)
		switch {
		case !(peak <= math.MaxFloat32):
			head[i] = float32(math.NaN())
		case kv == op.F16:
			head[i] = op.FromF16(op.ToF16(x))
		case kv == op.Q8:
			head[i] = float32(math.RoundToEven(float64(float32(x*(127/max(top, leastPeak)))))) * (top / 127)
		}
	}
}

func (r *runner) attend(o op.Attend) {
	h := r.program.Caches[o.Cache]
	for i, row := range r.rows {
		end := int(row.Position) + 1
		if o.Ahead {
			end = int(row.End)
		}
		for head := range h.Queries {
			query := widened(part(r.row(o.QKV, i), head, h.Size))
			var scores []float64
			var values [][]float32
			kv := (head + h.Phase) / h.Group
			for _, p := range picked(seen(h, row, end), part(r.row(o.Picks, i), kv, o.Picks.Width/h.KV()), o.Block) {
				key, value := r.cached(o.Cache, row, p, kv)
				scores, values = append(scores, dot(query, key)), append(values, value)
				if terms := len(o.Nudges) / h.Queries; terms > 0 {
					scores[len(scores)-1] += float64(o.Nudges[head*terms+min(max(terms/2+p-int(row.Position), 0), terms-1)])
				}
			}
			if o.Sinks != nil {
				scores = append(scores, float64(o.Sinks[head]))
			}
			r.noteMass(o.Masses, i, head, scores)
			sums, gates := weighed(scores, values, h.Size), part(r.row(o.QKV, i)[o.QKV.Width-h.Queries*h.Gates:], head, h.Gates)
			for j := 0; j < h.Size && h.Gates > 0; j++ {
				sums[j] *= sigmoid(float64(gates[j%h.Gates]))
			}
			finish(part(r.row(o.Out, i), head, h.Size), sums, op.Store)
		}
	}
}

func (r *runner) noteMass(masses op.Value, row, head int, scores []float64) {
	if masses.Width > 0 {
		r.row(masses, row)[head] = float32(logSumExp(scores))
	}
}

func (r *runner) merge(o op.Merge) {
	for i := range r.rows {
		for head := range o.Heads() {
			size, masses, outputs := o.Out.Width/o.Heads(), make([]float64, o.Parts), make([][]float32, o.Parts)
			for p := range o.Parts {
				masses[p], outputs[p] = float64(r.row(o.Masses, i)[p*o.Heads()+head]), part(r.row(o.In, i), p*o.Heads()+head, size)
			}
			finish(part(r.row(o.Out, i), head, size), weighed(masses, outputs, size), op.Store)
		}
	}
}

// weighed sums values by the softmax of scores. Scores beyond the values weigh nothing.
func weighed(scores []float64, values [][]float32, size int) []float64 {
	sums, normalizer := make([]float64, size), logSumExp(scores)
	for p, value := range values {
		weight := math.Exp(scores[p] - normalizer)
		for j, x := range value {
			sums[j] += weight * float64(x)
		}
	}
	return sums
}

func logSumExp(scores []float64) float64 {
	peak, mass := slices.Max(append(scores, -math.MaxFloat64)), 0.0
	for _, score := range scores {
		mass += math.Exp(score - peak)
	}
	return peak + math.Log(mass)
}
