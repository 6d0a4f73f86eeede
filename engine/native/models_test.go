package native_test

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"exoc/engine"
	"exoc/engine/native"
	"exoc/engine/nn"
	"exoc/engine/op"
	"exoc/engine/op/reference"
	"exoc/engine/schedule"
)

const tinyModels = "../../testdata/models"

// must is for steps whose failure leaves nothing to test.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// readArray returns a tensor of a safetensors file, without the reader under test.
func readArray[T int32 | float32](path, name string) []T {
	data := must(os.ReadFile(path))
	start := 8 + int(binary.LittleEndian.Uint64(data))
	var header map[string]struct {
		Bytes [2]int `json:"data_offsets"`
	}
	must(0, json.Unmarshal(data[8:start], &header))
	raw := data[start:][header[name].Bytes[0]:header[name].Bytes[1]]
	values := make([]T, len(raw)/4)
	copy(op.Bytes(values), raw)
	return values
}

// tinyModel is a random model, with transformers' logits after each of some tokens.
type tinyModel struct {
	name, path string
	tokens     []int32
	logits     [][]float32
}

func readTiny(name string) tinyModel {
	m := tinyModel{name: name, path: filepath.Join(tinyModels, name)}
	expected := filepath.Join(m.path, "expected.safetensors")
	m.tokens = readArray[int32](expected, "tokens")
	logits := readArray[float32](expected, "logits")
	m.logits = slices.Collect(slices.Chunk(logits, len(logits)/len(m.tokens)))
	if strings.HasPrefix(name, "deepseek_v4") && name != "deepseek_v4-bf16" { // to show a layout, one pool of 128 is enough
		m.tokens, m.logits = m.tokens[:136], m.logits[:136]
	}
	if parts := must(filepath.Glob(filepath.Join(m.path, "*.gguf"))); parts != nil {
		m.path = parts[0]
	}
	return m
}

// converted reports whether a model has the floats of another, in MLX's layout or in GGUF.
func converted(name string) bool {
	return !quantizedName.MatchString(name) && (strings.Contains(name, "-mlx") || strings.Contains(name, "-gguf"))
}

// shortList has every dense family and every kind of file.
var shortList = []string{"llama-f32", "mistral-window-f32", "qwen2-bf16", "qwen3-gguf-q8_0", "llama-mlx4", "llama-gguf-q4_k_m"}

func eachTiny(t *testing.T, test func(*testing.T, tinyModel)) {
	for _, folder := range must(os.ReadDir(tinyModels)) {
		if !testing.Short() || slices.Contains(shortList, folder.Name()) {
			t.Run(folder.Name(), func(t *testing.T) { test(t, readTiny(folder.Name())) })
		}
	}
}

var (
	quantizedName = regexp.MustCompile(`-mlx\d|-gguf-q|fp4|int4`)
	// These take long, and meet many ranks in tests of their own.
	intricateName = regexp.MustCompile(`^(deepseek_v32|deepseek_v4|glm5|nemotron_h|minimax_m3|gemma4_small)`)
	denseName     = regexp.MustCompile(`^(llama|mistral|ministral|qwen2|qwen3-)`)
)

// typicalError returns the root mean square of the logits' errors at the median position.
func (m tinyModel) typicalError(got [][]float32) float64 {
	errs := make([]float64, len(m.logits))
	for position, row := range m.logits {
		for token, want := range row {
			errs[position] += math.Pow(float64(got[position][token]-want), 2) / float64(len(row))
		}
	}
	if slices.Sort(errs); math.IsNaN(errs[0]) {
		return errs[0]
	}
	return math.Sqrt(errs[len(errs)/2])
}

// judge returns the check of a device that rounds the inputs of quantized matrices.
func (m tinyModel) judge(t *testing.T) func(t *testing.T, how string, got [][]float32) {
	switch {
	case !quantizedName.MatchString(m.name):
		return func(t *testing.T, how string, got [][]float32) { m.check(t, how, got, 1e-3, 1e-3) }
	case denseName.MatchString(m.name): // these are llama.cpp's errors on the same files
		return func(t *testing.T, how string, got [][]float32) { m.check(t, how, got, 0.15, 0.028) }
	}
	// Rounding may send a token to another expert, so single positions say nothing.
	rounding := m.typicalError(logitsOf(t, loadReference(t, reference.Device{RoundsInputs: true}, m.path, oneRank), m.tokens, len(m.tokens)))
	return func(t *testing.T, how string, got [][]float32) {
		if miss := m.typicalError(got); !(miss <= 1.25*rounding) {
			t.Errorf("%s: logits are typically off by %.2g, but rounding alone costs %.2g", how, miss, rounding)
		}
	}
}

func oneRank(layers int) nn.Plan { return nn.TensorPlan(layers, []float64{1}) }

// check bounds the largest error of the logits, and their root mean square.
func (m tinyModel) check(t *testing.T, how string, got [][]float32, largest, rms float64) {
	t.Helper()
	var worst, squares, count float64
	for position, row := range m.logits {
		for token, want := range row {
			miss := math.Abs(float64(got[position][token] - want))
			worst, squares, count = max(worst, miss), squares+miss*miss, count+1
		}
	}
	report := t.Logf
	if !(worst <= largest && math.Sqrt(squares/count) <= rms) {
		report = t.Errorf
	}
	report("%s: logits are off by up to %.2g, rms %.2g; the bounds are %v and %v", how, worst, math.Sqrt(squares/count), largest, rms)
}

func loadTokens(t *testing.T, path string, o native.Options) *engine.Engine {
	t.Helper()
	loaded, err := native.LoadEngine(t.Context(), path, o)
	return closing(t, loaded, err).Engine
}

func loadText(t *testing.T, path string, o native.Options) *engine.Model {
	t.Helper()
	m, err := native.Load(t.Context(), path, o)
	return closing(t, m, err)
}

func closing[T interface{ Close() error }](t *testing.T, value T, err error) T {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := value.Close(); err != nil {
			t.Error(err)
		}
	})
	return value
}

// compute steps sequences together until none is pending, and hands over each answer.
func compute(t *testing.T, e *engine.Engine, take func(engine.Answer), sequences ...*schedule.Sequence) {
	t.Helper()
	for slices.ContainsFunc(sequences, func(q *schedule.Sequence) bool { return q.Pending() > 0 }) {
		answers, err := e.Step(t.Context(), sequences...)
		if err != nil {
			t.Fatal(err)
		}
		for _, a := range answers {
			take(a)
		}
	}
}

// logitTable is a sequence that keeps the last logits at each of its positions.
type logitTable struct {
	schedule.Sequence
	rows [][]float32
}

func newLogitTable(e *engine.Engine, prompt []int32, length int) *logitTable {
	return &logitTable{
		schedule.Sequence{Tokens: slices.Clone(prompt), Prompt: len(prompt), Report: int32(e.Vocabulary())},
		make([][]float32, length),
	}
}

func (l *logitTable) take(a engine.Answer) {
	if a.Sequence == &l.Sequence {
		l.rows[a.Position] = slices.Repeat([]float32{float32(math.NaN())}, int(l.Report))
		for _, top := range a.Top {
			l.rows[a.Position][top.Token] = top.Logit
		}
	}
}

// logitsOf gives the first tokens as a prompt, and the rest one by one.
func logitsOf(t *testing.T, e *engine.Engine, tokens []int32, prompt int) [][]float32 {
	t.Helper()
	l := newLogitTable(e, tokens[:prompt], len(tokens))
	defer e.Keep(&l.Sequence, 0)
	compute(t, e, l.take, &l.Sequence)
	for _, token := range tokens[prompt:] {
		l.Tokens = append(l.Tokens, token)
		compute(t, e, l.take, &l.Sequence)
	}
	return l.rows
}

func TestTinyModelsOnCPU(t *testing.T) {
	eachTiny(t, func(t *testing.T, m tinyModel) {
		check := m.judge(t)
		plans := map[string]native.Options{"1 rank": {}, "3 uneven ranks": {Shares: []float64{3, 1, 2}}}
		if strings.HasSuffix(m.name, "-f32") || strings.HasSuffix(m.name, "-bf16") && !strings.Contains(m.name, "-mlx") {
			plans["2 stages"] = native.Options{Shards: 2, Split: "pipeline"}
		}
		if strings.HasSuffix(m.name, "-f32") {
			plans["3 stages"] = native.Options{Shards: 3, Split: "pipeline", Transport: "tcp"}
		}
		if m.name == "llama-tied-mha-f32" || m.name == "llama-gguf-q4_k" ||
			slices.Contains([]string{"minimax_m2-bf16", "qwen3_5_moe-gguf-f16", "deepseek_v3-bf16", "gpt_oss-bf16"}, m.name) {
			plans["more ranks than heads"] = native.Options{Shards: 7}
			plans["more stages than layers"] = native.Options{Shards: 5, Split: "pipeline"}
		}
		if intricateName.MatchString(m.name) && !strings.Contains(m.name, "-mlx4") {
			delete(plans, "3 uneven ranks")
		}
		for name, o := range plans {
			t.Run(name, func(t *testing.T) {
				o.KV, o.Threads = "f32", 1
				e := loadTokens(t, m.path, o)
				check(t, "whole", logitsOf(t, e, m.tokens, len(m.tokens)))
				check(t, "token by token", logitsOf(t, e, m.tokens, 1))
			})
		}
	})
}

func loadReference(t *testing.T, device reference.Device, path string, plan func(layers int) nn.Plan) *engine.Engine {
	e, _ := loadRanks(t, device, path, plan, tinyLimits)
	return e
}

func TestTinyModelsOnReference(t *testing.T) {
	eachTiny(t, func(t *testing.T, m tinyModel) {
		for name, plan := range map[string]func(int) nn.Plan{
			"1 rank":          oneRank,
			"10 uneven ranks": uneven(10, true),
			"both splits": func(layers int) nn.Plan {
				return nn.Plan{
					{Layers: op.Range{End: layers / 2}, Shares: []float64{1, 2}},
					{Layers: op.Range{Start: layers / 2, End: layers}, Shares: []float64{3, 1, 2}, Context: true},
					{Layers: op.Range{Start: layers, End: layers}, Shares: []float64{2, 1}},
				}[:2+layers%2]
			},
		} {
			if name != "both splits" && testing.Short() || name == "10 uneven ranks" && converted(m.name) {
				continue
			}
			// On the CPU only quantized models have no exact check.
			if intricateName.MatchString(m.name) && (converted(m.name) || name != map[bool]string{true: "1 rank", false: "both splits"}[quantizedName.MatchString(m.name)]) {
				continue
			}
			t.Run(name, func(t *testing.T) {
				e := loadReference(t, reference.Device{}, m.path, plan)
				m.check(t, "a prompt, then token by token", logitsOf(t, e, m.tokens, len(m.tokens)-10), 1e-3, 1e-3)
			})
		}
	})
}

func sameBits(t *testing.T, how string, got, want [][]float32) {
	t.Helper()
	for position := range want {
		if string(op.Bytes(got[position])) != string(op.Bytes(want[position])) {
			t.Errorf("%s: the logits differ from position %d on", how, position)
			return
		}
	}
}

// crowded computes tokens among other sequences, of which one decodes and one has a long prompt.
func crowded(t *testing.T, e *engine.Engine, tokens []int32) [][]float32 {
	backwards := slices.Clone(tokens)
	slices.Reverse(backwards)
	decoding := &schedule.Sequence{Tokens: []int32{7}, Prompt: 1, Report: -1, Sampling: op.Sampling{Temperature: 1}}
	reading := &schedule.Sequence{Tokens: backwards, Prompt: len(tokens), DrawFrom: len(tokens) - 1, Report: -1}
	l := newLogitTable(e, tokens[:len(tokens)/2], len(tokens))
	sequences := []*schedule.Sequence{decoding, &l.Sequence, reading}
	compute(t, e, func(a engine.Answer) {
		l.take(a)
		if q := a.Sequence; a.Position == len(q.Tokens)-1 && len(q.Tokens) < len(tokens) {
			if q == &l.Sequence {
				a.Token = tokens[len(q.Tokens)]
			}
			q.Tokens = append(q.Tokens, a.Token)
		}
	}, sequences...)
	for _, q := range sequences {
		e.Keep(q, 0)
	}
	return l.rows
}

// rolledBack takes a wrong turn across the border of a page, and goes back.
func rolledBack(t *testing.T, e *engine.Engine, tokens []int32) [][]float32 {
	const kept = op.PageSize - 3
	l := newLogitTable(e, slices.Concat(tokens[:kept], tokens[:9]), len(tokens))
	defer e.Keep(&l.Sequence, 0)
	compute(t, e, l.take, &l.Sequence)
	e.Keep(&l.Sequence, kept)
	l.Tokens = append(l.Tokens, tokens[kept:]...)
	compute(t, e, l.take, &l.Sequence)
	return l.rows
}

func TestLogitsAreBitIdentical(t *testing.T) {
	for i, name := range []string{
		"llama-f32", "mistral-window-f32", "qwen2-bf16", "llama-mlx4", "llama-gguf-q4_0", "qwen3-gguf-q8_0", "llama-gguf-q4_k_m",
		"gpt_oss-mxfp4", "deepseek_v3-mlx4", "qwen3_5_moe-mixed-mlx3", "gemma4_moe-bf16",
	} {
		if testing.Short() && i%4 != 1 {
			continue
		}
		for shards := 1; shards <= 2; shards++ {
			t.Run(fmt.Sprint(name, " on ", shards), func(t *testing.T) {
				m := readTiny(name)
				tokens := slices.Repeat(m.tokens, 4)[:150]
				want := logitsOf(t, loadTokens(t, m.path, native.Options{Shards: shards, Threads: 1}), tokens, len(tokens))
				for _, o := range []native.Options{{Threads: 1, Chunk: 7}, {Threads: 2, Chunk: 33}, {Threads: 3, Chunk: 256}} {
					how := fmt.Sprintf("%d threads a rank and chunks of %d", o.Threads, o.Chunk)
					o.Shards, o.Threads, o.Sequences = shards, o.Threads*shards, 3
					t.Run(how, func(t *testing.T) {
						e := loadTokens(t, m.path, o)
						sameBits(t, "whole", logitsOf(t, e, tokens, len(tokens)), want)
						sameBits(t, "token by token", logitsOf(t, e, tokens[:70], 1), want[:70])
						sameBits(t, "among neighbours", crowded(t, e, tokens[:70]), want[:70])
						sameBits(t, "after a rollback", rolledBack(t, e, tokens), want)

						last := newLogitTable(e, tokens, len(tokens)) // only now are steps as long as a chunk
						last.DrawFrom = len(tokens) - 1
						compute(t, e, last.take, &last.Sequence)
						sameBits(t, "with one draw", last.rows[last.DrawFrom:], want[last.DrawFrom:])
					})
				}
			})
		}
	}
}

func TestRepliesDependOnlyOnPromptAndSeed(t *testing.T) {
	for _, o := range []native.Options{{}, {Shards: 2}, {Shards: 2, Split: "pipeline"}} {
		t.Run(fmt.Sprint(o.Shards, o.Split), func(t *testing.T) {
			m := loadText(t, readTiny("llama-gguf-q4_0").path, o)
			m.EndTokens = nil
			ask := func(prompt string, seed uint64) engine.Reply {
				sampling := engine.Sampling{Seed: seed, Temperature: 1, TopP: 0.9, RepeatPenalty: 1.3, FrequencyPenalty: 0.5}
				return must(m.Generate(t.Context(), engine.Request{Raw: prompt, MaxTokens: 24, Sampling: &sampling, Logprobs: 5}))
			}
			prompt := strings.Repeat("the user asks and the assistant answers ", 4)
			want := ask(prompt, 1)
			for _, before := range []string{prompt, prompt[:90] + "something else", prompt + "and more"} {
				if other := ask(before, 2); slices.Equal(other.Tokens, want.Tokens) {
					t.Errorf("the seeds 1 and 2 both give %v", want.Tokens)
				}
				got := ask(prompt, 1)
				if diff := cmp.Diff(want.Tokens, got.Tokens) + cmp.Diff(want.Logprobs, got.Logprobs); diff != "" || got.CachedTokens == 0 {
					t.Errorf("with %d tokens cached (-fresh +cached):\n%s", got.CachedTokens, diff)
				}
			}
		})
	}
}

// The head of this model has 20 more rows than its tokenizer has tokens.
func TestPaddingIsNeverSampled(t *testing.T) {
	m := loadText(t, readTiny("qwen2-f32").path, native.Options{Shards: 2})
	reply := must(m.Generate(t.Context(), engine.Request{Raw: "hello", MaxTokens: 1, Logprobs: 1000}))
	if got := len(reply.Logprobs[0]); got != 300 {
		t.Errorf("%d tokens have a probability, want 300", got)
	}
}
