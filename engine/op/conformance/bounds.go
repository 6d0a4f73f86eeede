package conformance

import (
	"math"
	"slices"

	"exoc/engine/op"
	"exoc/engine/op/reference"
)

// estimate is a number, and how far from it a device may be.
type estimate struct{ value, slack float64 }

func (s suite) decode(w op.Weight) []float64 {
	numbers, err := reference.Decode(w)
	s.must(err)
	return fill(len(numbers), func(i int) float64 { return float64(numbers[i]) })
}

// termSizes bounds, for each weight, the terms that a device may add to make it. With offsets
// they can cancel: about any middle code, they total at most twice the sizes of the group's two ends.
func (s suite) termSizes(w op.Weight) []float64 {
	f := w.Matrix.Format()
	if !f.Offsets {
		weights := s.decode(w)
		return fill(len(weights), func(i int) float64 { return abs(weights[i]) })
	}
	low := s.decode(withCodes(w, func(int, int) byte { return 0 }))
	high := s.decode(withCodes(w, func(int, int) byte { return topCode(f) }))
	return fill(len(low), func(i int) float64 { return 2 * (abs(low[i]) + abs(high[i])) })
}

// normRoundings counts what a norm of n numbers costs. The square root halves the error of the sum.
func normRoundings(norm op.Norm) int {
	if norm.Weight == nil {
		return 0
	}
	return len(norm.Weight)/2 + 8
}

func normalized(x []float32, norm op.Norm) []float64 {
	y := fill(len(x), func(i int) float64 { return float64(x[i]) })
	rms := math.Sqrt(math.Pow(length(x), 2)/float64(len(x)) + float64(norm.Epsilon))
	for i, weight := range norm.Weight {
		y[i] *= float64(weight) / rms
	}
	return y
}

func length(x []float32) float64 {
	squares := 0.0
	for _, v := range x {
		squares += float64(v) * float64(v)
	}
	return math.Sqrt(squares)
}

// quantizingErrors returns how far each input is from the nearest multiple of its group's scale.
// That is nothing for inputs that quantize exactly, and at most half a step for any.
func quantizingErrors(x []float64) []float64 {
	errs := make([]float64, len(x))
	for first := 0; first+op.ActivationGroup <= len(x); first += op.ActivationGroup {
		group := x[first:][:op.ActivationGroup]
		for _, step := range likelyScales(group) {
			for i, v := range group {
				distance := abs(v/step - math.Round(v/step))
				if distance > 0.499 { // rounding may tip it to the other side
					distance = 0.501
				}
				errs[first+i] = max(errs[first+i], distance*step)
			}
		}
	}
	return errs
}

// likelyScales returns op.GroupScale, and any other that the last bits of a device's arithmetic may make it.
func likelyScales(group []float64) (scales []float64) {
	for _, nudge := range []float64{1 - 1e-5, 1 + 1e-5} {
		tried := op.Scales(nudge * max(slices.Max(group), -slices.Min(group)))
		losses := fill(len(tried), func(i int) float64 { return op.RoundingLoss(group, tried[i]) })
		for i, scale := range tried {
			if losses[i] <= 1.01*slices.Min(losses) {
				scales = append(scales, scale)
			}
		}
	}
	return scales
}

// halvingErrors returns how far each input may move when its row is scaled to the top of the halves' range, and rounded.
func halvingErrors(x []float64) []float64 {
	peak := 0.0
	for _, v := range x {
		peak = max(peak, abs(v))
	}
	return fill(len(x), func(i int) float64 { return halfUnit*abs(x[i]) + leastHalf*peak/0x1p14 })
}

// estimates returns the results of one matrix for each row of inputs, which are multiplied in halves or not.
func (s suite) estimates(l op.Linear, norm op.Norm, inputs [][]float64, halves bool) [][]estimate {
	width, quantized := l.Weight.Columns.Len(), l.Weight.Matrix.Format().Integral() && !halves
	weights, sizes := s.decode(l.Weight), s.termSizes(l.Weight)
	chain := width + 2
	if quantized { // sums of 16 inputs are exact; each group adds two of them and an offset
		chain = 3*width/op.ActivationGroup + 10
	}
	rounding := roundings(chain + normRoundings(norm))
	return fill(len(inputs), func(row int) []estimate {
		x, errs := inputs[row], make([]float64, width)
		if quantized {
			errs = quantizingErrors(x)
		} else if halves {
			errs = halvingErrors(x)
		}
		return fill(l.Weight.Rows.Len(), func(j int) (e estimate) {
			if l.Bias != nil {
				e = estimate{float64(l.Bias[j]), rounding * abs(l.Bias[j])}
			}
			size := rowOf(sizes, j, width)
			for i, w := range rowOf(weights, j, width) {
				e.value += w * x[i]
				e.slack += math.Abs(w)*errs[i] + rounding*size[i]*(math.Abs(x[i])+errs[i])
				if halves {
					e.slack += (halfUnit*math.Abs(w) + leastHalf) * (math.Abs(x[i]) + errs[i])
				}
			}
			return e
		})
	})
}

// productBounds returns how far each output may be from the truth.
func (s suite) productBounds(p op.Product, rows int, x, want []float32, halves bool) (bounds []float64) {
	inputs := fill(rows, func(row int) []float64 { return normalized(rowOf(x, row, p.In.Width), p.Norm) })
	all := fill(len(p.Linears), func(i int) [][]estimate { return s.estimates(p.Linears[i], p.Norm, inputs, halves) })
	for row := range rows {
		if p.Finish == op.Gated {
			for j, gate := range all[0][row] {
				bounds = append(bounds, gatedSlack(p.Activation, gate, all[1][row][j]))
			}
			continue
		}
		for _, results := range all {
			for _, e := range results[row] {
				if top := max(e.value+e.slack, 0); p.Finish == op.Squared {
					bounds = append(bounds, top*(2*e.slack+unit*top))
				} else {
					bounds = append(bounds, e.slack+unit*abs(want[len(bounds)])) // Add rounds once more
				}
			}
		}
	}
	return bounds
}

func gatedSlack(a op.Activation, gate, up estimate) float64 {
	const leastSigmoid = 1e-37 // where float32 gives out
	steepest, rounding := 1.1, expError+roundings(3)
	if a != (op.Activation{}) { // the sigmoid's argument is rounded too, and beyond 88 no longer counts
		g := abs(gate.value) + gate.slack
		steepest, rounding = 1.13, rounding+roundings(6)*(1+min(g*(float64(a.Filled().Slope)+float64(a.Cubic)*g*g), 88))
	}
	gated := abs(reference.Activate(op.Activation{GateLimit: a.GateLimit, Slope: a.Slope, Cubic: a.Cubic, Ceiling: a.Ceiling}, gate.value, 1))
	slack := steepest*gate.slack + gated*rounding + abs(gate.value)*leastSigmoid
	return slack*(abs(up.value)+abs(a.UpBias)+up.slack) + gated*up.slack
}
