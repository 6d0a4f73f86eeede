package conformance

import (
	"cmp"
	"fmt"
	"math"

	"exoc/engine/op"
)

func testPickedAttention(s suite) {
	heads := func(queries, group, phase, size, ranks, turn int) op.Heads {
		return op.Heads{Queries: queries, Group: group, Phase: phase, Size: size, Deal: op.Deal{Ranks: ranks, Turn: turn}}
	}
	all := []attentionOptions{
		{Heads: heads(3, 2, 1, 16, 0, 0), picks: 3, block: 4, context: effort(300, 40), kv: op.F16},
		{Heads: heads(2, 2, 0, 8, 3, 1), picks: 2, block: 2, context: effort(200, 12), kv: op.Q8},
	}
	for _, a := range swept(s, all, []attentionOptions{
		{Heads: heads(16, 16, 0, 128, 0, 0), picks: 2, block: 32, context: 130, kv: op.Q8},
		{Heads: op.Heads{Queries: 2, Group: 1, Size: 40, Gates: 1}, picks: 40, block: 1, context: 100, sinks: true},
		{Heads: heads(2, 2, 0, 8, 0, 0), picks: 2, block: 128, context: 600, kv: op.F16},
		{Heads: heads(4, 2, 0, 8, 0, 0), picks: 17, block: 128, context: 5000, kv: op.F16},
		{Heads: heads(2, 2, 0, 8, 3, 0), picks: 5, block: op.MaxBlock, context: 3000, kv: op.F16},
	}) {
		s.run(fmt.Sprintf("%+v %d of %d", a.Heads, a.picks, a.block), a.test)
	}
}

func testPickedLatents(s suite) {
	all := []latent{
		{Latent: op.Latent{Heads: 3, Size: 32, Rope: 8}, picks: 7, context: effort(300, 36), kv: op.F16},
		{Latent: op.Latent{Heads: 2, Size: 96, Rope: 64, Deal: op.Deal{Ranks: 3, Turn: 1}}, picks: 4, context: effort(150, 10), kv: op.Q8},
	}
	for _, l := range swept(s, all, []latent{
		{Latent: op.Latent{Heads: 20, Size: 512, Rope: 64}, picks: 9, context: 24, kv: op.F16},
		{Latent: op.Latent{Heads: 35, Size: 32, Rope: 16}, picks: 33, context: 70, kv: op.F32},
		{Latent: op.Latent{Size: 32, Rope: 8}, picks: 2, context: 5, kv: op.F16},
		{Latent: op.Latent{Heads: 2, Size: 32, Rope: 8}, picks: 2048, context: 5000, kv: op.F16},
		{Latent: op.Latent{Heads: 1, Size: 32, Rope: 8, Deal: op.Deal{Ranks: 2}}, picks: 1500, context: 3000, kv: op.Q8},
	}) {
		s.run(fmt.Sprintf("%+v", l), l.test)
	}
}

// bareLatent is a layer with no Rope. Beside its cache it may read a near one, with a window.
type bareLatent struct {
	latent
	near           int
	sinks, damaged bool
}

func testBareLatents(s suite) {
	layer := func(heads, size, window int, deal op.Deal, picks, context int, kv op.Float) latent {
		return latent{op.Latent{Heads: heads, Size: size, Window: window, Deal: deal}, context, kv, picks}
	}
	all := []bareLatent{
		{latent: layer(3, 32, 5, op.Deal{}, 0, effort(300, 36), op.F16), sinks: true, damaged: true},
		{latent: layer(2, 64, 0, op.Deal{Ratio: 4}, 3, effort(300, 24), op.Q8), near: 6, sinks: true},
		{latent: layer(1, 32, 0, op.Deal{Ranks: 2, Turn: 1, Ratio: 4}, 0, effort(300, 17), op.F32)},
	}
	for _, l := range swept(s, all, []bareLatent{
		{latent: layer(20, 512, 0, op.Deal{Ratio: 4}, 4, 24, op.F16), near: 9, sinks: true},
		{latent: layer(35, 32, 0, op.Deal{}, 0, 40, op.F16)},
		{latent: layer(2, 32, 0, op.Deal{}, 5, 70, op.F16), damaged: true},
		{latent: layer(2, 96, 37, op.Deal{}, 0, 100, op.Q8), damaged: true},
		{latent: layer(1, 32, 300, op.Deal{}, 0, 600, op.F32)},
		{latent: layer(2, 32, 0, op.Deal{Ratio: 128}, 0, 420, op.F16), near: 128, sinks: true},
		{latent: layer(2, 32, 0, op.Deal{Ranks: 3, Ratio: 4}, 5, 200, op.F16), near: 37, sinks: true},
		{latent: layer(2, 32, 0, op.Deal{Ranks: 3, Turn: 2, Ratio: 4}, 5, 200, op.Q8)},
		{latent: layer(0, 32, 0, op.Deal{Ratio: 4}, 2, 9, op.F16), near: 3, sinks: true},
		{latent: layer(2, 32, 0, op.Deal{Ratio: 4}, 512, 5000, op.F16), near: 16, sinks: true},
		{latent: layer(1, 32, 0, op.Deal{Ranks: 3, Turn: 1, Ratio: 128}, 0, 15000, op.F16)},
	}) {
		s.run(fmt.Sprintf("%+v", l), l.test)
	}
}

func (l bareLatent) test(s suite) {
	in, near, absorbed := op.Value{Width: l.Size}, op.Value{Buffer: 1, Width: l.Size}, op.Value{Buffer: 2, Width: l.Heads * l.Size}
	attend := l.attend(absorbed)
	if attend.Cache, attend.Near = 1, l.near > 0; l.sinks {
		attend.Sinks = s.uniform(l.Heads, -2, 4)
	}
	p := program(input(in), input(near), input(absorbed), input(attend.Picks), op.KeepLatent{In: near}, op.KeepLatent{In: in, Cache: 1}, attend)
	p.Latents = []op.Latent{{Heads: l.Heads, Size: l.Size, Window: l.near}, l.Latent}
	largest, ratio := float64(attend.Scale)*float64(l.Size), max(l.Deal.Ratio, 1)
	s.tellAttention(attend.Out, attend.Masses, largest, story{
		program: p, context: l.context, kv: l.kv, damaged: l.damaged,
		row: func(position int) [][]float32 {
			latent := s.multiples(l.Size, 8, 0.125)
			if l.damaged && position%50 == 9 {
				latent[s.IntN(l.Size)] = pick(s, nan, inf)
			}
			return [][]float32{latent, s.multiples(l.Size, 8, 0.125), s.multiples(absorbed.Width, 8, 0.125), s.list(l.picks, (position+1)/ratio, ratio)}
		},
		bound: func(position int, halves bool) float64 {
			seen := min((position+1)/ratio, cmp.Or(l.Window, l.picks, math.MaxInt)) + min(position+1, l.near)
			return softmaxBound(seen+1, halves) + 2*expError + roundings(4) + codesBound(l.kv, l.Size, largest, halves)
		},
	})
}

// Gates and biases are short fractions, some of them far beyond where an exponential overflows.
func testPool(s suite) {
	all := []op.Pooling{{Size: 32, Ratio: 4, Overlap: true}, {Size: 96, Ratio: 8}}
	for _, pooling := range effort(append(all, op.Pooling{Size: 32, Ratio: 128}, op.Pooling{Size: 512, Ratio: 4, Overlap: true},
		op.Pooling{Size: 32, Ratio: 64, Overlap: true}, op.Pooling{Size: 32, Ratio: 1}), all) {
		s.run(fmt.Sprintf("%+v", pooling), func(s suite) {
			gates := pooling.Width() / 2
			o := op.Pool{In: op.Value{Width: 2 * gates}, Biases: s.multiples(pooling.Ratio*gates, 8, 0.25), Cache: 1, Out: op.Value{Buffer: 1, Width: pooling.Size}}
			p := program(input(o.In), o, output(o.Out))
			p.Pools = []op.Pooling{{Size: 32, Ratio: 1}, pooling}
			s.tell(story{
				program: p, context: effort(16000/pooling.Size, 1200/pooling.Size), kv: op.F16,
				row: func(int) [][]float32 {
					in := append(s.uniform(gates, -1, 1), s.multiples(gates, 12, 0.25)...)
					in[gates], in[2*gates-1] = in[gates]-300, in[2*gates-1]*100
					return [][]float32{in}
				},
				bound: func(position int, _ bool) float64 {
					if (position+1)%pooling.Ratio != 0 {
						return 0
					}
					return softmaxBound(pooling.Paging().Window, false)
				},
			})
		})
	}
}
