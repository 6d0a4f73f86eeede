// Package nn records a model as one rank's op.Program. Its blocks know how they split, and
// the Graph puts in the exchanges, so that a model family has no sharding code.
package nn

import (
	"cmp"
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

// Graph records one rank's program. After an error it records nothing of use, and Program
// returns that error, so a model need not check each call.
type Graph struct {
	// KeepsRows takes all rows through the last layer, and not only those that are drawn.
	KeepsRows bool
	// Trailing is how many of the model's last layers cache nothing, so that only rows that are drawn need pass them.
	Trailing int
	// Entering and Leaving are what crosses the stage's borders.
	Entering, Leaving []Relay

	source      weights.Source
	plan        Plan
	rank, stage int
	layer       int
	sections    int

	program     op.Program
	buffers     map[string]int
	angles      []op.Angles
	lent        map[string]place // by the layer that fills the cache
	layerInputs op.Piece
	err         error
}

// NewGraph starts the program of one rank of a checked plan.
func NewGraph(source weights.Source, plan Plan, rank int) *Graph {
	g := &Graph{source: source, plan: plan, rank: rank, buffers: map[string]int{}, lent: map[string]place{}}
	for !plan.Ranks(g.stage).Contains(rank) {
		g.stage++
	}
	return g
}

// Program returns what was recorded.
func (g *Graph) Program() (*op.Program, error) { return &g.program, g.err }

// Has reports whether the checkpoint has a tensor.
func (g *Graph) Has(name string) bool { return g.source.Has(name) }

func (g *Graph) emit(ops ...op.Op) { g.program.Ops = append(g.program.Ops, ops...) }

// cache returns the index of a new one.
func (g *Graph) cache(h op.Heads) int {
	g.program.Caches = append(g.program.Caches, h)
	return len(g.program.Caches) - 1
}

// state returns the index of a new one.
func (g *Graph) state(floats int) int {
	g.program.States = append(g.program.States, floats)
	return len(g.program.States) - 1
}

func (g *Graph) ranks() op.Range { return g.plan.Ranks(g.stage) }

// shares returns each rank's part of n things that may be cut at multiples of unit.
func (g *Graph) shares(n, unit int) (parts []op.Range) {
	for i := range g.ranks().Len() {
		parts = append(parts, portion(n, unit, g.plan[g.stage].Shares, i))
	}
	return parts
}

// seat returns this rank's place in its stage.
func (g *Graph) seat() int { return g.rank - g.ranks().Start }

func (g *Graph) share(n, unit int) op.Range { return g.shares(n, unit)[g.seat()] }

// shareHeads returns each rank's part of some heads, each of which feeds so many of a linear's inputs.
func (g *Graph) shareHeads(heads, size int, next op.Linear) []op.Range {
	return g.shares(heads, op.LeastMultiple(size, next.Weight.Matrix.Format().Cut())/size)
}

func (g *Graph) fail(err error) { g.err = cmp.Or(g.err, err) }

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

// Vector returns a tensor's numbers, or after an error zeros.
func (g *Graph) Vector(name string, length int) []float32 {
	if g.err == nil {
		var v []float32
		if v, g.err = g.source.Vector(name, length); g.err == nil {
			return v
		}
	}
	return make([]float32, length)
}

func (g *Graph) norm(module string, width int, epsilon float32) op.Norm {
	weight := g.Vector(module+".weight", width)
	// A download that stopped early in a file of full length leaves zeros. No model has such a norm.
	if g.err == nil && !slices.ContainsFunc(weight, func(x float32) bool { return x != 0 }) {
		g.err = fmt.Errorf("the tensor %q holds only zeros: %w", module+".weight", weights.ErrDamaged)
	}
	return op.Norm{Weight: weight, Epsilon: epsilon}
}

func plainNorm(width int, epsilon float32) op.Norm {
	return op.Norm{Weight: slices.Repeat([]float32{1}, width), Epsilon: epsilon}
}

// RMSNorm puts a module's norm before whatever multiplies x next.
func (g *Graph) RMSNorm(module string, x Tensor, epsilon float32) Tensor {
	return Tensor{x.value, g.norm(module, x.value.Width, epsilon)}
}

// StageLayers returns those of this rank's stage.
func (g *Graph) StageLayers() op.Range { return g.plan[g.stage].Layers }

// Layers yields the index and module of each layer of this rank's stage.
func (g *Graph) Layers(list string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		layers := g.StageLayers()
		for g.layer = layers.Start; g.layer < layers.End && g.err == nil; g.layer++ {
			if !yield(g.layer, list+"."+strconv.Itoa(g.layer)) {
				return
			}
		}
	}
}

// onlyDrawn reports whether no cache and no other stage follows the layer being recorded.
func (g *Graph) onlyDrawn() bool {
	return !g.KeepsRows && g.stage == len(g.plan)-1 && g.layer >= g.StageLayers().End-1-g.Trailing
}
