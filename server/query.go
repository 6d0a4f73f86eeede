package server

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"exoc/engine"
)

// query is what every API makes of a request for text.
type query struct {
	model string
	engine.Request
	// settings go over those of the model and its card, to make the request's Sampling.
	settings engine.Settings
}

// useModel loads a model if it must, and keeps it for the rest of the exchange.
func (x *exchange) useModel(name string) error {
	if x.model != nil {
		return nil
	}
	e, err := x.findModel(name)
	if err = cmp.Or(err, e.needText()); err != nil {
		return err
	}
	model, release, err := x.server.Models.use(x.ctx, e)
	if err != nil {
		return err
	}
	x.model, x.modelName, x.cleanUp = model, e.Name, append(x.cleanUp, release)
	return nil
}

// prepare finds all that is wrong with a query, so it comes before a stream opens.
func (x *exchange) prepare(q query) (_ *engine.Prepared, err error) {
	if q.Logprobs < 0 || q.Logprobs > MaxLogprobs {
		return nil, invalid("logprobs", "%d of the likeliest tokens are asked for; choose from 0 to %d", q.Logprobs, MaxLogprobs)
	}
	if err := x.useModel(q.model); err != nil {
		return nil, err
	}
	usual, err := x.server.Models.sampling(x.modelName, q.Thinking).Over(x.model.DefaultSampling())
	if err != nil {
		return nil, fmt.Errorf("the card of %s: %w", x.modelName, err)
	} else if x.sampling, err = q.settings.Over(usual); err != nil {
		return nil, blameRequest(err)
	}
	q.Sampling = new(x.sampling)
	p, err := x.model.Prepare(x.ctx, q.Request)
	if x.ctx.Err() != nil {
		return nil, context.Cause(x.ctx)
	}
	return p, blameRequest(err)
}

// countTokens returns the length of a query's prompt, even if that is beyond the context.
func (x *exchange) countTokens(q query) (int, error) {
	if err := x.useModel(q.model); err != nil {
		return 0, err
	}
	count, err := x.model.CountTokens(x.ctx, q.Request)
	return count, blameRequest(err)
}

// generate makes one reply. watch may be nil.
func (x *exchange) generate(p *engine.Prepared, watch func(engine.Event) error) (engine.Reply, error) {
	return x.generateChoice(x.ctx, p, 0, watch)
}

func (x *exchange) generateChoice(ctx context.Context, p *engine.Prepared, choice int, watch func(engine.Event) error) (engine.Reply, error) {
	started := false
	return p.Generate(ctx, choice, func(e engine.Event) error {
		if e.Chosen != nil && !started {
			started = true
			x.server.metrics.firstToken(x.modelName, time.Since(x.began), e.Cached)
		}
		if watch == nil {
			return nil
		}
		return watch(e)
	})
}

// choices is several replies to each of several prompts. They are numbered prompt by prompt.
type choices struct {
	prompts []*engine.Prepared
	each    int
	// watch and finish, if set, get one call at a time.
	watch  func(index int, e engine.Event) error
	finish func(index int, r engine.Reply) error
}

// newChoices takes their places in the queue.
func (x *exchange) newChoices(n *int, queries ...query) (c choices, err error) {
	if c.each = 1; n != nil {
		c.each = *n
	}
	if c.each < 1 || c.each > MaxChoices || c.each*len(queries) > MaxChoices {
		return c, invalid("n", "%d replies to each of %d prompts are asked for; there may be 1 to %d in all", c.each, len(queries), MaxChoices)
	} else if err := x.queue(c.each * len(queries)); err != nil {
		return c, err
	}
	for _, q := range queries {
		p, err := x.prepare(q)
		if err != nil {
			return c, err
		}
		c.prompts = append(c.prompts, p)
	}
	return c, nil
}

// generateAll makes them together. The first failure ends them all.
func (x *exchange) generateAll(c choices) ([]engine.Reply, error) {
	var turn sync.Mutex
	replies := make([]engine.Reply, len(c.prompts)*c.each)
	group, ctx := errgroup.WithContext(x.ctx)
	for i := range replies {
		group.Go(func() (err error) {
			replies[i], err = x.generateChoice(ctx, c.prompts[i/c.each], i%c.each, func(e engine.Event) error {
				if c.watch == nil {
					return nil
				}
				turn.Lock()
				defer turn.Unlock()
				return c.watch(i, e)
			})
			if err != nil || c.finish == nil {
				return err
			}
			turn.Lock()
			defer turn.Unlock()
			return c.finish(i, replies[i])
		})
	}
	return replies, group.Wait()
}

// prompt is a text, or its tokens.
type prompt struct {
	text   string
	tokens []int32
}

// maxTokens checks a limit on a reply that may be absent, which is 0 to the engine.
func maxTokens(param string, limit *int) (int, error) {
	if limit == nil {
		return 0, nil
	} else if *limit < 1 {
		return 0, invalid(param, "it is %d; it must be 1 or more", *limit)
	}
	return *limit, nil
}

// onlyText refuses a part of a message that no model here can read.
func onlyText(param, kind string) error {
	return invalid(param, "a part of type %.40q is not supported; this model runs as a text model, and reads only text", kind)
}
