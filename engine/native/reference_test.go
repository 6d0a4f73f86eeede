//go:build reference

package native_test

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"exoc/engine"
	"exoc/engine/model"
	"exoc/engine/native"
	"exoc/engine/nn"
	"exoc/engine/op"
	"exoc/engine/schedule"
	"exoc/engine/weights"
)

// smol returns a file of SmolLM2-135M, as testdata/scripts/real_models.py prepares them.
func smol(t *testing.T, name string) string {
	t.Helper()
	dir := os.Getenv("EXOC_MODELS")
	if dir == "" {
		t.Fatal("set EXOC_MODELS to a folder that testdata/scripts/real_models.py has prepared")
	}
	return filepath.Join(dir, "135m", name)
}

func readSmol[T any](t *testing.T, name string) (value T) {
	must(0, json.Unmarshal(must(os.ReadFile(smol(t, name))), &value))
	return value
}

// peerFigures are llama.cpp's, by GGUF type.
type peerFigures struct{ KL, Perplexity map[string]float64 }

func TestSmolText(t *testing.T) {
	prose := string(must(os.ReadFile(smol(t, "../text.txt"))))
	want := readArray[int32](smol(t, "kl/q4_0.safetensors"), "tokens")
	for _, name := range []string{"hf", "mlx4", "q4_0.gguf"} {
		m := loadText(t, smol(t, name), native.Options{})
		if diff := cmp.Diff(want, must(m.Tokenizer.Encode(prose))[:len(want)]); diff != "" {
			t.Errorf("%s: the tokens of the text (-want +got):\n%s", name, diff)
		}
		for i, r := range readSmol[[]greedyReply](t, "prompts.json") {
			reply := must(m.Generate(t.Context(), engine.Request{Messages: r.Messages, MaxTokens: 1}))
			if diff := cmp.Diff(r.Prompt, reply.PromptTokens); diff != "" {
				t.Errorf("%s: the tokens of chat %d (-want +got):\n%s", name, i, diff)
			}
		}
	}
}

func TestSmolMatchesTransformers(t *testing.T) {
	plans := []native.Options{{Shards: 1}}
	for shards := 2; shards <= 3; shards++ {
		for _, split := range []string{"tensor", "pipeline"} {
			for _, transport := range []string{"shm", "tcp"} {
				plans = append(plans, native.Options{Shards: shards, Split: split, Transport: transport})
			}
		}
	}
	for _, o := range plans {
		t.Run(strings.TrimSpace(fmt.Sprint(o.Shards, " ", o.Split, " ", o.Transport)), func(t *testing.T) {
			matchTransformers(t, smol(t, "hf"), o, readSmol[[]greedyReply](t, "prompts.json"), 64)
		})
	}
}

func atMost(t *testing.T, figure string, ours, peer, factor float64) {
	t.Helper()
	report := t.Logf
	if !(ours <= factor*peer) {
		report = t.Errorf
	}
	report("%s is %.6g: %.4fx llama.cpp's %.6g, and may be %vx", figure, ours, ours/peer, peer, factor)
}

// The divergence is from transformers in f32 on the dequantized weights. --quantize rounds as the
// GGUF files do, so their references serve it.
func TestSmolDivergence(t *testing.T) {
	peer := readSmol[peerFigures](t, "peer.json")
	for _, tc := range []struct {
		file, quantize, reference, peer string
		factor                          float64
	}{
		{"q4_0.gguf", "", "q4_0", "q4_0", 1.1},
		{"q8_0.gguf", "", "q8_0", "q8_0", 1.1},
		{"q4_k_m.gguf", "", "q4_k_m", "q4_k_m", 1.1},
		{"mlx4", "", "mlx4", "q4_0", 2},
		{"mlx8", "", "mlx8", "q4_0", 2},
		{"hf", "q4", "q4_0", "q4_0", 2},
		{"hf", "q8", "q8_0", "q4_0", 2},
	} {
		t.Run(strings.TrimSpace(tc.file+" "+tc.quantize), func(t *testing.T) {
			path := smol(t, "kl/"+tc.reference+".safetensors")
			tokens, logprobs := readArray[int32](path, "tokens"), readArray[float32](path, "logprobs")
			e := loadTokens(t, smol(t, tc.file), native.Options{Quantize: tc.quantize})
			q := &schedule.Sequence{Tokens: tokens, Prompt: len(tokens), DrawFrom: len(tokens) / 2, Report: int32(e.Vocabulary())}
			var sum float64
			var terms int
			compute(t, e, func(a engine.Answer) {
				row, mass := logprobs[(a.Position-q.DrawFrom)*e.Vocabulary():], 0.0
				for _, top := range a.Top {
					mass += math.Exp(float64(top.Logit - a.Top[0].Logit))
				}
				normalizer := float64(a.Top[0].Logit) + math.Log(mass)
				for _, top := range a.Top {
					want := float64(row[top.Token])
					sum, terms = sum+math.Exp(want)*(want-float64(top.Logit)+normalizer), terms+1
				}
			}, q)
			if terms != len(logprobs) {
				t.Fatalf("got %d logits, want %d", terms, len(logprobs))
			}
			atMost(t, "the KL divergence", sum/float64(len(tokens)-q.DrawFrom), peer.KL[tc.peer], tc.factor)
		})
	}
}

func TestSmolPerplexity(t *testing.T) {
	peer, prose := readSmol[peerFigures](t, "peer.json"), string(must(os.ReadFile(smol(t, "../text.txt"))))
	for _, tc := range []struct {
		file, quantize, peer string
		factor               float64
	}{{"q4_0.gguf", "", "q4_0", 1.005}, {"hf", "q4", "q4_0", 1.02}, {"hf", "q8", "q8_0", 1.02}} {
		t.Run(strings.TrimSpace(tc.file+" "+tc.quantize), func(t *testing.T) {
			m := loadText(t, smol(t, tc.file), native.Options{Quantize: tc.quantize})
			atMost(t, "perplexity", must(m.Perplexity(t.Context(), prose, 512, nil)).Perplexity, peer.Perplexity[tc.peer], tc.factor)
		})
	}
}

func TestSmolRoundsAsLlamaQuantize(t *testing.T) {
	matrices := func(name string, bits int) []op.Weight {
		file := closing(t, must(weights.Open(smol(t, name))), nil)
		m, source := must(model.Open(file)), weights.Source(file)
		if bits != 0 {
			source = weights.Quantize(file, weights.Rounding{Format: fmt.Sprint("q", bits)})
		}
		return must(m.Record(source, nn.TensorPlan(m.Layers, []float64{1}), 0)).Weights()
	}
	read := func(w op.Weight) (s op.Slab) {
		s.Resize(w.Matrix.Format(), w.Rows.Len(), w.Columns.Len())
		must(0, w.Matrix.Read(&s, 0, 0))
		return s
	}
	for _, bits := range []int{4, 8} {
		ours, theirs := matrices("f16.gguf", bits), matrices(fmt.Sprintf("q%d_0.gguf", bits), 0)
		for i := range theirs {
			got, want := read(ours[i]), read(theirs[i])
			if got.Format != want.Format || string(got.Codes) != string(want.Codes) || string(got.Scales) != string(want.Scales) {
				t.Errorf("%d bits: matrix %d in %v differs from llama-quantize's in %v", bits, i, got.Format, want.Format)
			}
		}
		t.Logf("%d bits: compared %d matrices", bits, len(theirs))
	}
}
