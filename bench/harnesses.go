package bench

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"exoc/engine/native"
	"exoc/engine/op"
	"exoc/engine/weights"
)

// harness is a small program that is nearly all one kernel, and the step to time it on.
// Its input, if it has one, comes in a Receive.
type harness struct {
	name          string
	build         func() *op.Program
	rows          int
	depth         int  // positions in the cache before the rows
	q8            bool // the cache is not of halves
	draw          *op.Sampling
	op.Constraint // of the draw
	picks         picks
	copies        int // of the kernel, in the program
}

var q4 = op.Format{Bits: 4, Float: op.F16, Group: 32}

var (
	formats     = weights.Formats()
	formatNames = slices.Sorted(maps.Keys(formats))
)

func formatNamed(name string) (op.Format, error) {
	f, ok := formats[strings.ToUpper(name)]
	if !ok {
		return f, fmt.Errorf("there is no format %q; use one of %s", name, strings.Join(formatNames, ", "))
	}
	return f, nil
}

func randomWeight(f op.Format, seed, rows, columns int) op.Weight {
	m, _ := weights.Random{Format: f}.Matrix(strconv.Itoa(seed), rows, columns) // it never fails
	return op.Whole(m)
}

// repeated returns a program that receives a value and then runs some ops many times.
func repeated(in op.Value, copies int, ops func(i int) []op.Op) *op.Program {
	p := &op.Program{Ops: []op.Op{op.Receive{Value: in}}}
	for i := range copies {
		p.Ops = append(p.Ops, ops(i)...)
	}
	return p
}

// received returns a program that receives some values, and runs some ops.
func received(values []op.Value, ops ...op.Op) *op.Program {
	p := new(op.Program)
	for _, v := range values {
		p.Ops = append(p.Ops, op.Receive{Value: v})
	}
	p.Ops = append(p.Ops, ops...)
	return p
}

const prefillRows = 256

func productHarness(name string, f op.Format, rows, bytes int) harness {
	copies := op.CeilDiv(bytes, shape1B.Inner*f.RowBytes(shape1B.Hidden))
	if rows == prefillRows {
		copies = 4 // where weights come from no longer matters
	}
	return harness{name: fmt.Sprintf("product/%s/%d", strings.ToLower(name), rows), rows: rows, copies: copies, build: func() *op.Program {
		return native.Products(copies, func(i int) op.Weight { return randomWeight(f, i, shape1B.Inner, shape1B.Hidden) })
	}}
}

// attentionHarness times Rotate alone if depth is 0, and otherwise Attend, beside which Rotate is small.
func attentionHarness(name string, kv op.Float, rows, depth, bytes int) harness {
	heads := op.Heads{Queries: 32, Group: 4, Size: 64}
	qkv, angles := op.Value{Width: heads.Width()}, op.Value{Buffer: 1, Width: heads.Size}
	copies := 4
	if depth > 0 && rows < prefillRows {
		copies = op.CeilDiv(bytes, depth*2*heads.KV()*kv.HeadBytes(heads.Size))
	}
	return harness{name: fmt.Sprintf("%s/%v/%d", name, kv, rows), q8: kv == op.Q8, rows: rows, depth: depth, copies: copies, build: func() *op.Program {
		p := repeated(qkv, copies, func(i int) (ops []op.Op) {
			if i == 0 {
				ops = append(ops, op.Angles{Frequencies: slices.Repeat([]float32{0.1}, heads.Size/2), Gain: 1, Out: angles})
			}
			if ops = append(ops, op.Rotate{QKV: qkv, Angles: angles, Cache: i, Scale: 1}); depth > 0 {
				ops = append(ops, op.Attend{QKV: qkv, Cache: i, Out: op.Value{Buffer: 2, Width: heads.Queries * heads.Size}})
			}
			return ops
		})
		p.Caches = slices.Repeat([]op.Heads{heads}, copies)
		return p
	}}
}

// rowHarness times one op on rows of the hidden size.
func rowHarness(name string, rows int, one func(x op.Value) op.Op) harness {
	const copies = 16
	x := op.Value{Width: shape1B.Hidden}
	return harness{name: fmt.Sprintf("%s/%d", name, rows), rows: rows, copies: copies, build: func() *op.Program {
		return repeated(x, copies, func(int) []op.Op { return []op.Op{one(x)} })
	}}
}

func embed(x op.Value) op.Op {
	return op.Embed{Table: randomWeight(q4, 0, 4096, x.Width), Out: x}
}

// normalize is a product with no outputs, which leaves RMSNorm and the quantizing of its input.
func normalize(x op.Value) op.Op {
	return op.Product{
		In: x, Norm: op.Norm{Weight: slices.Repeat([]float32{1}, x.Width), Epsilon: 1e-5},
		Linears: []op.Linear{{Weight: randomWeight(q4, 0, 0, x.Width)}}, Out: op.Value{Buffer: 1},
	}
}

// swiGLU is a product with no inputs, which leaves the activation.
func swiGLU(op.Value) op.Op {
	l := op.Linear{Weight: randomWeight(op.Format{Float: op.F32}, 0, shape1B.Inner, 0)}
	return op.Product{In: op.Value{Buffer: 1}, Linears: []op.Linear{l, l}, Finish: op.Gated, Out: op.Value{Buffer: 2, Width: shape1B.Inner}}
}

func everyThird() op.Constraint {
	return op.Constraint{Mask: slices.Repeat([]uint32{0x49249249}, op.MaskWords(shape1B.Vocabulary))}
}

func mostBiases() (c op.Constraint) {
	for i := range int32(op.MaxBiases) {
		c.Biases = append(c.Biases, op.Candidate{Token: 100 * i, Logit: -1})
	}
	return c
}

func sampleHarness(name string, s op.Sampling, c op.Constraint) harness {
	logits := op.Value{Width: shape1B.Vocabulary, Drawn: true}
	return harness{name: "sample/" + name, rows: 1, copies: 1, draw: &s, Constraint: c, build: func() *op.Program {
		return repeated(logits, 1, func(int) []op.Op {
			return []op.Op{op.Sample{Logits: logits, Tokens: op.Range{End: logits.Width}, Vocabulary: logits.Width, Ranks: op.Range{End: 1}}}
		})
	}}
}

// harnesses returns them all. Those that memory bounds read some bytes.
func harnesses(bytes int) (all []harness) {
	for _, name := range formatNames {
		for _, rows := range []int{1, 4, 8, 16, prefillRows} {
			all = append(all, productHarness(name, formats[name], rows, bytes))
		}
	}
	for _, rows := range []int{1, 4, prefillRows} {
		all = append(all, attentionHarness("attend", op.F16, rows, 8192, bytes), attentionHarness("attend", op.Q8, rows, 8192, bytes))
	}
	for _, rows := range []int{1, prefillRows} {
		all = append(all, attentionHarness("rotate", op.F16, rows, 0, 0), attentionHarness("rotate", op.Q8, rows, 0, 0),
			rowHarness("embed", rows, embed), rowHarness("norm", rows, normalize), rowHarness("swiglu", rows, swiGLU))
		all = slices.Concat(all, layerHarnesses(rows, bytes), sparseHarnesses(rows))
	}
	return append(append(all, imageHarnesses()...),
		sampleHarness("greedy", op.Sampling{}, op.Constraint{}),
		sampleHarness("temperature", op.Sampling{Temperature: 0.8}, op.Constraint{}),
		sampleHarness("top-k", op.Sampling{Temperature: 0.8, TopK: 40}, op.Constraint{}),
		sampleHarness("top-p", op.Sampling{Temperature: 0.8, TopP: 0.9}, op.Constraint{}),
		sampleHarness("penalties", op.Sampling{RepeatPenalty: 1.1}, op.Constraint{}),
		sampleHarness("masked", op.Sampling{Temperature: 0.8}, everyThird()),
		sampleHarness("biased", op.Sampling{Temperature: 0.8}, mostBiases()))
}
