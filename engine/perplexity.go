package engine

import (
	"context"
	"fmt"
	"math"
	"slices"

	"exoc/engine/schedule"
)

// Perplexity is how well a model predicts a text.
type Perplexity struct {
	Perplexity float64 `json:"perplexity"`
	// Tokens is how many were scored.
	Tokens int `json:"tokens"`
}

// Perplexity scores a text as llama.cpp's tool does, so that the figures compare. It cuts the text into
// whole windows of tokens and scores the second half of each, which has some context. A text shorter
// than one window is its own. progress, if set, is called after each.
func (m *Model) Perplexity(ctx context.Context, text string, window int, progress func(done, windows int, soFar Perplexity)) (Perplexity, error) {
	if m.EmbedsOnly {
		return Perplexity{}, errNoHead
	} else if m.batch == nil {
		return Perplexity{}, errElsewhere
	}
	tokens, err := m.Tokenizer.Encode(text)
	if err != nil {
		return Perplexity{}, err
	}
	prefix := m.Tokenizer.Prefix()
	tokens = slices.Concat(prefix, tokens)
	if window = min(window, len(tokens)); window < 3 || window > m.Context() {
		return Perplexity{}, fmt.Errorf("cannot score windows of %d tokens; the text and the window need from 3 to %d", window, m.Context())
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	windows := len(tokens) / window
	begin := func(i int) *scoring {
		if i == windows {
			return nil
		}
		part := slices.Clone(tokens[i*window:][:window])
		copy(part, prefix)
		return m.score(ctx, part)
	}
	var result Perplexity
	surprise, next := 0.0, begin(0)
	for done := 1; next != nil; done++ {
		current := next
		next = begin(done) // so that a pipeline does not drain between windows
		if err := <-current.ended; err != nil {
			return Perplexity{}, err
		}
		for _, s := range current.surprises {
			surprise, result.Tokens = surprise+float64(s), result.Tokens+1
		}
		if result.Perplexity = math.Exp(surprise / float64(result.Tokens)); progress != nil {
			progress(done, windows, result)
		}
	}
	return result, nil
}

// scoring is a window whose second half is being scored.
type scoring struct {
	ended     <-chan error
	surprises []float32
}

func (m *Model) score(ctx context.Context, window []int32) *scoring {
	s, j := new(scoring), &job{ctx: ctx, Sequence: schedule.Sequence{Tokens: window, Prompt: len(window), DrawFrom: len(window) / 2}}
	j.answered = func(a Answer) error {
		if j.DrawFrom = a.Position + 1; j.DrawFrom < len(window) {
			s.surprises = append(s.surprises, a.Normalizer-a.Logit)
		}
		return nil
	}
	s.ended = m.batch.begin(j)
	return s
}
