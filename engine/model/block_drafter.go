package model

import (
	"cmp"
	"fmt"
	"strings"

	"exoc/engine/nn"
	"exoc/engine/op"
	"exoc/engine/weights"
)

// Block is a DFlash or DSpark drafter. Its layers attend to what the model's computed, and take a text's last token and
// some masks in one pass. nn.BlockEnds says what each program receives and sends.
type Block struct {
	// Context fills the caches, Slots borrows them for a block, and Pick samples from that.
	Context, Slots, Pick *op.Program
	Taps                 []int
	// Of a block's Size rows, those from First on each guess a token.
	Size, First int
	nn.BlockEnds
}

// OpenBlock records the drafter in own, whose tensors it reads through drafter. Where that has no embedding or head, it uses the model's.
func (m *Model) OpenBlock(source weights.Source, own *weights.Checkpoint, drafter weights.Source) (*Block, error) {
	if own.Config == nil {
		return nil, fmt.Errorf("%s: a block drafter must be a folder of safetensors", own.Path)
	}
	k, body, err := readBlock(own.Config)
	if err == nil {
		err = k.check(body, m)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", own.Path, err)
	}
	plan := nn.TensorPlan(body.Layers, []float64{1})
	b := &Block{Taps: k.Taps, Size: k.Size, BlockEnds: nn.BlockEnds{Ends: m.ends(nn.NewGraph(source, plan, 0)), Mask: *k.Mask, Markov: k.Markov}}
	b.Epsilon = body.Epsilon
	if !k.FromAnchor {
		b.First = 1
	}
	if k.Confidence {
		b.Confidence = m.Hidden
		if k.RatesByToken {
			b.Confidence += k.Markov
		}
	}
	elsewhere := map[string]weights.Source{nn.ConfidenceHead: own} // too small to gain by rounding
	if own.Has("lm_head.weight") {
		b.Head = "lm_head"
	} else {
		elsewhere[b.Head] = source
	}
	if own.Has(b.Embedding+".weight") && b.Head != b.Embedding {
		b.Scale = 0
	} else {
		elsewhere[b.Embedding] = source
	}

	tensors := sources(func(name string) weights.Source { return cmp.Or(elsewhere[name], drafter) })
	context, slots, pick := nn.NewGraph(tensors, plan, 0), nn.NewGraph(tensors, plan, 0), nn.NewGraph(tensors, plan, 0)
	states, x := b.BlockEnds.Context(context, len(b.Taps)), b.In(slots)
	for i, module := range slots.Layers("model.layers") {
		l := body.layers[i]
		a := l.mixer.(nn.Attention)
		a.Ahead = !k.Causal && !k.IsCausal && (a.Window == 0 || k.WindowsAhead)
		a.Remember(context, module, states)
		l.mixer = a
		x = normedBefore(slots, &body.Config, l, module, x)
	}
	b.Out(slots, x)
	b.BlockEnds.Pick(pick)
	var errs [3]error
	b.Context, errs[0] = context.Program()
	b.Slots, errs[1] = slots.Program()
	b.Pick, errs[2] = pick.Program()
	if err := cmp.Or(errs[:]...); err != nil {
		return nil, err
	}
	for _, name := range own.Unused() {
		if !strings.HasPrefix(name, "verifier_") && !strings.HasPrefix(name, "embed_tokens.") { // copies of the model's
			return nil, fmt.Errorf("%s has the tensor %q, which is not supported in block drafters", own.Path, name)
		}
	}
	return b, nil
}
