//go:build emulator || gpu

package native_test

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"exoc/engine"
	"exoc/engine/native"
)

// Both replies cross the border of a page while the GPU works ahead.
func TestSnapshotsOnGPU(t *testing.T) {
	eachGPU(t, func(t *testing.T, kind string) {
		for i, name := range append([]string{"qwen3_5-bf16", "gemma3_text-bf16"}, intricate...) {
			t.Run(name, func(t *testing.T) {
				if testing.Short() && i >= 2 {
					t.Skip("-short runs only some")
				}
				tiny := readTiny(name)
				m := loadText(t, tiny.path, native.Options{Device: kind, Context: 512, Sequences: 1, Chunk: 64})
				r := engine.Request{Tokens: slices.Repeat(tiny.tokens, 3)[:94], MaxTokens: 6, Endless: true, Sampling: &engine.Sampling{Seed: 1, Temperature: 1}}
				want := must(m.Generate(t.Context(), r))
				got := must(m.Generate(t.Context(), r))
				if diff := cmp.Diff(want.Tokens, got.Tokens); diff != "" || got.CachedTokens < 64 { // more, where no snapshot is needed
					t.Errorf("with %d tokens cached, of at least 64 expected (-cold +cached):\n%s", got.CachedTokens, diff)
				}
			})
		}
	})
}
