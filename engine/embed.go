package engine

import (
	"context"
	"errors"
	"math"
	"slices"

	"exoc/engine/schedule"
)

// EmbeddingTokens returns a text's tokens between those that the model's tokenizer puts around it.
// A text that is too long gives a TooLongError, unless it may be truncated.
func (m *Model) EmbeddingTokens(text string, truncate bool) ([]int32, error) {
	if text == "" {
		return nil, errors.New("the text is empty; give some")
	}
	suffix := m.Tokenizer.Suffix()
	tokens, err := m.encode(text, m.Tokenizer.Prefix(), m.Context())
	if tooLong, ok := errors.AsType[*TooLongError](err); ok && truncate {
		tokens, err = slices.Concat(m.Tokenizer.Prefix(), tooLong.start), nil
	}
	if err != nil {
		return nil, err
	}
	if truncate {
		tokens = tokens[:min(len(tokens), m.Context()-len(suffix))]
	}
	tokens = append(tokens, suffix...)
	return tokens, m.CheckEmbedding(tokens)
}

// CheckEmbedding returns what Embed would find wrong with some tokens.
func (m *Model) CheckEmbedding(tokens []int32) error {
	if m.pooling != nil {
		return m.pooling
	}
	return m.checkPrompt(tokens, 0)
}

// Embed returns the model's last hidden state at the last of some tokens, with a length of 1.
// With dimensions above 0 it is first cut to at most so many.
func (m *Model) Embed(ctx context.Context, tokens []int32, dimensions int) (embedding []float32, err error) {
	if err := m.CheckEmbedding(tokens); err != nil {
		return nil, err
	}
	outcome, err := m.Work(ctx, Task{Prompt: tokens, Embed: true}, nil)
	if embedding = outcome.State; err != nil {
		return nil, err
	} else if dimensions > 0 {
		embedding = embedding[:min(dimensions, len(embedding))]
	}
	squares := 0.0
	for _, x := range embedding {
		squares += float64(x) * float64(x)
	}
	for i, x := range embedding { // this also takes the place of the final norm's divisor
		embedding[i] = float32(float64(x) / max(math.Sqrt(squares), 1e-30))
	}
	return embedding, nil
}

func (l local) embed(ctx context.Context, tokens []int32) (o Outcome, err error) {
	err = <-l.begin(&job{
		ctx: ctx, Sequence: schedule.Sequence{Tokens: slices.Clone(tokens), Prompt: len(tokens), DrawFrom: len(tokens) - 1, Report: -1, Export: true, Reuses: true},
		answered: func(a Answer) error {
			o.State = slices.Clone(a.State)
			return nil
		},
	})
	return o, err
}
