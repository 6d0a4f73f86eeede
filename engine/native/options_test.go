package native

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestOptionsComplete(t *testing.T) {
	t.Setenv("EXOC_ISA", "portable")
	got, err := Options{Shares: []float64{2, 1, 1}, Threads: 2, Split: "Pipeline", Transport: "AUTO"}.Complete()
	want := Options{
		Shards: 3, Shares: []float64{2, 1, 1}, Threads: 3, Split: "pipeline", Transport: "auto", Payload: "f32", Device: "cpu",
		Quantize: "none", KV: "f16", Draft: "auto", InstructionSet: "portable",
	}
	again, _ := got.Complete()
	if diff := cmp.Diff([]Options{want, want}, []Options{got, again}); err != nil || diff != "" {
		t.Errorf("%v (-want +got):\n%s", err, diff)
	}
	if threads := fmt.Sprint(threadsOf(8, 3, 0), threadsOf(8, 3, 1), threadsOf(8, 3, 2)); threads != "3 3 2" {
		t.Errorf("3 shards have %s of 8 threads", threads)
	}
}

func TestBadOptionsAreRefused(t *testing.T) {
	for want, o := range map[string]Options{
		"-1 shards":                                {Shards: -1},
		"33 shards":                                {Shares: make([]float64, MaxShards+1)},
		"2 shares for 3 shards":                    {Shards: 3, Shares: []float64{1, 1}},
		"[1 0] are not":                            {Shares: []float64{1, 0}},
		"[1 +Inf] are not":                         {Shares: []float64{1, math.Inf(1)}},
		"-2 threads":                               {Threads: -2},
		"-1 tokens of context":                     {Context: -1},
		"1025 sequences":                           {Sequences: MaxSequences + 1},
		"1025 tokens a step":                       {Chunk: MaxChunk + 1},
		"3 stages for 2 shards":                    {Shards: 2, Stages: 3},
		"leave it out to have 2 stages":            {Shards: 3, Stages: 2, Split: "pipeline"},
		"all shards are on this one":               {Shards: 2, Payload: "bf16"},
		"what the KV type f32 keeps":               {Shards: 2, Payload: "bf16", KV: "f32"},
		"write the trace":                          {Trace: "/dev/null/trace"},
		`split "rows"`:                             {Split: "rows"},
		`transport "pigeon"`:                       {Transport: "pigeon"},
		`device "abacus"`:                          {Device: "abacus"},
		`device "auto" is not supported in a list`: {Device: "cpu,auto"},
		"2 devices for 3 shards":                   {Shards: 3, Device: "cpu,cpu"},
		`shared experts "q5"`:                      {QuantizeShared: "q5"},
		"nothing is quantized":                     {QuantizeIgnore: []string{"lm_head"}},
		"unquantized is empty":                     {Quantize: "q4", QuantizeIgnore: []string{" "}},
		`quantization "q3"`:                        {Quantize: "q3"},
		`KV type "f64"`:                            {KV: "f64"},
		`instruction set "6502"`:                   {InstructionSet: "6502"},
		"beyond the model's own 64":                {Context: 65},
	} {
		if _, err := loadSmall(t.Context(), o); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestSameVocabulary(t *testing.T) {
	for _, tc := range []struct {
		name         string
		tokens, rows int
		want         bool
	}{
		{"Qwen2.5 pads its rows", 151665, 152064, true},
		{"Gemma 3 1B has a token with no row", 262145, 262144, true},
		{"Llama 2's tokenizer on Llama 3", 32000, 128256, false},
		{"Llama 3's tokenizer on Qwen3", 128256, 151936, false},
		{"Mistral v0.3's tokenizer on v0.1", 32768, 32000, false},
	} {
		if got := sameVocabulary(tc.tokens, tc.rows); got != tc.want {
			t.Errorf("%s: got %v", tc.name, got)
		}
	}
}
