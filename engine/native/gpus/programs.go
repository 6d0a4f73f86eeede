package gpus

import (
	"slices"
	"strconv"

	"exoc/engine/op"
	"exoc/engine/weights"
)

const (
	// trialWidth makes SIMD groups share a panel and go round more than once.
	trialWidth      = 5 * op.ScaleBlock
	trialVocabulary = 9000
	// With so few experts, one has more rows than a task holds.
	trialExperts, trialChosen = 4, 2
)

// builders make each kind of trial's program.
var builders = map[string]func(Trial) *op.Program{
	"embed": func(t Trial) *op.Program {
		out := op.Value{Width: trialWidth}
		return around(nil, out, op.Embed{Table: randomLinear(t.Formats[0], 0, 200).Weight, Out: out})
	},
	"product": func(t Trial) *op.Program {
		const outputs = 40
		p := op.Product{In: op.Value{Width: trialWidth}, Norm: t.norm(), Finish: t.Finish, Out: op.Value{Buffer: 1, Width: outputs * len(t.Formats)}}
		for i, f := range t.Formats {
			p.Linears = append(p.Linears, randomLinear(f, i, outputs))
		}
		if t.Finish == op.Gated {
			p.Out.Width = outputs
		}
		return around(p.Values(), p.Out, p)
	},
	"route": func(t Trial) *op.Program {
		r := routeOf(t.Sizes[0], t.Sizes[1], float32(t.Sizes[0])) // weights of about the size of the experts' numbers
		if r.Groups, r.KeptGroups = t.Sizes[2], t.Sizes[3]; r.Groups > 0 {
			r.Sigmoid, r.Bias = true, cycle(r.Logits.Width, 0.01, -0.02, 0.03)
		}
		if t.has("rooted") {
			r.Sigmoid, r.Rooted = true, true
		}
		if t.has("given") {
			r.Given = op.Value{Buffer: 1, Width: t.count()}
		}
		return withLists(around([]op.Value{r.Logits}, r.Out, r), r.Given)
	},
	"experts in": func(t Trial) *op.Program {
		r := routeOf(trialExperts, trialChosen, 1)
		o := op.ExpertsIn{
			Routing: op.Routing{Routes: r.Out, Experts: trialExperts, Own: op.Range{End: trialExperts}}, In: op.Value{Width: trialWidth}, Norm: t.norm(),
			Up:         randomLinear(t.Formats[len(t.Formats)-1], 1, trialExperts*op.StackUnit),
			Activation: op.GELU, Out: op.Value{Buffer: 1, Width: trialChosen * op.StackUnit},
		}
		if len(t.Formats) > 1 {
			o.Gate = randomLinear(t.Formats[0], 0, trialExperts*op.StackUnit)
		}
		return around([]op.Value{r.Logits, o.In}, o.Out, r, o)
	},
	"experts out": func(t Trial) *op.Program {
		r, own := routeOf(trialExperts, trialChosen, 1), op.Range{Start: 1, End: trialExperts}
		o := op.ExpertsOut{
			Routing: op.Routing{Routes: r.Out, Experts: trialExperts, Own: own}, In: op.Value{Width: trialChosen * trialWidth},
			Down: randomLinear(t.Formats[0], 0, own.Len()*op.StackUnit), Finish: op.Add, Out: op.Value{Buffer: 1, Width: op.StackUnit},
		}
		return around([]op.Value{r.Logits, o.In, o.Out}, o.Out, r, o)
	},
	"head product": func(t Trial) *op.Program {
		const heads = 2
		o := op.HeadProduct{
			In: op.Value{Width: heads * (trialWidth + op.ActivationGroup)}, Heads: heads,
			Stack: randomLinear(t.Formats[0], 0, heads*op.StackUnit).Weight, Out: op.Value{Buffer: 1, Width: heads * op.StackUnit},
		}
		return around([]op.Value{o.In}, o.Out, o)
	},
	"normalize": func(Trial) *op.Program {
		o := op.Normalize{In: op.Value{Width: trialWidth}, Norm: signs(trialWidth), Finish: op.Add, Scale: 0.5, Out: op.Value{Buffer: 1, Width: trialWidth}}
		return around(o.Values(), o.Out, o)
	},
	"cap": func(Trial) *op.Program {
		o := op.Cap{Value: op.Value{Width: 200}, Limit: 0.25}
		return around(o.Values(), o.Value, o)
	},
	"squares": func(Trial) *op.Program {
		o := op.Squares{
			In: op.Value{Width: trialWidth}, Columns: [2]op.Range{{End: 1000}, {Start: 1000, End: 1200}}, Factors: [2]float32{1, 4}, Out: op.Value{Buffer: 1, Width: 2},
		}
		return around([]op.Value{o.In}, o.Out, o)
	},
	"attention":        attentionProgram,
	"latent attention": latentProgram,
	"pick":             pickProgram,
	"repick":           repickProgram,
	"shelve":           shelveProgram,
	"modulate":         modulateProgram,
	"unfold":           unfoldProgram,
	"fold":             foldProgram,
	"moments":          momentsProgram,
	"pool": func(t Trial) *op.Program {
		pooling := op.Pooling{Size: t.Sizes[0], Ratio: t.Sizes[1], Overlap: t.has("overlapping")}
		o := op.Pool{In: op.Value{Width: pooling.Width()}, Biases: cycle(pooling.Ratio*pooling.Width()/2, 2, -1, 0, 0.5, -3), Out: op.Value{Buffer: 1, Width: pooling.Size}}
		p := around([]op.Value{o.In}, o.Out, o)
		p.Pools = []op.Pooling{pooling}
		return p
	},
	"turn": func(t Trial) *op.Program {
		const heads = 3
		size, angles := t.Sizes[0], anglesOf(t.Sizes[2]/2)
		o := op.Turn{
			Value: op.Value{Width: heads * size}, Size: size, Angles: angles.Out, First: t.Sizes[1],
			Neighbours: t.has("neighbours"), Back: t.has("back"), Mixed: t.has("mixed"),
		}
		if t.has("centred") {
			o.Norm, o.Bias = signs(size), cycle(size, 0.5, -1, 0)
		} else if t.has("normed") {
			o.Norm = signs(heads * size)
		}
		angles.Lag = 3
		return around([]op.Value{o.Value}, o.Value, angles, o)
	},
	"gate": func(t Trial) *op.Program {
		ups := op.Piece{Value: op.Value{Buffer: 1, Width: 2 * trialWidth}, Columns: op.Range{End: trialWidth}.Plus(op.StackUnit)}
		o := op.Gate{Value: op.Value{Width: trialWidth}, Ups: ups, Activation: op.GELU}
		if t.has("alone") {
			o.Ups = op.Piece{}
		}
		return around(o.Values(), o.Value, o)
	},
	"place": func(Trial) *op.Program {
		all, drawn := op.Value{Width: trialWidth}, op.Value{Buffer: 1, Width: trialWidth, Drawn: true}
		return around([]op.Value{all}, all, op.Select{In: all, Out: drawn}, op.Place{In: drawn, Out: all})
	},
	// As in a model: the streams start alike, pass two blocks, and are blended into one.
	"streams": func(Trial) *op.Program {
		const width, logits = trialWidth / op.Streams, op.Streams + op.StreamMixes
		in, other := op.Value{Width: width}, op.Value{Buffer: 1, Width: width}
		b := op.Blend{
			In: op.Value{Buffer: 2, Width: trialWidth}, Logits: op.Value{Buffer: 3, Width: logits}, Gains: cycle(logits, 1, 3, 2), Biases: cycle(logits, 0.5, -1, 0, 1, 0),
			Epsilon: 1e-6, Rounds: 20, Out: in, Mixes: op.Value{Buffer: 4, Width: op.StreamMixes},
		}
		last := op.Blend{In: b.In, Logits: op.Value{Buffer: 5, Width: op.Streams}, Gains: b.Gains[:op.Streams], Biases: b.Biases[:op.Streams], Out: in}
		return around([]op.Value{in, other, b.Logits, last.Logits}, in, op.Spread{In: in, Out: b.In},
			b, op.Spread{In: other, Mixes: b.Mixes, Out: b.In}, b, op.Spread{In: in, Mixes: b.Mixes, Out: b.In}, last)
	},
	"scan": func(t Trial) *op.Program {
		const heads = 2
		size, width := t.Sizes[0], t.Sizes[1]
		o := op.Scan{
			In: op.Value{Width: heads*size + 2*width}, Gates: op.Value{Buffer: 2, Width: heads * (size + 1)}, Groups: 1, Group: heads, HeadSize: size, StateWidth: width,
			Decays: cycle(heads, -0.02, -0.5), StepBiases: cycle(heads, 0.5, -1), Skips: cycle(heads, 4, -8), Out: op.Value{Buffer: 1, Width: heads * size},
		}
		p := around([]op.Value{o.In, o.Gates}, o.Out, o)
		p.States = []int{o.StateSize()}
		return p
	},
	"merge": func(t Trial) *op.Program {
		const parts, heads = 5, 3
		o := op.Merge{
			In: op.Value{Width: parts * heads * t.Sizes[0]}, Masses: op.Value{Buffer: 2, Width: parts * heads}, Parts: parts,
			Out: op.Value{Buffer: 1, Width: heads * t.Sizes[0]},
		}
		return around([]op.Value{o.In, o.Masses}, o.Out, o)
	},
	"convolve": func(t Trial) *op.Program {
		const width = trialWidth / 2
		o := op.Convolve{In: op.Value{Width: trialWidth}, Weights: cycle(op.Taps*width, 1, -0.5, 0.25, 2, -1, 0.75, -2), Out: op.Value{Buffer: 1, Width: width}}
		if t.has("biased") {
			o.Bias = cycle(width, 0.5, -1, 0)
		}
		p := around([]op.Value{o.In}, o.Out, o)
		p.States = []int{o.StateSize()}
		return p
	},
	"delta": func(t Trial) *op.Program {
		const keyHeads, heads = 1, 2
		keys, values := t.Sizes[0], t.Sizes[1]
		o := op.Delta{
			QKV: op.Value{Width: 2*keyHeads*keys + heads*values}, Gates: op.Value{Buffer: 2, Width: heads * (values + 2)},
			KeyHeads: keyHeads, Group: heads / keyHeads, KeySize: keys, ValueSize: values, Decays: cycle(heads, -0.02, -0.5), StepBiases: cycle(heads, 0.5, -1),
			Norm: signs(values), Out: op.Value{Buffer: 1, Width: heads * values},
		}
		p := around([]op.Value{o.QKV, o.Gates}, o.Out, o)
		p.States = []int{o.StateSize()}
		return p
	},
	"sample": func(Trial) *op.Program {
		all, logits := op.Value{Width: trialVocabulary}, op.Value{Buffer: 1, Width: trialVocabulary, Drawn: true}
		return &op.Program{Ops: []op.Op{
			op.Receive{Value: all},
			op.Select{In: all, Out: logits},
			op.Sample{Logits: logits, Tokens: op.Range{End: trialVocabulary}, Vocabulary: trialVocabulary, Ranks: op.Range{End: 1}},
		}}
	},
	// The value is large, since a fence that does not hold shows as stale numbers in it.
	"sum": func(Trial) *op.Program {
		v := op.Value{Width: 8192}
		sums := slices.Repeat([]op.Op{op.Sum{Value: v, Ranks: op.Range{End: 2}}}, 8)
		return &op.Program{Ops: slices.Concat([]op.Op{op.Receive{Value: v}}, sums, []op.Op{op.Send{Value: v}})}
	},
}

// around returns a program that receives some values, runs some ops, and sends a value.
func around(inputs []op.Value, output op.Value, ops ...op.Op) *op.Program {
	p := new(op.Program)
	for _, v := range inputs {
		p.Ops = append(p.Ops, op.Receive{Value: v})
	}
	p.Ops = append(append(p.Ops, ops...), op.Send{Value: output})
	return p
}

func cycle(n int, pattern ...float32) []float32 {
	return slices.Repeat(pattern, op.CeilDiv(n, len(pattern)))[:n]
}

// signs is a norm after which inputs still quantize without loss.
func signs(n int) op.Norm { return op.Norm{Weight: cycle(n, 1, -1, -1, 1, -1), Epsilon: 1e-5} }

func (t Trial) norm() op.Norm {
	if !t.Normed {
		return op.Norm{}
	}
	return op.Norm{Weight: signs(trialWidth).Weight, Epsilon: trialEpsilon}
}

func randomLinear(f op.Format, seed, rows int) op.Linear {
	m, _ := weights.Random{Format: f}.Matrix(strconv.Itoa(seed), rows, trialWidth) // it never fails
	return op.Linear{Weight: op.Whole(m), Bias: cycle(rows, 0.25, -0.5, 0.125)}
}

func routeOf(experts, chosen int, gain float32) op.Route {
	return op.Route{
		Logits: op.Value{Buffer: 2, Width: experts}, Renormalize: true, Gains: cycle(experts, gain, 2*gain, 3*gain), Out: op.Value{Buffer: 3, Width: 2 * chosen},
	}
}

func anglesOf(pairs int) op.Angles {
	angles := op.Angles{Gain: 1, Out: op.Value{Buffer: 2, Width: 2 * pairs}}
	for i := range pairs {
		angles.Frequencies = append(angles.Frequencies, 1/float32(1+i*i))
	}
	return angles
}
