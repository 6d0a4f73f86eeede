//go:build reference

package native_test

import (
	"math/rand/v2"
	"testing"

	"exoc/csrc/cpu"
	"exoc/engine/op"
)

func TestA64kPromptAgreesOnOneAndThreeRanks(t *testing.T) {
	const length, replies = 1 << 16, 4
	m, random := readTiny("qwen3_next-bf16"), rand.New(rand.NewPCG(1, 2)) // its attention is the smallest
	tokens, limits := make([]int32, length+replies), op.Limits{Rows: 256, Draws: 8, Context: length + replies, Slots: 4, KV: op.F32}
	for i := range tokens {
		tokens[i] = random.Int32N(300)
	}
	logits := func(threads, ranks int) [][]float32 {
		e, programs := loadRanks(t, must(cpu.New(threads, "")), m.path, uneven(ranks, true), limits)
		if programs[0].PageRun() != ranks {
			t.Fatalf("the context is dealt among %d ranks, not %d", programs[0].PageRun(), ranks)
		}
		l := newLogitTable(e, tokens[:length], len(tokens))
		l.DrawFrom = length - 1
		for compute(t, e, l.take, &l.Sequence); len(l.Tokens) < len(tokens); compute(t, e, l.take, &l.Sequence) {
			l.Tokens = append(l.Tokens, tokens[len(l.Tokens)])
		}
		return l.rows[l.DrawFrom:]
	}
	m.logits = logits(2, 1)
	m.check(t, "3 ranks against 1", logits(1, 3), 1e-3, 1e-3)
}
