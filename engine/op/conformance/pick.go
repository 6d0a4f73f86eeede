package conformance

import (
	"fmt"
	"math"
	"slices"

	"exoc/engine/op"
	"exoc/engine/op/reference"
)

// picker is an index and a Pick from it, with weights unless there are blocks.
type picker struct {
	op.Index
	heads, count, block, recent int
	// most is the largest code beside a head's peak. At 1 most scores tie. At 0 the numbers are no codes, and nothing is exact.
	most, context int
	kv            op.Float
}

func index(size, ranks, turn, ratio int) op.Index {
	return op.Index{Size: size, Deal: op.Deal{Ranks: ranks, Turn: turn, Ratio: ratio}}
}

func testPick(s suite) {
	all := []picker{
		{Index: index(32, 0, 0, 0), heads: 2, count: 7, most: 1, context: effort(300, 40), kv: op.F16},
		{Index: index(128, 0, 0, 4), heads: effort(64, 17), count: 3, most: 127, context: effort(150, 20), kv: op.Q8},
		{Index: index(64, 3, 2, 0), heads: 3, count: 4, most: 1, context: effort(200, 20), kv: op.F32},
		{Index: index(32, 0, 0, 0), heads: 2, count: 3, block: 4, recent: 1, most: 1, context: effort(300, 36), kv: op.F16},
		{Index: index(32, 0, 0, 0), heads: 2, count: 4, context: effort(200, 12), kv: op.F16},
	}
	for _, k := range swept(s, all, []picker{
		{Index: index(96, 0, 0, 0), heads: 1, count: 1, most: 1, context: 70, kv: op.Q8},
		{Index: index(32, 2, 1, 4), heads: 5, count: 9, most: 1, context: 400, kv: op.F16},
		{Index: index(128, 0, 0, 0), heads: 4, count: 2, block: 128, recent: 1, most: 127, context: 420, kv: op.F16},
		{Index: index(32, 3, 1, 0), heads: 3, count: 5, block: 2, recent: 2, most: 127, context: 150, kv: op.F32},
		{Index: index(32, 0, 0, 0), heads: 17, count: 6, block: 1, most: 1, context: 70, kv: op.F16},
		{Index: index(128, 0, 0, 0), heads: 32, count: 16, context: 100, kv: op.Q8},
		{Index: index(64, 0, 0, 0), heads: 2, count: 4, block: 8, context: 150, kv: op.F32},
		{Index: index(32, 0, 0, 0), heads: 2, count: op.MaxPicks, most: 127, context: 5000, kv: op.F32},
		{Index: index(32, 2, 0, 4), heads: 3, count: 512, most: 127, context: 20000, kv: op.F16},
		{Index: index(32, 0, 0, 0), heads: 2, count: 16, block: op.MaxBlock, recent: 2, most: 127, context: 9000, kv: op.F16},
		{Index: index(32, 0, 0, 0), heads: 2, count: 300, context: 5000, kv: op.F16},
		{Index: index(32, 0, 0, 0), heads: 2, count: 2048, most: 1, context: 9000, kv: op.F16},
		{Index: index(32, 0, 0, 0), heads: 2, count: 600, most: 1, context: 5000, kv: op.F16},
	}) {
		s.run(fmt.Sprintf("%+v", k), func(s suite) {
			p, o := k.program()
			p.Ops = append(p.Ops, output(o.Out))
			st := story{
				program: p, context: k.context, kv: k.kv,
				row: func(int) [][]float32 { return k.row(s) }, bound: func(int, bool) float64 { return 0 },
			}
			if k.most == 0 {
				st.judge = k.judge
			}
			s.tell(st)
		})
	}
}

func (k picker) program() (*op.Program, op.Pick) {
	key := op.Value{Width: k.Size}
	o := op.Pick{Queries: op.Value{Buffer: 1, Width: k.heads * k.Size}, Weights: op.Value{Buffer: 2}, Cache: 1, Block: k.block, Recent: k.recent}
	if k.block == 0 {
		o.Weights.Width = k.heads
	}
	o.Out = op.Value{Buffer: 3, Width: k.count * o.Lists(k.Index)}
	o.Scores = masses(k.Deal, o.Out.Width)
	p := program(input(key), input(o.Queries), input(o.Weights), op.KeepIndex{In: key, Cache: 1}, o)
	p.Indexes = []op.Index{{Size: 32}, k.Index}
	return p, o
}

// row returns a key, queries and weights. A head of codes has its peak where the other kind has a zero, and a power of two for
// its scale, so it rounds to itself. Some keys are nothing or damaged, and negative weights make scores of -0.
func (k picker) row(s suite) [][]float32 {
	head := func(peak int) []float32 {
		step := pick[float32](s, 0x1p-7, 0x1p-6)
		if k.most == 0 {
			return s.uniform(k.Size, -100*step, 100*step)
		}
		x := s.multiples(k.Size, k.most, step)
		x[peak], x[1-peak] = pick[float32](s, -127, 127)*step, 0
		return x
	}
	key, weights := head(0), s.multiples(k.heads, 2, 0.25)
	switch {
	case k.most == 0:
		weights = s.uniform(k.heads, -0.5, 1)
	case s.IntN(16) == 0:
		clear(key)
	case s.IntN(16) == 0:
		key[s.IntN(k.Size)] = pick(s, nan, inf)
	}
	if k.block > 0 {
		weights = nil
	}
	return [][]float32{key, slices.Concat(fill(k.heads, func(int) []float32 { return head(1) })...), weights}
}

// product returns a query times a key, either of which a device may have rounded.
func (k picker) product(query, key []float32, halves bool) (e estimate) {
	halfStep := func(x []float32) float64 {
		if k.kv == op.F32 {
			return 0
		}
		return max(abs(slices.Min(x)), abs(slices.Max(x))) / 127 * 0.501
	}
	dq, dk, relative := halfStep(query), halfStep(key), roundings(k.Size+k.heads+6)
	if halves {
		relative += 2 * halfUnit
	}
	for i, q := range query {
		e.value += float64(q) * float64(key[i])
		e.slack += (abs(q)+dq)*(abs(key[i])+dk)*(1+relative) - abs(q)*abs(key[i])
	}
	return e
}

// judge demands lists of the right form, in which nothing is surely worse than something that was left out.
func (k picker) judge(s suite, inputs [][][]float32, got []float32, halves bool) {
	queries, weights, block := inputs[len(inputs)-1][1], inputs[len(inputs)-1][2], max(k.block, 1)
	for head, list := range slices.Collect(slices.Chunk(got, k.count)) {
		lows := repeat(op.CeilDiv(len(inputs), block), math.Inf(-1))
		highs := slices.Clone(lows)
		for position, row := range inputs {
			var score estimate
			if k.block > 0 {
				score = k.product(rowOf(queries, head, k.Size), row[0], halves)
			}
			for i, weight := range weights {
				e := k.product(rowOf(queries, i, k.Size), row[0], halves)
				score = estimate{score.value + float64(weight)*max(e.value, 0), score.slack + abs(weight)*e.slack}
			}
			lows[position/block], highs[position/block] = max(lows[position/block], score.value-score.slack), max(highs[position/block], score.value+score.slack)
		}
		worstIn, bestOut, rest := math.Inf(1), math.Inf(-1), list
		for i := range lows {
			if len(rest) > 0 && rest[0] == float32(i) {
				worstIn, rest = min(worstIn, highs[i]), rest[1:]
			} else {
				bestOut = max(bestOut, lows[i])
			}
		}
		if !slices.Equal(rest, repeat[float32](max(k.count-len(lows), 0), -1)) || worstIn < bestOut {
			s.Fatalf("position %d picks %v, of which one scores at most %v, and leaves out at least %v", len(inputs)-1, list, worstIn, bestOut)
		}
	}
}

// Each rank's Pick must give the reference's scores, and a Repick of them all the lists of one Pick.
func testRepick(s suite) {
	all := []picker{
		{Index: index(32, 3, 0, 0), heads: 2, count: 5, most: 1, context: effort(130, 12), kv: op.F16},
		{Index: index(32, 2, 0, 0), heads: 3, count: 3, block: 4, recent: 1, most: 1, context: effort(130, 20), kv: op.F32},
	}
	for _, k := range swept(s, all, []picker{
		{Index: index(64, 5, 0, 4), heads: 9, count: 20, most: 127, context: 250, kv: op.Q8},
		{Index: index(32, 10, 0, 0), heads: 2, count: 7, block: 2, recent: 2, most: 127, context: 70, kv: op.F16},
	}) {
		s.run(fmt.Sprintf("%+v", k), k.testDealt)
	}
	for _, shape := range effort([][2]int{{1, 1}, {4, 2048}, {3, op.MaxPicks}, {32, 300}}, [][2]int{{2, 70}}) {
		const rows, lists = 2, 2
		parts, count := shape[0], shape[1]
		r := s.rig(limitsFor(rows), repicking(parts, lists, count))
		in := slices.Concat(fill(rows*parts*lists, func(int) []float32 { return s.list(count, pick(s, 0, count/2, 2*count, 9*count), 1) })...)
		scores := fill(len(in), func(int) float32 {
			return pick(s, 0, float32(math.Copysign(0, -1)), float32(s.IntN(5)-3), s.Float32()-0.9, pick(s, -1, nan, inf, -inf))
		})
		got, want := r.both(stepOf(blank(rows)), in, scores)
		s.same(got.outputs[0], want.outputs[0], "%d parts of %d", parts, count)
		copy(in, s.rubbish(len(in)/rows))
		for _, l := range r.all {
			s.same(l.run(stepOf(blank(rows)), in, scores).last(1, rows), want.last(1, rows), "beside rubbish")
		}
	}
}

func repicking(parts, lists, count int) *op.Program {
	out := op.Value{Buffer: 2, Width: lists * count}
	o := op.Repick{In: op.Value{Width: parts * out.Width}, Scores: op.Value{Buffer: 1, Width: parts * out.Width}, Parts: parts, Lists: lists, Out: out}
	return program(input(o.In), input(o.Scores), o, output(out))
}

func (k picker) testDealt(s suite) {
	rows, ranks, run := k.context, k.Deal.Ranks, k.Deal.Stride()
	limits := op.Limits{Rows: rows, Draws: 1, Context: rows, Pages: run * op.CeilDiv(rows, run*op.PageSize), KV: k.kv, PageRun: run}
	step := sequence{s.sequences(limits, 1)[0].pages, rows / 2}.add(new(op.Step), 0, blank(rows))
	inputs := sideBySide(fill(rows, func(int) [][]float32 { return k.row(s) }))
	picks, scores := make([][]float32, rows), make([][]float32, rows)
	for k.Deal.Turn = 0; k.Deal.Turn < ranks; k.Deal.Turn++ {
		p, o := k.program()
		p.Ops = append(p.Ops, output(o.Out), output(o.Scores))
		got, want := s.rig(limits, p).both(step, inputs...)
		s.same(got.outputs[0], want.outputs[0], "the picks of turn %d", k.Deal.Turn)
		for i, position := range want.outputs[0] {
			if position >= 0 && got.outputs[1][i] != want.outputs[1][i] {
				s.Fatalf("turn %d: score %d is %v, want %v", k.Deal.Turn, i, got.outputs[1][i], want.outputs[1][i])
			}
			row := i / o.Out.Width
			picks[row], scores[row] = append(picks[row], position), append(scores[row], got.outputs[1][i])
		}
	}
	k.Deal.Ranks, k.Deal.Turn = 0, 0
	p, o := k.program()
	p.Ops = append(p.Ops, output(o.Out))
	got := s.rig(limits, repicking(ranks, o.Lists(k.Index), k.count)).got(step, slices.Concat(picks...), slices.Concat(scores...))
	s.same(got.outputs[0], s.load(reference.Device{}, limits, p).run(step, inputs...).outputs[0], "the picks of all")
}

// list returns one that a Pick may give: of n positions or blocks, each the last of so many.
func (s suite) list(count, n, ratio int) []float32 {
	list := repeat[float32](count, -1)
	for i, j := 0, 0; i < n && j < count; i++ {
		if s.IntN(n-i) < count-j {
			list[j], j = float32((i+1)*ratio-1), j+1
		}
	}
	return list
}
