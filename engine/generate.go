package engine

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"exoc/engine/grammar"
	"exoc/engine/op"
	"exoc/engine/schedule"
	"exoc/engine/token"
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
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	g := p.newGeneration(ctx, choice)
	c := composer{Reply: Reply{PromptTokens: p.Tokens, Tokens: []int32{}, Logprobs: [][]Logprob{}, Seed: g.Sampling.Seed}}
	if p.request.Messages != nil {
		c.parser = p.model.Dialect.NewParser(p.prompt, p.request.conversation(), p.request.Rules)
	}
	if err := p.model.batch.add(&g.job); err != nil {
		return c.reply(), err
	}
	var refusal error
	for ended := false; !ended; {
		var events []Event
		events, ended = g.take()
		for i := 0; i < len(events) && refusal == nil; i++ {
			if refusal = p.deliver(&c, events[i], ended && i == len(events)-1, watch); refusal != nil {
				cancel(refusal)
			}
		}
	}
	if g.text != nil && !g.plain {
		c.Draft = new(g.text.Tally)
	}
	err := cmp.Or(refusal, g.err)
	if c.PrefillRate, c.DecodeRate = g.rates(); err == nil {
		c.FinishReason, c.StopString, c.Cache = g.reason, g.stopper.Matched(), g.pin
	}
	if g.pin != nil {
		if g.pin.tokens = slices.Concat(p.Tokens, c.Tokens); err != nil {
			g.pin.Close()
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

// generation is the batch's side of a reply: all that decides its next step. Its events queue up for the caller.
type generation struct {
	job
	ends    []int32
	top     int
	matcher *grammar.Matcher
	stream  *token.Stream
	stopper *token.Stopper

	told, cached              int
	began, spoke, first, last time.Time
	count                     int
	reason                    string

	mutex  sync.Mutex
	news   sync.Cond
	events []Event
	done   bool
	err    error
}

func (p *Prepared) newGeneration(ctx context.Context, choice int) *generation {
	m, r, prompt := p.model, &p.request, len(p.Tokens)
	g := &generation{
		ends: m.EndTokens, top: min(r.Logprobs, m.sampled), began: time.Now(),
		stream: m.Tokenizer.NewStream(r.Messages == nil || r.Continue), stopper: token.NewStopper(r.Stop),
	}
	g.news.L, g.spoke = &g.mutex, g.began
	g.job = job{ctx: ctx, answered: g.answer, stepped: g.progress, ended: g.end, Sequence: schedule.Sequence{
		Tokens: slices.Clone(p.Tokens), Prompt: prompt, DrawFrom: prompt - 1, Sampling: *r.Sampling, Report: -1, Biases: p.biases,
		Limit: prompt + min(cmp.Or(r.MaxTokens, m.Context()), m.Context()-prompt), Reuses: !r.Fresh,
	}}
	g.Sampling.Seed += op.Mix(uint64(choice)) // which is 0 for the first
	if r.Score || r.Logprobs > 0 {
		g.Report = int32(g.top)
	}
	if p.grammar != nil {
		g.matcher = p.grammar.NewMatcher()
		g.Mask = g.matcher
	}
	if drafts := m.batch.drafts; drafts != nil {
		if g.text, g.plain = drafts.NewText(&g.Sequence), r.Plain; g.matcher != nil {
			g.text.Grammar = rules{g.matcher, m.Tokenizer}
		}
	}
	if r.Keep {
		g.pin = &PromptCache{batch: m.batch}
	}
	return g
}

func (g *generation) post(e Event, done bool, err error) {
	e.Read, e.Cached, g.spoke = g.told, g.cached, time.Now()
	g.mutex.Lock()
	defer g.mutex.Unlock()
	g.events, g.done, g.err = append(g.events, e), done, err
	g.news.Signal()
}

func (g *generation) take() (events []Event, done bool) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	for len(g.events) == 0 {
		g.news.Wait()
	}
	events, g.events = g.events, nil
	return events, g.done
}

// progress also speaks now and then for a request that gets nowhere, so that its caller can keep a client from giving up.
func (g *generation) progress(now time.Time) {
	const quiet = 5 * time.Second
	further := g.count == 0 && g.Computed() > g.told
	if further {
		g.told, g.cached = g.Computed(), min(g.Reused(), g.Prompt-1)
	}
	if further && g.told < g.Prompt || now.Sub(g.spoke) > quiet {
		g.post(Event{}, false, nil)
	}
}

func (g *generation) answer(a Answer) error {
	if g.last, g.count = time.Now(), g.count+1; g.count == 1 {
		g.first = g.last
	}
	e := Event{Chosen: &Logprob{Token: a.Token}}
	if g.Report >= 0 {
		e.Chosen.Logprob = a.Logit - a.Normalizer
	}
	for _, top := range a.Top {
		e.Top = append(e.Top, Logprob{top.Token, top.Logit - a.Normalizer})
	}
	stopped := slices.Contains(g.ends, a.Token)
	if !stopped && g.matcher != nil {
		if err := g.matcher.Accept(a.Token); err != nil {
			return err
		}
	}
	if !stopped {
		e.Text, stopped = g.stopper.Add(g.stream.Add(a.Token))
	}
	switch {
	case stopped:
		g.reason = FinishStop
	case len(g.Tokens)+1 == g.Limit:
		g.reason = FinishLength
	default:
		g.Tokens, g.DrawFrom = append(g.Tokens, a.Token), len(g.Tokens)
	}
	g.post(e, false, nil)
	return nil
}

// end lets out the text that was held back.
func (g *generation) end(err error) {
	text, stopped := g.stopper.Add(g.stream.Flush())
	if stopped {
		g.reason = FinishStop
	}
	g.post(Event{Text: text + g.stopper.Flush()}, true, err)
}

func (g *generation) rates() (prefill, decode float64) {
	if g.count > 0 {
		prefill = float64(g.Prompt-g.cached) / g.first.Sub(g.began).Seconds()
	}
	if g.count > 1 {
		decode = float64(g.count-1) / g.last.Sub(g.first).Seconds()
	}
	return prefill, decode
}
