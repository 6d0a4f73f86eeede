//go:build emulator

package gpu_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"exoc/csrc/gpu"
	"exoc/csrc/gpu/emulator"
	"exoc/cuda"
	"exoc/engine/op"
	"exoc/engine/op/conformance"
	"exoc/engine/op/reference"
)

// The suite's contexts are too short for a second heat, or to fill the board. Here a long one repeats two pages, so that
// ties cross every slice. Numbers are whole, with a peak that rounds to itself, so scores are exact.
func TestPicksFromALongContext(t *testing.T) {
	const size, heads, depth, rows = 32, 2, 70000, 2 * op.PageSize
	key, queries, weights := op.Value{Width: size}, op.Value{Buffer: 1, Width: heads * size}, op.Value{Buffer: 2, Width: heads}
	positions, blocks := op.Value{Buffer: 3, Width: op.MaxPicks - 1}, op.Value{Buffer: 4, Width: heads * 50}
	p := &op.Program{Indexes: []op.Index{{Size: size}}, Ops: []op.Op{
		op.Receive{Value: key}, op.Receive{Value: queries}, op.Receive{Value: weights}, op.KeepIndex{In: key},
		op.Pick{Queries: queries, Weights: weights, Out: positions}, op.Pick{Queries: queries, Block: 2, Recent: 3, Out: blocks},
		op.Send{Value: positions}, op.Send{Value: blocks},
	}}
	noise, inputs := rand.New(rand.NewPCG(1, 2)), make([]float32, rows*queries.Width)
	for i := range inputs {
		if inputs[i] = float32(noise.IntN(9) - 3); i%size == 0 {
			inputs[i] = 127
		}
	}
	deep := &op.Step{Tokens: make([]int32, rows), Spans: []op.Span{{Rows: rows - 2, Prompt: rows}, {Position: depth, Rows: 2}}, Pages: []int32{0, 1}}
	for range depth / op.PageSize {
		deep.Pages = append(deep.Pages, noise.Int32N(2))
	}
	deep.Pages = append(deep.Pages, 2)
	fill := &op.Step{Tokens: deep.Tokens, Spans: []op.Span{{Rows: rows}}, Pages: []int32{2, 1}}
	run := func(d op.Device) (out []float32) {
		groups := conformance.NewGroups(2)
		runner := load(t, d, p, op.Limits{Rows: rows, Draws: 1, Context: 1 << 17, Pages: 3, KV: op.F16}, groups[1])
		for _, step := range []*op.Step{fill, deep} {
			for _, v := range []op.Value{key, queries, weights} {
				must(0, groups[0].Send(1, op.Bytes(inputs[:len(step.Tokens)*v.Width])))
			}
			must(runner.Run(step))
			for _, v := range []op.Value{positions, blocks} {
				lists := make([]float32, len(step.Tokens)*v.Width)
				must(0, groups[0].Receive(1, op.Bytes(lists)))
				out = append(out, lists...)
			}
		}
		return out
	}
	if !slices.Equal(run(newDevice(t, emulator.New(cuda.Dialect(), emulator.Options{}), gpu.Options{})), run(reference.Device{})) {
		t.Error("the picks differ from the reference's")
	}
}
