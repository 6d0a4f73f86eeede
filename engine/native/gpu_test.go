//go:build emulator || gpu

package native_test

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"exoc/engine"
	"exoc/engine/native"
	"exoc/engine/native/gpus"
)

// eachGPU runs a test on every kind of GPU that is there, real or emulated.
func eachGPU(t *testing.T, test func(t *testing.T, kind string)) {
	kinds := slices.DeleteFunc(slices.Clone(gpus.Kinds), func(kind string) bool {
		_, err := gpus.Cards(kind)
		return err != nil
	})
	if len(kinds) == 0 || os.Getenv("EXOC_HOME") == "" {
		t.Fatal("these tests need a GPU and a home for their checks; run `make test-gpu` or `make emulate-gpu`")
	}
	for _, kind := range kinds {
		t.Run(kind, func(t *testing.T) { test(t, kind) })
	}
}

// loadOnGPU fails unless the first card has kept its tiles, which a failed check would take in silence.
func loadOnGPU(t *testing.T, path string, o native.Options) *engine.Engine {
	t.Helper()
	loaded, err := native.LoadEngine(t.Context(), path, o)
	for _, seat := range closing(t, loaded, err).Seats {
		if seat.GPU != nil && !seat.GPU.Features.Tiles {
			t.Fatalf("%v has only %+v", seat, seat.GPU.Features)
		}
	}
	return loaded.Engine
}

// checkOnGPU gives a prompt, and then some tokens one by one. No activation is quantized, so every model is held to the
// bound of float weights.
func (m tinyModel) checkOnGPU(t *testing.T, o native.Options, generated int) {
	t.Helper()
	o.Context, o.KV = max(96, len(m.tokens)), "f32"
	m.check(t, "in floats", logitsOf(t, loadOnGPU(t, m.path, o), m.tokens, len(m.tokens)-generated), 1e-3, 1e-3)
	o.KV = "f16"
	halves := logitsOf(t, loadOnGPU(t, m.path, o), m.tokens, len(m.tokens)-generated)
	if !pickingName.MatchString(m.name) {
		m.check(t, "in halves", halves, 0.05, 0.01) // within a near-tie
	} else if miss := m.typicalError(halves); !(miss <= 0.01) {
		t.Errorf("in halves: logits are typically off by %.2g", miss)
	}
}

// An indexer has so many candidates that rounded keys change a few of its picks.
var pickingName = regexp.MustCompile(`^(deepseek_v32|deepseek_v4|glm5|minimax_m3)`)

func TestTinyModelsOnGPU(t *testing.T) {
	eachGPU(t, func(t *testing.T, kind string) {
		eachTiny(t, func(t *testing.T, m tinyModel) {
			m.checkOnGPU(t, native.Options{Device: kind}, 3)
		})
	})
}

// largeFamilies are those with more than plain attention and one MLP. The first eight have every op among them.
var largeFamilies = []string{
	"deepseek_v3", "qwen3_next", "gemma4_moe", "minimax_m2", "glm5_2", "nemotron_h_latent", "minimax_m3", "deepseek_v4",
	"gemma4_small", "deepseek_v32", "glm5", "nemotron_h", "nemotron_h_moe", "qwen3_vl_moe", "gpt_oss", "step3p5", "gemma3", "gemma4", "rnj1", "qwen3_vl", "qwen3_moe",
	"glm4_moe", "glm4_moe_lite", "kimi_k2", "kimi_k25", "qwen3_5", "qwen3_5_moe",
}

func TestLargeFamiliesOnGPUs(t *testing.T) {
	eachGPU(t, func(t *testing.T, kind string) {
		for i, family := range largeFamilies {
			for j, o := range []native.Options{{Shares: []float64{3, 1, 2}}, {Shards: 2, Split: "pipeline"}} {
				t.Run(family+" "+[]string{"on 3 uneven ranks", "in 2 stages"}[j], func(t *testing.T) {
					if testing.Short() && (i >= 8 || (i+j)%2 != slices.Index(gpus.Kinds, kind) || i >= 4 && j == 0) {
						t.Skip("-short runs only some")
					}
					o.Device = kind
					readTiny(family+"-bf16").checkOnGPU(t, o, 3)
				})
			}
		}
	})
}

func TestPlansOnGPUs(t *testing.T) {
	eachGPU(t, func(t *testing.T, kind string) {
		other := "cpu"
		if strings.Contains(os.Getenv("EXOC_EMULATE"), "metal") {
			other = "metal"
		}
		for _, o := range []native.Options{
			{Device: kind, Shares: []float64{3, 1, 2}},
			{Device: kind, Shards: 2, Split: "pipeline"},
			{Device: kind + ",cpu," + other},
			{Device: "cpu," + kind, Split: "pipeline", Transport: "tcp"},
		} {
			t.Run(strings.TrimSpace(o.Device+" "+o.Split), func(t *testing.T) {
				readTiny("llama-f32").checkOnGPU(t, o, 5)
			})
		}
		t.Run("experts on unlike ranks", func(t *testing.T) { readTiny("qwen3_moe-bf16").checkOnGPU(t, native.Options{Device: kind + ",cpu"}, 2) })
	})
}

// Three ranks would repeat the cache of each of these. The third has sinks, and windows that stay whole.
func TestContextSplitOnGPUs(t *testing.T) {
	eachGPU(t, func(t *testing.T, kind string) {
		for i, name := range append([]string{"deepseek_v3-bf16", "llama-f32", "gpt_oss-bf16"}, intricate...) {
			for j, devices := range []string{kind, kind + ",cpu," + kind} {
				t.Run(name+" on "+devices, func(t *testing.T) {
					if testing.Short() && (i >= 2 || (i+j)%2 != slices.Index(gpus.Kinds, kind)) {
						t.Skip("-short runs only some")
					}
					readTiny(name).checkOnGPU(t, native.Options{Device: devices, Shares: []float64{3, 1, 2}, Split: "context"}, 3)
				})
			}
		}
	})
}

// A row's kind picks its arithmetic, so here every way has the same prompt.
func TestLogitsAreBitIdenticalOnGPU(t *testing.T) {
	eachGPU(t, func(t *testing.T, kind string) {
		for i, name := range append([]string{"mistral-window-f32", "llama-gguf-q4_k_m", "deepseek_v3-bf16", "qwen3_next-bf16", "gpt_oss-bf16"}, intricate...) {
			t.Run(name, func(t *testing.T) {
				if testing.Short() && i >= 2 {
					t.Skip("-short runs only some")
				}
				m := readTiny(name)
				tokens, o := slices.Repeat(m.tokens, 2)[:70], native.Options{Device: kind, Shards: 2 - i%2, Context: 96, Sequences: 3}
				want := logitsOf(t, loadOnGPU(t, m.path, o), tokens, len(tokens)/2)
				o.Chunk = 7
				e := loadOnGPU(t, m.path, o)
				sameBits(t, "in chunks of 7", logitsOf(t, e, tokens, len(tokens)/2), want)
				sameBits(t, "among neighbours", crowded(t, e, tokens), want)

				l := newLogitTable(e, slices.Concat(tokens[:29], tokens[:20]), len(tokens))
				l.Prompt = len(tokens) / 2
				compute(t, e, l.take, &l.Sequence)
				e.Keep(&l.Sequence, 29)
				l.Tokens = append(l.Tokens, tokens[29:]...)
				compute(t, e, l.take, &l.Sequence)
				sameBits(t, "after a rollback, with many generated rows a step", l.rows, want)
			})
		}
	})
}

// One shard samples on the GPU and works ahead; the CPU does neither.
func TestRepliesOnGPUEqualTheCPUs(t *testing.T) {
	eachGPU(t, func(t *testing.T, kind string) {
		var replies [3][]string
		for i, o := range []native.Options{{Device: "cpu"}, {Device: kind}, {Device: kind, Shards: 2}} {
			o.KV, o.Context = "f32", 96
			m := loadText(t, readTiny("llama-f32").path, o)
			m.EndTokens = nil
			for seed, prompt := range []string{"the user asks", "the user answers", "the user asks"} {
				sampling := engine.Sampling{Seed: uint64(seed), Temperature: 1, TopK: 50, TopP: 0.9, RepeatPenalty: 1.3}
				reply := must(m.Generate(t.Context(), engine.Request{Raw: prompt, MaxTokens: 36, Sampling: &sampling, Stop: []string{"a"}, Logprobs: seed}))
				replies[i] = append(replies[i], fmt.Sprint(reply.Tokens, reply.FinishReason, reply.CachedTokens))
			}
		}
		if diff := cmp.Diff(replies[0], replies[1]) + cmp.Diff(replies[0], replies[2]); diff != "" {
			t.Errorf("(-cpu +gpu):\n%s", diff)
		}
	})
}

func TestEmbeddingsOnGPU(t *testing.T) {
	eachGPU(t, func(t *testing.T, kind string) { checkEmbeddings(t, native.Options{Device: kind, Context: 128}) })
}
