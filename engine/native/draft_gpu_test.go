//go:build emulator || gpu

package native_test

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"exoc/engine"
	"exoc/engine/native"
	"exoc/engine/native/gpus"
)

// A bias keeps replies to two tokens, so that even guesses about a random model are often right. A wrong cache or state would
// then seldom change a token, but it changes the probabilities.
func TestGuessesChangeNoReplyOnGPU(t *testing.T) {
	eachGPU(t, func(t *testing.T, kind string) {
		for i, tc := range []struct {
			model, draft string
			shards       int
		}{
			{"llama-f32", "lookup", 1}, {"qwen3_next-bf16", "self", 1},
			{"deepseek_v3-bf16", "auto", 2}, {"qwen3_next-bf16", "auto", 1}, // these have MTP
			{"qwen3-f32", blockDrafters + "deepspec-dspark", 1},
			{"glm5_2-bf16", "auto", 2}, {"deepseek_v4-bf16", "auto", 1}, {"nemotron_h_latent-bf16", "auto", 1}, {"minimax_m3-bf16", "lookup", 1},
		} {
			t.Run(tc.model+" by "+filepath.Base(tc.draft), func(t *testing.T) {
				if testing.Short() && (i >= 4 || i%2 != slices.Index(gpus.Kinds, kind)) {
					t.Skip("-short runs only some")
				}
				generate := func(draft string, depth int) engine.Reply {
					m := loadText(t, readTiny(tc.model).path, native.Options{Device: kind, Shards: tc.shards, Context: 64, Draft: draft, DraftDepth: depth})
					return must(m.Generate(t.Context(), engine.Request{
						Tokens: []int32{40, 40, 41, 40, 41, 41, 41, 40}, Bias: map[int32]float32{40: 50, 41: 50}, MaxTokens: 12, Score: true,
						Sampling: &engine.Sampling{Seed: 1, Temperature: 2},
					}))
				}
				want, got := generate("off", 0), generate(tc.draft, 3)
				if diff := cmp.Diff(want.Tokens, got.Tokens) + cmp.Diff(want.Logprobs, got.Logprobs); diff != "" {
					t.Errorf("(-plain +guessed):\n%s", diff)
				}
				if t.Logf("%+v", *got.Draft); got.Draft.Accepted == 0 {
					t.Error("no guess was right")
				}
			})
		}
	})
}
