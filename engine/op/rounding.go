package op

import (
	"math"
	"slices"
)

// ActivationGroup is how many inputs a device may round to int8 under one scale.
const ActivationGroup = 32

// Scales returns the least scale with which int8 holds inputs of up to a size, and the next one.
// Scales have five significant bits, so that a device can multiply by them with a table.
func Scales(largest float64) (fine, coarse float64) {
	fraction, exponent := math.Frexp(largest/127.4 + 0x1p-100)
	steps := math.Ceil(fraction * 32)
	if steps == 32 {
		steps, exponent = 16, exponent+1
	}
	return math.Ldexp(steps, exponent-5), math.Ldexp(steps+1, exponent-5)
}

// RoundingLoss returns the sum of the squared errors of rounding a group of inputs to multiples of a scale.
func RoundingLoss(group []float64, scale float64) (loss float64) {
	for _, x := range group {
		miss := math.Remainder(x, scale)
		loss += miss * miss
	}
	return loss
}

// GroupScale returns the one of a group's Scales that loses less. That choice makes up for their few bits.
func GroupScale(group []float64) float64 {
	fine, coarse := Scales(max(slices.Max(group), -slices.Min(group)))
	if RoundingLoss(group, coarse) < RoundingLoss(group, fine) {
		return coarse
	}
	return fine
}
