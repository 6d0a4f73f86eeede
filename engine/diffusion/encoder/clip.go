package encoder

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"slices"

	"exoc/engine/diffusion/studio"
	"exoc/engine/op"
	"exoc/engine/token"
)

type clip struct {
	stack
	tokenizer             *token.Tokenizer
	vocabulary, positions int
}

func (c *clip) open(part Part, tokenizer fs.FS) (err error) {
	config := struct {
		Layers     int     `json:"num_hidden_layers"`
		Width      int     `json:"hidden_size"`
		Inner      int     `json:"intermediate_size"`
		Heads      int     `json:"num_attention_heads"`
		Vocabulary int     `json:"vocab_size"`
		Positions  int     `json:"max_position_embeddings"`
		Epsilon    float32 `json:"layer_norm_eps"`
		Activation string  `json:"hidden_act"`
	}{12, 768, 3072, 12, 49408, 77, 1e-5, "quick_gelu"}
	const name = "CLIP encoder"
	if err := readConfig(name, part.Config, &config); err != nil {
		return err
	} else if err := only(name, "hidden_act", config.Activation, "quick_gelu"); err != nil {
		return err
	} else if c.tokenizer, err = token.OpenCLIP(tokenizer); err != nil {
		return fmt.Errorf("CLIP's tokenizer: %w", err)
	}
	c.vocabulary, c.positions = config.Vocabulary, config.Positions
	c.stack = stack{
		Part: part, name: name, layers: config.Layers, width: config.Width, inner: config.Inner, heads: config.Heads, epsilon: config.Epsilon,
		activation: op.Activation{Slope: 1.702}, causal: true, centred: true,
		modules: modules{
			"text_model.encoder.layers.%d.", "layer_norm1", "self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.out_proj",
			"layer_norm2", "", "mlp.fc1", "mlp.fc2",
		},
	}
	return cmp.Or(c.check(c.vocabulary, c.positions-1), c.checkTokens(c.tokenizer.Size(), c.vocabulary))
}

// record also returns the section that adds the positions, which it takes for tokens.
func (c *clip) record(rows int) (*pass, int) {
	p := c.begin(rows)
	p.stash(p.embed("text_model.embeddings.token_embedding", c.vocabulary))
	placing, x := p.Section(), p.fetch()
	p.Emit(op.Normalize{In: p.embed("text_model.embeddings.position_embedding", c.positions), Finish: op.Add, Scale: 1, Out: x})
	p.stash(x)
	p.addLayers(nil, "text_model.final_layer_norm")
	return p, placing
}

// encode returns the state at the first end token, which sees nothing after it. As in training, CLIP reads only the start of a long prompt.
func (c *clip) encode(ctx context.Context, s *studio.Studio, prompt string) ([]float32, error) {
	tokens, err := c.tokenizer.Encode(prompt)
	if err != nil {
		return nil, err
	}
	end := c.tokenizer.Suffix()
	tokens = slices.Concat(c.tokenizer.Prefix(), tokens[:min(len(tokens), c.positions-2)], end)
	tokens = tokens[:slices.Index(tokens, end[0])+1]
	positions := make([]int32, len(tokens))
	for i := range positions {
		positions[i] = int32(i)
	}
	p, placing := c.record(len(tokens))
	t, err := p.start(ctx, s)
	if err != nil {
		return nil, err
	}
	p.feed(t, 0, tokens)
	p.feed(t, placing, positions)
	p.run(t)
	pooled := p.read(t, 0, len(tokens)-1)
	return pooled, t.Close()
}
