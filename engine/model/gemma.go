package model

import (
	"cmp"
	"strconv"

	"exoc/engine/nn"
)

// Gemma 3 has a window in five layers of six, and a norm after each block as well as before. rnj-1 is a Gemma 3 with no window.
var gemma3 = family{
	defaults: Config{
		Hidden: 2304, Inner: 9216, Layers: 26, Heads: 8, KVHeads: 4, HeadSize: 256, Vocabulary: 262208, Context: 131072, Epsilon: 1e-6,
		Activation: "gelu_pytorch_tanh", Window: new(4096), Period: 6, ScoreDivisor: 256,
		Rope: nn.RopeConfig{Theta: 1e6}, WindowRope: nn.RopeConfig{Theta: 1e4},
	},
	scalesEmbedding: true,
	ties:            true,
	record:          normedAround,
	layer: func(c *Config, i int) layer {
		a := c.alternating(i)
		a.Norms, a.Scale = nn.EachHead, c.scoreScale()
		return layer{mixer: a, mlp: c.mlp()}
	},
}

// Gemma 4's full layers have fewer and wider heads, whose keys may serve as their values. It may have experts beside its MLP.
// The small ones give each layer inputs of its own, and their last layers read the caches of earlier ones.
var gemma4 = family{
	defaults: Config{
		KVHeads: 4, HeadSize: 256, FullHeadSize: 512, Context: 131072, Epsilon: 1e-6, Activation: "gelu_pytorch_tanh", Window: new(512), Period: 6,
		Rope: nn.RopeConfig{Type: "proportional", Theta: 1e6, Partial: 0.25}, WindowRope: nn.RopeConfig{Theta: 1e4}, Renormalize: true,
	},
	scalesEmbedding: true,
	ties:            true,
	record:          normedAround,
	layer: func(c *Config, i int) layer {
		a, e := c.alternating(i), c.experts()
		if gemma4Full(c, i) {
			a = c.attention(i)
			a.KeysAsValues, a.HeadSize = c.KeysAsValues, cmp.Or(c.PerLayer[i].HeadSize, c.FullHeadSize)
		}
		if a.KeysAsValues {
			a.KVHeads = cmp.Or(c.FullKVHeads, a.KVHeads)
		}
		a.Norms, a.NormedValues, a.Scale, e.OwnNorm = nn.EachHead, true, 1, true
		mlp, lender := c.mlp(), gemma4Lender(c, i)
		a.Lends = c.Borrowers > 0 && i == lender
		if i > lender {
			a.Lender = "model.layers." + strconv.Itoa(lender)
			if c.WideBorrowers {
				mlp.Width *= 2
			}
		}
		l := layer{mixer: a, mlp: mlp, scaled: true, inputs: nn.LayerInputs{
			Size: c.LayerInput, Layers: c.Layers, Rows: cmp.Or(c.LayerVocabulary, c.Vocabulary), Activation: mlp.Activation, Epsilon: c.Epsilon,
		}}
		if c.HasExperts {
			l.experts = e
		}
		return l
	},
}

func gemma4Full(c *Config, i int) bool { return c.full(i) || i == c.Layers-1 }

// gemma4Lender returns the last layer of another's kind that has keys of its own. With none, that layer must have them itself.
func gemma4Lender(c *Config, i int) int {
	for lender := c.Layers - c.Borrowers - 1; lender >= 0; lender-- {
		if gemma4Full(c, lender) == gemma4Full(c, i) {
			return lender
		}
	}
	return c.Layers
}

func normedAround(g *nn.Graph, c *Config, l layer, module string, x nn.Tensor) nn.Tensor {
	norm := func(name string, x nn.Tensor) nn.Tensor { return g.RMSNorm(module+"."+name, x, c.Epsilon) }
	x = g.Join(x, norm("post_attention_layernorm", g.Sum(l.mixer.Apply(g, module, norm("input_layernorm", x)))), 1)
	y := g.Sum(l.mlp.Apply(g, module, norm("pre_feedforward_layernorm", x)))
	if l.experts != nil {
		routed := g.Sum(l.experts.Apply(g, module, norm("pre_feedforward_layernorm_2", x)))
		y = g.Join(norm("post_feedforward_layernorm_1", y), norm("post_feedforward_layernorm_2", routed), 1)
	}
	scale := float32(1)
	if l.scaled {
		scale = g.Vector(module+".layer_scalar", 1)[0]
	}
	y = norm("post_feedforward_layernorm", y)
	if l.inputs.Size > 0 {
		x = g.Join(x, y, 1)
		y = norm("post_per_layer_input_norm", l.inputs.Apply(g, module, x))
	}
	return g.Join(x, y, scale)
}
