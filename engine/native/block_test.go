package native_test

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"exoc/csrc/cpu"
	"exoc/engine"
	"exoc/engine/draft"
	"exoc/engine/model"
	"exoc/engine/native"
	"exoc/engine/op"
	"exoc/engine/op/reference"
	"exoc/engine/schedule"
	"exoc/engine/weights"
)

const blockTarget, blockDrafters = tinyModels + "/qwen3-f32", "../../testdata/drafters/"

var blockLayouts = strings.Fields("z-lab-dflash z-lab-dflash-window deepspec-dflash deepspec-dspark speculators-dspark")

// slotSpy notes what a block drafter's programs compute, by the position for whose noise they ask.
type slotSpy struct {
	op.Host
	*spiedSlots
}

type spiedSlots struct {
	op.Group
	tokens     int
	logits     map[int32][][]float32 // for each sequence
	confidence []float32
}

func (s slotSpy) Beside(ctx context.Context, p *op.Program, l op.Limits, g op.Group) (op.Runner, error) {
	s.Group = g
	s.Host = must(s.Host.Beside(ctx, p, l, s.spiedSlots)).(op.Host)
	return s, nil
}

func (s slotSpy) Run(step *op.Step) ([]op.Choice, error) {
	for i := range step.Draws {
		step.Draws[i].Report = int32(s.tokens)
	}
	choices, err := s.Host.Run(step)
	for i, c := range choices {
		logits, position := make([]float32, s.tokens), step.AppendRows(nil)[step.Draws[i].Row].Position
		for _, top := range c.Top {
			logits[top.Token] = top.Logit
		}
		s.logits[position] = append(s.logits[position], logits)
	}
	return choices, err
}

func (s *spiedSlots) Send(to int, data []byte) error {
	if len(data) == 4*blockSequences { // nothing else is so narrow
		var ratings [blockSequences]float32
		copy(op.Bytes(ratings[:]), data)
		s.confidence = append(s.confidence, ratings[blockSequences-1])
	}
	return s.Group.Send(to, data)
}

const blockSequences = 3

func nearAll(t *testing.T, what string, got, want []float32) {
	t.Helper()
	if !slices.EqualFunc(got, want, func(a, b float32) bool { return math.Abs(float64(a-b)) <= 1e-3 }) {
		t.Fatalf("%s: got %v, want %v", what, got[:min(len(got), 6)], want[:min(len(want), 6)])
	}
}

// Three copies of a text are drafted for at once, though a step has draws for the blocks of only two.
func checkBlockLogits(t *testing.T, device op.Device, name string) {
	file, own := must(weights.Open(blockTarget)), must(weights.Open(blockDrafters+name))
	defer file.Close()
	defer own.Close()
	m, expected := must(model.Open(file)), filepath.Join(own.Path, "expected.safetensors")
	m.Tokens-- // which makes the mask padding
	recipe := must(draft.Block(m, file, own, own))
	m.Taps = recipe.Taps
	limits, mailbox := op.Limits{Rows: 96, Draws: 10, Context: 64, Pages: 2 * blockSequences, KV: op.F32}, new(op.Mailbox)
	runner := closing(t, must(device.Load(t.Context(), must(m.Record(file, oneRank(m.Layers), 0)), limits, mailbox)), nil)
	spy := slotSpy{runner.(op.Host), &spiedSlots{tokens: m.Tokens}}
	drafter, scheduler := closing(t, must(recipe.Load(t.Context(), spy, recipe.Limits(limits))), nil), schedule.New(limits, limits.Context, 1)
	speculator := draft.New(drafter, scheduler, op.Limits{Rows: limits.Rows, Draws: limits.Rows, Context: limits.Context}, m.Tokens)
	speculator.Depth = drafter.Depth()
	speculator.Failed = func(err error) { t.Fatal(err) }
	speculator.Note(1, time.Millisecond)

	tokens, anchors := readArray[int32](expected, "tokens"), readArray[int32](expected, "anchors")
	want := slices.Collect(slices.Chunk(readArray[float32](expected, "logits"), m.Vocabulary))
	var texts []*draft.Text
	var sequences []*schedule.Sequence
	for i := range blockSequences {
		sequences = append(sequences, &schedule.Sequence{Prompt: int(anchors[0]), DrawFrom: limits.Context, Limit: limits.Context})
		texts = append(texts, speculator.NewText(sequences[i]))
	}
	for _, anchor := range anchors {
		for _, q := range sequences {
			q.Tokens, q.Drafts = slices.Clone(tokens[:anchor]), nil
		}
		for step := must(scheduler.Next(sequences)); step != nil; step = must(scheduler.Next(sequences)) {
			states := make([][]float32, len(m.Taps))
			choices := must(runner.Run(step))
			for i := range states {
				states[i] = make([]float32, len(step.Tokens)*m.Hidden)
				must(0, mailbox.Receive(0, op.Bytes(states[i])))
			}
			var all []draft.Rows
			for _, p := range scheduler.Land(choices).Parts {
				rows := draft.Rows{Text: texts[slices.Index(sequences, p.Sequence)], Positions: op.Range{End: p.Rows}.Plus(p.Position)}
				for _, tapped := range states {
					rows.States = append(rows.States, tapped[p.Row*m.Hidden:][:p.Rows*m.Hidden])
				}
				all = append(all, rows)
			}
			speculator.Read(all)
		}
		for _, q := range sequences {
			q.Tokens = append(q.Tokens, tokens[anchor])
		}
		spy.logits = map[int32][][]float32{}
		speculator.Propose(texts)
		for slot := range int32(drafter.Depth()) {
			got := spy.logits[anchor+slot]
			if len(got) != blockSequences {
				t.Fatalf("%d texts have a guess after position %d", len(got), anchor+slot)
			}
			for _, logits := range got {
				nearAll(t, fmt.Sprintf("slot %d of the block at %d", slot, anchor), logits, want[0][:m.Tokens])
			}
			want = want[1:]
		}
	}
	if nearAll(t, "confidence", spy.confidence, readArray[float32](expected, "confidence")); len(want) > 0 {
		t.Errorf("%d slots were never guessed", len(want))
	}
}

func TestBlockDraftersGiveTheirMakersLogits(t *testing.T) {
	for _, name := range blockLayouts {
		t.Run(name+" on the reference", func(t *testing.T) { checkBlockLogits(t, reference.Device{}, name) })
		t.Run(name+" on the CPU", func(t *testing.T) { checkBlockLogits(t, must(cpu.New(1, "")), name) })
	}
}

// The replies run into the context's end, where no block fits.
func TestBlockDraftersChangeNoReply(t *testing.T) {
	for name, o := range map[string]native.Options{
		"z-lab-dflash":        {Quantize: "q4"},
		"z-lab-dflash-window": {Shards: 3, Split: "pipeline"},
		"deepspec-dspark":     {Shards: 3, Split: "pipeline", Quantize: "q8"},
		"speculators-dspark":  {},
	} {
		t.Run(name, func(t *testing.T) {
			o.Draft, o.DraftDepth, o.Context = blockDrafters+name, 3, 48
			m := loadText(t, blockTarget, o)
			m.EndTokens = nil
			for _, temperature := range []float32{0, 0.8} {
				r := engine.Request{Raw: "the user asks and", Sampling: &engine.Sampling{Seed: 1, Temperature: temperature, RepeatPenalty: 1.3}}
				got := must(m.Generate(t.Context(), r))
				r.Plain = true
				if want := must(m.Generate(t.Context(), r)); !slices.Equal(got.Tokens, want.Tokens) || got.Draft.Drafted < 2*got.Draft.Steps {
					t.Errorf("at temperature %v, with %+v, got %v, want %v", temperature, *got.Draft, got.Tokens, want.Tokens)
				}
			}
		})
	}
}

func TestBlockDraftersThatDoNotFitAreRefused(t *testing.T) {
	file := closing(t, must(weights.Open(blockTarget)), nil)
	m := must(model.Open(file))
	for _, tc := range []struct{ name, keys, words string }{
		{"z-lab-dflash", `"hidden_size": 128`, "hidden size of 128"},
		{"z-lab-dflash", `"vocab_size": 400`, "vocabulary of 400"},
		{"z-lab-dflash", `"num_target_layers": 36`, "for 36 layers"},
		{"z-lab-dflash", `"dflash_config": {"conv_kernel_size": 2}`, "conv_kernel_size"},
		{"z-lab-dflash", `"output_multiplier": 2`, "output_multiplier"},
		{"z-lab-dflash", `"dflash_config": {}`, "mask_token_id"},
		{"deepspec-dflash", `"target_layer_ids": [3]`, "layers [3]"},
		{"deepspec-dflash", `"model_type": "gemma4_text"`, "gemma4_text"},
		{"deepspec-dspark", `"target_layer_ids": [0, 0, 1]`, "rising order"},
		{"deepspec-dspark", `"markov_head_type": "rnn"`, `"rnn"`},
		{"deepspec-dspark", `"enable_confidence_head": false`, "confidence_head.proj"},
		{"speculators-dspark", `"draft_vocab_size": 100`, "draft_vocab_size"},
	} {
		own := closing(t, must(weights.Open(blockDrafters+tc.name)), nil)
		own.Config = []byte(strings.TrimSuffix(strings.TrimSpace(string(own.Config)), "}") + "," + tc.keys + "}")
		if _, err := draft.Block(m, file, own, own); !draft.IsBlock(own.Config) || err == nil || !strings.Contains(err.Error(), tc.words) {
			t.Errorf("with %s, got %v, want an error with %q", tc.keys, err, tc.words)
		}
	}
	if draft.IsBlock(must(os.ReadFile(blockTarget + "/config.json"))) {
		t.Error("a model was taken for a block drafter")
	}
}
