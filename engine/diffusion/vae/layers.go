package vae

import (
	"math"

	"exoc/engine/diffusion/studio"
	"exoc/engine/op"
)

// convolution is one of 3 by 3 pixels.
type convolution struct {
	module string
	norm   string // if set, that module and silu come first
	width  int
	// It may double its input's sides first, or have a stride of 2.
	doubles, halves bool
	onto            *features // if set, what it is added to
}

func (n *network) convolve(x features, c convolution) features {
	unfold := op.Unfold{From: x.Map, Doubled: c.doubles, Out: n.Value("in", op.TileTerms*x.Channels)}
	if c.norm != "" && n.qwen {
		factors := append(n.gains(x, c.norm), make([]float32, x.Channels)...)
		unfold.Factors, unfold.Normed = n.factors(x, func(*studio.Task) []float32 { return factors }), true
	} else if c.norm != "" {
		unfold.Factors = n.groupNorm(x, c.norm)
	}
	size, frames, finish := x.size(), n.frames(), op.Add
	if c.doubles {
		size, frames = size.Mul(2), 1
	} else if c.halves {
		size, frames = size.Div(2), 1
	}
	if c.onto == nil {
		out := n.beside(size, c.width, x)
		c.onto, finish = &out, op.Store
	}
	l, terms := n.filters(c.module, c.width, x.width, frames), n.Value("out", op.TileTerms*c.onto.Channels)
	across, down := unfold.Tiles()
	n.pass(across * down)
	n.Emit(unfold, op.HeadProduct{In: unfold.Out, Heads: op.TileTerms, Stack: l.Weight, Out: terms},
		op.Fold{In: terms, Bias: l.Bias, Finish: finish, Halved: c.halves, To: c.onto.Map})
	return *c.onto
}

// pointwise is a convolution of 1 by 1.
func (n *network) pointwise(x features, module string, out features) features {
	n.pass(x.Pixels())
	n.Emit(op.Stash{In: n.Multiply("out", n.Fetch("in", x.Shelf, x.Channels), op.Norm{}, n.whole(module, out.width, x.width)), Shelf: out.Shelf})
	return out
}

// attention norms x in one way or the other. One section caches all keys and values, and the next attends to them.
func (n *network) attention(x features, norm op.Norm, factors op.Vector, qkv []op.Linear, out op.Linear) {
	cache, all := n.Cache(op.Heads{Queries: 1, Group: 1, Size: x.Channels}), op.Range{End: x.Pixels()}
	n.positions = all.End
	open := func(linears ...op.Linear) (pixels op.Value, rotate op.Rotate) {
		section := n.Section()
		n.passes = append(n.passes, func(t *studio.Task) { t.Attend(section, all, studio.Sequence{Rows: all}) })
		pixels = n.Fetch("in", x.Shelf, x.Channels)
		in := pixels
		if factors.Len > 0 {
			in = n.Value("normed", x.Channels)
			scale := op.Vector{Shelf: factors.Shelf, Len: x.Channels}
			n.Emit(op.Modulate{In: pixels, Scale: scale, Shift: op.Vector{Shelf: scale.Shelf, Offset: scale.Len, Len: scale.Len}, Out: in})
		}
		return pixels, op.Rotate{QKV: n.Multiply("out", in, norm, linears...), Angles: n.Value("angles", 0), Cache: cache}
	}
	_, rotate := open(qkv[1:]...)
	rotate.NoQueries = true
	n.Emit(rotate)

	pixels, rotate := open(qkv[0])
	rotate.NoKeys, rotate.Scale = true, float32(1/math.Sqrt(float64(x.width)))
	attended := n.Value("normed", x.Channels)
	n.Emit(rotate, op.Attend{QKV: rotate.QKV, Cache: cache, Ahead: true, Out: attended},
		op.Product{In: attended, Linears: []op.Linear{out}, Finish: op.Add, Out: pixels}, op.Stash{In: pixels, Shelf: x.Shelf})
}

// factors has a scale and a shift for each channel of x put on their shelf.
func (n *network) factors(x features, compute func(*studio.Task) []float32) op.Vector {
	n.reserve(factorShelf, 2*x.Channels)
	n.passes = append(n.passes, func(t *studio.Task) { t.Write(factorShelf, 0, compute(t)) })
	return op.Vector{Shelf: factorShelf, Len: 2 * x.Channels}
}

// gains returns the weights of an RMS norm, for a mean that counts the padding too.
func (n *network) gains(x features, module string) []float32 {
	gains := make([]float32, x.Channels)
	for i, gamma := range n.Vector(module+".gamma", x.width) {
		gains[i] = gamma * float32(math.Sqrt(float64(x.width)/float64(x.Channels)))
	}
	return gains
}

// groupNorm returns the factors that a GroupNorm comes to, given the statistics of all of x.
func (n *network) groupNorm(x features, module string) op.Vector {
	const epsilon = 1e-6
	weight, bias := n.Vector(module+".weight", x.width), n.Vector(module+".bias", x.width)
	runs, moments := op.CeilDiv(x.Pixels(), op.MomentRun), n.Value("out", 2*x.Channels)
	n.reserve(momentShelf, runs*moments.Width)
	n.pass(runs)
	n.Emit(op.Moments{From: x.Map, Out: moments}, op.Stash{In: moments, Shelf: momentShelf})
	return n.factors(x, func(t *studio.Task) []float32 {
		all, factors, size := t.Read(momentShelf, 0, make([]float32, runs*moments.Width)), make([]float32, moments.Width), x.width/n.Groups
		for first := 0; first < x.width; first += size {
			var sum, squares float64
			for run := range runs {
				for i := range size {
					sum += float64(all[run*moments.Width+first+i])
					squares += float64(all[run*moments.Width+x.Channels+first+i])
				}
			}
			count := float64(size * x.Pixels())
			mean := sum / count
			deviation := math.Sqrt(max(squares/count-mean*mean, 0) + epsilon)
			for i := first; i < first+size; i++ {
				scale := float64(weight[i]) / deviation
				factors[i], factors[x.Channels+i] = float32(scale), float32(float64(bias[i])-mean*scale)
			}
		}
		return factors
	})
}
