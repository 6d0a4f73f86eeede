package conformance

import (
	"fmt"
	"math"
	"math/bits"
	"slices"

	"exoc/engine/op"
)

func testAngles(s suite) {
	const context, gain = 1 << 20, 1.25
	limits := op.Limits{Rows: 6, Draws: 1, Context: context, Pages: 1}
	q := sequence{pages: make([]int32, context/op.PageSize)}
	step := q.add(q.add(q.add(new(op.Step), 0, blank(3)), context-2, blank(2)), 4097, blank(1))
	for i, pairs := range []int{0, 1, 40, 4} {
		o := op.Angles{Frequencies: frequencies(pairs), Gain: gain, Lag: []int{3, 0, 0, 127}[i], Out: op.Value{Width: 2 * pairs}}
		got, want := s.rig(limits, program(o, output(o.Out))).both(step)
		// A sine within two units in the last place, and the gain.
		s.near(got.outputs[0], want.outputs[0], func(int) float64 { return gain * roundings(3) }, "angles")
	}
}

func frequencies(pairs int) []float32 {
	return fill(pairs, func(i int) float32 { return float32(math.Pow(1e4, -float64(i)/float64(pairs))) })
}

// attention is one layer, and how long its longest sequence grows.
//
// Mostly its queries, keys and angles are short binary fractions. Then every score is exact in any
// arithmetic, and the tolerance covers only the softmax.
type attention struct {
	op.Heads
	context, window, pairs int
	kv                     op.Float
	sharp                  bool // scores lie hundreds apart
	inexact                bool // real angles, norms and query growth
}

func attentions(s suite) []attention {
	heads := func(queries, group, phase, size int) op.Heads {
		return op.Heads{Queries: queries, Group: group, Phase: phase, Size: size}
	}
	all := []attention{
		{Heads: heads(0, 4, 1, 16), context: 5, pairs: 8},
		{Heads: heads(1, 1, 0, 2), context: effort(1100, 270), pairs: 1, kv: op.F16},
		{Heads: heads(2, 2, effort(1, 0), 2), context: effort(600, 270), window: 7, sharp: true},
		{Heads: heads(2, 2, 0, 80), context: effort(300, 34), pairs: 10, kv: op.F16},
		{Heads: heads(1, 3, 2, 512), context: effort(270, 5), pairs: 256, kv: op.F16},
		{Heads: heads(3, 2, 0, 18), context: effort(100, 20), pairs: 7, inexact: true},
		{Heads: heads(3, 2, 1, 64), context: effort(600, 35), pairs: 32, kv: op.Q8},
		{Heads: heads(2, 2, 0, 12), context: effort(300, 135), window: 40, pairs: 4, kv: op.Q8},
		{Heads: heads(1, 1, 0, 512), context: effort(70, 3), pairs: 100, kv: op.Q8},
		{Heads: heads(1, 1, 0, 192), context: effort(40, 3), pairs: 96, kv: op.Q8, inexact: true},
	}
	// One KV head, so that short chunks make tiles of every height.
	for _, kv := range []op.Float{op.F16, op.F32, op.Q8} {
		all = append(all, attention{Heads: heads(1, 1, 0, 3), context: 40, pairs: 1, kv: kv},
			attention{Heads: heads(16, 16, 0, 2), context: 17, kv: kv})
	}
	return effort(slices.Concat(all, []attention{
		{Heads: heads(4, 4, 0, 16), context: 800, pairs: 8},
		{Heads: heads(1, 1, 0, 2), context: 4400, window: 4200, kv: op.F16},
		{Heads: heads(20, 18, 3, 128), context: 70, pairs: 64, kv: op.F16},
		{Heads: heads(5, 3, 2, 16), context: 600, pairs: 4, kv: op.F16, sharp: true},
		{Heads: heads(2, 1, 0, 16), context: 800, window: 300, pairs: 8, kv: op.F16},
		{Heads: heads(2, 2, 0, 16), context: 600, window: 256},
		{Heads: heads(3, 3, 0, 64), context: 300, window: 1, pairs: 32, kv: op.F16},
		{Heads: heads(16, 16, 0, 2), context: 290, window: 33, pairs: 1},
		{Heads: heads(40, 1, 0, 2), context: 70, window: 1000, pairs: 1},
		{Heads: heads(2, 2, 0, 128), context: 270, pairs: 64},
		{Heads: heads(3, 2, 1, 256), context: 70, pairs: 32, kv: op.F16},
		{Heads: heads(2, 2, 0, 512), context: 40, pairs: 256},
		{Heads: heads(2, 2, 0, 128), context: 70, pairs: 64, inexact: true},
		{Heads: heads(5, 4, 0, 128), context: 270, pairs: 64, kv: op.Q8},
		{Heads: heads(2, 2, 0, 80), context: 70, pairs: 10, kv: op.Q8, sharp: true},
		{Heads: heads(2, 1, 0, 80), context: 40, pairs: 20, inexact: true},
		{Heads: heads(2, 2, 0, 16), context: 70, pairs: 8, kv: op.F16, inexact: true},
	}, fill(16, func(i int) attention {
		group, size := i+1, pick(s, 1, 2, 16, 33, 64)
		return attention{
			Heads: heads(group+s.IntN(group+2), group, s.IntN(group), size), context: 45,
			window: pick(s, 0, 0, 5, 32), pairs: s.IntN(size/2 + 1), kv: pick(s, op.F16, op.F32, op.Q8),
		}
	})), all)
}

func testAttention(s suite) {
	for _, a := range attentions(s) {
		s.run(fmt.Sprintf("%+v", a), func(s suite) {
			for _, prompt := range s.prompts(a.kv, 0, a.context, a.context*2/3) {
				newAttentionTest(s, a, prompt).check()
			}
		})
	}
}

// A row that sees only itself gets its value back as the cache keeps it: ties, subnormals and all.
func testCacheRounding(s suite) {
	heads := op.Heads{Queries: 1, Group: 1, Size: op.MaxHeadSize}
	qkv, out := op.Value{Width: heads.Width()}, op.Value{Buffer: 1, Width: heads.Size}
	p := program(input(qkv), op.Rotate{QKV: qkv, Angles: op.Value{Buffer: 2}}, op.Attend{QKV: qkv, Out: out}, output(out))
	p.Caches = []op.Heads{heads}
	for _, kv := range []op.Float{op.F16, op.F32, op.Q8} {
		limits := limitsFor(1)
		limits.KV = kv
		r := s.rig(limits, p)
		for round := range effort(50, 4) {
			values := fill(heads.Size, func(int) float32 {
				h := uint16(s.IntN(0x7bff))
				low, high := op.FromF16(h), op.FromF16(h+1)
				middle := (low + high) / 2
				return pick[float32](s, -1, 1) * pick(s, low, middle, math.Nextafter32(middle, low), math.Nextafter32(middle, high))
			})
			copy(values, []float32{65504, 65520, -1e5, 3e38, 0x1p-25, 0x1.1p-25, 1e-20})
			if kv == op.Q8 && round > 0 { // halves of a step, which tie; then nothing, and next to nothing
				values = s.multiples(heads.Size, 254, []float32{0x1p-130, 0x1p-7, 0, 0.3}[round%4])
			}
			got, want := r.both(stepOf(blank(1)), append(make([]float32, 2*heads.Size), values...))
			if step := max(abs(slices.Min(values)), abs(slices.Max(values))) / 127; kv == op.Q8 && step < 1 {
				s.near(got.outputs[0], values, func(int) float64 { return step*(0.5+127*roundings(4)) + 0x1p-100 }, "the original")
			}
			s.near(got.outputs[0], want.outputs[0], func(int) float64 { return 0 }, kv.String())
		}
	}
}

// attentionRow is one position's inputs, and the device's first answer to them.
type attentionRow struct{ qkv, angles, out []float32 }

type attentionTest struct {
	*rig
	attention
	limits op.Limits
	rows   [][]attentionRow // [sequence][position]
	prompt int
}

const (
	attentionGain = 1.25
	mostRows      = 130
)

func newAttentionTest(s suite, a attention, prompt int) *attentionTest {
	qkv, angles, out := op.Value{Width: a.Width()}, op.Value{Buffer: 1, Width: 2 * a.pairs}, op.Value{Buffer: 2, Width: a.Queries * a.Size}
	rotate := op.Rotate{QKV: qkv, Angles: angles, Cache: 1, Scale: float32(math.Exp2(math.Round(2 - math.Log2(float64(a.Size))/2)))}
	if a.sharp {
		rotate.Scale *= 64
	}
	if a.inexact {
		rotate.QueryNorm = op.Norm{Weight: s.uniform(a.Size, 0.2, 1), Epsilon: 0.01}
		rotate.KeyNorm = op.Norm{Weight: s.uniform(a.Size, 0.2, 1), Epsilon: 0.05}
		rotate.Scale, rotate.Growth, rotate.GrowthPeriod = rotate.Scale*0.3, 0.1, 7
	}
	p := program(input(qkv), input(angles), input(out), rotate, output(qkv),
		op.Attend{QKV: qkv, Cache: 1, Out: out}, output(out))
	a.Window = a.window
	p.Caches = []op.Heads{{Queries: 1, Group: 1, Size: 5}, a.Heads}

	lengths := []int{a.context, min(a.context, effort(37, 3)), 1}
	t := &attentionTest{attention: a, prompt: prompt}
	t.limits = op.Limits{Rows: mostRows, Draws: 1, Context: a.context, Pages: len(lengths) * op.CeilDiv(a.context, op.PageSize), KV: a.kv}
	t.rig = s.rig(t.limits, p)
	for _, n := range lengths {
		t.rows = append(t.rows, fill(n, func(int) attentionRow { return t.randomRow() }))
	}
	return t
}

func (t *attentionTest) randomRow() (r attentionRow) {
	turned, values := (t.Queries+t.KV())*t.Size, t.uniform(t.KV()*t.Size, -1, 1)
	if !t.inexact {
		return attentionRow{qkv: append(t.multiples(turned, 8, 0.125), values...), angles: t.multiples(2*t.pairs, 4, 0.25)}
	}
	r = attentionRow{qkv: append(t.uniform(turned, -1, 1), values...), angles: make([]float32, 2*t.pairs)}
	for i, angle := range t.uniform(t.pairs, 0, 2*math.Pi) {
		sin, cos := math.Sincos(float64(angle))
		r.angles[i], r.angles[t.pairs+i] = float32(attentionGain*cos), float32(attentionGain*sin)
	}
	return r
}

// batch is a step, and its rows.
type batch struct {
	step op.Step
	rows []*attentionRow
}

func (t *attentionTest) add(b *batch, q sequence, position int, rows []attentionRow) *batch {
	q.prompt = t.prompt
	q.add(&b.step, position, blank(len(rows)))
	for i := range rows {
		b.rows = append(b.rows, &rows[i])
	}
	return b
}

func (t *attentionTest) inputs(b *batch) [][]float32 {
	var qkv, angles []float32
	for _, row := range b.rows {
		qkv, angles = append(qkv, row.qkv...), append(angles, row.angles...)
	}
	return [][]float32{qkv, angles, repeat(len(b.rows)*t.Queries*t.Size, nan)}
}

func (t *attentionTest) check() {
	for i, q := range t.sequences(t.limits, len(t.rows)) {
		for position := 0; position < len(t.rows[i]); position += mostRows {
			t.againstReference(t.add(new(batch), q, position, t.rows[i][position:min(position+mostRows, len(t.rows[i]))]))
		}
	}
	// Other pages, which hold what the first pass left, and other chunks and neighbours.
	sequences, done := t.sequences(t.limits, len(t.rows)), make([]int, len(t.rows))
	for done[0] < t.context {
		b := new(batch)
		for _, i := range t.Perm(len(sequences)) {
			if done[i] == len(t.rows[i]) {
				done[i] = t.IntN(done[i]) // take tokens back
			}
			if n := min(pick(t.suite, 0, 1, 2+t.IntN(16), 40), len(t.rows[i])-done[i]); n > 0 {
				t.spoil(sequences[i], t.rows[i][:done[i]])
				t.add(b, sequences[i], done[i], t.rows[i][done[i]:][:n])
				done[i] += n
			}
		}
		t.againstItself(b)
	}
	// Steps of a few rows, as in decoding, at the end and across the borders of pages and sections.
	for n := 1; n <= min(17, t.context); n += effort(1, 1+t.Size/16+t.context/100) {
		position := min(pick(t.suite, t.context, 32-n/2, 256-n/2, 256, 512-n/2), t.context-n)
		t.againstItself(t.add(new(batch), sequences[0], position, t.rows[0][position:][:n]))
	}
}

// spoil now and then writes rubbish after a sequence's sound rows, as a rejected draft might.
// Neither the rows before it in the step nor those that overwrite it may see it.
func (t *attentionTest) spoil(q sequence, sound []attentionRow) {
	if t.IntN(3) > 0 {
		return
	}
	rubbish := fill(min(1+t.IntN(effort(50, 10)), t.context-len(sound)), func(int) attentionRow {
		return attentionRow{qkv: repeat(t.Width(), pick(t.suite, 1e4, -3e38, inf, nan)), angles: repeat[float32](2*t.pairs, 1)}
	})
	first := max(len(sound)-3, 0)
	t.againstItself(t.add(new(batch), q, first, slices.Concat(sound[first:], rubbish)))
}

func (t *attentionTest) againstItself(b *batch) {
	if len(b.rows) == 0 {
		return
	}
	got := t.got(&b.step, t.inputs(b)...)
	for i, row := range b.rows {
		t.same(rowOf(got.outputs[1], i, len(row.out)), row.out, "row %d in a step of %v", i, b.step.Spans)
	}
}

func (t *attentionTest) againstReference(b *batch) {
	got, want := t.both(&b.step, t.inputs(b)...)
	turning := 0.0 // the error of a turned head, as a share of its length
	if t.inexact {
		turning = roundings(t.Size/2 + 20 + t.mixings())
	}
	for i, row := range b.rows {
		row.out = rowOf(got.outputs[1], i, t.Queries*t.Size)
		position := int(b.step.Spans[0].Position) + i
		for head := range t.Queries {
			what := fmt.Sprintf("head %d at position %d", head, position)
			headOf := func(r result, output, width int) []float32 {
				return rowOf(rowOf(r.outputs[output], i, width), head, t.Size)
			}
			query := headOf(want, 0, t.Width())
			size := length(query)
			t.near(headOf(got, 0, t.Width()), query, func(int) float64 { return turning * size }, "query of "+what)
			bound := t.outputBound(position, size, turning)
			t.near(headOf(got, 1, len(row.out)), headOf(want, 1, len(row.out)), func(int) float64 { return bound }, what)
		}
	}
}

// mixings returns how many additions mixing a head puts in a chain.
func (t *attentionTest) mixings() int {
	if t.kv == op.Q8 {
		return bits.TrailingZeros(uint(t.Size))
	}
	return 0
}

// outputBound is for a mean of values below 1. It moves by at most twice the relative error of its
// weights, and the sums above and below the fraction line each add theirs.
func (t *attentionTest) outputBound(position int, queryLength, turning float64) float64 {
	seen := position + 1
	if t.window > 0 {
		seen = min(seen, t.window)
	}
	scoreError, halving := 0.0, 0.0
	if position < t.prompt && t.roundsPrompts(t.kv) { // queries and weights become halves
		halving = halfUnit + leastHalf*float64(seen)
	}
	if t.kv == op.Q8 { // scales are not short fractions, and in tiles keys and values become halves too
		step := math.Sqrt(float64(t.Size)) / 127 // of all channels together, as a share of a key's length
		keyLength, relative := math.Sqrt(2*float64(t.Size)/math.Exp2(float64(t.mixings())))*(1+step/2), roundings(t.Size+3)+2*halving
		if t.inexact {
			relative += 3*turning + step // any code may round the other way
		}
		scoreError, halving = relative*queryLength*keyLength, 2*halving+roundings(2)
	} else if t.inexact {
		keyLength, relative := attentionGain*math.Sqrt(float64(t.Size)), 3*turning+roundings(t.Size)+halving
		if t.kv == op.F16 {
			relative += 0x1p-10 // a key may round the other way
		}
		scoreError = relative * queryLength * keyLength
	}
	return 2*scoreError + softmaxBound(seen, false) + halving
}
