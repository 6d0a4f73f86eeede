package reference

import (
	"math"
	"slices"

	"exoc/engine/op"
)

func (r *runner) angles(o op.Angles) {
	for i, row := range r.rows {
		out := r.row(o.Out, i)
		for j, frequency := range o.Frequencies {
			// Models are trained with the angle rounded to float32.
			sin, cos := math.Sincos(float64(float32(float32(row.Position) * frequency)))
			out[j], out[len(o.Frequencies)+j] = float32(float64(o.Gain)*cos), float32(float64(o.Gain)*sin)
		}
	}
}

// cached returns the key and value of one KV head, at a position of a row's sequence.
func (r *runner) cached(cache int, row op.Row, position, head int) (key, value []float32) {
	h := r.program.Caches[cache]
	all := part(r.caches[cache], r.slot(row, position), 2*h.KV()*h.Size)
	return part(all, head, h.Size), part(all, h.KV()+head, h.Size)
}

func (r *runner) rotate(o op.Rotate) {
	h := r.program.Caches[o.Cache]
	for i, row := range r.rows {
		qkv, angles, scale := r.row(o.QKV, i), r.row(o.Angles, i), float64(o.Scale)
		if o.Growth != 0 {
			scale *= 1 + float64(o.Growth)*math.Log(float64(1+int(row.Position)/o.GrowthPeriod))
		}
		for head := range h.Queries {
			query := part(qkv, head, h.Size)
			for j, x := range turned(normalized(query, o.QueryNorm), angles) {
				query[j] = float32(x * scale)
			}
		}
		for head := range h.KV() {
			key, value := r.cached(o.Cache, row, int(row.Position), head)
			for j, x := range turned(normalized(part(qkv, h.Queries+head, h.Size), o.KeyNorm), angles) {
				key[j] = r.stored(float32(x))
			}
			for j, x := range part(qkv, h.Queries+h.KV()+head, h.Size) {
				value[j] = r.stored(x)
			}
		}
	}
}

func turned(x []float64, angles []float32) []float64 {
	pairs := len(angles) / 2
	for i := range pairs {
		cos, sin := float64(angles[i]), float64(angles[pairs+i])
		x[i], x[pairs+i] = x[i]*cos-x[pairs+i]*sin, x[pairs+i]*cos+x[i]*sin
	}
	return x
}

// stored rounds a number to the cache's type. A finite number stays finite.
func (r *runner) stored(x float32) float32 {
	const largestF16 = 65504
	if r.limits.KV == op.F32 || math.IsInf(float64(x), 0) {
		return x
	}
	return op.FromF16(op.ToF16(min(max(x, -largestF16), largestF16)))
}

func (r *runner) attend(o op.Attend) {
	h := r.program.Caches[o.Cache]
	for i, row := range r.rows {
		first, end := 0, int(row.Position)+1
		if o.Window > 0 {
			first = max(end-o.Window, 0)
		}
		for head := range h.Queries {
			query := normalized(part(r.row(o.QKV, i), head, h.Size), op.Norm{})
			scores, values := make([]float64, end-first), make([][]float32, end-first)
			for p := range scores {
				key, value := r.cached(o.Cache, row, first+p, (head+h.Phase)/h.Group)
				scores[p], values[p] = dot(query, key), value
			}
			sums, normalizer := make([]float64, h.Size), logSumExp(scores)
			for p, score := range scores {
				weight := math.Exp(score - normalizer)
				for j, x := range values[p] {
					sums[j] += weight * float64(x)
				}
			}
			out := part(r.row(o.Out, i), head, h.Size)
			for j, sum := range sums {
				out[j] = float32(sum)
			}
		}
	}
}

func logSumExp(scores []float64) float64 {
	peak, mass := slices.Max(scores), 0.0
	for _, score := range scores {
		mass += math.Exp(score - peak)
	}
	return peak + math.Log(mass)
}
