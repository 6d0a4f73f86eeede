// Package nn records a model as one rank's op.Program. Its blocks know how they split, and
// the Graph puts in the exchanges, so that a model family has no sharding code.
package nn

import (
	"fmt"
	"iter"
	"slices"
	"strconv"

	"exoc/engine/op"
	"exoc/engine/weights"
)

// Tensor is a value that every rank of a stage holds whole, perhaps behind a norm that the
// next product will apply.
type Tensor struct {
	value op.Value
	norm  op.Norm
}

// Partial is a block's last product, of which each rank has a part. Only Add can use it.
type Partial struct {
	in     op.Value
	linear op.Linear
	// final says that no later op looks at other rows, so only those that are drawn need go on.
	final bool
}

// Graph records one rank's program. After an error it records nothing of use, and Program
// returns that error, so a model need not check each call.
type Graph struct {
	source      weights.Source
	plan        Plan
	rank, stage int
	layer       int

	program op.Program
	buffers map[string]int
	angles  map[*Rope]op.Value
	err     error
}

// NewGraph starts the program of one rank of a checked plan.
func NewGraph(source weights.Source, plan Plan, rank int) *Graph {
	g := &Graph{source: source, plan: plan, rank: rank, buffers: map[string]int{}, angles: map[*Rope]op.Value{}}
	for !plan.Ranks(g.stage).Contains(rank) {
		g.stage++
	}
	return g
}

// Program returns what was recorded.
func (g *Graph) Program() (*op.Program, error) { return &g.program, g.err }

// Has reports whether the checkpoint has a tensor.
func (g *Graph) Has(name string) bool { return g.source.Has(name) }

func (g *Graph) emit(o op.Op) { g.program.Ops = append(g.program.Ops, o) }

func (g *Graph) ranks() op.Range { return g.plan.Ranks(g.stage) }

// share returns this rank's part of n things that may be cut at multiples of unit.
func (g *Graph) share(n, unit int) op.Range {
	return portion(n, unit, g.plan[g.stage].Shares, g.rank-g.ranks().Start)
}

// value returns a value in the buffer of a name. Layers use the same names, and so the same memory.
func (g *Graph) value(name string, width int, drawn bool) op.Value {
	if _, ok := g.buffers[name]; !ok {
		g.buffers[name] = len(g.buffers)
	}
	return op.Value{Buffer: g.buffers[name], Width: width, Drawn: drawn}
}

// matrix never returns nil: after an error it gives a stand-in of the right shape.
func (g *Graph) matrix(module string, rows, columns int) op.Matrix {
	if g.err == nil {
		var m op.Matrix
		if m, g.err = g.source.Matrix(module, rows, columns); g.err == nil {
			return m
		}
	}
	m, _ := weights.Random{}.Matrix(module, rows, columns)
	return m
}

func (g *Graph) vector(name string, length int) (v []float32) {
	if g.err == nil {
		v, g.err = g.source.Vector(name, length)
	}
	return v
}

// linear returns a whole module, with its bias if the checkpoint has one.
func (g *Graph) linear(module string, rows, columns int) op.Linear {
	l := op.Linear{Weight: op.Whole(g.matrix(module, rows, columns))}
	if g.Has(module + ".bias") {
		l.Bias = g.vector(module+".bias", rows)
	}
	return l
}

// outputs keeps some of a linear's outputs.
func outputs(l op.Linear, rows op.Range) op.Linear {
	if l.Weight.Rows = rows; l.Bias != nil {
		l.Bias = slices.Clone(l.Bias[rows.Start:rows.End])
	}
	return l
}

// inputs keeps some of a linear's inputs, which makes its result partial.
func inputs(in op.Value, l op.Linear, columns op.Range) Partial {
	l.Weight.Columns = columns
	return Partial{in: in, linear: l}
}

func (g *Graph) norm(module string, width int, epsilon float32) op.Norm {
	weight := g.vector(module+".weight", width)
	// A download that stopped early in a file of full length leaves zeros. No model has such a norm.
	if g.err == nil && !slices.ContainsFunc(weight, func(x float32) bool { return x != 0 }) {
		g.err = fmt.Errorf("the tensor %q holds only zeros: %w", module+".weight", weights.ErrDamaged)
	}
	return op.Norm{Weight: weight, Epsilon: epsilon}
}

// RMSNorm puts a module's norm before whatever multiplies x next.
func (g *Graph) RMSNorm(module string, x Tensor, epsilon float32) Tensor {
	return Tensor{x.value, g.norm(module, x.value.Width, epsilon)}
}

func (g *Graph) sum(v op.Value) {
	if g.ranks().Len() > 1 {
		g.emit(op.Sum{Value: v, Ranks: g.ranks()})
	}
}

func (g *Graph) drawn(name string, v op.Value) op.Value {
	if v.Drawn {
		return v
	}
	out := g.value("drawn "+name, v.Width, true)
	g.emit(op.Select{In: v, Out: out})
	return out
}

// Add returns x + y, in x's memory. The stage's first rank adds its part and the bias to x, and the
// others overwrite x with theirs, so one sum in place finishes both the product and the residual.
func (g *Graph) Add(x Tensor, y Partial) Tensor {
	if y.final {
		x.value, y.in = g.drawn("residual", x.value), g.drawn("input", y.in)
	}
	finish := op.Add
	if g.rank != g.ranks().Start {
		finish, y.linear.Bias = op.Store, nil
	}
	g.emit(op.Product{In: y.in, Linears: []op.Linear{y.linear}, Finish: finish, Out: x.value})
	g.sum(x.value)
	return Tensor{value: x.value}
}

// Layers yields the index and module of each layer of this rank's stage.
func (g *Graph) Layers(list string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		layers := g.plan[g.stage].Layers
		for g.layer = layers.Start; g.layer < layers.End && g.err == nil; g.layer++ {
			if !yield(g.layer, list+"."+strconv.Itoa(g.layer)) {
				return
			}
		}
	}
}

// lastLayer reports whether the layer being recorded is followed by the head, on this rank.
func (g *Graph) lastLayer() bool {
	return g.stage == len(g.plan)-1 && g.layer == g.plan[g.stage].Layers.End-1
}
