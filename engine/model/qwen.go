package model

import "exoc/engine/nn"

// Qwen2 has biases on Q, K and V, which blocks take from any checkpoint that has them.
var qwen2 = family{
	defaults: Config{Context: 32768, Epsilon: 1e-6, Window: new(4096), FullLayers: 28, Rope: nn.RopeConfig{Theta: 1e4}},
	ties:     true,
	layer:    func(c *Config, i int) layer { return layer{mixer: qwenAttention(c, i, nn.NoNorms), mlp: c.mlp()} },
}

// Qwen3 norms each query and key head instead.
var qwen3 = family{
	defaults: Config{HeadSize: 128, Context: 32768, Epsilon: 1e-6, Window: new(4096), FullLayers: 28, Rope: nn.RopeConfig{Theta: 1e4}},
	ties:     true,
	layer:    func(c *Config, i int) layer { return layer{mixer: qwenAttention(c, i, nn.EachHead), mlp: c.mlp()} },
}

// For text alone, the three axes of Qwen3-VL's RoPE all count positions, so it is Qwen3.
var qwen3VL = family{
	defaults: Config{HeadSize: 128, Context: 128000, Epsilon: 1e-6, Rope: nn.RopeConfig{Theta: 5e5}},
	layer:    qwen3.layer,
}

var qwen3MoE = family{
	defaults: Config{
		KVHeads: 4, Context: 32768, Epsilon: 1e-6, Window: new(4096), Rope: nn.RopeConfig{Theta: 1e4}, Experts: 128, Chosen: 8, ExpertInner: 768,
	},
	layer: func(c *Config, i int) layer {
		return layer{mixer: qwenAttention(c, i, nn.EachHead), mlp: c.denseOrSparse(i, c.mlp(), c.experts())}
	},
}

var qwen3VLMoE = family{
	defaults: Config{
		KVHeads: 16, Context: 128000, Epsilon: 1e-6, Rope: nn.RopeConfig{Theta: 5e5}, Experts: 60, Chosen: 4, ExpertInner: 1408, Renormalize: true,
	},
	layer: qwen3MoE.layer,
}

func qwenAttention(c *Config, i int, norms nn.Norms) nn.Attention {
	a := c.attention(i)
	if c.UseWindow && (c.LayerTypes != nil || i >= c.FullLayers || c.Experts > 0) {
		a = c.alternating(i)
	}
	a.Norms = norms
	return a
}
