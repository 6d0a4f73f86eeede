package nn

import (
	"math"

	"exoc/engine/op"
)

// Joint is the blocks of a diffusion transformer, in which all rows of an image and its text attend to each other. They split by
// heads and by inner columns. A block takes all rows through one section, which caches their keys and values, and then through another.
type Joint struct {
	Heads, HeadSize, Inner int
	// These are shelves. The first two have a row for each position, and the third has the vectors of one step of denoising.
	Residual, Angles, Modulation int
}

// Stream is the modules that some of the rows meet in a block.
type Stream struct {
	Query, Key, Value, QueryNorm, KeyNorm, Out, Up string
	// With no Down the MLP stands beside the attention, and Out takes the results of both.
	Down string
	// Vectors is where its shift, scale and gate lie, which with a Down are followed by the MLP's. The scales have 1 added.
	Vectors int
}

// JointEpsilon is that of every norm.
const JointEpsilon = 1e-6

// JointCache is a rank's keys and values, which may serve any number of blocks in turn.
type JointCache struct {
	index int
	heads op.Range
}

func (j Joint) width() int { return j.Heads * j.HeadSize }

func (j Joint) out(g *Graph, s Stream) op.Linear {
	if s.Down == "" {
		return g.linear(s.Out, j.width(), j.width()+j.Inner)
	}
	return g.linear(s.Out, j.width(), j.width())
}

// NewCache adds one, for streams like the given one.
func (j Joint) NewCache(r Recorder, s Stream) JointCache {
	heads := r.shareHeads(j.Heads, j.HeadSize, j.out(r.Graph, s))[r.seat()]
	return JointCache{r.Cache(op.Heads{Queries: heads.Len(), Group: 1, Size: j.HeadSize}), heads}
}

// Vector returns the i-th from some offset on.
func (j Joint) Vector(offset, i int) op.Vector {
	return op.Vector{Shelf: j.Modulation, Offset: offset + i*j.width(), Len: j.width()}
}

// Modulated records a norm of x with a scale and a shift.
func (j Joint) Modulated(r Recorder, x op.Value, scale, shift op.Vector) op.Value {
	out := r.Value("modulated", x.Width)
	r.emit(op.Modulate{In: x, Epsilon: JointEpsilon, Scale: scale, Shift: shift, Out: out})
	return out
}

// open starts a section, and records as far as the projections of some modules.
func (j Joint) open(r Recorder, s Stream, c JointCache, modules ...string) (section int, x, modulated op.Value, rotate op.Rotate) {
	section, x = r.Section(), r.Fetch("residual", j.Residual, j.width())
	modulated = j.Modulated(r, x, j.Vector(s.Vectors, 1), j.Vector(s.Vectors, 0))
	var linears []op.Linear
	for _, module := range modules {
		linears = append(linears, outputs(r.linear(module, j.width(), j.width()), c.heads.Times(j.HeadSize)))
	}
	return section, x, modulated, op.Rotate{
		QKV: r.Multiply("qkv", modulated, op.Norm{}, linears...), Angles: r.Fetch("angles", j.Angles, j.HeadSize), Cache: c.index, Neighbours: true,
	}
}

// Remember records a stream's first section, and returns its number.
func (j Joint) Remember(r Recorder, s Stream, c JointCache) int {
	section, _, _, rotate := j.open(r, s, c, s.Key, s.Value)
	rotate.NoQueries, rotate.KeyNorm = true, r.norm(s.KeyNorm, j.HeadSize, JointEpsilon)
	r.emit(rotate)
	return section
}

// Attend records its second.
func (j Joint) Attend(r Recorder, s Stream, c JointCache) int {
	section, x, modulated, rotate := j.open(r, s, c, s.Query)
	rotate.NoKeys, rotate.QueryNorm, rotate.Scale = true, r.norm(s.QueryNorm, j.HeadSize, JointEpsilon), float32(1/math.Sqrt(float64(j.HeadSize)))
	attend := op.Attend{QKV: rotate.QKV, Cache: c.index, Ahead: true, Out: r.Value("attended", rotate.QKV.Width)}
	r.emit(rotate, attend)

	add := func(y Partial, gate int) {
		r.emit(op.Modulate{In: r.Sum(y).value, Scale: j.Vector(s.Vectors, gate), Finish: op.Add, Out: x})
	}
	out := j.out(r.Graph, s)
	y := r.partial("block", attend.Out, r.inputs(out, c.heads.Times(j.HeadSize)))
	if s.Down == "" {
		y.products = append(y.products, j.mlp(r, s, modulated, op.Linear{Weight: out.Weight}, j.width()).products...)
		add(y, 2)
	} else {
		add(y, 2)
		add(j.mlp(r, s, j.Modulated(r, x, j.Vector(s.Vectors, 4), j.Vector(s.Vectors, 3)), r.linear(s.Down, j.width(), j.Inner), 0), 5)
	}
	r.emit(op.Stash{In: x, Shelf: j.Residual})
	return section
}

// mlp takes the linear that ends it, from some column on.
func (j Joint) mlp(r Recorder, s Stream, x op.Value, down op.Linear, first int) Partial {
	mine := r.share(j.Inner, innerUnit(down))
	inner := r.Multiply("inner", x, op.Norm{}, outputs(r.linear(s.Up, j.Inner, x.Width), mine))
	r.emit(op.Gate{Value: inner, Activation: op.GELU})
	return r.partial("block", inner, r.inputs(down, mine.Plus(first)))
}
