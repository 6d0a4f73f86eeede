//go:build reference

package native_test

import "testing"

// The texts part within pools of 4 and of 128, and at their borders.
func TestForksChangeNoBitOnAnyRanks(t *testing.T) {
	for _, name := range intricate[:5] {
		for split, o := range draftSplits {
			if split != "tensor" { // the context split does all that this does
				t.Run(name+" "+split, func(t *testing.T) { forks(t, readTiny(name), o, 127, 128, 258) })
			}
		}
	}
}

func TestIntricateModelsOnAnyRanks(t *testing.T) {
	for _, name := range intricate {
		for _, ranks := range []int{3, 6, 10} {
			readTiny(name).onRanks(t, ranks, false)
			readTiny(name).onRanks(t, ranks, true)
		}
	}
}
