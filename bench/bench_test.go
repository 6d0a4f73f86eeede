package bench

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"exoc/collective"
	"exoc/engine/native"
	"exoc/engine/op"
)

func measured(figures ...float64) bool {
	return !slices.ContainsFunc(figures, func(x float64) bool { return !(x > 0) || math.IsInf(x, 0) })
}

func TestModel(t *testing.T) {
	for _, tc := range []struct {
		name    string
		measure func(context.Context, Settings) (Result, error)
		s       Settings
	}{
		{"decode", Decode, Settings{Tokens: 3, Depth: 40, Batch: 3, Options: native.Options{Shards: 2}}},
		{"prefill", Prefill, Settings{Tokens: 50, Depth: 7, Batch: 2, Options: native.Options{Shards: 3, Split: "pipeline", Chunk: 16}}},
	} {
		tc.s.Model, tc.s.Options.Device = "../testdata/models/llama-gguf-q4_0/model.gguf", "cpu"
		r, err := tc.measure(t.Context(), tc.s)
		limit := map[string]float64{"decode": r.BandwidthFraction, "prefill": r.PeakFraction}[tc.name]
		if err != nil || r.Tokens != tc.s.Tokens || r.Depth != tc.s.Depth || r.Batch != tc.s.Batch || r.Shards != tc.s.Options.Shards ||
			r.LimitFraction != limit || !measured(r.Rate, limit, r.Machine.Bandwidth, r.Machine.Int8Peak, r.Machine.FloatPeak) {
			t.Errorf("%s: got %+v and %v", tc.name, r, err)
		}
	}
}

func TestRows(t *testing.T) {
	s := Settings{Model: "../testdata/models/qwen3_5_moe-bf16", Tokens: 3, Depth: 30, Batch: 1, Rows: []int{1, 16, 4}, Options: native.Options{Device: "cpu", Threads: 1}}
	if err := s.complete(); err != nil {
		t.Fatal(err)
	}
	loaded, _, err := s.load(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer loaded.Close()
	r := &run{model: loaded, random: rand.New(rand.NewPCG(1, 2))}
	if err := errors.Join(r.prepare(t.Context(), s, false), r.timeRows(t.Context(), s)); err != nil {
		t.Fatal(err)
	}
	if len(r.steps) != 1 || r.steps[0].spans[0].Position != 30 {
		t.Errorf("the last rows took the steps %+v, want one at depth 30", r.steps)
	}
	for i, cost := range r.rowCosts(s, Machine{Bandwidth: 1}) {
		if cost.Rows != s.Rows[i] || len(r.rounds[i]) != s.Tokens || i == 0 && cost.Cost != 1 || !measured(cost.Cost, cost.Milliseconds, cost.BandwidthFraction) {
			t.Errorf("count %d gave %+v", i, cost)
		}
	}
	if err := r.guess(t.Context(), s.Depth, 17); err == nil || !strings.Contains(err.Error(), "only 16 of 17") {
		t.Errorf("with a row beyond the context, got %v", err)
	}
}

func TestPrompts(t *testing.T) {
	for _, kind := range []string{"chat", "summary", "code", "tool"} {
		prompts, err := Prompts([]string{kind})
		if err != nil || len(prompts) != 5 || prompts[4].Name != kind+"-5" || (len(prompts[4].Request.Tools) > 0) != (kind == "tool") {
			t.Errorf("%s: got %+v and %v", kind, prompts, err)
		}
	}
}

func TestShapeFromConfig(t *testing.T) {
	const config = "../testdata/models/qwen3_5_moe-bf16/config.json"
	s := Settings{Model: config, Format: "mlx4", Layers: 3, Tokens: 20, Batch: 1, Options: native.Options{Device: "cpu", Shards: 2}}
	if err := s.complete(); err != nil {
		t.Fatal(err)
	}
	loaded, name, err := s.load(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer loaded.Close()
	r := &run{model: loaded, random: rand.New(rand.NewPCG(1, 2))}
	if err := errors.Join(r.prepare(t.Context(), s, false), r.decode(t.Context(), s)); err != nil {
		t.Fatal(err)
	}
	reply := r.sequences[0].Tokens
	if distinct := slices.Compact(slices.Sorted(slices.Values(reply))); len(distinct) != s.Tokens || !strings.HasSuffix(name, "in 3 layers, random MLX4") {
		t.Errorf("%s gave %v, want %d different tokens", name, reply, s.Tokens)
	}
}

func TestMadeUpWeightsSkipToTheirDepth(t *testing.T) {
	for _, family := range []string{"qwen3_5_moe-bf16", "gpt_oss-bf16", "glm5-bf16", "deepseek_v4-bf16", "minimax_m3-bf16", "gemma4_small-bf16"} {
		s := Settings{Model: "../testdata/models/" + family + "/config.json", Tokens: 2, Depth: 100, Batch: 2, Options: native.Options{Device: "cpu", Shards: 2}}
		if err := s.complete(); err != nil {
			t.Fatal(err)
		}
		loaded, _, err := s.load(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		r := &run{model: loaded, random: rand.New(rand.NewPCG(1, 2))}
		if err := errors.Join(r.prepare(t.Context(), s, false), r.decode(t.Context(), s), loaded.Close()); err != nil {
			t.Fatal(err)
		}
		if len(r.steps) != s.Tokens || r.steps[0].spans[1].Position != 100 {
			t.Errorf("%s took the steps %+v, want two from depth 100 on", family, r.steps)
		}
	}
}

func TestKernels(t *testing.T) {
	results, _, err := Kernels(t.Context(), "Sample", native.Options{Device: "cpu", Threads: 1})
	var names []string
	for _, r := range results {
		if measured(r.Microseconds) {
			names = append(names, strings.TrimPrefix(r.Name, "sample/"))
		}
	}
	if err != nil || strings.Join(names, " ") != "greedy temperature top-k top-p penalties masked biased" {
		t.Errorf("got %+v and %v", results, err)
	}
}

func TestEveryHarnessIsAProgram(t *testing.T) {
	for _, h := range harnesses(1) {
		p := h.build()
		if err := p.Check(op.Limits{Rows: 1, Draws: 1, Context: 1, Pages: p.PageRun(), Slots: 1, PageRun: p.PageRun()}); err != nil {
			t.Errorf("%s: %v", h.name, err)
		}
	}
}

func TestSparseWorkCountsOnlyWhatIsRead(t *testing.T) {
	const depth = 1 << 16
	lists := op.Value{Width: 2048}
	var got work
	for _, h := range []harness{pickHarness("", prefillRows, 32, 2048, op.Deal{}, op.Pick{}), latentHarness("", op.F16, 2, lists)} {
		got.add(h.build(), op.F16, []op.Span{{Position: depth - 2, Rows: 2}}, 0)
	}
	if want := (work{depth*(128+4) + 2048*576*2, (2*depth - 1) * 32 * 128, 2 * 2048 * 64 * (576 + 512)}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestCollective(t *testing.T) {
	results, err := Collective(t.Context(), SumSettings{Shards: 3, Transport: "tcp", Bytes: 3000})
	if err != nil || len(results) != 2*len(collective.Algorithms) {
		t.Fatalf("got %+v and %v, want each algorithm on a plain and on a sealed link", results, err)
	}
	for i, r := range results {
		first, sent := i%len(collective.Algorithms) == 0, r.LinkRate*r.Microseconds/1e6
		if r.Transport != collective.TCP || r.Sealed != (i >= len(collective.Algorithms)) || r.Chosen != first || r.Bytes != 3000 ||
			!measured(r.Microseconds) || math.Abs(sent-4000) > 1e-6 || !first && r.Algorithm == results[i-1].Algorithm {
			t.Errorf("result %d is %+v", i, r)
		}
	}
}

func TestCollectiveRefuses(t *testing.T) {
	for want, s := range map[string]SumSettings{
		"multiple of 4": {Bytes: 1022}, `no algorithm "tree"`: {Algorithm: "tree"}, "2 shards never use the algorithm ring": {Algorithm: "Ring"},
	} {
		s.Shards = 2
		if _, err := Collective(t.Context(), s); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
