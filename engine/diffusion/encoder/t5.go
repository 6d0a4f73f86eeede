package encoder

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"math"
	"slices"

	"exoc/engine/diffusion/studio"
	"exoc/engine/op"
	"exoc/engine/token"
)

type t5 struct {
	stack
	tokenizer        *token.Tokenizer
	vocabulary, rows int
	// Half of the buckets are for keys that come after the query. Those beyond the distance share one.
	buckets, distance int
}

func (e *t5) open(part Part, tokenizer fs.FS) (err error) {
	config := struct {
		Layers     int     `json:"num_layers"`
		Width      int     `json:"d_model"`
		Inner      int     `json:"d_ff"`
		Heads      int     `json:"num_heads"`
		HeadSize   int     `json:"d_kv"`
		Vocabulary int     `json:"vocab_size"`
		Buckets    int     `json:"relative_attention_num_buckets"`
		Distance   int     `json:"relative_attention_max_distance"`
		Epsilon    float32 `json:"layer_norm_epsilon"`
		MLP        string  `json:"feed_forward_proj"`
	}{24, 4096, 10240, 64, 64, 32128, 32, 128, 1e-6, "gated-gelu"}
	const name = "T5 encoder"
	if err := readConfig(name, part.Config, &config); err != nil {
		return err
	} else if err := only(name, "feed_forward_proj", config.MLP, "gated-gelu"); err != nil {
		return err
	} else if e.tokenizer, err = token.OpenT5(tokenizer); err != nil {
		return fmt.Errorf("T5's tokenizer: %w", err)
	}
	e.vocabulary, e.buckets, e.distance = config.Vocabulary, config.Buckets, config.Distance
	e.stack = stack{
		Part: part, name: name, layers: config.Layers, width: config.Width, inner: config.Inner, heads: config.Heads, headSize: config.HeadSize,
		epsilon: config.Epsilon, activation: op.GELU, unscaled: true,
		modules: modules{
			"encoder.block.%d.layer.", "0.layer_norm", "0.SelfAttention.q", "0.SelfAttention.k", "0.SelfAttention.v", "0.SelfAttention.o",
			"1.layer_norm", "1.DenseReluDense.wi_0", "1.DenseReluDense.wi_1", "1.DenseReluDense.wo",
		},
	}
	return cmp.Or(e.check(e.vocabulary, e.rows, e.buckets/4, e.distance-e.buckets/4), e.checkTokens(e.tokenizer.Size(), e.vocabulary))
}

// tokens returns a prompt's, with its end and the padding, to which all rows attend.
func (e *t5) tokens(prompt string) ([]int32, error) {
	tokens, err := e.tokenizer.Encode(prompt)
	tokens = append(tokens, e.tokenizer.Suffix()...)
	pad, _ := e.tokenizer.ID("<pad>")
	return append(tokens, slices.Repeat([]int32{pad}, max(e.rows-len(tokens), 0))...), cmp.Or(err, tooLong(len(tokens), e.rows))
}

// bucket returns that of a key so many positions after its query. Near ones have their own, and then buckets grow by a factor.
func (e *t5) bucket(after int) int {
	half, apart := e.buckets/2, max(after, -after)
	if near := half / 2; apart > near {
		const slack = 1e-9 // some distances lie just at a border
		steps := math.Log(float64(apart)/float64(near)) / math.Log(float64(e.distance)/float64(near)) * float64(half-near)
		apart = min(near+int(steps+slack), half-1)
	}
	if after > 0 {
		return half + apart
	}
	return apart
}

// nudges returns the first layer's, which serve all. Their table is never rounded, but may be stored so.
func (e *t5) nudges() (all []float32, err error) {
	table, err := e.Source.Matrix("encoder.block.0.layer.0.SelfAttention.relative_attention_bias", e.buckets, e.heads)
	if err != nil {
		return nil, err
	}
	var slab op.Slab
	slab.Resize(table.Format(), e.buckets, e.heads)
	err = table.Read(&slab, 0, 0)
	reach := min(e.distance, e.rows)
	for head := range e.heads {
		for after := -reach; after <= reach; after++ {
			all = append(all, slab.At(e.bucket(after), head))
		}
	}
	return all, err
}

func (e *t5) record() *pass {
	p, table := e.begin(e.rows), "shared"
	if !p.Has(table + ".weight") {
		table = "encoder.embed_tokens"
	}
	p.stash(p.embed(table, e.vocabulary))
	nudges, err := e.nudges()
	p.Fail(err)
	p.addLayers(nudges, "encoder.final_layer_norm")
	return p
}

func (e *t5) encode(ctx context.Context, s *studio.Studio, prompt string) ([]float32, error) {
	tokens, err := e.tokens(prompt)
	if err != nil {
		return nil, err
	}
	p := e.record()
	t, err := p.start(ctx, s)
	if err != nil {
		return nil, err
	}
	p.feed(t, 0, tokens)
	p.run(t)
	states := p.read(t, 0, 0)
	return states, t.Close()
}
