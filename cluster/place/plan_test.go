package place

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"exoc/engine/native"
	"exoc/engine/op"
)

const (
	gib = 1 << 30
	// Llama 3.1 8B has 4.2 GiB in 4 bits, and 128 KiB of cache a token.
	dense = `{"model_type": "llama", "num_hidden_layers": 32, "hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32,
		"num_key_value_heads": 8, "vocab_size": 128256, "max_position_embeddings": 131072, "tie_word_embeddings": false}`
	// DeepSeek V3 has 352 GiB, and 69 KiB.
	giant = `{"model_type": "deepseek_v3", "num_hidden_layers": 61, "hidden_size": 7168, "intermediate_size": 18432, "moe_intermediate_size": 2048,
		"num_attention_heads": 128, "num_key_value_heads": 128, "n_routed_experts": 256, "n_shared_experts": 1, "num_experts_per_tok": 8,
		"first_k_dense_replace": 3, "n_group": 8, "topk_group": 4, "kv_lora_rank": 512, "q_lora_rank": 1536, "qk_nope_head_dim": 128,
		"qk_rope_head_dim": 64, "v_head_dim": 128, "vocab_size": 129280, "max_position_embeddings": 163840, "tie_word_embeddings": false}`
)

var (
	thunderbolt = Link{Latency: 10 * time.Microsecond, Bandwidth: 5e9, RDMA: "rdma_en2"}
	tenGigabit  = Link{Latency: 30 * time.Microsecond, Bandwidth: 1.2e9}
	gigabit     = Link{Latency: 100 * time.Microsecond, Bandwidth: 1.2e8}
	wifi        = Link{Latency: 3 * time.Millisecond, Bandwidth: 3e7}
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func shaped(config string, s Settings) *Model {
	shape := native.Shape{Config: []byte(config), Format: op.Format{Bits: 4, Float: op.F16, Group: 32}}
	return &Model{sketch: must(native.SketchOf(shape, s.Over(native.Options{}))), settings: s}
}

// pc has its rate in GB/s, and its memory in GiB.
func pc(name string, rate, memory float64) Machine {
	return Machine{ID: name, Name: name, Device: "cpu", Threads: 4, Bandwidth: rate * 1e9, Compute: rate * 6e9, Free: int64(memory * gib)}
}

// wire links all pairs, but those for which it gets the zero link.
func wire(link func(a, b string) Link, machines ...Machine) []Machine {
	for a := range machines {
		for b, other := range machines {
			if l := link(machines[min(a, b)].ID, machines[max(a, b)].ID); a != b && l != (Link{}) {
				l.To, l.Address = other.ID, fmt.Sprint("10.0.0.", b+1)
				machines[a].Links = append(machines[a].Links, l)
			}
		}
	}
	return machines
}

func all(l Link) func(a, b string) Link { return func(_, _ string) Link { return l } }

// but has one kind of link for the pairs whose two names have a part.
func but(usual Link, other Link, parts ...string) func(a, b string) Link {
	return func(a, b string) Link {
		if slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(a+b, part) }) {
			return other
		}
		return usual
	}
}

// outline is like "tensor a b" or "pipeline a:20 b:12".
func outline(p Plan) string {
	words := []string{p.Settings.Split}
	for _, r := range p.Ranks {
		if words = append(words, r.Node); r.Layers < p.Layers {
			words[len(words)-1] += fmt.Sprint(":", r.Layers)
		}
	}
	if p.Short {
		words = append(words, "short")
	}
	return strings.TrimSpace(strings.Join(words, " "))
}

func TestPlace(t *testing.T) {
	a, b, c, d := pc("a", 50, 32), pc("b", 50, 32), pc("c", 50, 32), pc("d", 50, 32)
	usual, paused := shaped(dense, Settings{}), pc("b", 17, 32)
	paused.Paused = 0.67
	for _, tc := range []struct {
		name     string
		machines []Machine
		s        Settings
		terms    Terms
		want     string
		why      string
	}{
		{name: "a fast link halves the reading", machines: wire(all(tenGigabit), a, b), want: "tensor a b", why: "On a alone it would get"},
		{name: "Wi-Fi would cost more than that", machines: wire(all(wifi), a, b), want: "a", why: "b is left out"},
		{name: "the faster of two", machines: wire(all(wifi), a, pc("b", 80, 32)), want: "b"},
		{name: "the one that has the files", machines: wire(all(wifi), pc("a", 50.2, 32), b), terms: Terms{Prefer: map[string]float64{"b": 1}}, want: "b"},
		{name: "a node behind a slow link", machines: wire(but(tenGigabit, wifi, "b"), a, b, c), want: "tensor a c", why: "240 Mb/s and 3 ms"},
		{name: "a node that has a third of its cores' time", machines: wire(all(tenGigabit), a, paused), want: "a", why: "takes 67% of its time"},
		{name: "a node that adds next to nothing", machines: wire(all(tenGigabit), a, b, pc("c", 1, 32)), want: "tensor a b"},
		{name: "an unmeasured node", machines: wire(all(tenGigabit), a, pc("b", 0, 32)), want: "a", why: "b is left out: its speed has not been measured"},
		{name: "a node with no link", machines: wire(but(tenGigabit, Link{}, "c"), a, b, c), want: "tensor a b", why: "no working link to a and b"},
		{name: "a ring needs no mesh", machines: wire(but(thunderbolt, Link{}, "ab", "cd"), a, b, c, d), want: "tensor a c b d"},
		{name: "but a line is no ring", machines: wire(but(thunderbolt, Link{}, "ac"), a, b, c), want: "tensor a b"},
		{name: "short memory on a slow link", machines: wire(all(wifi), pc("a", 50, 4), pc("b", 50, 4)), want: "pipeline a:16 b:16", why: "No node has room"},
		{
			name: "tensor ranks within islands", machines: wire(but(wifi, thunderbolt, "ac", "bd"), pc("a", 50, 1.9), pc("b", 50, 1.9), pc("c", 50, 1.9), pc("d", 50, 1.9)),
			want: "tensor a:16 c:16 b:16 d:16",
		},
		{
			name: "prompts veto a split", want: "a", why: "read a prompt at only",
			machines: wire(all(Link{Latency: 20 * time.Microsecond, Bandwidth: 6e7}), Machine{ID: "a", Bandwidth: 5e10, Compute: 1e13, Free: 32 * gib}, Machine{ID: "b", Bandwidth: 5e10, Compute: 1e13, Free: 32 * gib}),
		},
		{name: "shards are kept", machines: wire(all(wifi), a, b, c), s: Settings{Shards: 2}, want: "pipeline a:16 b:16"},
		{name: "even one", machines: wire(all(thunderbolt), a, b), s: Settings{Shards: 1}, want: "a", why: "no more nodes than 1"},
		{name: "as far as there are nodes", machines: wire(all(thunderbolt), a, b), s: Settings{Shares: []float64{1, 2, 3}}, want: "tensor a b short", why: "3 nodes were asked for"},
		{name: "and these have room", machines: wire(all(thunderbolt), a, b, pc("c", 50, 0.01)), s: Settings{Shards: 3}, want: "tensor a b short"},
		{name: "a split is kept", machines: wire(all(wifi), a, b), s: Settings{Shards: 2, Split: "tensor"}, want: "tensor a b"},
		{name: "the large share goes to the node with room", machines: wire(all(wifi), pc("a", 50, 8), pc("b", 50, 2)), s: Settings{Shares: []float64{1, 3}, Split: "pipeline"}, want: "pipeline b:8 a:24"},
		{name: "a slow stage gets the least", machines: wire(all(wifi), a, pc("b", 15, 32)), s: Settings{Shards: 2}, want: "pipeline a:1 b:31|pipeline b:1 a:31|pipeline a:31 b:1"},
		{name: "RDMA or nothing", machines: wire(but(tenGigabit, thunderbolt, "bc"), a, b, c), s: Settings{Transport: "rdma"}, want: "tensor b c", why: "cannot carry the transport rdma"},
		{name: "16 bits need a slow link", machines: wire(all(thunderbolt), a, b), s: Settings{Payload: "bf16"}, want: "a"},
		{name: "named nodes", machines: wire(all(tenGigabit), a, b, c), terms: Terms{Nodes: []string{"c", "b"}}, want: "tensor b c", why: "other nodes were asked for"},
		{name: "a stand-in for one that is away", machines: wire(all(wifi), a, b), terms: Terms{Nodes: []string{"c", "b"}}, want: "pipeline a:16 b:16"},
		{name: "a floor", machines: wire(all(wifi), a, b, c), terms: Terms{LeastNodes: 2}, want: "pipeline a:16 b:16"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			m := usual
			if !cmp.Equal(tc.s, Settings{}) {
				m = shaped(dense, tc.s)
			}
			p, err := m.Place(tc.machines, tc.terms)
			why := strings.Join(p.Why, "\n")
			if err != nil || !slices.Contains(strings.Split(tc.want, "|"), outline(p)) || !strings.Contains(why, tc.why) {
				t.Errorf("got %q and %v, want %q and %q in:\n%s", outline(p), err, tc.want, tc.why, why)
			}
			if p.Settings.Payload != tc.s.Payload {
				t.Errorf("it chose the payload %q", p.Settings.Payload)
			}
		})
	}
}

func TestShares(t *testing.T) {
	m := shaped(dense, Settings{})
	near := func(got, want float64) bool { return math.Abs(got-want) < 0.02 }
	if p := must(m.Place(wire(all(thunderbolt), pc("a", 60, 32), pc("b", 20, 32)), Terms{})); !near(p.Ranks[0].Share, 0.75) {
		t.Errorf("a node that is three times as fast has %v", p.Ranks[0].Share)
	}
	if p := must(m.Place(wire(all(thunderbolt), pc("a", 51, 32), pc("b", 49, 30)), Terms{})); p.Settings.Shares[0] != p.Settings.Shares[1] {
		t.Errorf("like nodes have %v", p.Settings.Shares)
	}
	// Each node keeps 96 MiB of its budget.
	file := float64(m.sketch.Weights) / gib
	p := must(m.Place(wire(all(tenGigabit), pc("a", 50, 0.75*file-0.094), pc("b", 50, 0.5*file-0.094)), Terms{}))
	if min(p.Ranks[0].Share, p.Ranks[1].Share) > 0.45 || p.Context < 2048 || p.Context > 8192 || p.Settings.Context != p.Context {
		t.Errorf("budgets of 75%% and 50%% give %+v", p)
	}
	// Two nodes read 2.1 GiB each at 50 GB/s, which takes 42 ms without the embedding, and make 65 sums of about 55 µs.
	if p := must(m.Place(wire(all(tenGigabit), pc("a", 50, 32), pc("b", 50, 32)), Terms{})); p.Decode < 19 || p.Decode > 22 {
		t.Errorf("two nodes are to decode %v tokens a second", p.Decode)
	}
}

func TestRefusal(t *testing.T) {
	m := shaped(dense, Settings{})
	for want, tc := range map[string]struct {
		machines []Machine
		terms    Terms
	}{
		"with room for 512 tokens, but 2 nodes have 4.00 GiB free": {machines: wire(all(gigabit), pc("a", 50, 2), pc("b", 50, 2))},
		"with room for 32768 tokens, but a has 6.00 GiB free":      {[]Machine{pc("a", 50, 6)}, Terms{Roomy: true}},
		"no split that their links":                                {machines: []Machine{pc("a", 50, 3), pc("b", 50, 3)}},
	} {
		if _, err := m.Place(tc.machines, tc.terms); !errors.Is(err, native.ErrNoRoom) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestBothEndsTakeOneCable(t *testing.T) {
	link := func(l Link, to, address, port string) Link {
		l.To, l.Address, l.Interface = to, address, port
		return l
	}
	faster, broken, deviceless := thunderbolt, thunderbolt, thunderbolt
	faster.Bandwidth, broken.Problem, deviceless.RDMA = 6e9, "it timed out", ""
	a, b := pc("a", 50, 32), pc("b", 50, 32)
	a.Links = []Link{link(wifi, "b", "192.168.1.3", "eth"), link(gigabit, "b", "192.168.1.200", "eth"), link(faster, "b", "10.0.0.2", "tb1"), link(thunderbolt, "b", "10.0.0.6", "tb2")}
	for _, tc := range []struct {
		first, second   Link
		transport, want string
	}{
		{thunderbolt, faster, "", "10.0.0.2 10.0.0.1 rdma_en2rdma_en2"},
		{thunderbolt, faster, "tcp", "10.0.0.2 10.0.0.1 "},
		{broken, thunderbolt, "", "10.0.0.6 10.0.0.5 rdma_en2rdma_en2"},
		{deviceless, broken, "", "10.0.0.2 10.0.0.1 "},
		{broken, broken, "", "192.168.1.200 192.168.1.2 "},
	} {
		b.Links = []Link{link(tc.second, "a", "10.0.0.5", "tb2"), link(gigabit, "a", "192.168.1.2", "eth"), link(tc.first, "a", "10.0.0.1", "tb1")}
		cables := cablesOf([]Machine{b, a}, tc.transport, 16384)
		if there, back := cables[1][0].link, cables[0][1].link; there.Address+" "+back.Address+" "+there.RDMA+back.RDMA != tc.want {
			t.Errorf("got %+v and %+v, want %q", there, back, tc.want)
		}
	}
}

func randomMachines(r *rand.Rand, count int, memory float64) []Machine {
	var machines []Machine
	for i := range count {
		machines = append(machines, pc(fmt.Sprintf("n%02d", i), []float64{15, 50, 52, 120}[r.IntN(4)], memory*math.Pow(2, 4*r.Float64())))
	}
	kinds, links := []Link{thunderbolt, tenGigabit, tenGigabit, gigabit, wifi}, map[string]int{}
	for _, m := range machines {
		links[m.ID] = r.IntN(len(kinds))
	}
	return wire(func(a, b string) Link { return kinds[max(links[a], links[b])] }, machines...)
}

// A plan with less than a useful context may be faster, so the context is fixed.
func TestNoSubsetIsBetter(t *testing.T) {
	m := shaped(dense, Settings{Context: 4096})
	for seed := range uint64(12) {
		r := rand.New(rand.NewPCG(seed, 0))
		machines := randomMachines(r, 2+r.IntN(4), 1)
		p, err := m.Place(machines, Terms{})
		for _, rank := range p.Ranks {
			if node := machines[slices.IndexFunc(machines, func(m Machine) bool { return m.ID == rank.Node })]; rank.Bytes > node.Free {
				t.Errorf("seed %d: %s takes %d of %d", seed, node.ID, rank.Bytes, node.Free)
			}
		}
		for i := range machines {
			for _, fewer := range [][]Machine{machines[i : i+1], slices.Delete(slices.Clone(machines), i, i+1)} {
				if other, otherErr := m.Place(fewer, Terms{}); otherErr == nil && (err != nil || other.Decode > 1.05*p.Decode) {
					t.Errorf("seed %d: %s gets %v (%v), but %s gets %v\n%s", seed, outline(p), p.Decode, err, outline(other), other.Decode, p.Why)
				}
			}
		}
		slices.Reverse(machines)
		if again, _ := m.Place(machines, Terms{}); !cmp.Equal(p, again) {
			t.Errorf("seed %d: the order of the machines matters:\n%s", seed, cmp.Diff(p, again))
		}
	}
}

func TestRanksLayItOutAlike(t *testing.T) {
	for seed, name := range []string{"llama-gguf-q4_k_m/model.gguf", "kimi_k25-int4", "qwen3_5_moe-bf16", "gemma4_moe-bf16", "gpt_oss-mxfp4", "minimax_m2-bf16"} {
		for _, s := range []Settings{{Shards: 3}, {Shards: 3, Split: "context"}, {Shards: 3, Stages: 2}, {Shards: 2, Split: "pipeline"}} {
			path := tinyModels + name
			p := must(must(Study(t.Context(), path, s)).Place(randomMachines(rand.New(rand.NewPCG(uint64(seed), 1)), 4, 1), Terms{}))
			survey := must(native.Plan(t.Context(), path, p.Settings.Over(native.Options{Device: "cpu"})))
			if len(survey.Ranks) != s.Shards || survey.Context != p.Context || survey.Stages != p.Settings.Stages {
				t.Fatalf("%s is planned as %+v, and loads as %+v", name, p, survey)
			}
			for i, r := range survey.Ranks {
				if planned := p.Ranks[i]; r.FirstLayer != planned.FirstLayer || r.Layers != planned.Layers || r.Total > planned.Bytes {
					t.Errorf("%s: rank %d is planned as %+v, and loads as %+v", name, i, planned, r)
				}
			}
		}
	}
}

func BenchmarkPlace64(b *testing.B) {
	m := shaped(giant, Settings{})
	like := func(device string, rate, memory float64) (machines []Machine) {
		for i := range 64 {
			machines = append(machines, pc(fmt.Sprintf("n%02d", i), rate, memory))
			machines[i].Device = device
		}
		return machines
	}
	for _, tc := range []struct {
		name     string
		machines []Machine
	}{
		{"mixed", randomMachines(rand.New(rand.NewPCG(1, 0)), 64, 8)},
		{"cpus", wire(all(thunderbolt), like("cpu", 20, 32)...)},
		{"macs", wire(all(tenGigabit), like("metal", 250, 24)...)},
		{"cramped", wire(all(gigabit), like("cpu", 50, 13.2)...)},
		{"refused", wire(all(gigabit), like("cpu", 50, 11.2)...)},
	} {
		b.Run(tc.name, func(b *testing.B) {
			var p Plan
			for b.Loop() {
				p, _ = m.Place(tc.machines, Terms{})
			}
			b.ReportMetric(float64(len(p.Ranks)), "ranks")
			b.ReportMetric(float64(p.Settings.Stages), "stages")
		})
	}
}
