package op

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestScalesAreTheLeastOfFiveBitsThatHoldAGroup(t *testing.T) {
	for largest, want := range map[float64][]float64{127: {1, 1.0625, 1.125, 1.1875}, 127 * 30: {30, 31, 32, 34}, 128: {1.0625, 1.125, 1.1875, 1.25}} {
		if got := Scales(largest); !slices.Equal(got, want) {
			t.Errorf("Scales(%v) = %v, want %v", largest, got, want)
		}
	}
}

func TestWholeMultiplesOfAScaleLoseNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		scale := math.Ldexp(float64(rapid.IntRange(16, 31).Draw(t, "fraction")), rapid.IntRange(-40, 40).Draw(t, "exponent"))
		group := []float64{-127 * scale}
		for _, code := range rapid.SliceOfN(rapid.IntRange(-127, 127), ActivationGroup-1, ActivationGroup-1).Draw(t, "codes") {
			group = append(group, float64(code)*scale)
		}
		if got := GroupScale(group); got != scale {
			t.Errorf("the scale is %v, want %v", got, scale)
		}
	})
}
