package conformance

import (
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
	p := program(input(qkv), input(angles), input(means), rotate, attend)
	p.Caches = []op.Heads{h}
	s.tellAttention(attend.Out, attend.Masses, 8*float64(h.Size), story{
		program: p, context: a.context, kv: a.kv,
		row: func() [][]float32 {
			return [][]float32{
				slices.Concat(s.multiples((h.Queries+h.KV())*h.Size, 8, 0.125), s.signs(h.KV()*h.Size, 4), s.uniform(h.Queries*h.Gates, -3, 3)),
				s.multiples(4, 4, 0.25), {pick[float32](s, 0, 3), pick[float32](s, 3, 15)},
			}
		},
		bound: func(position int, halves bool) float64 {
			return softmaxBound(position+2, halves) + 2*expError + roundings(4)
		},
	})
}

func testLatent(s suite) {
	all := []latent{
		{op.Latent{Heads: 3, Size: 32, Rope: 8}, effort(600, 270), op.F16}, {op.Latent{Heads: 35, Size: 64, Rope: 16}, effort(70, 9), op.F32},
		{op.Latent{Heads: 2, Size: 96, Rope: 64}, effort(270, 40), op.Q8}, {op.Latent{Heads: 20, Size: 512, Rope: 64}, effort(35, 3), op.F16},
		{op.Latent{Size: 32, Rope: 8}, 2, op.F16},
	}
	for _, l := range effort(append(all, latent{op.Latent{Heads: 9, Size: 512, Rope: 64}, 35, op.Q8}), all) {
		s.run(fmt.Sprintf("%+v", l), l.test)
	}
}

// latent is a layer in which what goes into the cache is exact, so that devices round it alike.
type latent struct {
	op.Latent
	context int
	kv      op.Float
}

func (l latent) test(s suite) {
	in, angles := op.Value{Width: l.Width()}, op.Value{Buffer: 1, Width: l.Rope}
	queries, absorbed := op.Value{Buffer: 2, Width: l.Heads * (l.Rope + 8)}, op.Value{Buffer: 3, Width: l.Heads * l.Size}
	scale := math.Exp2(math.Round(2 - math.Log2(float64(l.Width()))/2))
	attend := op.AttendLatent{
		Absorbed: absorbed, Queries: queries, Scale: float32(scale), Out: op.Value{Buffer: 4, Width: absorbed.Width}, Masses: masses(l.Deal, l.Heads),
	}
	p := program(input(in), input(angles), input(queries), input(absorbed),
		op.RotateLatent{In: in, Queries: queries, Angles: angles, Norm: op.Norm{Weight: s.multiples(l.Size, 8, 0.125)}}, attend)
	p.Latents = []op.Latent{l.Latent}
	s.tellAttention(attend.Out, attend.Masses, scale*float64(l.Width()), story{
		program: p, context: l.context, kv: l.kv,
		row: func() [][]float32 {
			return [][]float32{
				append(s.signs(l.Size, pick[float32](s, 0.25, 8)), s.multiples(l.Rope, 4, 0.125)...), s.multiples(l.Rope, 4, 0.25),
				s.multiples(queries.Width, 4, 0.125), s.multiples(absorbed.Width, 8, 0.125),
			}
		},
		bound: func(position int, halves bool) float64 {
			relative := 0.0 // of a cached number, and so of each term of a score
			if l.kv == op.Q8 {
				if relative = roundings(l.Width() + 3); halves {
					relative += halfUnit
				}
			}
			return softmaxBound(position+1, halves) + relative*(1+2*scale*float64(l.Width()))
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
	p := program(input(in), o, output(o.Out))
	p.States = []int{32, o.StateSize()}
	s.tell(story{
		program: p, context: context, kv: op.F16, row: func() [][]float32 { return [][]float32{s.uniform(in.Width, -2, 2)} },
		bound: func(int, bool) float64 { return 2 * op.Taps * (roundings(2*op.Taps+3) + expError) },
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
				row: func() [][]float32 {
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
