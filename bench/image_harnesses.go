package bench

import (
	"fmt"
	"slices"

	"exoc/engine/op"
)

// imageHarnesses have the sizes of FLUX.1: a block's rows, and the decoder's last level.
func imageHarnesses() []harness {
	const copies, width, channels, side = 8, 3072, 128, 256
	x, y := op.Value{Width: width}, op.Value{Buffer: 1, Width: width}
	terms, picture := op.Value{Width: op.TileTerms * channels}, op.Map{Width: side, Height: side, Channels: channels}
	factors := op.Vector{Shelf: 1, Len: 2 * channels}
	shelved := func(name string, in op.Value, one op.Op) harness {
		return harness{name: fmt.Sprintf("%s/%d", name, prefillRows), rows: prefillRows, copies: copies, build: func() *op.Program {
			p := repeated(in, copies, func(int) []op.Op { return []op.Op{one} })
			p.Shelves = []int{picture.Pixels() * channels, width}
			return p
		}}
	}
	return []harness{
		shelved("fetch", x, op.Fetch{Out: x}),
		shelved("stash", x, op.Stash{In: x}),
		shelved("modulate", x, op.Modulate{In: x, Epsilon: 1e-6, Scale: op.Vector{Len: width}, Shift: op.Vector{Shelf: 1, Len: width}, Out: y}),
		shelved("unfold/plain", terms, op.Unfold{From: picture, Out: terms}),
		shelved("unfold/activated", terms, op.Unfold{From: picture, Factors: factors, Out: terms}),
		shelved("unfold/normed", terms, op.Unfold{From: picture, Factors: factors, Normed: true, Out: terms}),
		shelved("fold", terms, op.Fold{In: terms, Bias: make([]float32, channels), To: picture}),
		shelved("moments", x, op.Moments{From: picture, Out: op.Value{Buffer: 1, Width: 2 * channels}}),
		jointHarness(),
	}
}

// jointHarness has the last rows of a picture of 1024 by 1024 pixels attend to all of it, and to its prompt.
func jointHarness() harness {
	heads := op.Heads{Queries: 24, Group: 1, Size: 128}
	qkv, angles := op.Value{Width: heads.Width()}, op.Value{Buffer: 1, Width: heads.Size}
	return harness{name: fmt.Sprint("joint/", prefillRows), rows: prefillRows, depth: 4096 + 512 - prefillRows, copies: 1, build: func() *op.Program {
		p := received([]op.Value{qkv}, op.Angles{Frequencies: slices.Repeat([]float32{0.1}, heads.Size/2), Gain: 1, Out: angles},
			op.Rotate{QKV: qkv, Angles: angles, Scale: 1, Neighbours: true},
			op.Attend{QKV: qkv, Ahead: true, Out: op.Value{Buffer: 2, Width: heads.Queries * heads.Size}})
		p.Caches = []op.Heads{heads}
		return p
	}}
}
