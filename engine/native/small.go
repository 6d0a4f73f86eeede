package native

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"exoc/engine"
	"exoc/engine/draft"
	"exoc/engine/hub"
	"exoc/engine/model"
	"exoc/engine/nn"
	"exoc/engine/op"
	"exoc/engine/token"
	"exoc/engine/weights"
)

func (d *drafting) self() (*draft.Recipe, error) {
	program, float, err := inFourBits(d.m.source, d.m.Model)
	if err != nil {
		return nil, err
	} else if !float || d.o.rounding().Active() {
		return nil, errors.New("the model is already quantized, so a 4-bit copy would gain nothing; name a smaller model, or leave the draft out")
	}
	return smallRecipe(draftSelf, program, d.m.Model, d.o), nil
}

func (d *drafting) small(ctx context.Context) (*draft.Recipe, error) {
	if err := d.open(ctx, hub.NeedAll, weights.Open); err != nil {
		return nil, err
	}
	m, err := model.Open(d.file)
	if err != nil {
		return nil, err
	} else if m.Headless {
		return nil, errors.New("it only embeds; name a model that writes text")
	}
	if m.Tokens = min(m.Tokens, d.m.Tokens); d.tokenizer != nil {
		text, err := engine.TextOf(d.file)
		if err != nil {
			return nil, err
		}
		defer text.Close()
		if err := sameTokens(d.tokenizer, text.Tokenizer); err != nil {
			return nil, fmt.Errorf("its vocabulary is not the model's: %w; name a smaller model of the same family", err)
		}
		m.Tokens, d.file.Metadata = min(m.Tokens, text.Tokenizer.Size()), nil
	}
	program, _, err := inFourBits(d.file, m)
	if err != nil {
		return nil, err
	}
	return smallRecipe("model", program, m, d.o), nil
}

// sameTokens allows for control tokens that were renamed, and a few that were added at the end.
func sameTokens(model, drafter *token.Tokenizer) error {
	const mostAdded = 256
	for id := range int32(min(model.Size(), drafter.Size())) {
		if a, b := model.Bytes(id), drafter.Bytes(id); !bytes.Equal(a, b) && len(a) > 0 && len(b) > 0 && !model.Special(id) && !drafter.Special(id) {
			return fmt.Errorf("its token %d is %q, and the model's is %q", id, b, a)
		}
	}
	if added := model.Size() - drafter.Size(); max(added, -added) > mostAdded {
		return fmt.Errorf("it has %d tokens, and the model has %d", drafter.Size(), model.Size())
	}
	return nil
}

var fourBits = weights.Rounding{Format: "q4"}

// inFourBits records a whole model, rounded unless it is quantized already.
func inFourBits(source weights.Source, m *model.Model) (p *op.Program, float bool, err error) {
	whole := nn.TensorPlan(m.Layers, []float64{1})
	p, err = m.Record(source, whole, 0)
	if err != nil || slices.ContainsFunc(p.Weights(), func(w op.Weight) bool { return w.Matrix.Format().Quantized() }) {
		return p, false, err
	}
	p, err = m.Record(weights.Quantize(source, fourBits), whole, 0)
	return p, true, err
}

// smallRecipe gives a drafter room for as many contexts as the model has, though its own may be shorter.
func smallRecipe(name string, p *op.Program, m *model.Model, o Options) *draft.Recipe {
	programs := []*op.Program{p}
	return &draft.Recipe{
		Name: name, Programs: programs,
		Limits: func(l op.Limits) op.Limits {
			s := sizer{o: o, rows: l.Rows, longest: min(l.Context, m.Context), window: p.Window(), recurrent: len(p.States) > 0, run: p.PageRun()}
			tokens := min(l.Pages*op.PageSize, max(o.Sequences, 1)*op.PageSize*op.CeilDiv(s.longest, op.PageSize))
			return s.limits(tokens, s.places(programs, tokens))
		},
		Load: func(ctx context.Context, host op.Host, l op.Limits) (draft.Drafter, error) {
			runner, err := host.Beside(ctx, p, l, nil)
			if err != nil {
				return nil, err
			}
			return draft.NewSmall(runner, l, p.Window(), m.Tokens), nil
		},
	}
}
