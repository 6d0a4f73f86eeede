//go:build reference

package native_test

import (
	"testing"

	"exoc/engine/native"
)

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
		t.Run(name+" with a stage for each layer", func(t *testing.T) {
			m := readTiny(name)
			e := loadTokens(t, m.path, native.Options{Device: "cpu", KV: "f32", Threads: 1, Shards: 6, Split: "pipeline"})
			m.check(t, "a prompt, then token by token", logitsOf(t, e, m.tokens, len(m.tokens)-4), 1e-3, 1e-3)
		})
	}
}
