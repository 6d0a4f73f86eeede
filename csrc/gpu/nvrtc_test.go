//go:build emulator

package gpu_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"exoc/csrc/gpu"
	"exoc/csrc/gpu/driver"
	"exoc/cuda"
	"exoc/engine/op"
	"exoc/engine/op/conformance"
)

var cubins = flag.String("cubins", "", "write each kernel's text and machine code to this `folder`")

// addLargeFamilies adds the ops of experts, latent attention and recurrent layers, at the sizes that cost the most registers.
func addLargeFamilies(p *op.Program, stacks []op.Linear) {
	value := func(buffer, width int) op.Value { return op.Value{Buffer: buffer, Width: width} }
	width := stacks[0].Weight.Columns.Len()
	x, y, logits, routes := value(0, width), value(1, width), value(2, 512), value(3, 2)
	routing, norm := op.Routing{Routes: routes, Experts: logits.Width, Own: op.Range{End: 1}}, op.Norm{Weight: make([]float32, width)}
	p.Ops = append(p.Ops, op.Route{Logits: logits, Gains: make([]float32, logits.Width), Out: routes})
	for _, l := range stacks {
		p.Ops = append(p.Ops, op.ExpertsIn{Routing: routing, In: x, Norm: norm, Gate: l, Up: l, Out: y},
			op.ExpertsOut{Routing: routing, In: y, Down: l, Out: x}, op.HeadProduct{In: x, Heads: 1, Stack: l.Weight, Out: y})
	}
	latent := op.Latent{Heads: 128, Size: op.MaxLatent, Rope: op.MaxLatentRope}
	queries, absorbed := value(1, latent.Heads*192), value(0, latent.Heads*latent.Size)
	convolve := op.Convolve{In: x, Weights: make([]float32, op.Taps*width), Out: y}
	delta := op.Delta{
		QKV: value(0, 3*128), Gates: value(1, 128+2), KeyHeads: 1, Group: 1, KeySize: 128, ValueSize: 128,
		Decays: []float32{0}, StepBiases: []float32{0}, Norm: op.Norm{Weight: make([]float32, 128)}, State: 1, Out: value(2, 128),
	}
	p.States = []int{convolve.StateSize(), delta.StateSize()}
	p.Ops = append(p.Ops, convolve, delta, op.Normalize{In: x, Out: y}, op.Cap{Value: x, Limit: 1}, op.Squares{In: x, Out: routes},
		op.Merge{In: value(0, 4), Masses: value(1, 1), Parts: 1, Out: value(2, 4)}, op.Merge{In: value(0, 3), Masses: value(1, 1), Parts: 1, Out: value(2, 3)})
	for i, deal := range []op.Deal{{}, threeWays} {
		latent.Deal = deal
		p.Latents = append(p.Latents, latent)
		p.Ops = append(p.Ops,
			op.RotateLatent{In: value(0, latent.Width()), Queries: queries, Angles: value(2, latent.Rope), Cache: i, Norm: op.Norm{Weight: make([]float32, latent.Size)}},
			op.AttendLatent{Absorbed: absorbed, Queries: queries, Cache: i, Out: value(2, absorbed.Width), Masses: massesOf(deal, latent.Heads)})
	}
}

// sparseFamilies has the ops of GLM-5, DeepSeek V4, MiniMax M3 and Nemotron-H, whole and with few heads of a dealt context.
func sparseFamilies() *op.Program {
	p := new(op.Program)
	value := func(buffer, width int) op.Value { return op.Value{Buffer: buffer, Width: width} }
	zeros := func(n int) []float32 { return make([]float32, n) }
	x, streams, mixes, drawn := value(0, 512), value(1, op.Streams*512), value(2, op.StreamMixes), op.Value{Buffer: 1, Width: 512, Drawn: true}
	scan := op.Scan{
		In: value(0, 64+2*128), Gates: value(1, 64+1), Groups: 1, Group: 1, HeadSize: 64, StateWidth: 128,
		Decays: zeros(1), StepBiases: zeros(1), Skips: zeros(1), Out: value(2, 64),
	}
	p.States, p.Pools = []int{scan.StateSize()}, []op.Pooling{{Size: 512, Ratio: 4}}
	p.Ops = append(p.Ops, scan, op.Pool{In: value(1, 1024), Biases: zeros(4 * 512), Out: x}, op.Place{In: drawn, Out: x},
		op.Turn{Value: x, Size: 512, Norm: op.Norm{Weight: zeros(512)}}, op.Turn{Value: x, Size: 128, Mixed: true},
		op.Gate{Value: x, Ups: op.Piece{Value: streams, Columns: op.Range{End: 512}}}, op.Spread{In: x, Mixes: mixes, Out: streams},
		op.Blend{In: streams, Logits: value(2, op.Streams), Gains: zeros(op.Streams), Biases: zeros(op.Streams), Out: x},
		op.Repick{In: x, Scores: value(1, 512), Parts: 1, Lists: 1, Out: value(2, 512)})
	for i, deal := range []op.Deal{{}, threeWays} {
		heads := 64 >> (2 * i)
		pooled, picks, masses := op.Deal{Ranks: deal.Ranks, Ratio: 4}, value(4, 64), massesOf(deal, heads)
		index, latent, absorbed, out := len(p.Indexes), len(p.Latents), value(0, heads*512), value(2, heads*512)
		p.Indexes, p.Caches = append(p.Indexes, op.Index{Size: 128, Deal: deal}), append(p.Caches, op.Heads{Queries: heads, Group: 16, Size: 128, Deal: deal})
		p.Latents = append(p.Latents, op.Latent{Heads: heads, Size: 512, Rope: 64, Deal: deal},
			op.Latent{Heads: heads, Size: 512, Window: 128}, op.Latent{Heads: heads, Size: 512, Deal: pooled})
		p.Ops = append(p.Ops, op.KeepIndex{In: value(0, 128), Cache: index}, op.KeepLatent{In: x, Cache: latent + 2},
			op.Pick{Queries: value(0, 32*128), Weights: value(1, 32), Cache: index, Out: picks, Scores: massesOf(deal, picks.Width)},
			op.Pick{Queries: x, Block: 128, Cache: index, Out: picks, Scores: massesOf(deal, picks.Width)},
			op.AttendLatent{Absorbed: absorbed, Queries: value(1, heads*256), Cache: latent, Picks: picks, Out: out, Masses: masses},
			op.AttendLatent{Absorbed: absorbed, Cache: latent + 2, Picks: picks, Near: true, Sinks: zeros(heads), Out: out, Masses: masses},
			op.Attend{QKV: value(0, heads*128), Cache: len(p.Caches) - 1, Picks: picks, Block: 128, Out: value(2, heads*128), Masses: masses})
		if testing.Short() {
			break
		}
		p.Ops = append(p.Ops, op.AttendLatent{Absorbed: absorbed, Cache: latent + 1, Out: out},
			op.AttendLatent{Absorbed: absorbed, Cache: latent + 2, Near: true, Out: out, Masses: masses},
			op.Pick{Queries: value(0, 64*128), Weights: value(1, 64), Cache: index, Out: picks, Scores: massesOf(deal, picks.Width)})
	}
	return p
}

// imageModels has the ops of FLUX.1, T5 and both autoencoders.
func imageModels() *op.Program {
	x, y, terms := op.Value{Width: 128}, op.Value{Buffer: 1, Width: 128}, op.Value{Buffer: 2, Width: op.TileTerms * 128}
	m, factors := op.Map{Width: 2, Height: 2, Channels: 128}, op.Vector{Len: 256}
	p := &op.Program{Shelves: []int{512}, Ops: []op.Op{
		op.Fetch{Out: x}, op.Stash{In: op.Value{Width: 3}}, op.Modulate{In: x, Scale: op.Vector{Len: 128}, Out: y},
		op.Unfold{From: m, Factors: factors, Out: terms}, op.Unfold{From: m, Factors: factors, Normed: true, Out: terms},
		op.Fold{In: terms, Bias: make([]float32, 128), To: m}, op.Moments{From: m, Out: op.Value{Width: 256}},
	}}
	sizes := []int{64, 512, 128, 384}
	if testing.Short() {
		sizes = sizes[:2]
	}
	for i, size := range sizes {
		attend := op.Attend{QKV: op.Value{Width: size}, Cache: i, Ahead: true, Out: op.Value{Buffer: 1, Width: size}}
		if size == 64 {
			attend.Nudges = make([]float32, 3)
		}
		p.Caches, p.Ops = append(p.Caches, op.Heads{Queries: 1, Group: 1, Size: size}), append(p.Ops, attend)
	}
	return p
}

var threeWays = op.Deal{Ranks: 3}

func massesOf(d op.Deal, heads int) op.Value {
	return op.Value{Buffer: 3, Width: min(d.Ranks, 1) * heads}
}

// everyKernel returns the kernels of layers in each format, and of attention in the shapes that models have.
func everyKernel(dialect driver.Dialect, formats []op.Format, heads []op.Heads) (all []driver.Source) {
	const width = 256
	x, y := op.Value{Width: width}, op.Value{Buffer: 1, Width: width}
	logits := op.Value{Buffer: 2, Width: width, Drawn: true}
	p := &op.Program{Caches: heads, Ops: []op.Op{op.Angles{}, op.Sum{Value: x, Ranks: op.Range{End: 2}}}}
	linear := func(f op.Format) op.Linear {
		return op.Linear{Weight: op.Whole(conformance.NewMatrix(rand.New(rand.NewPCG(1, 2)), f, width, width))}
	}
	for i, f := range formats {
		p.Ops = append(p.Ops, op.Embed{Table: linear(f).Weight, Out: x}, op.Product{In: x, Linears: []op.Linear{linear(f)}, Out: y},
			op.Product{In: x, Norm: op.Norm{Weight: make([]float32, width)}, Linears: []op.Linear{linear(f), linear(formats[i/2])}, Finish: op.Gated, Out: y})
	}
	var stacks []op.Linear
	for _, f := range formats {
		stacks = append(stacks, linear(f))
	}
	if testing.Short() {
		stacks = stacks[1:2]
	}
	addLargeFamilies(p, stacks)
	for i, h := range heads {
		qkv := op.Value{Width: h.Width()}
		p.Ops = append(p.Ops, op.Rotate{QKV: qkv, Angles: op.Value{Buffer: 1}, Cache: i},
			op.Attend{QKV: qkv, Cache: i, Out: op.Value{Buffer: 1, Width: h.Queries * h.Size}, Masses: massesOf(h.Deal, h.Queries)})
	}
	p.Ops = append(p.Ops, op.Select{In: x, Out: logits}, op.Sample{Logits: logits, Tokens: op.Range{End: width}, Vocabulary: width, Ranks: op.Range{End: 1}})
	seen := map[string]bool{}
	for _, kv := range []op.Float{op.F16, op.F32, op.Q8} {
		features, limits := gpu.FeaturesOf(dialect, driver.Info{}), op.Limits{Rows: 16, Draws: 1, Context: 32, Pages: 3, PageRun: 3, Slots: 1, KV: kv}
		sources := must(gpu.Sources(dialect, features, p, limits))
		if kv == op.F16 || !testing.Short() {
			sources = append(sources, must(gpu.Sources(dialect, features, sparseFamilies(), limits))...)
			sources = append(sources, must(gpu.Sources(dialect, features, imageModels(), limits))...)
		}
		for _, s := range sources {
			if rare := kv != op.F16 && strings.Contains(s.Text, "DEALT_AMONG 3"); !seen[s.Text] && (!rare || !testing.Short()) {
				all, seen[s.Text] = append(all, s), true
			}
		}
	}
	return all
}

func TestNVRTCSpillsNothing(t *testing.T) {
	compiler, err := cuda.OpenCompiler()
	if err != nil {
		t.Fatal(err)
	}
	formats := []op.Format{
		{Float: op.BF16}, {Bits: 4, Float: op.F16, Group: 32, Offsets: true, TwoLevel: true}, {Bits: 6, Float: op.F16, Group: 16, TwoLevel: true},
	}
	heads := []op.Heads{{Queries: 4, Group: 4, Size: 64}, {Queries: 16, Group: 16, Size: 256}, {Queries: 8, Group: 8, Size: 128, Deal: threeWays}}
	if !testing.Short() {
		formats = append(formats, op.Format{}, op.Format{Float: op.F16}, op.Format{Bits: 4, Float: op.F16, Group: 32},
			op.Format{Bits: 4, Float: op.BF16, Group: 64, Offsets: true}, op.Format{Bits: 5, Float: op.F16, Group: 32, Offsets: true, TwoLevel: true},
			op.Format{Bits: 8, Float: op.F16, Group: 32}, op.Format{Bits: 8, Group: 128, Offsets: true}, op.MXFP4, op.IQ4XS, op.Q2K, op.Q3K,
			op.FP8, op.MXFP8, op.Format{Bits: 4, Float: op.F8, Group: 16, Table: op.E2M1, RowScale: op.Times})
		heads = append(heads, op.Heads{Queries: 1, Group: 1, Size: 80}, op.Heads{Queries: 8, Group: 8, Size: 128}, op.Heads{Queries: 8, Group: 8, Size: 512},
			op.Heads{Queries: 16, Group: 16, Size: 256, Deal: threeWays})
	}
	var work errgroup.Group
	work.SetLimit(runtime.GOMAXPROCS(0))
	for i, s := range everyKernel(cuda.Dialect(), formats, heads) {
		for _, sm := range []int{80, 90, 120} {
			work.Go(func() error {
				name := fmt.Sprintf("%s-%d-sm_%d", s.Name, i, sm)
				cubin, usage, err := compiler.Compile(s.Text, sm)
				if t.Logf("%s: %+v", name, usage); err != nil || usage.SpillBytes > 0 || usage.SharedBytes > driver.MaxShared {
					t.Errorf("%s uses %+v: %v", name, usage, err)
				}
				if *cubins == "" {
					return nil
				}
				_ = os.WriteFile(filepath.Join(*cubins, name+".cu"), []byte(s.Text), 0o600) // the next fails too
				return os.WriteFile(filepath.Join(*cubins, name+".cubin"), cubin, 0o600)
			})
		}
	}
	if err := work.Wait(); err != nil {
		t.Fatal(err)
	}
}
