//go:build emulator || gpu

package native_test

import (
	"context"
	"slices"
	"testing"

	"exoc/csrc/cpu"
	"exoc/csrc/gpu"
	"exoc/engine/native/gpus"
	"exoc/engine/nn"
	"exoc/engine/op"
)

// pair has rank 0 on a GPU, whose trace gives the most rows that it exchanged at once, and rank 1 on the CPU.
type pair struct {
	devices [2]op.Device
	rows    int
}

func (d *pair) Load(ctx context.Context, p *op.Program, l op.Limits, g op.Group) (op.Runner, error) {
	runner, err := d.devices[g.Rank()].Load(ctx, p, l, g)
	if err == nil && g.Rank() == 0 {
		runner.(op.Traced).Trace(func(e op.Event) {
			if e.Wait {
				d.rows = max(d.rows, e.Rows)
			}
		})
	}
	return runner, err
}

// The two devices must also make their halves' exchanges in one order.
func TestOverlapChangesNoBitOnGPU(t *testing.T) {
	plan := func(layers int) nn.Plan {
		return nn.Plan{{Layers: op.Range{End: layers}, Shares: []float64{2, 1}, Context: true, Unlike: true}}
	}
	eachGPU(t, func(t *testing.T, kind string) {
		host, card := must(cpu.New(1, "")), gpus.Card{Kind: kind}
		device := must(card.Open(gpu.Options{Features: must(card.Examine(t.Context(), nil, false)).Features, Host: host}))
		for i, name := range []string{"deepseek_v3-bf16", "qwen3_5_moe-bf16", "gpt_oss-bf16"} {
			t.Run(name, func(t *testing.T) {
				if testing.Short() && i != slices.Index(gpus.Kinds, kind) {
					t.Skip("-short runs only some")
				}
				m, limits := readTiny(name), op.Limits{Rows: 70, Draws: 1, Context: 140, Slots: 8, KV: op.F16}
				run := func(overlap bool) (logits [][]float32, rows int) {
					limits.Overlap = overlap
					ranks := &pair{devices: [2]op.Device{device, host}}
					e, _ := loadRanks(t, ranks, m.path, plan, limits)
					logits = lastLogits(t, e, slices.Repeat(m.tokens, 4)[:limits.Context])
					return logits, ranks.rows
				}
				want, whole := run(false)
				got, half := run(true)
				if sameBits(t, "in halves", got, want); half >= whole {
					t.Errorf("it exchanged up to %d rows at once, and %d with no overlap", half, whole)
				}
			})
		}
	})
}
