//go:build reference

package native_test

import "testing"

// The texts part within pools of 4 and of 128, at their borders, and just past them.
func TestForksChangeNoBitOnAnyRanks(t *testing.T) {
	for _, name := range intricate {
		for split, o := range draftSplits {
			t.Run(name+" "+split, func(t *testing.T) { forks(t, readTiny(name), o, 70, 127, 128, 129, 258) })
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
