package nn

import (
	"exoc/engine/op"
	"exoc/engine/weights"
)

// Recorder records ops one by one, for the parts of an image model that one rank runs. Its methods are a Graph's.
type Recorder struct{ *Graph }

// NewRecorder starts a program.
func NewRecorder(source weights.Source) Recorder {
	g := NewGraph(source, TensorPlan(0, []float64{1}), 0)
	g.KeepsRows = true
	return Recorder{g}
}

// Emit records ops.
func (r Recorder) Emit(ops ...op.Op) { r.emit(ops...) }

// Fail makes an error the program's, unless it has one.
func (r Recorder) Fail(err error) { r.fail(err) }

// Value returns one in the buffer of a name.
func (r Recorder) Value(name string, width int) op.Value { return r.value(name, width, false) }

// Linear returns a whole module, with its bias if it has one.
func (r Recorder) Linear(module string, rows, columns int) op.Linear {
	return r.linear(module, rows, columns)
}

// Norm returns a module's.
func (r Recorder) Norm(module string, width int, epsilon float32) op.Norm {
	return r.norm(module, width, epsilon)
}

// Multiply records a product, into the buffer of a name.
func (r Recorder) Multiply(name string, x op.Value, norm op.Norm, linears ...op.Linear) op.Value {
	return r.multiply(name, Tensor{x, norm}, linears...)
}

// Cache returns the index of a new one.
func (r Recorder) Cache(h op.Heads) int { return r.cache(h) }

// Shelf returns the index of a new one.
func (r Recorder) Shelf(floats int) int {
	r.program.Shelves = append(r.program.Shelves, floats)
	return len(r.program.Shelves) - 1
}

// Section starts one, and returns its number.
func (r Recorder) Section() int {
	r.emit(op.Section{})
	r.sections++
	return r.sections
}

// Fetch records that op, into the buffer of a name.
func (r Recorder) Fetch(name string, shelf, width int) op.Value {
	out := r.Value(name, width)
	r.emit(op.Fetch{Shelf: shelf, Out: out})
	return out
}
