package native_test

import (
	"reflect"
	"strings"
	"testing"

	"exoc/engine/native"
)

// An 8-bit cache may cost a float model no more than 8-bit activations cost llama.cpp on the quantized ones.
const q8Largest, q8RMS = 0.15, 0.028

func TestTinyModelsWithAQ8Cache(t *testing.T) {
	eachTiny(t, func(t *testing.T, m tinyModel) {
		if !strings.HasSuffix(m.name, "-f32") && m.name != "glm4_moe_lite-bf16" && m.name != "gpt_oss-bf16" { // a latent cache, and sinks
			return
		}
		logits := func(o native.Options, prompt int) [][]float32 {
			o.Device, o.Threads = "cpu", 1
			return logitsOf(t, loadTokens(t, m.path, o), m.tokens, prompt)
		}
		whole := logits(native.Options{KV: "q8"}, len(m.tokens))
		m.check(t, "1 rank", whole, q8Largest, q8RMS)
		m.check(t, "3 uneven ranks", logits(native.Options{KV: "q8", Shares: []float64{3, 1, 2}}, 5), q8Largest, q8RMS)
		if !reflect.DeepEqual(logits(native.Options{KV: "q8"}, 1), whole) {
			t.Error("token by token, the logits differ from those of one prompt")
		}
		if reflect.DeepEqual(logits(native.Options{KV: "f16"}, len(m.tokens)), whole) {
			t.Error("the cache is of halves")
		}
	})
}

// Rounded keys may change a pick or an expert, so single positions say nothing.
func TestIntricateModelsWithAQ8Cache(t *testing.T) {
	for _, name := range intricate[:5] {
		t.Run(name, func(t *testing.T) {
			m, o := readTiny(name), native.Options{Device: "cpu", Threads: 1, KV: "q8"}
			whole := logitsOf(t, loadTokens(t, m.path, o), m.tokens, len(m.tokens))
			sameBits(t, "token by token", logitsOf(t, loadTokens(t, m.path, o), m.tokens, 1), whole)
			o.Shares, o.Split = []float64{3, 1, 2}, "context"
			split := logitsOf(t, loadTokens(t, m.path, o), m.tokens, len(m.tokens)-4)
			if miss := max(m.typicalError(whole), m.typicalError(split)); !(miss <= q8RMS) {
				t.Errorf("logits are typically off by %.2g; the bound is %v", miss, q8RMS)
			}
		})
	}
}
