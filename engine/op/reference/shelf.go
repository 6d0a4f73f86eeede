package reference

import (
	"fmt"
	"math"
	"slices"

	"exoc/engine/op"
)

// Write implements op.Shelved.
func (r *runner) Write(shelf, offset int, numbers []float32) error {
	own, err := r.checked(op.Vector{Shelf: shelf, Offset: offset, Len: len(numbers)})
	copy(own, numbers)
	return err
}

// Read implements op.Shelved.
func (r *runner) Read(shelf, offset int, numbers []float32) error {
	own, err := r.checked(op.Vector{Shelf: shelf, Offset: offset, Len: len(numbers)})
	copy(numbers, own)
	return err
}

func (r *runner) checked(v op.Vector) ([]float32, error) {
	if !r.program.Holds(v) {
		return nil, fmt.Errorf("no shelf holds %+v", v)
	}
	return r.vector(v), nil
}

func (r *runner) vector(v op.Vector) []float32 { return r.shelves[v.Shelf][v.Offset:][:v.Len] }

func (r *runner) modulate(o op.Modulate) {
	for i := range r.rows {
		x := widened(r.row(o.In, i))
		if o.Epsilon != 0 {
			x = layerNormed(x, op.Norm{Weight: slices.Repeat([]float32{1}, len(x)), Epsilon: o.Epsilon}, make([]float32, len(x)))
		}
		finish(r.row(o.Out, i), scaled(x, r.vector(o.Scale), r.vector(o.Shift)), o.Finish)
	}
}

func scaled(x []float64, scales, shifts []float32) []float64 {
	for j := range x {
		if x[j] *= float64(scales[j]); len(shifts) > 0 {
			x[j] += float64(shifts[j])
		}
	}
	return x
}

func (r *runner) pixel(m op.Map, y, x int) []float32 {
	return part(r.shelves[m.Shelf], y*m.Width+x, m.Channels)
}

var (
	unfolding = [4][4]float64{{1, 0, -1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, 1, 0, -1}}
	folding   = [2][4]float64{{1, 1, 1, 0}, {0, 1, -1, -1}}
)

func (r *runner) unfold(o op.Unfold) {
	across, down := o.Tiles()
	for i := range r.rows {
		tile, terms := int(r.step.Base)+i, make([]float64, o.Out.Width)
		for at := range op.TileTerms {
			y, x := tile/across*2+at/4-1, tile%across*2+at%4-1
			if min(y, x) < 0 || y >= 2*down || x >= 2*across {
				continue
			} else if o.Doubled {
				y, x = y/2, x/2
			}
			for channel, v := range r.readied(o, r.pixel(o.From, y, x)) {
				for term := range op.TileTerms {
					terms[term*o.From.Channels+channel] += unfolding[term/4][at/4] * v * unfolding[term%4][at%4]
				}
			}
		}
		finish(r.row(o.Out, i), terms, op.Store)
	}
}

func (r *runner) readied(o op.Unfold, pixel []float32) []float64 {
	x, factors := widened(pixel), r.vector(o.Factors)
	if len(factors) == 0 {
		return x
	}
	rms := max(math.Sqrt(dot(x, pixel)/float64(len(x))), 1e-12)
	for j := 0; j < len(x) && o.Normed; j++ {
		x[j] /= rms
	}
	for j, v := range scaled(x, factors[:len(x)], factors[len(x):]) {
		x[j] = v * sigmoid(v)
	}
	return x
}

func (r *runner) fold(o op.Fold) {
	across, _ := o.Tiles()
	for i := range r.rows {
		for at, tile := 0, int(r.step.Base)+i; at < 4; at++ {
			sums := widened(o.Bias)
			for j, v := range r.row(o.In, i) {
				term := j / len(sums)
				sums[j%len(sums)] += folding[at/2][term/4] * float64(v) * folding[at%2][term%4]
			}
			if !o.Halved {
				finish(r.pixel(o.To, tile/across*2+at/2, tile%across*2+at%2), sums, o.Finish)
			} else if at == 3 {
				finish(r.pixel(o.To, 0, tile), sums, o.Finish)
			}
		}
	}
}

func (r *runner) moments(o op.Moments) {
	for i := range r.rows {
		first, sums := (int(r.step.Base)+i)*op.MomentRun, make([]float64, o.Out.Width)
		for p := first; p < min(first+op.MomentRun, o.From.Pixels()); p++ {
			for channel, v := range widened(r.pixel(o.From, 0, p)) {
				sums[channel] += v
				sums[o.From.Channels+channel] += v * v
			}
		}
		finish(r.row(o.Out, i), sums, op.Store)
	}
}
