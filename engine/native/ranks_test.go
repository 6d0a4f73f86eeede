package native_test

import (
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"strings"
	"sync"
	"testing"

	"exoc/collective"
	"exoc/csrc/cpu"
	"exoc/engine"
	"exoc/engine/model"
	"exoc/engine/nn"
	"exoc/engine/op"
	"exoc/engine/weights"
)

// witness is a rank's group and runner. It keeps a hash of every sum and every token that the rank ends up with.
type witness struct {
	*collective.Group
	op.Runner
	hash maphash.Hash
}

func (w *witness) Sum(ranks op.Range, data []float32, width int, payload op.Float) error {
	err := w.Group.Sum(ranks, data, width, payload)
	_, _ = w.hash.Write(op.Bytes(data))
	return err
}

func (w *witness) Run(step *op.Step) ([]op.Choice, error) {
	choices, err := w.Runner.Run(step)
	for _, c := range choices {
		_, _ = w.hash.Write(op.Bytes([]op.Candidate{c.Candidate}))
		_, _ = w.hash.Write(op.Bytes(c.Top))
	}
	return choices, err
}

func (w *witness) Close() error { return w.Runner.Close() }

// loadRanks runs each rank of a plan in a goroutine. In the end all ranks of a stage must have held the same bits.
func loadRanks(t *testing.T, device op.Device, path string, plan func(layers int) nn.Plan, limits op.Limits) (*engine.Engine, []*op.Program) {
	file := must(weights.Open(path))
	defer file.Close()
	m := must(model.Open(file))
	p, seed := plan(m.Layers), maphash.MakeSeed()
	programs, ranks := make([]*op.Program, p.Size()), make([]*witness, p.Size())
	limits.PageRun = 1
	for rank := range programs {
		programs[rank] = must(m.Record(file, p, rank))
		limits.PageRun = op.LeastMultiple(limits.PageRun, programs[rank].PageRun())
	}
	limits.Pages = op.CeilDiv(limits.Context, op.PageSize*limits.PageRun) * limits.PageRun
	var followers sync.WaitGroup
	for rank, links := range must(collective.Wire(p.Size(), collective.SharedMemory)) {
		w := &witness{Group: must(collective.Open(rank, links, collective.Options{Crowded: true}))}
		w.hash.SetSeed(seed)
		if w.Runner, ranks[rank] = must(device.Load(t.Context(), programs[rank], limits, w)), w; rank > 0 {
			followers.Go(func() {
				if err := errors.Join(engine.Follow(w, w, p, limits), w.Close()); !errors.Is(err, collective.ErrLeft) {
					t.Errorf("rank %d: %v", rank, err)
					w.Abort(err)
				}
			})
		}
	}
	t.Cleanup(func() {
		must(0, ranks[0].Group.Close())
		followers.Wait()
		for stage := range p {
			own := ranks[p.Ranks(stage).Start:p.Ranks(stage).End]
			for _, w := range own {
				if must(0, w.Group.Close()); w.hash.Sum64() != own[0].hash.Sum64() {
					t.Errorf("rank %d held other bits than rank %d", w.Rank(), own[0].Rank())
				}
			}
		}
	})
	return closing(t, engine.NewEngine(engine.Lead(ranks[0], ranks[0], p), limits, m.Tokens), nil), programs
}

var tinyLimits = op.Limits{Rows: 50, Draws: 50, Context: 288, Slots: 8, KV: op.F32}

func uneven(ranks int, context bool) func(int) nn.Plan {
	return func(layers int) nn.Plan {
		return nn.Plan{{Layers: op.Range{End: layers}, Shares: []float64{2, 5, 1, 9, 1, 3, 7, 1, 4, 2}[:ranks], Context: context}}
	}
}

// intricate has the models that pick or pool positions, have Mamba2, or pass more than the residual from stage to stage.
var intricate = strings.Fields("glm5_2-bf16 deepseek_v4-bf16 nemotron_h_latent-bf16 minimax_m3-bf16 gemma4_small-bf16 deepseek_v32-bf16 nemotron_h-bf16")

// families has one float model of each.
var families = strings.Fields(`llama-f32 mistral-window-f32 ministral3-f32 qwen2-bf16 qwen3-f32 qwen3_vl-bf16 qwen3_moe-bf16 qwen3_next-bf16
	qwen3_5-bf16 qwen3_5_moe-bf16 glm4_moe-bf16 glm4_moe_lite-bf16 deepseek_v3-bf16 deepseek_v3-no-q-rank-bf16 kimi_k2-bf16 minimax_m2-bf16
	gpt_oss-bf16 gemma3_text-bf16 gemma4-bf16 gemma4_moe-bf16 step3p5-bf16`)

func TestEveryFamilyOnAnyRanks(t *testing.T) {
	for i, name := range families {
		for j, ranks := range []int{2, 3, 5, 6, 10} {
			for _, context := range []bool{false, true} {
				if testing.Short() && (!context || (i+j)%5 != 0) {
					continue
				}
				readTiny(name).onRanks(t, ranks, context)
			}
		}
	}
}

func (m tinyModel) onRanks(t *testing.T, ranks int, context bool) {
	t.Run(fmt.Sprint(m.name, " on ", ranks, " with context ", context), func(t *testing.T) {
		e, _ := loadRanks(t, must(cpu.New(1, "")), m.path, uneven(ranks, context), tinyLimits)
		m.check(t, "a prompt, then token by token", logitsOf(t, e, m.tokens, len(m.tokens)-4), 1e-3, 1e-3)
	})
}

// The tests tagged reference have the other combinations.
func TestIntricateModelsOnSomeRanks(t *testing.T) {
	for i, name := range intricate[:5] {
		readTiny(name).onRanks(t, []int{3, 6}[i%2], true)
	}
}

func TestContextParallelRepeatsNothing(t *testing.T) {
	for _, name := range []string{"deepseek_v3-bf16", "llama-f32", "qwen3_moe-bf16"} {
		path, device := readTiny(name).path, must(cpu.New(1, ""))
		limits := op.Limits{Rows: 1, Draws: 1, Context: 30 * op.PageSize, KV: op.F16}
		e, whole := loadRanks(t, device, path, oneRank, limits)
		for _, ranks := range []int{3, 5, 10} {
			split, programs := loadRanks(t, device, path, uneven(ranks, true), limits)
			var weights int64
			for rank, p := range programs {
				share := float64(p.CacheBytes(split.Limits())) / float64(whole[0].CacheBytes(e.Limits()))
				if weights += p.WeightBytes(); share*float64(ranks) < 1 || share*float64(ranks) > 1.05 {
					t.Errorf("%s: rank %d of %d has %.3f of the cache", name, rank, ranks, share)
				}
			}
			if weights != whole[0].WeightBytes() {
				t.Errorf("%s: %d ranks hold %d bytes of weights, and one holds %d", name, ranks, weights, whole[0].WeightBytes())
			}
		}
	}
}

// lastLogits reads a prompt in the longest chunks.
func lastLogits(t *testing.T, e *engine.Engine, tokens []int32) [][]float32 {
	l := newLogitTable(e, tokens, len(tokens))
	l.DrawFrom = len(tokens) - 1
	defer e.Keep(&l.Sequence, 0)
	compute(t, e, l.take, &l.Sequence)
	return l.rows[l.DrawFrom:]
}

func TestOverlapChangesNoBit(t *testing.T) {
	stages := func(layers int) nn.Plan {
		return nn.Plan{
			{Layers: op.Range{End: layers - 1}, Shares: []float64{3, 1, 2}, Context: true},
			{Layers: op.Range{Start: layers - 1, End: layers}, Shares: []float64{1, 2}},
		}
	}
	for name, plan := range map[string]func(int) nn.Plan{
		"deepseek_v3-mlx4": stages, "qwen3_5_moe-bf16": uneven(3, true), "gpt_oss-bf16": uneven(2, false), "glm5_2-bf16": stages, "deepseek_v4-bf16": stages,
		"nemotron_h_latent-bf16": uneven(2, false), "minimax_m3-bf16": uneven(2, true), "gemma4_small-bf16": stages,
	} {
		t.Run(name, func(t *testing.T) {
			m, device, limits := readTiny(name), must(cpu.New(1, "")), op.Limits{Rows: 150, Draws: 1, Context: 400, Slots: 8, KV: op.F16}
			tokens := slices.Repeat(m.tokens, 10)[:limits.Context]
			plain, _ := loadRanks(t, device, m.path, plan, limits)
			limits.Overlap = true
			halved, _ := loadRanks(t, device, m.path, plan, limits)
			sameBits(t, "in halves", lastLogits(t, halved, tokens), lastLogits(t, plain, tokens))
		})
	}
}

func TestBF16PayloadsCostAboutTheirRounding(t *testing.T) {
	m := readTiny("llama-f32")
	e, _ := loadRanks(t, must(cpu.New(1, "")), m.path, func(layers int) nn.Plan {
		return nn.Plan{
			{Layers: op.Range{End: 2}, Shares: []float64{3, 1, 2}, Payload: op.BF16},
			{Layers: op.Range{Start: 2, End: layers}, Shares: []float64{1, 2}, Payload: op.BF16},
		}
	}, tinyLimits)
	got := logitsOf(t, e, m.tokens, len(m.tokens))
	m.check(t, "in bf16", got, 0.15, 0.028) // what llama.cpp's 8-bit activations cost
	sameBits(t, "token by token", logitsOf(t, e, m.tokens, 1), got)
	if m.typicalError(got) < 1e-4 {
		t.Error("nothing was rounded")
	}
}
