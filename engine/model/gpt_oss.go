package model

import "exoc/engine/nn"

// GPT-OSS has a window in every other layer, a sink in every head, and experts with biases and a clamped activation.
var gptOSS = family{
	defaults: Config{
		KVHeads: 8, HeadSize: 64, Context: 131072, Epsilon: 1e-5, Window: new(128), Period: 2,
		Rope:    nn.RopeConfig{Type: "yarn", Theta: 150000, Factor: 32, Trained: 4096, Truncate: new(false)},
		Experts: 128, Chosen: 4, Renormalize: true, Limit: 7, Slope: 1.702,
	},
	layer: func(c *Config, i int) layer {
		a, e := c.alternating(i), c.experts()
		a.Sinks, e.Activation = true, c.clamped()
		return layer{mixer: a, mlp: e}
	},
}
