package native_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"exoc/csrc/cpu"
	"exoc/engine"
	"exoc/engine/draft"
	"exoc/engine/model"
	"exoc/engine/nn"
	"exoc/engine/op"
	"exoc/engine/op/conformance"
	"exoc/engine/op/reference"
	"exoc/engine/weights"
)

const mtpDepth = 3

// mtpSetup is a tiny model that drafts with an MTP layer.
type mtpSetup struct {
	device       op.Device
	name, layer  string // the second is another checkpoint, if the layer comes from that
	stages, bits int    // the second are what the layer is rounded to, if any
	// warm has a request for one token put the prompt in the cache first.
	warm   bool
	change func(weights.Source) weights.Source
}

func tinyFile(name string) string { return readTiny(name).path }

func (s mtpSetup) load(t *testing.T) (*engine.Model, *mtpSpy) {
	file := closing(t, must(weights.Open(tinyFile(s.name))), nil)
	m := must(model.Open(file))
	var source weights.Source = file
	if s.change != nil {
		source = s.change(file)
	}
	own := source
	if s.bits > 0 {
		own = weights.Quantize(file, weights.Rounding{Format: fmt.Sprint("q", s.bits)})
	}
	if s.layer != "" {
		own = closing(t, must(weights.OpenMTP(s.layer)), nil)
	}
	recipe := must(draft.MTP(m, source, own))
	m.Taps = recipe.Taps
	plan := nn.PipelinePlan(m.Layers, slices.Repeat([]float64{1}, max(s.stages, 1)))
	limits := op.Limits{Rows: 24, Draws: 16, Context: 160, Pages: 16, KV: op.F32}
	whole := must(m.Record(source, oneRank(m.Layers), 0))
	if limits.PageRun = whole.PageRun(); len(whole.States) > 0 {
		limits.Slots = 16
	}
	groups := conformance.NewGroups(len(plan))
	var followers sync.WaitGroup
	for rank := 1; rank < len(plan); rank++ {
		runner := closing(t, must(s.device.Load(t.Context(), must(m.Record(source, plan, rank)), limits, groups[rank])), nil)
		followers.Go(func() { _ = engine.Follow(runner, groups[rank], plan, limits) }) // it ends with the group
	}
	t.Cleanup(func() { groups[0].Close(); followers.Wait() })
	mailbox := &op.Mailbox{Group: groups[0]}
	runner := must(s.device.Load(t.Context(), must(m.Record(source, plan, 0)), limits, mailbox))
	spy := &mtpSpy{vocabulary: m.Tokens, logits: map[[2]int][]op.Candidate{}}
	spy.Reader = must(recipe.Load(t.Context(), mtpHost{runner.(op.Host), spy}, recipe.Limits(limits))).(draft.Reader)
	e := engine.NewEngine(engine.Lead(runner, mailbox, plan), limits, m.Tokens)
	e.Speculation = &engine.Speculation{
		Drafter: spy, Failed: func(err error) { t.Error(err) }, Depth: mtpDepth, Group: mailbox, Taps: []int{plan.Tapper(m.Layers - 1)}, Width: m.Residual(),
	}
	text := must(engine.TextOf(file))
	text.EndTokens = nil
	return closing(t, engine.NewModel(text, e), nil), spy
}

// mtpSpy keeps a drafter's logits, by the length of the reply and the guess.
type mtpSpy struct {
	draft.Reader
	vocabulary, passes, extensions int
	choices                        []op.Choice
	logits                         map[[2]int][]op.Candidate
}

func (s *mtpSpy) Extend(texts []*draft.Text) error {
	s.extensions++
	first := [2]int{len(texts[0].Tokens) - texts[0].Prompt, texts[0].Guesses()}
	err := s.Reader.Extend(texts)
	if err == nil {
		s.logits[first] = slices.Clone(s.choices[0].Top)
	}
	return err
}

// mtpHost has its guests report all their logits.
type mtpHost struct {
	op.Host
	spy *mtpSpy
}

func (h mtpHost) Beside(ctx context.Context, p *op.Program, l op.Limits, g op.Group) (op.Runner, error) {
	return mtpHost{must(h.Host.Beside(ctx, p, l, g)).(op.Host), h.spy}, nil
}

func (h mtpHost) Run(step *op.Step) (_ []op.Choice, err error) {
	for i := range step.Draws {
		step.Draws[i].Report = int32(h.spy.vocabulary)
	}
	h.spy.passes++
	h.spy.choices, err = h.Host.Run(step)
	return h.spy.choices, err
}

// check compares the logits with transformers', twice: the second reply finds most of its prompt in the cache.
func (s mtpSetup) check(t *testing.T, family string, largest float64) {
	m, spy := s.load(t)
	path := filepath.Join("../../testdata/mtp", family+".safetensors")
	want, logits := readArray[int32](path, "reply"), readArray[float32](path, "logits")
	request := engine.Request{Tokens: readArray[int32](path, "prompt"), MaxTokens: len(want) + mtpDepth + 1, Sampling: new(engine.Sampling)}
	if s.warm {
		must(m.Generate(t.Context(), engine.Request{Tokens: request.Tokens, MaxTokens: 1}))
	}
	for _, cached := range []int{0, 2 * op.PageSize * (1 - strings.Count(family, "v4"))} { // V4 caches whole pools of 128
		clear(spy.logits)
		reply := must(m.Generate(t.Context(), request))
		if reply.CachedTokens < cached || !slices.Equal(reply.Tokens[:len(want)], want) {
			t.Fatalf("the reply is %v after %d cached tokens, want %v after %d", reply.Tokens, reply.CachedTokens, want, cached)
		}
		worst, count := 0.0, 0
		for at, got := range spy.logits {
			for i := 0; i < len(got) && at[0] <= len(want); i++ {
				row := logits[((at[0]-1)*mtpDepth+at[1])*spy.vocabulary:]
				worst, count = max(worst, math.Abs(float64(got[i].Logit-row[got[i].Token]))), count+1
			}
		}
		report := t.Logf
		if !(worst <= largest) || count < 3*mtpDepth*spy.vocabulary {
			report = t.Errorf
		}
		report("after %d cached tokens the logits of %d guesses are off by up to %.2g", reply.CachedTokens, count/spy.vocabulary, worst)
	}
}

func TestMTPLogits(t *testing.T) {
	for i, family := range strings.Fields("deepseek_v3 glm4_moe glm4_moe_lite qwen3_next qwen3_5 qwen3_5_moe step3p5 deepseek_v32 glm5 glm5_2 deepseek_v4 nemotron_h_latent") {
		if testing.Short() && i%4 != 0 {
			continue
		}
		original, gguf, processor := family+"-bf16", family+"-gguf-f16", must(cpu.New(1, ""))
		setups := map[string]mtpSetup{
			"reference":                          {device: reference.Device{}, name: original},
			"cpu":                                {device: processor, name: original},
			"gguf on two stages":                 {device: processor, name: gguf, stages: 2},
			"mlx with the layer of the original": {device: processor, name: family + "-mlx-bf16", layer: tinyFile(original)},
		}
		switch family {
		case "deepseek_v3": // llama.cpp's converter drops it too
			setups["gguf on two stages"] = mtpSetup{device: processor, name: gguf, stages: 2, layer: tinyFile(original)}
		case "deepseek_v4": // these are packed, and only the reference leaves their inputs unrounded
			setups["gguf on two stages"] = mtpSetup{device: reference.Device{}, name: family + "-gguf-mxfp4", stages: 2, layer: tinyFile(family + "-mxfp4")}
			delete(setups, "reference")
		case "glm5":
			delete(setups, "gguf on two stages")
		case "glm5_2":
			delete(setups, "mlx with the layer of the original")
		}
		for how, s := range setups {
			t.Run(family+"/"+how, func(t *testing.T) { s.check(t, family, 1e-3) })
		}
	}
}

func TestMTPReadsTheStepThatEndsAReply(t *testing.T) {
	mtpSetup{device: must(cpu.New(1, "")), name: "glm4_moe-bf16", warm: true}.check(t, "glm4_moe", 1e-3)
}

// Rounding moves logits by a little, and a misread half of the joining matrix by whole units.
func TestQuantizedMTP(t *testing.T) {
	mtpSetup{device: must(cpu.New(1, "")), name: "qwen3_5-bf16", bits: 8}.check(t, "qwen3_5", 0.15)
}

// foreseen makes of a GLM one whose layers add nothing, so that a token alone decides the next, and whose MTP layer knows that.
type foreseen struct{ weights.Source }

func (s foreseen) Vector(name string, length int) ([]float32, error) {
	if strings.HasSuffix(name, ".enorm.weight") {
		return weights.Random{}.Vector(name, length)
	} else if strings.HasSuffix(name, ".shared_head.norm.weight") {
		name = "model.norm.weight"
	}
	return s.Source.Vector(name, length)
}

func (s foreseen) Matrix(module string, rows, columns int) (op.Matrix, error) {
	if strings.HasSuffix(module, ".o_proj") || strings.HasSuffix(module, ".down_proj") {
		return diagonal{rows, columns, 0}, nil
	} else if strings.HasSuffix(module, ".eh_proj") {
		return diagonal{rows, columns, 1}, nil
	}
	return s.Source.Matrix(module, rows, columns)
}

type diagonal struct {
	rows, columns int
	value         float32
}

func (d diagonal) Shape() (rows, columns int) { return d.rows, d.columns }
func (diagonal) Format() op.Format            { return op.Format{Float: op.F32} }

func (d diagonal) Read(dst *op.Slab, row, column int) error {
	clear(dst.Codes)
	for r := range dst.Rows {
		if c := row + r - column; c >= 0 && c < dst.Columns {
			copy(dst.Codes[4*(r*dst.Columns+c):], op.Bytes([]float32{d.value}))
		}
	}
	return nil
}

// A guess made with another position's noise, or with other penalties, is almost never right.
func TestAGoodMTPLayerIsAccepted(t *testing.T) {
	for stages := 1; stages <= 2; stages++ {
		m, spy := mtpSetup{
			device: must(cpu.New(1, "")), name: "glm4_moe-bf16", stages: stages, change: func(s weights.Source) weights.Source { return foreseen{s} },
		}.load(t)
		var replies sync.WaitGroup
		for i, sampling := range []engine.Sampling{{FrequencyPenalty: 9}, {Temperature: 0.8, Seed: 1}, {Temperature: 0.8, Seed: 2, TopK: 40, PresencePenalty: 2}} {
			replies.Go(func() {
				r := engine.Request{Tokens: readTiny("glm4_moe-bf16").tokens[i:][:5+20*i], MaxTokens: 60, Sampling: &sampling}
				guessed := must(m.Generate(t.Context(), r))
				r.Plain = true
				if plain := must(m.Generate(t.Context(), r)); !slices.Equal(guessed.Tokens, plain.Tokens) || guessed.Draft.Accepted < 38 {
					t.Errorf("on %d stages %+v gives %v in %+v; want %v, mostly guessed", stages, sampling, guessed.Tokens, *guessed.Draft, plain.Tokens)
				}
				t.Logf("%+v", *guessed.Draft)
			})
		}
		replies.Wait()
		spy.passes, spy.extensions = 0, 0
		must(m.Generate(t.Context(), engine.Request{Tokens: []int32{9, 8, 7}, MaxTokens: 20, Sampling: &engine.Sampling{Temperature: 1}}))
		if spy.extensions < 3*mtpDepth || spy.passes > spy.extensions+2 { // one is for the prompt, and one for the rows that are left
			t.Errorf("%d guesses took %d passes", spy.extensions, spy.passes)
		}
	}
}

func TestMTPLayersThatAreAbsentOrDamaged(t *testing.T) {
	open := func(path string) error {
		file := closing(t, must(weights.Open(path)), nil)
		_, err := draft.MTP(must(model.Open(file)), file, file)
		return err
	}
	for _, name := range []string{"llama-f32", "qwen3_5-mlx-bf16", "deepseek_v3-gguf-f16", "kimi_k2-bf16", "minimax_m3-bf16"} {
		if err := open(tinyFile(name)); !errors.Is(err, draft.ErrNoMTP) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	for _, tc := range []struct{ model, old, new, named string }{
		{"qwen3_5-bf16", `"mtp.fc.weight"`, `"mtp.xx.weight"`, "mtp.fc.weight"},
		{"deepseek_v3-bf16", `3.self_attn.kv_b_proj.weight":{"dtype":"BF16","shape":[192,32]`, `3.self_attn.kv_b_proj.weight":{"dtype":"BF16","shape":[32,192]`, "3.self_attn.kv_b_proj"},
	} {
		dir := t.TempDir()
		must(0, os.CopyFS(dir, os.DirFS(tinyFile(tc.model))))
		path := filepath.Join(dir, "model.safetensors")
		must(0, os.WriteFile(path, []byte(strings.Replace(string(must(os.ReadFile(path))), tc.old, tc.new, 1)), 0o600))
		if err := open(dir); err == nil || !strings.Contains(err.Error(), tc.named) {
			t.Errorf("%s: got %v, want an error that names %s", tc.model, err, tc.named)
		}
	}
}

func TestMTPLayerNeedsOnlyItsOwnShards(t *testing.T) {
	for family, index := range map[string]string{
		"qwen3_5":  `"mtp.fc.weight": "b.safetensors", "model.language_model.layers.3.mlp.up_proj.weight": "a.safetensors"`,
		"glm4_moe": `"model.layers.3.enorm.weight": "b.safetensors", "model.layers.3.embed_tokens.weight": "a.safetensors", "lm_head.weight": "a.safetensors"`,
	} {
		dir := t.TempDir()
		must(0, os.CopyFS(dir, os.DirFS(tinyFile(family+"-bf16"))))
		must(0, os.Rename(filepath.Join(dir, "model.safetensors"), filepath.Join(dir, "b.safetensors")))
		must(0, os.WriteFile(filepath.Join(dir, "model.safetensors.index.json"), []byte(`{"weight_map": {`+index+`}}`), 0o600))
		mtpSetup{device: must(cpu.New(1, "")), name: family + "-mlx-bf16", layer: dir}.check(t, family, 1e-3)
	}
}
