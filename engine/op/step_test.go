package op_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"exoc/engine/op"
)

// Package conformance has the steps and programs that Check must refuse.
func TestStepAtItsLimits(t *testing.T) {
	step := op.Step{
		Tokens: []int32{7, 8, 9},
		Spans:  []op.Span{{Position: 31, Rows: 2, Prompt: 5}, {Position: 31, Rows: 1}},
		Pages:  []int32{2, 0, 1},
		Draws:  []op.Draw{{Row: 2}},
	}
	if err := step.Check(op.Limits{Rows: 3, Draws: 1, Context: 33, Pages: 3}); err != nil {
		t.Fatal(err)
	}
	want := []op.Row{{Token: 7, Position: 31, Prompt: 5, End: 33}, {Token: 8, Position: 32, Prompt: 5, End: 33}, {Token: 9, Position: 31, Table: 2, End: 32}}
	if got := step.AppendRows(nil); !slices.Equal(got, want) {
		t.Errorf("rows are %v, want %v", got, want)
	}
}

func TestSamplingCheck(t *testing.T) {
	nan := float32(math.NaN())
	for name, bad := range map[string][]op.Sampling{
		"temperature": {{Temperature: -0.1}, {Temperature: 1001}, {Temperature: nan}},
		"top-k":       {{TopK: -1}},
		"top-p":       {{TopP: -0.1}, {TopP: 1.1}, {TopP: nan}},
		"min-p":       {{MinP: -0.1}, {MinP: 1.1}, {MinP: nan}},
		"repeat":      {{RepeatPenalty: -1}, {RepeatPenalty: 0.001}, {RepeatPenalty: 101}, {RepeatPenalty: nan}},
		"presence":    {{PresencePenalty: 101}, {PresencePenalty: nan}},
		"frequency":   {{FrequencyPenalty: -101}, {FrequencyPenalty: nan}},
	} {
		for _, s := range bad {
			if err := s.Check(); err == nil || !strings.Contains(err.Error(), name) {
				t.Errorf("%+v gives %v, want an error that names the %s", s, err, name)
			}
		}
	}
	for _, s := range []op.Sampling{{}, {Temperature: 1000, TopP: 1, MinP: 1, RepeatPenalty: 100, PresencePenalty: -100, FrequencyPenalty: 100}} {
		if err := s.Check(); err != nil {
			t.Error(err)
		}
	}
}

// Mix(0) is 0, so seed 0's keys are the published outputs of SplitMix64 from state 0.
func TestNoiseKey(t *testing.T) {
	for position, want := range []uint64{0xe220a8397b1dcdaf, 0x6e789e6aa1b965f4, 0x06c45d188009454f} {
		if got := (op.Sampling{}).NoiseKey(int32(position)); got != want {
			t.Errorf("key %d is %#x, want %#x", position, got, want)
		}
	}
}

func TestHeadsKV(t *testing.T) {
	for h, want := range map[op.Heads]int{
		{Queries: 0, Group: 4, Phase: 3}: 0,
		{Queries: 8, Group: 4}:           2,
		{Queries: 1, Group: 4, Phase: 3}: 1,
		{Queries: 2, Group: 4, Phase: 3}: 2,
	} {
		if got := h.KV(); got != want {
			t.Errorf("%+v reads %d KV heads, want %d", h, got, want)
		}
	}
}
