package nn

import (
	"slices"

	"exoc/engine/op"
)

// Ends is how tokens enter a model and leave it. Both tables split by vocabulary.
type Ends struct {
	Embedding, Norm, Head string // modules; a tied head names the embedding
	Width                 int
	Rows                  int // of both tables
	Tokens                int // the first rows, which stand for tokens; the rest are padding
	Epsilon               float32
	Scale, Cap            float32 // of the embedding, and on the logits; 0 for none
	// Streams start as copies of the embedding, and end in the blend of a module.
	Streams Streams
	Blend   string
}

// In returns the stream that enters this rank's layers: the embedding, or the last stage's output.
func (e Ends) In(g *Graph) Tensor {
	x := g.value("residual", e.Streams.Width(e.Width), false)
	switch {
	case g.stage > 0:
		from := Feeder(g.plan.Ranks(g.stage-1), g.rank)
		for _, r := range g.Entering {
			g.emit(op.Receive{Value: g.relayed(r), From: from})
		}
		g.emit(op.Receive{Value: x, From: from, Payload: g.plan[g.stage-1].Payload})
	case x.Width > e.Width:
		g.emit(op.Spread{In: e.Embed(g, "embedding").value, Out: x})
	default:
		e.Embed(g, "residual")
		if slices.Contains(g.Entering, embedding(e.Width)) {
			g.relay(embedding(e.Width), Tensor{value: x})
		}
	}
	return Tensor{value: x}
}

// Embed looks the tokens up, into the buffer of a name.
func (e Ends) Embed(g *Graph, name string) Tensor {
	x := g.value(name, e.Width, false)
	table := op.Whole(g.matrix(e.Embedding, e.Rows, e.Width))
	table.Rows = e.tokens(g)
	g.emit(op.Embed{Table: table, Out: x})
	g.sum(x)
	if e.Scale != 0 {
		g.emit(op.Normalize{In: x, Scale: e.Scale, Out: x})
	}
	return Tensor{value: x}
}

// Out ends the program: it hands the stream to the next stage, or samples from it.
func (e Ends) Out(g *Graph, x Tensor) {
	if next := g.stage + 1; next < len(g.plan) {
		for rank := g.plan.Ranks(next).Start; rank < g.plan.Ranks(next).End; rank++ {
			if Feeder(g.ranks(), rank) != g.rank {
				continue
			}
			for _, r := range g.Leaving {
				g.emit(op.Send{Value: g.relayed(r), To: rank})
			}
			g.emit(op.Send{Value: x.value, To: rank, Payload: g.plan[g.stage].Payload})
		}
		return
	}
	tokens := e.tokens(g)
	logits := g.value("logits", tokens.Len(), true)
	state, norm := g.drawn("residual", x.value), g.norm(e.Norm, e.Width, e.Epsilon)
	if state.Width > e.Width {
		state = e.Streams.blend(g, e.Blend, state, op.Streams).Out
	}
	g.emit(op.Product{In: state, Norm: norm, Linears: []op.Linear{outputs(g.linear(e.Head, e.Rows, e.Width), tokens)}, Out: logits})
	if e.Cap != 0 {
		g.emit(op.Cap{Value: logits, Limit: e.Cap})
	}
	g.emit(op.Sample{Logits: logits, Tokens: tokens, Vocabulary: e.Tokens, Ranks: g.ranks(), State: state, Gain: norm.Weight})
}

func (e Ends) tokens(g *Graph) op.Range { return g.share(e.Tokens, op.ActivationGroup) }
