package nn

import (
	"fmt"
	"math"

	"exoc/engine/op"
)

// LayerInputs gives each of Layers so many more inputs for each token, from a second table of Rows and from the embedding.
// A stage makes those of all its layers at once.
type LayerInputs struct {
	Size, Layers, Rows int
	Activation         op.Activation
	Epsilon            float32
}

// Check returns an error unless devices can run it.
func (p LayerInputs) Check(int) error {
	if p.Size%op.StackUnit != 0 {
		return fmt.Errorf("the config's hidden_size_per_layer_input is %d; it must be a multiple of %d", p.Size, op.StackUnit)
	}
	return nil
}

// Relay implements Relayer.
func (p LayerInputs) Relay(hidden int) (r Relay, makes bool) {
	if p.Size > 0 {
		r = embedding(hidden)
	}
	return r, false
}

func embedding(hidden int) Relay { return Relay{"embedding", hidden} }

// Apply returns what the layer's inputs add to x.
func (p LayerInputs) Apply(g *Graph, layer string, x Tensor) Tensor {
	hidden := x.value.Width
	if g.layerInputs.Value.Width == 0 {
		g.layerInputs = p.ofStage(g, hidden)
	}
	if x.value.Drawn {
		g.layerInputs.Value = g.drawn("layer inputs", g.layerInputs.Value)
	}
	own := op.Range{Start: g.layer, End: g.layer + 1}.Times(p.Size).Plus(-g.layerInputs.Columns.Start)
	gate := g.whole(x, false, projection{"inner", []op.Linear{g.linear(layer+".per_layer_input_gate", p.Size, hidden)}})[0]
	g.emit(op.Gate{Value: gate, Ups: op.Piece{Value: g.layerInputs.Value, Columns: own}, Activation: p.Activation})
	up := projection{"layer input", []op.Linear{g.linear(layer+".per_layer_projection", hidden, p.Size)}}
	return Tensor{value: g.whole(Tensor{value: gate}, g.plan[g.stage].Unlike, up)[0]}
}

// ofStage returns the inputs of the stage's layers, and which columns of the model's they are.
func (p LayerInputs) ofStage(g *Graph, hidden int) op.Piece {
	width := p.Layers * p.Size
	table := op.Whole(g.matrix("model.embed_tokens_per_layer", p.Rows, width))
	own, unit := g.StageLayers().Times(p.Size), op.LeastMultiple(p.Size, table.Matrix.Format().Cut())
	table.Rows, table.Columns = g.share(p.Rows, op.ActivationGroup), op.Range{Start: own.Start / unit * unit, End: min(op.CeilDiv(own.End, unit)*unit, width)}
	inputs := g.value("layer inputs", table.Columns.Len(), false)
	g.emit(op.Embed{Table: table, Out: inputs})
	g.sum(inputs)

	down := outputs(g.linear("model.per_layer_model_projection", width, hidden), table.Columns)
	projected := g.whole(Tensor{value: g.relayed(embedding(hidden))}, false, projection{"projected inputs", []op.Linear{down}})[0]
	// The projection is to be divided by sqrt(hidden), which its norm undoes but for the epsilon.
	g.emit(op.Turn{Value: projected, Size: p.Size, Norm: g.norm("model.per_layer_projection_norm", p.Size, p.Epsilon*float32(hidden))},
		op.Normalize{In: inputs, Scale: float32(math.Sqrt(float64(p.Size))), Out: inputs},
		op.Normalize{In: projected, Finish: op.Add, Scale: 1 / math.Sqrt2, Out: inputs})
	return op.Piece{Value: inputs, Columns: table.Columns}
}
