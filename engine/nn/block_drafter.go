package nn

import "exoc/engine/op"

// Remember caches the keys and values of x, for a program that Borrows them. The graph has one rank.
func (a Attention) Remember(g *Graph, layer string, x Tensor) {
	a.rotate(g, layer+".self_attn", x, a.place(g, []op.Range{{End: a.Heads}}), op.Rotate{NoQueries: true})
}

// BlockEnds is how the three programs of a block drafter start and end. They send to rank 0 and receive from it, and have no other.
type BlockEnds struct {
	Ends
	Mask int // the token of a slot that is to be guessed
	// Markov is the rank of the bias that a token puts on the next one's logits; 0 for none.
	Markov int
	// Confidence is how many inputs the head has that rates a guess: none, the slot's state, or that and the token before.
	Confidence int
}

// ConfidenceHead is that head's module.
const ConfidenceHead = "confidence_head.proj"

// Context receives the outputs of some of the model's layers, side by side, and returns what each of the drafter's remembers.
func (e BlockEnds) Context(g *Graph, taps int) Tensor {
	states := g.Received(taps * e.Width)
	return g.RMSNorm("hidden_norm", Tensor{value: g.multiply("context", states, g.linear("fc", e.Width, taps*e.Width))}, e.Epsilon)
}

// In embeds a block. A mask among the padding is looked up apart, so that the table stays the one that the model has.
func (e BlockEnds) In(g *Graph) Tensor {
	g.program.Borrows = true
	x := e.Ends.In(g)
	if e.Mask >= e.Tokens {
		table, masks := op.Whole(g.matrix(e.Embedding, e.Rows, e.Width)), g.value("masks", e.Width, false)
		table.Rows = op.Range{Start: e.Mask, End: e.Mask + 1}
		g.emit(op.Embed{Table: table, Out: masks})
		if e.Scale != 0 {
			g.emit(op.Normalize{In: masks, Scale: e.Scale, Out: masks})
		}
		g.Join(x, Tensor{value: masks}, 1)
	}
	return x
}

// Out sends the state of each slot that is drawn, and with a Markov bias also its logits, so that the head is read once for all.
func (e BlockEnds) Out(g *Graph, x Tensor) {
	state := g.drawn("residual", x.value)
	g.emit(op.Normalize{In: state, Norm: g.norm(e.Norm, e.Width, e.Epsilon), Scale: 1, Out: state})
	g.emit(op.Send{Value: state})
	if e.Markov > 0 {
		g.emit(op.Send{Value: e.logits(g, state)})
	}
}

func (e BlockEnds) logits(g *Graph, state op.Value) op.Value {
	return g.multiply("logits", Tensor{value: state}, outputs(g.linear(e.Head, e.Rows, e.Width), e.tokens(g)))
}

// Pick receives what Out sent, for rows that stand just before their slots' guesses, and samples those. It sends the
// logits of the confidence head, if there is one.
func (e BlockEnds) Pick(g *Graph) {
	state, logits := g.value("state", e.Width, true), g.value("logits", e.Tokens, true)
	g.emit(op.Receive{Value: state})
	features := []op.Value{state}
	if e.Markov == 0 {
		e.logits(g, state)
	} else {
		g.emit(op.Receive{Value: logits})
		table := Ends{Embedding: "markov_head.markov_w1", Width: e.Markov, Rows: e.Rows, Tokens: e.Tokens}
		before := g.drawn("token", table.In(g).value)
		bias := outputs(g.linear("markov_head.markov_w2", e.Rows, e.Markov), e.tokens(g))
		g.emit(op.Product{In: before, Linears: []op.Linear{bias}, Finish: op.Add, Out: logits})
		features = append(features, before)
	}
	if e.Confidence > 0 {
		head, confidence := g.linear(ConfidenceHead, 1, e.Confidence), g.value("confidence", 1, true)
		for finish, first := op.Store, 0; first < e.Confidence; finish, first = op.Add, head.Weight.Columns.End {
			head.Weight.Columns = op.Range{End: features[0].Width}.Plus(first)
			g.emit(op.Product{In: features[0], Linears: []op.Linear{head}, Finish: finish, Out: confidence})
			head.Bias, features = nil, features[1:]
		}
		g.emit(op.Send{Value: confidence})
	}
	g.emit(op.Sample{Logits: logits, Tokens: e.tokens(g), Vocabulary: e.Tokens, Ranks: g.ranks()})
}
