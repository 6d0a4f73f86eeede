package engine

import (
	"cmp"
	"context"
	"slices"

	"exoc/engine/op"
)

// Generate produces a reply. With an error it also returns as much as there was.
func (m *Model) Generate(ctx context.Context, r Request) (Reply, error) {
	p, err := m.Prepare(ctx, r)
	if err != nil {
		return Reply{}, err
	}
	return p.Generate(ctx, 0, r.Watch)
}

// Generate produces one of a request's replies, which differ by their number. watch stands for the request's own.
func (p *Prepared) Generate(ctx context.Context, choice int, watch func(Event) error) (Reply, error) {
	t := p.task
	if t.Sampling.Seed += op.Mix(uint64(choice)); p.request.Keep { // the first keeps the seed
		t.pin = &PromptCache{batch: p.model.batch}
	}
	c := composer{Reply: Reply{PromptTokens: p.Tokens, Tokens: []int32{}, Logprobs: [][]Logprob{}, Seed: t.Sampling.Seed}}
	if p.request.Messages != nil {
		c.parser = p.model.Dialect.NewParser(p.prompt, p.request.conversation(), p.request.Rules)
	}
	var refusal error
	o, err := p.model.Work(ctx, t, func(e Event) error {
		refusal = p.deliver(&c, e, false, watch)
		return refusal
	})
	if refusal == nil {
		err = cmp.Or(p.deliver(&c, o.Last, true, watch), err)
	}
	if c.PrefillRate, c.DecodeRate, c.Draft = o.PrefillRate, o.DecodeRate, o.Draft; err == nil {
		c.FinishReason, c.StopString, c.Cache = o.Reason, o.StopString, t.pin
	}
	if t.pin != nil {
		if t.pin.tokens = slices.Concat(p.Tokens, c.Tokens); err != nil {
			t.pin.Close()
		}
	}
	return c.reply(), err
}

func (p *Prepared) deliver(c *composer, e Event, last bool, watch func(Event) error) error {
	if c.add(&e, last); e.Text != "" && p.request.Stream != nil {
		if err := p.request.Stream(e.Text); err != nil {
			return err
		}
	}
	if watch == nil {
		return nil
	}
	return watch(e)
}
