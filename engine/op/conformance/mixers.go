package conformance

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"exoc/engine/op"
)

// signs returns numbers of one size, whose norm is exact.
func (s suite) signs(n int, size float32) []float32 {
	return fill(n, func(int) float32 { return pick(s, -size, size) })
}

// softmaxBound is outputBound for exact scores. Subtracting the peak rounds too, by a unit of the gap; weighted, gaps average
// under ln(seen).
func softmaxBound(seen int, halves bool) float64 {
	bound := 2*(float64(2+seen/op.PageSize)*expError+unit*math.Log(float64(seen))) + 2*roundings(seen+4)
	if halves {
		bound += halfUnit + leastHalf*float64(seen)
	}
	return bound
}

// codesBound is what a Q8 cache adds to that, as its scales are not short fractions. The terms of a score total at most a size.
func codesBound(kv op.Float, terms int, size float64, halves bool) float64 {
	if kv != op.Q8 {
		return 0
	}
	relative := roundings(terms + 3) // of a cached number, and so of each term
	if halves {
		relative += halfUnit
	}
	return relative * (1 + 2*size)
}

// Sinks, gates, normed values, norms over all heads, and windows in pages of their own.
func testAttentionOptions(s suite) {
	for _, a := range []attentionOptions{
		{Heads: op.Heads{Queries: 3, Group: 2, Phase: 1, Size: 16, Window: 37, Gates: 1}, context: effort(300, 100), kv: op.F16, sinks: true},
		{Heads: op.Heads{Queries: 2, Group: 2, Size: 40, Gates: 40}, context: effort(270, 20), kv: op.F16, means: true},
		{Heads: op.Heads{Queries: 4, Group: 2, Size: 8, Window: 5}, context: 45, sinks: true, means: true},
		{Heads: op.Heads{Queries: 0, Group: 2, Size: 8, Window: 5, Gates: 1}, context: 3, kv: op.F16, sinks: true, means: true},
	} {
		s.run(fmt.Sprintf("%+v", a.Heads), a.test)
	}
}

// attentionOptions is a layer in which every norm and score is exact.
type attentionOptions struct {
	op.Heads
	context      int
	kv           op.Float
	sinks, means bool
	picks, block int // of each KV head
}

func (a attentionOptions) test(s suite) {
	h := a.Heads
	qkv, angles, means := op.Value{Width: h.Width()}, op.Value{Buffer: 1, Width: 4}, op.Value{Buffer: 3, Width: 2}
	rotate := op.Rotate{QKV: qkv, Angles: angles, Scale: 0.5, ValueNorm: op.Norm{Weight: s.multiples(h.Size, 8, 0.125)}}
	attend := op.Attend{QKV: qkv, Out: op.Value{Buffer: 2, Width: h.Queries * h.Size}, Masses: masses(h.Deal, h.Queries)}
	if a.sinks {
		attend.Sinks = s.uniform(h.Queries, -2, 4)
	}
	if a.means {
		rotate.MeanSquares = means
		rotate.QueryNorm = op.Norm{Weight: s.multiples(h.Queries*h.Size, 4, 0.5), Epsilon: 1}
		rotate.KeyNorm = op.Norm{Weight: s.multiples(h.KV()*h.Size, 4, 0.5), Epsilon: 1}
	}
	attend.Picks, attend.Block = op.Value{Buffer: 4, Width: h.KV() * a.picks}, a.block
	p := program(input(qkv), input(angles), input(means), input(attend.Picks), rotate, attend)
	p.Caches = []op.Heads{h}
	s.tellAttention(attend.Out, attend.Masses, 8*float64(h.Size), story{
		program: p, context: a.context, kv: a.kv,
		row: func(position int) [][]float32 {
			return [][]float32{
				slices.Concat(s.multiples((h.Queries+h.KV())*h.Size, 8, 0.125), s.signs(h.KV()*h.Size, 4), s.uniform(h.Queries*h.Gates, -3, 3)),
				s.multiples(4, 4, 0.25), {pick[float32](s, 0, 3), pick[float32](s, 3, 15)},
				slices.Concat(fill(h.KV(), func(int) []float32 { return s.list(a.picks, position/max(a.block, 1)+1, 1) })...),
			}
		},
		bound: func(position int, halves bool) float64 {
			// A query's length times a key's is under Size+12, with the four turned channels, unless there are means.
			return softmaxBound(min(position+1, cmp.Or(a.picks*a.block, a.context))+1, halves) + 2*expError + roundings(4) +
				2*codesBound(a.kv, h.Size, float64(h.Size+12), halves)
		},
	})
}

func testLatent(s suite) {
	all := []latent{
		{Latent: op.Latent{Heads: 3, Size: 32, Rope: 8}, context: effort(600, 270), kv: op.F16},
		{Latent: op.Latent{Heads: 35, Size: 64, Rope: 16}, context: effort(70, 9), kv: op.F32},
		{Latent: op.Latent{Heads: 2, Size: 96, Rope: 64}, context: effort(270, 40), kv: op.Q8},
		{Latent: op.Latent{Heads: 20, Size: 512, Rope: 64}, context: effort(35, 3), kv: op.F16},
		{Latent: op.Latent{Size: 32, Rope: 8}, context: 2, kv: op.F16},
	}
	for _, l := range effort(append(all, latent{Latent: op.Latent{Heads: 9, Size: 512, Rope: 64}, context: 35, kv: op.Q8}), all) {
		s.run(fmt.Sprintf("%+v", l), l.test)
	}
}

// latent is a layer in which what goes into the cache is exact, so that devices round it alike.
type latent struct {
	op.Latent
	context int
	kv      op.Float
	picks   int
}

func (l latent) attend(absorbed op.Value) op.AttendLatent {
	return op.AttendLatent{
		Absorbed: absorbed, Scale: float32(math.Exp2(math.Round(2 - math.Log2(float64(l.Width()))/2))), Picks: op.Value{Buffer: 6, Width: l.picks},
		Out: op.Value{Buffer: 4, Width: absorbed.Width}, Masses: masses(l.Deal, l.Heads),
	}
}

func (l latent) test(s suite) {
	in, angles := op.Value{Width: l.Width()}, op.Value{Buffer: 1, Width: l.Rope}
	queries, absorbed := op.Value{Buffer: 2, Width: l.Heads * (l.Rope + 8)}, op.Value{Buffer: 3, Width: l.Heads * l.Size}
	attend := l.attend(absorbed)
	attend.Queries = queries
	largest := float64(attend.Scale) * float64(l.Width())
	p := program(input(in), input(angles), input(queries), input(absorbed), input(attend.Picks),
		op.RotateLatent{In: in, Queries: queries, Angles: angles, Norm: op.Norm{Weight: s.multiples(l.Size, 8, 0.125)}}, attend)
	p.Latents = []op.Latent{l.Latent}
	s.tellAttention(attend.Out, attend.Masses, largest, story{
		program: p, context: l.context, kv: l.kv,
		row: func(position int) [][]float32 {
			return [][]float32{
				append(s.signs(l.Size, pick[float32](s, 0.25, 8)), s.multiples(l.Rope, 4, 0.125)...), s.multiples(l.Rope, 4, 0.25),
				s.multiples(queries.Width, 4, 0.125), s.multiples(absorbed.Width, 8, 0.125), s.list(l.picks, position+1, 1),
			}
		},
		bound: func(position int, halves bool) float64 {
			return softmaxBound(min(position+1, cmp.Or(l.picks, l.context)), halves) + codesBound(l.kv, l.Width(), largest, halves)
		},
	})
}

func testConvolve(s suite) {
	for _, width := range []int{0, 32, effort(1056, 160)} {
		tellConvolve(s, width, effort(150, 45))
	}
}

func tellConvolve(s suite, width, context int) {
	in := op.Value{Width: width + 5}
	o := op.Convolve{In: in, Weights: s.uniform(op.Taps*width, -1, 1), State: 1, Out: op.Value{Buffer: 1, Width: width}}
	if width > 32 {
		o.Bias = s.uniform(width, -1, 1)
	}
	p := program(input(in), o, output(o.Out))
	p.States = []int{32, o.StateSize()}
	s.tell(story{
		program: p, context: context, kv: op.F16, row: func(int) [][]float32 { return [][]float32{s.uniform(in.Width, -2, 2)} },
		bound: func(int, bool) float64 {
			return float64(2*op.Taps+min(len(o.Bias), 1)) * (roundings(2*op.Taps+3) + expError)
		},
	})
}

func testDelta(s suite) {
	for _, o := range []op.Delta{
		{KeyHeads: 2, Group: 3, KeySize: 32, ValueSize: 64}, {KeyHeads: 3, Group: 2, KeySize: 96, ValueSize: 32, Cyclic: true},
		{KeyHeads: 1, Group: 1, KeySize: 128, ValueSize: 128}, {Group: 2, KeySize: 32, ValueSize: 32},
	} {
		s.run(fmt.Sprint(o.KeyHeads, o.Group, o.KeySize, o.ValueSize), func(s suite) {
			heads := o.ValueHeads()
			o.Out = op.Value{Buffer: 2, Width: heads * o.ValueSize}
			o.QKV, o.Gates = op.Value{Width: 2*o.KeyHeads*o.KeySize + o.Out.Width}, op.Value{Buffer: 1, Width: 32 + o.Out.Width + 2*heads}
			o.Decays, o.StepBiases = s.uniform(heads, -0.3, 0), s.uniform(heads, -2, 1)
			o.Norm = op.Norm{Weight: s.uniform(o.ValueSize, -1, 1), Epsilon: 1 / float32(o.KeySize)}
			p := program(input(o.QKV), input(o.Gates), o, output(o.Out))
			p.States = []int{o.StateSize()}
			s.tell(story{
				program: p, context: effort(50, 20), kv: op.F16,
				row: func(int) [][]float32 {
					gates := s.uniform(o.Gates.Width, -2, 2)
					if heads > 0 && s.IntN(8) == 0 { // where softplus is nothing, and where it is its input
						gates[len(gates)-1] = pick[float32](s, -200, 200)
					}
					return [][]float32{s.uniform(o.QKV.Width, -1, 1), gates}
				},
				// A column of the state is no longer than the root of the rows. No row makes an earlier error larger, and the
				// epsilon undoes the query's scale and no more. The norm and silu may each double the error.
				bound: func(position int, _ bool) float64 {
					return 4 * math.Pow(float64(position+1), 1.5) * (roundings(2*o.KeySize+o.ValueSize/2+20) + 4*expError)
				},
			})
		})
	}
}

func testScan(s suite) {
	all := []op.Scan{{Groups: 2, Group: 3, HeadSize: 16, StateWidth: 32}, {Groups: 1, Group: 1, HeadSize: 48, StateWidth: 96}, {Group: 2, HeadSize: 16, StateWidth: 32}}
	for _, o := range effort(append(all, op.Scan{Groups: 2, Group: 2, HeadSize: 64, StateWidth: 128}, op.Scan{Groups: 1, Group: 1, HeadSize: 128, StateWidth: 64}), all) {
		s.run(fmt.Sprint(o.Groups, o.Group, o.HeadSize, o.StateWidth), func(s suite) {
			heads := o.Heads()
			o.Out, o.State = op.Value{Buffer: 2, Width: heads * o.HeadSize}, 1
			o.In, o.Gates = op.Value{Width: o.Out.Width + 2*o.Groups*o.StateWidth}, op.Value{Buffer: 1, Width: 32 + o.Out.Width + heads}
			o.Decays, o.StepBiases, o.Skips = s.uniform(heads, -1, -0.5), s.uniform(heads, -2, 1), s.uniform(heads, -1, 1)
			p := program(input(o.In), input(o.Gates), o, output(o.Out))
			p.States = []int{32, o.StateSize()}
			s.tell(story{
				program: p, context: effort(50, 12), kv: op.F16,
				row: func(int) [][]float32 {
					in, gates := s.uniform(o.In.Width, -1, 1), s.uniform(o.Gates.Width, -2, 2)
					if heads > 0 && s.IntN(8) == 0 { // where softplus is nothing, and where it is its input
						gates[len(gates)-1] = pick[float32](s, -200, 200)
						copy(rowOf(in, heads-1, o.HeadSize), s.uniform(o.HeadSize, -0.01, 0.01))
					}
					return [][]float32{in, gates}
				},
				// A number of the state stays below t + 1/|Decay|, or 6. No row makes an earlier error larger, and silu doubles it at most.
				bound: func(position int, _ bool) float64 {
					return 2 * 6 * float64(o.StateWidth) * (float64(position+2)*(roundings(8)+3*expError) + roundings(o.StateWidth))
				},
			})
		})
	}
}
