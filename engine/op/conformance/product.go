package conformance

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"exoc/engine/op"
)

// kernelFormats has one format for each kind of inner loop that a device is likely to have.
var kernelFormats = []op.Format{
	{Float: op.F32},
	{Float: op.F16},
	{Float: op.BF16},
	{Bits: 4, Float: op.F16, Group: 32},
	{Bits: 4, Float: op.F16, Group: 32, Offsets: true, TwoLevel: true},
	{Bits: 5, Float: op.F16, Group: 32, Offsets: true, TwoLevel: true},
	{Bits: 6, Float: op.F16, Group: 16, TwoLevel: true},
	{Bits: 8, Float: op.BF16, Group: 64, Offsets: true},
	{Bits: 3, Float: op.BF16, Group: 32, Offsets: true},
	op.MXFP4, op.IQ4NL, op.Q2K, op.Q3K,
	op.MXFP8, withRowScale(op.NVFP4, op.Over),
}

// someFormats returns them all, or with -short the kernels' own and a few more.
func someFormats(s suite) []op.Format {
	all := Formats()
	s.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return effort(all, append(all[:8:8], kernelFormats...))
}

// exactRow quantizes without loss: each group is a step of its own times integers, one of them ±127.
func exactRow(s suite, width int) (x []float32) {
	for len(x) < width {
		step := pick[float32](s, 0x1p-12, 0x1p-13) * float32(16+s.IntN(16))
		group := s.multiples(op.ActivationGroup, 127, step)
		group[s.IntN(len(group))] = pick[float32](s, -127, 127) * step
		x = append(x, group...)
	}
	return x[:width]
}

// beforeNorm returns a row that a norm turns into half of y, whose numbers are within 1.
func beforeNorm(y []float32, norm op.Norm) []float32 {
	if norm.Weight == nil {
		return y
	}
	x := fill(len(y), func(i int) float32 { return y[i] / 2 / norm.Weight[i] })
	rms := math.Sqrt(float64(norm.Epsilon) / (1 - math.Pow(length(x), 2)/float64(len(x))))
	return fill(len(x), func(i int) float32 { return x[i] * float32(rms) })
}

// inputRows returns rows that quantize exactly after a norm, in turn with random ones, zeros and outliers.
func (s suite) inputRows(rows, width int, norm op.Norm) (x []float32) {
	for i := range rows {
		row := beforeNorm(exactRow(s, width), norm)
		switch {
		case i%6 == 1:
			row = s.uniform(width, -2, 2)
		case i%6 == 3 && width > 0:
			row = s.uniform(width, -0.1, 0.1)
			row[s.IntN(width)] = pick[float32](s, -3000, 3000)
		case i%6 == 5:
			clear(row[:pick(s, width, width/2)])
		}
		x = append(x, row...)
	}
	return x
}

func (s suite) norm(width int) op.Norm {
	sizes := s.uniform(width, 0.5, 2)
	return op.Norm{
		Weight:  fill(width, func(i int) float32 { return pick[float32](s, -1, 1) * sizes[i] }),
		Epsilon: pick[float32](s, 1e-6, 0.1),
	}
}

// product returns an op over the weights, with or without a norm and each bias.
func (s suite) product(finish op.Finish, weights ...op.Weight) op.Product {
	p := op.Product{In: op.Value{Width: weights[0].Columns.Len()}, Finish: finish, Out: op.Value{Buffer: 1}}
	for _, w := range weights {
		p.Linears = append(p.Linears, op.Linear{Weight: w, Bias: pick(s, nil, s.uniform(w.Rows.Len(), -1, 1))})
		p.Out.Width += w.Rows.Len()
	}
	if finish == op.Gated {
		p.Out.Width /= 2
	}
	p.Norm = pick(s, op.Norm{}, s.norm(p.In.Width))
	return p
}

// plainProduct has no norm and no bias.
func plainProduct(w op.Weight) op.Product {
	return op.Product{
		In: op.Value{Width: w.Columns.Len()}, Linears: []op.Linear{{Weight: w}}, Out: op.Value{Buffer: 1, Width: w.Rows.Len()},
	}
}

// checkProduct holds all rows to the reference. Then, for each count, a step of so many of
// the rows, in any order, must give each the same bits again.
func (s suite) checkProduct(p op.Product, rows int, x []float32, counts ...int) {
	s.Helper()
	for _, prompt := range s.prompts(op.F16, 0, math.MaxInt32) {
		s.checkProductAfter(prompt, p, rows, x, counts)
	}
}

func (s suite) checkProductAfter(prompt int, p op.Product, rows int, x []float32, counts []int) {
	s.Helper()
	before := repeat(rows*p.Out.Width, nan)
	if p.Finish == op.Add {
		before = s.uniform(len(before), -1, 1)
	}
	limits := limitsFor(slices.Max(append(counts, rows)))
	if limits.KV = op.F16; p.In.Drawn {
		limits.Rows = 1
	}
	step := func(n int) *op.Step {
		step := stepOf(blank(n))
		if p.In.Drawn {
			step = stepOf(blank(1), repeat(n, greedy(0))...)
		}
		step.Spans[0].Prompt = int32(prompt)
		return step
	}
	r := s.rig(limits, program(input(p.In), input(p.Out), p, output(p.Out)))
	got, want := r.both(step(rows), x, before)
	bounds := s.productBounds(p, rows, x, want.outputs[0], prompt > 0 && !p.In.Drawn && s.roundsPrompts(limits.KV))
	s.near(got.outputs[0], want.outputs[0], func(i int) float64 { return bounds[i] }, fmt.Sprintf("%d rows of %d inputs", rows, p.In.Width))
	for _, n := range counts {
		chosen := fill(n, func(int) int { return s.IntN(rows) })
		gather := func(all []float32, width int) (some []float32) {
			for _, row := range chosen {
				some = append(some, rowOf(all, row, width)...)
			}
			return some
		}
		again := r.got(step(n), gather(x, p.In.Width), gather(before, p.Out.Width))
		s.same(again.outputs[0], gather(got.outputs[0], p.Out.Width), "%d rows against %d", n, rows)
	}
}

func testFormats(s suite) {
	for _, f := range someFormats(s) {
		s.run(formatName(f), func(s suite) {
			p, rows := s.product(op.Store, s.weight(f, effort(37, 5), columnsFor(f, 290))), effort(6, 2)
			s.checkProduct(p, rows, s.inputRows(rows, p.In.Width, p.Norm), 1, effort(27, 3), effort(97, 2))
		})
	}
	s.run("every 8-bit float", testEveryF8)
}

// Each output sees one input, so that no subnormal can hide in a sum. A code that is no number must stop a load.
func testEveryF8(s suite) {
	const width = op.ActivationGroup
	m := NewMatrix(s.Rand, op.MXFP8, 256/width, width)
	for i := range m.Codes {
		m.Codes[i] = byte(i/128*128 + i%128%0x7f)
	}
	x := make([]float32, width*width)
	for i := range width {
		x[i*width+i] = 1
	}
	s.checkProduct(plainProduct(op.Whole(m)), width, x, 1)

	scaled := NewMatrix(s.Rand, op.NVFP4, 1, width)
	m.Codes[width+1], scaled.Scales[1] = 0xff, 0x7f
	for _, damaged := range []*Matrix{m, scaled} {
		p := plainProduct(op.Whole(damaged))
		if _, err := s.devices[0].Load(s.Context(), program(p), limitsFor(1), nil); !errors.Is(err, op.ErrNaN) {
			s.Errorf("a NaN in %s gives %v", damaged.Format().Name(), err)
		}
	}
}

// Tiles go by the row count, so these counts meet every shape, whatever a device's thresholds.
func testRowCounts(s suite) {
	counts := append(fill(40, func(i int) int { return i + 1 }), effort([]int{47, 48, 63, 64, 65, 95, 96, 127, 130}, []int{65, 97})...)
	for _, f := range kernelFormats {
		s.run(formatName(f), func(s suite) {
			f.TwoLevel = effort(f.TwoLevel, f == op.Q2K || f == op.Q3K) // one level allows short rows
			p := s.product(op.Store, s.weight(f, effort(70, 32), columnsFor(f, effort(290, 3))))
			s.checkProduct(p, 7, s.inputRows(7, p.In.Width, p.Norm), counts...)
		})
	}
}

func testShapes(s suite) {
	formats := Formats()
	outputs := effort([]int{0, 1, 15, 32, 33, 100}, []int{0, 1, 33})
	inputs := effort([]int{0, 1, 31, 96, 129, 256, 800}, []int{0, 1, 33})
	for i := range effort(4, 2) * len(outputs) * len(inputs) {
		finish := op.Finish(s.IntN(4))
		rows, columns := outputs[i%len(outputs)], inputs[i/len(outputs)%len(inputs)]
		s.run(fmt.Sprintf("%dx%d,finish=%d", rows, columns, finish), func(s suite) {
			count := pick(s, 1, 1, 2, 3, op.MaxLinears)
			switch finish {
			case op.Gated:
				count = 2
			case op.Squared:
				count = 1
			}
			mixed := fill(count, func(int) op.Format { return pick(s, pick(s, formats...), pick(s, kernelFormats...)) })
			for _, f := range mixed {
				columns = columnsFor(f, columns)
			}
			weights := fill(count, func(j int) op.Weight {
				if j > 0 && finish != op.Gated {
					rows = pick(s, outputs[:3]...)
				}
				return s.weight(mixed[j], rows, columns)
			})
			p, counts, n := s.product(finish, weights...), []int{1, 2, 3 + s.IntN(effort(30, 3))}, effort(6, 2)
			if s.IntN(3) == 0 {
				p.In.Drawn, p.Out.Drawn, counts = true, true, append(counts, 0)
			}
			s.checkProduct(p, n, s.inputRows(n, columns, p.Norm), counts...)
		})
	}
}

// The largest codes times the largest inputs, with signs that agree over every span that a
// device might sum in narrow integers.
func testExtremes(s suite) {
	for _, f := range Formats() {
		if f.Float != op.F32 && f.Table == op.NoTable || !f.Integral() || f.TwoLevel || f.RowScale != op.NoRowScale || f.Group > effort(128, 32) {
			continue
		}
		s.run(formatName(f), func(s suite) {
			masks, width := effort([]int{0, 1, 2, 4, 16, 32}, []int{0, 2}), effort(256, 32)
			high := func(pattern, i int) bool { return (i&masks[pattern/2] == 0) == (pattern%2 == 0) }
			bottom, top := endCodes(f)
			w := withCodes(s.weight(f, 2*len(masks), width), func(row, column int) byte {
				if row >= 0 && row < 2*len(masks) && high(row, column) {
					return top
				}
				return bottom
			})
			x := fill(2*len(masks)*width, func(i int) float32 {
				if high(i/width, i%width) {
					return 127
				}
				return -127
			})
			s.checkProduct(plainProduct(w), 2*len(masks), x, 1, 2, 40, 97)
		})
	}
}

// Every size of block scale follows every other, for devices that divide by them. Offsets count even beside a zero.
func testBlockScales(s suite) {
	sizes := []float32{0, 0x1p-24, -0x1p-10, 65504}
	if s.roundsPrompts(op.F16) {
		sizes[3] = 8 // the weights themselves must be halves
	}
	for _, f := range kernelFormats {
		if !f.TwoLevel {
			continue
		}
		s.run(formatName(f), func(s suite) {
			m := NewMatrix(s.Rand, f, len(sizes)*len(sizes), 2*op.ScaleBlock)
			for row := range m.Rows {
				put(f.Float, m.BlockScales, 2*row, sizes[row/len(sizes)])
				put(f.Float, m.BlockScales, 2*row+1, sizes[row%len(sizes)])
			}
			p := s.product(op.Store, op.Whole(m))
			s.checkProduct(p, 3, s.inputRows(3, m.Columns, p.Norm), 1, 6, 13, 97)
		})
	}
}

// Each output sees one input, so errors cannot average out: every input must go to the nearest step.
func testInputRounding(s suite) {
	const width, rows = 64, 4
	w := withCodes(s.weight(op.Format{Bits: 4, Group: 32}, width, width), func(row, column int) byte {
		if row == column {
			return 0
		}
		return 8
	})
	x := slices.Concat(s.uniform(width, -1, 1), s.uniform(width, -1e-20, 0), s.uniform(width, 0, 1e20), s.uniform(width, -7e4, 7e4))
	s.checkProduct(plainProduct(w), rows, x)
}
