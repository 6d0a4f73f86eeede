package engine

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"exoc/engine/grammar"
	"exoc/engine/schedule"
	"exoc/engine/token"
)

// generation is the batch's side of a reply: all that decides its next step. Its events queue up for the caller.
type generation struct {
	job
	ends    []int32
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

func (l local) generate(ctx context.Context, t Task, tell func(Event) error) (o Outcome, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	g := l.newGeneration(ctx, t)
	for _, token := range t.Said {
		if _, err := g.accept(token); err != nil {
			return o, err
		}
	}
	if g.reason != "" { // only its end was missing
		g.end(nil)
	} else if err := l.add(&g.job); err != nil {
		return o, err
	}
	for ended := false; !ended; {
		var events []Event
		if events, ended = g.take(); ended {
			o.Last, events = events[len(events)-1], events[:len(events)-1]
		}
		for i := 0; i < len(events) && err == nil; i++ {
			if err = tell(events[i]); err != nil {
				cancel(err)
			}
		}
	}
	if g.text != nil && !g.plain {
		o.Draft = new(g.text.Tally)
	}
	o.PrefillRate, o.DecodeRate = g.rates()
	o.Reason, o.StopString = g.reason, g.stopper.Matched()
	return o, cmp.Or(err, g.err)
}

func (l local) newGeneration(ctx context.Context, t Task) *generation {
	m, prompt := l.model, len(t.Prompt)
	g := &generation{ends: m.EndTokens, began: time.Now(), stream: m.Tokenizer.NewStream(t.Specials), stopper: token.NewStopper(t.Stop)}
	g.news.L, g.spoke = &g.mutex, g.began
	g.job = job{ctx: ctx, answered: g.answer, stepped: g.progress, ended: g.end, pin: t.pin, Sequence: schedule.Sequence{
		Tokens: slices.Clone(t.Prompt), Prompt: prompt, DrawFrom: prompt - 1, Sampling: t.Sampling, Report: t.Report, Biases: t.Biases,
		Limit: prompt + min(cmp.Or(t.MaxTokens, m.Context()), m.Context()-prompt), Reuses: !t.Fresh,
	}}
	if t.grammar != nil {
		g.matcher = t.grammar.NewMatcher()
		g.Mask = g.matcher
	}
	if l.drafts != nil {
		if g.text, g.plain = l.drafts.NewText(&g.Sequence), t.Plain; g.matcher != nil {
			g.text.Grammar = rules{g.matcher, m.Tokenizer}
		}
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
		g.told, g.cached = min(g.Computed(), g.Prompt), min(g.Reused(), g.Prompt-1)
	}
	if further && g.told < g.Prompt || now.Sub(g.spoke) > quiet {
		g.post(Event{}, false, nil)
	}
}

func (g *generation) answer(a Answer) (err error) {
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
	if e.Text, err = g.accept(a.Token); err == nil {
		g.post(e, false, nil)
	}
	return err
}

// accept returns the text that a token lets out. It goes on from the token, or else sets the reason for ending.
func (g *generation) accept(token int32) (text string, err error) {
	stopped := slices.Contains(g.ends, token)
	if !stopped && g.matcher != nil {
		if err := g.matcher.Accept(token); err != nil {
			return "", err
		}
	}
	if !stopped {
		text, stopped = g.stopper.Add(g.stream.Add(token))
	}
	switch {
	case stopped:
		g.reason = FinishStop
	case len(g.Tokens)+1 == g.Limit:
		g.reason = FinishLength
	default:
		g.Tokens, g.DrawFrom = append(g.Tokens, token), len(g.Tokens)
	}
	return text, nil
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
