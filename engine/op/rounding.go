package op

import (
	"cmp"
	"math"
	"slices"
)

// ActivationGroup is how many inputs a device may round to int8 under one scale.
const ActivationGroup = 32

// Scales returns the four least scales with which int8 holds inputs of up to a size.
// Scales have five significant bits, so that a device can multiply by them with a table.
func Scales(largest float64) (scales []float64) {
	for least := largest/127.4 + 0x1p-100; len(scales) < 4; {
		fraction, exponent := math.Frexp(least)
		scale := math.Ldexp(math.Ceil(fraction*32), exponent-5)
		scales, least = append(scales, scale), math.Nextafter(scale, math.Inf(1))
	}
	return scales
}

// RoundingLoss returns the sum of the squared errors of rounding a group of inputs to multiples of a scale.
func RoundingLoss(group []float64, scale float64) (loss float64) {
	for _, x := range group {
		miss := x - math.Round(x/scale)*scale
		loss += miss * miss
	}
	return loss
}

// GroupScale returns the one of a group's Scales that loses least. That choice makes up for their few bits.
func GroupScale(group []float64) float64 {
	return slices.MinFunc(Scales(max(slices.Max(group), -slices.Min(group))), func(a, b float64) int {
		return cmp.Compare(RoundingLoss(group, a), RoundingLoss(group, b))
	})
}
