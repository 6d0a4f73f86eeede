package reference

import (
	"slices"

	"exoc/engine/op"
)

func (r *runner) turn(o op.Turn) {
	for head := range len(r.all(o.Value)) / o.Size {
		x, norm := part(r.all(o.Value), head, o.Size), o.Norm
		if len(norm.Weight) > o.Size {
			norm.Weight = part(norm.Weight, head%(o.Value.Width/o.Size), o.Size)
		}
		y := normalized(x, norm)
		if o.Bias != nil {
			y = layerNormed(widened(x), norm, o.Bias)
		}
		angles := slices.Clone(r.row(o.Angles, head*o.Size/o.Value.Width))
		for sine := len(angles) / 2; sine < len(angles) && o.Back; sine++ {
			angles[sine] *= -1
		}
		turned(y[o.First:], angles, o.Neighbours)
		if o.Mixed {
			y = hadamard(y, 1)
		}
		finish(x, y, op.Store)
	}
}

func layerNormed(x []float64, norm op.Norm, bias []float32) []float64 {
	mean, variance := 0.0, 0.0
	for _, v := range x {
		mean += v / float64(len(x))
	}
	for i := range x {
		x[i] -= mean
		variance += x[i] * x[i] / float64(len(x))
	}
	x = normalizedBy(x, norm, variance)
	for i := range x {
		x[i] += float64(bias[i])
	}
	return x
}

func (r *runner) gate(o op.Gate) {
	for i := range r.step.RowsOf(o.Value) {
		x, ups := r.row(o.Value, i), r.row(o.Ups.Value, i)[o.Ups.Columns.Start:]
		for j := range x {
			up := 1.0
			if len(ups) > 0 {
				up = float64(ups[j])
			}
			x[j] = float32(Activate(o.Activation, float64(x[j]), up))
		}
	}
}
