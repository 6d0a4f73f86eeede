package model

import (
	"cmp"

	"exoc/engine/nn"
	"exoc/engine/op"
)

// layer is what a family says of one of its layers.
type layer struct {
	mixer, mlp nn.Block // the second may be nil
	// experts, if any, stand beside the MLP, as in Gemma 4.
	experts nn.Block
	// scaled multiplies the layer's output by its scalar.
	scaled bool
	inputs nn.LayerInputs
}

func (l layer) check(hidden int) error {
	err := l.inputs.Check(hidden)
	for _, b := range []nn.Block{l.mixer, l.mlp, l.experts} {
		if b != nil && err == nil {
			err = b.Check(hidden)
		}
	}
	return err
}

// caches reports whether later positions need anything of the layer.
func (l layer) caches() bool {
	switch b := l.mixer.(type) {
	case nn.MLP, nn.Experts:
		return false
	case nn.Attention:
		return b.Lender == ""
	default:
		return true
	}
}

// crossing returns what some layers need from before them.
func crossing(hidden int, layers []layer) []nn.Relay {
	var blocks []any
	for _, l := range layers {
		blocks = append(blocks, l.mixer, l.inputs)
	}
	return nn.Crossing(hidden, blocks...)
}

// normedBefore records the layer that Llama and most others have: a norm before each block.
func normedBefore(g *nn.Graph, c *Config, l layer, module string, x nn.Tensor) nn.Tensor {
	x = g.Add(x, l.mixer.Apply(g, module, g.RMSNorm(module+".input_layernorm", x, c.Epsilon)))
	if l.mlp == nil {
		return x
	}
	return g.Add(x, l.mlp.Apply(g, module, g.RMSNorm(module+".post_attention_layernorm", x, c.Epsilon)))
}

// attention, mlp and experts return blocks as the config's common keys describe them. Families change what differs.

func (c *Config) attention(i int) nn.Attention {
	own := c.PerLayer[i]
	return nn.Attention{
		Heads: cmp.Or(own.Heads, c.Heads), KVHeads: cmp.Or(own.KVHeads, c.KVHeads), HeadSize: cmp.Or(own.HeadSize, c.HeadSize),
		Rope: c.Rope, Epsilon: c.Epsilon,
	}
}

// alternating is the attention of families in which some layers have a window, and perhaps a RoPE of their own.
func (c *Config) alternating(i int) nn.Attention {
	a := c.attention(i)
	if c.full(i) {
		return a
	}
	if c.Window != nil {
		a.Window = *c.Window
	}
	if c.WindowRope.Theta != 0 {
		a.Rope = c.WindowRope
	}
	return a
}

func (c *Config) mlp() nn.MLP { return nn.MLP{Width: c.Inner, Activation: activations[c.Activation]} }

var activations = map[string]op.Activation{"": {}, "silu": {}, "swish": {}, "gelu_pytorch_tanh": op.GELU}

// clamped is the activation of GPT-OSS.
func (c *Config) clamped() op.Activation {
	return op.Activation{GateLimit: c.Limit, Slope: c.Slope, UpLimit: c.Limit, UpBias: 1}
}

func (c *Config) experts() nn.Experts {
	e := nn.Experts{
		MLP: c.mlp(), Count: c.Experts, Chosen: c.Chosen, Renormalize: c.Renormalize, Scale: c.RoutedScale, Shared: c.mlp(),
	}
	e.Width, e.Shared.Width = cmp.Or(c.ExpertInner, c.Inner), cmp.Or(c.SharedInner, c.SharedExperts*c.ExpertInner)
	return e
}

// denseOrSparse returns the one that the config gives a layer.
func (c *Config) denseOrSparse(i int, dense nn.MLP, sparse nn.Experts) nn.Block {
	if c.sparse(i) {
		return sparse
	}
	return dense
}
