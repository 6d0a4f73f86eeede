package server

import (
	"fmt"

	"golang.org/x/sync/errgroup"
)

// embed makes the embeddings of texts together, and counts their tokens. A text that is too long is cut, if it may be.
func (x *exchange) embed(model string, texts []prompt, dimensions int, truncate bool) (embeddings [][]float32, tokens int, err error) {
	if len(texts) == 0 || len(texts) > MaxInputs {
		return nil, 0, invalid("input", "there are %d texts; give 1 to %d", len(texts), MaxInputs)
	} else if dimensions < 0 {
		return nil, 0, invalid("dimensions", "it must be 1 or more")
	} else if err := x.useModel(model); err != nil {
		return nil, 0, err
	}
	for i := range texts {
		if texts[i].tokens == nil {
			texts[i].tokens, err = x.model.EmbeddingTokens(texts[i].text, truncate)
		} else {
			err = x.model.CheckEmbedding(texts[i].tokens)
		}
		if tokens += len(texts[i].tokens); err != nil {
			return nil, 0, blameRequest(fmt.Errorf("input %d: %w", i, err))
		}
	}
	const together = 32 // which fills a step, and leaves the batch room for others
	group, ctx := errgroup.WithContext(x.ctx)
	group.SetLimit(together)
	embeddings = make([][]float32, len(texts))
	for i, text := range texts {
		group.Go(func() (err error) {
			if embeddings[i], err = x.model.Embed(ctx, text.tokens, dimensions); err == nil && len(embeddings[i]) < dimensions {
				return invalid("dimensions", "it is %d, but this model's embeddings have %d", dimensions, len(embeddings[i]))
			}
			return err
		})
	}
	return embeddings, tokens, group.Wait()
}
