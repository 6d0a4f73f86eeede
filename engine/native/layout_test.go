package native

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"exoc/collective"
	"exoc/csrc/gpu/driver"
	"exoc/engine/draft"
	"exoc/engine/native/gpus"
	"exoc/engine/op"
)

// This is Llama 3.2 1B with one KV head. It has 650 MiB of weights, and 4 KiB of cache a token, or 512 MiB in all.
const oneKVHead = `{"model_type": "llama", "num_hidden_layers": 16, "hidden_size": 2048, "intermediate_size": 8192, "num_attention_heads": 32,
	"num_key_value_heads": 1, "vocab_size": 128256, "max_position_embeddings": 131072, "tie_word_embeddings": true}`

func describeLayout(l layout) string {
	words := []string{l.split()}
	for _, s := range l.plan {
		words = append(words, fmt.Sprintf("%dx%d", len(s.Shares), s.Layers.Len()))
		if s.Unlike {
			words = append(words, "unlike")
		}
		if s.Payload == op.BF16 {
			words = append(words, "bf16")
		}
		if s.Repeat > 0 {
			words = append(words, size(s.Repeat))
		}
	}
	if l.limits.Overlap {
		words = append(words, "overlap")
	}
	return strings.Join(words, " ")
}

func TestLayouts(t *testing.T) {
	const mib = 1 << 20
	gigabit := collective.LinkInfo{Latency: 100 * time.Microsecond, Bandwidth: 1e9 / 8}
	thunderbolt := collective.LinkInfo{Latency: 5 * time.Microsecond, Bandwidth: 8e9}
	wifi := collective.LinkInfo{Latency: 3 * time.Millisecond, Bandwidth: 4e7}
	cpus := func(machines ...int) (seats []Seat) {
		for _, machine := range machines {
			seats = append(seats, Seat{Threads: 1, Machine: machine, Cores: machine, Cards: machine})
		}
		return seats
	}
	cards := func(names ...string) (seats []Seat) {
		for rank, name := range names {
			seats = append(seats, Seat{GPU: &gpus.Verdict{Info: driver.Info{Name: name, Free: 1 << 40, MaxBuffer: 1 << 40}}, Machine: rank, Cards: rank})
		}
		return seats
	}
	m, err := origin{Shape: &Shape{Config: []byte(oneKVHead), Format: op.Format{Bits: 4, Float: op.F16, Group: 32}}}.open()
	if err != nil {
		t.Fatal(err)
	}
	for _, tc := range []struct {
		name    string
		o       Options
		seats   []Seat
		link    collective.LinkInfo
		lastMiB int64 // free on the last machine
		want    string
	}{
		{name: "one machine's CPU splits the context", seats: cpus(0, 0), want: "context 2x16 256 KiB"},
		{name: "unless told not to", o: Options{Split: "tensor"}, seats: cpus(0, 0), want: "tensor 2x16 256 KiB"},
		{name: "stages take layers by their shares", o: Options{Split: "tensor", Stages: 2, Shares: []float64{2, 1, 1}}, seats: cpus(0, 0, 0), want: "tensor 2x12 256 KiB 1x4"},
		{name: "and part where machines do", o: Options{Split: "tensor", Stages: 2}, seats: cpus(0, 1, 1, 1), want: "tensor 1x4 3x12 256 KiB"},
		{name: "a core is slow beside a gigabit", seats: cpus(0, 1), link: gigabit, want: "tensor 2x16 4.0 MiB overlap"},
		{name: "but not beside Wi-Fi", seats: cpus(0, 1), link: wifi, want: "pipeline 1x8 1x8"},
		{name: "nor is a GPU beside a gigabit", seats: cards("a", "a"), link: gigabit, want: "pipeline 1x8 1x8"},
		{name: "a slow link keeps tensor ranks within machines", seats: cpus(0, 0, 2, 2), link: wifi, want: "tensor 2x8 256 KiB 2x8 256 KiB"},
		{name: "unlike cards", o: Options{Split: "tensor"}, seats: cards("a", "b"), link: gigabit, want: "tensor 2x16 unlike 4.0 MiB overlap"},
		{name: "unlike kernels", o: Options{Split: "tensor"}, seats: []Seat{{InstructionSet: "avx2"}, {InstructionSet: "neon"}}, want: "tensor 2x16 unlike 256 KiB"},
		{name: "short memory splits the context", seats: cpus(0, 1), link: thunderbolt, lastMiB: 700, want: "context 2x16 4.0 MiB overlap"},
		{name: "each machine must have room", seats: cpus(0, 1), link: thunderbolt, lastMiB: 200, want: "not enough memory on the machine of rank 1"},
		{name: "16 bits on a slow link", o: Options{Payload: "bf16"}, seats: cpus(0, 1), link: gigabit, want: "tensor 2x16 bf16 4.0 MiB overlap"},
		{name: "only from the stage before it", o: Options{Payload: "bf16", Split: "pipeline"}, seats: cpus(0, 0, 2, 2), link: gigabit, want: "pipeline 1x4 1x4 bf16 1x4 1x4"},
		{name: "not on a fast one", o: Options{Payload: "bf16"}, seats: cpus(0, 1), link: thunderbolt, want: "measures 64.0 Gb/s"},
		{name: "nor with none", o: Options{Payload: "bf16"}, seats: cpus(0, 0), want: "all shards are on this one"},
	} {
		ranks := len(tc.seats)
		tc.o.Launch = &Launch{size: ranks}
		o, err := tc.o.Complete()
		if err != nil {
			t.Fatal(err)
		}
		p := newPlanner(m.source, m.Model, o, nil)
		p.network = slices.Repeat(network{slices.Repeat([]collective.LinkInfo{tc.link}, ranks)}, ranks)
		for _, s := range tc.seats {
			p.free[s.Machine] = 1 << 40
		}
		if tc.lastMiB > 0 {
			p.free[ranks-1] = tc.lastMiB * mib
		}
		if l, err := p.arrange(tc.seats); err != nil && !strings.Contains(err.Error(), tc.want) || err == nil && describeLayout(l) != tc.want {
			t.Errorf("%s: got %q and %v, want %q", tc.name, describeLayout(l), err, tc.want)
		}
	}
}

func TestPoolsAreDealtOnlyWhenAskedFor(t *testing.T) {
	m, err := origin{Shape: &Shape{Config: []byte(`{"model_type": "deepseek_v4", "num_hidden_layers": 2, "compress_ratios": [4, 128], ` +
		`"hidden_size": 256, "num_attention_heads": 16, "vocab_size": 1000, "n_routed_experts": 8}`), Format: op.Format{Float: op.BF16}}}.open()
	if err != nil {
		t.Fatal(err)
	}
	for split, want := range map[string]string{auto: "tensor", splitContext: splitContext} {
		p := newPlanner(m.source, m.Model, Options{Shards: 2, Shares: []float64{1, 1}, KV: "f16", Split: split}, nil)
		p.free[0] = 1 << 40
		if l, err := p.arrange(make([]Seat, 2)); err != nil || l.split() != want {
			t.Errorf("%s: got %s and %v, want %s", split, l.split(), err, want)
		}
	}
}

func TestOnlyADrafterThatWasAskedForShortensTheContext(t *testing.T) {
	const mib = 1 << 20
	m, err := origin{Shape: &Shape{Config: []byte(oneKVHead), Format: op.Format{Bits: 4, Float: op.F16, Group: 32}}}.open()
	if err != nil {
		t.Fatal(err)
	}
	drafter := &draft.Recipe{Programs: []*op.Program{{States: []int{100 * mib}}}, Limits: func(op.Limits) op.Limits { return op.Limits{Slots: 1} }} // 400 MiB
	arrange := func(mode string, drafter *draft.Recipe, free int64) (layout, error) {
		p := newPlanner(m.source, m.Model, Options{Shards: 1, Shares: []float64{1}, KV: "f16", Draft: mode}, drafter)
		p.free[0] = free
		return p.accommodate([]Seat{{Threads: 1}})
	}
	whole, _ := arrange(auto, nil, 1<<40)
	all, _ := whole.footprint(op.Range{End: 1})
	for _, tc := range []struct {
		mode       string
		cacheMiB   int64
		kept, fits bool
	}{{auto, 700, true, true}, {auto, 430, false, true}, {auto, 100, false, true}, {draftSelf, 430, true, true}, {draftSelf, 100, true, false}} {
		l, err := arrange(tc.mode, drafter, all+rankOverhead+(tc.cacheMiB-512)*mib)
		if (l.drafter != nil) != tc.kept || (l.crowdedOut == nil) != tc.kept || (err == nil) != tc.fits {
			t.Errorf("%+v: got the drafter %v, a context of %d and %v", tc, l.drafter, l.limits.Context, err)
		}
	}
}

func TestEveryContextHasWholeRuns(t *testing.T) {
	s := sizer{o: Options{Sequences: 3}, rows: 32, longest: 70, run: 4, window: 1}
	if l := s.limits(3*96, 1); l.Pages != 12 || l.WindowPages%4 != 0 {
		t.Errorf("three contexts of three pages have %+v, in runs of four", l)
	}
}
