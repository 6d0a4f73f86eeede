package model

import (
	"cmp"

	"exoc/engine/nn"
	"exoc/engine/op"
)

// Step 3.5 has more heads in its windowed layers, a gate on each head, and a RoPE and limits that it lists layer by layer.
var step35 = family{
	defaults: Config{
		KVHeads: 8, HeadSize: 128, Context: 128000, Epsilon: 1e-5, Period: 1, Rope: nn.RopeConfig{Theta: 1e4}, WindowRope: nn.RopeConfig{Theta: 1e4},
		Experts: 288, Chosen: 8, ExpertInner: 1280, SharedInner: 1280, DenseLayers: 3, Renormalize: true,
	},
	mtpLayer: "sliding_attention", mtpBare: true, mtpHead: true,
	layer: func(c *Config, i int) layer {
		a, e, dense := c.alternating(i), deepSeekExperts(c), c.mlp()
		a.Norms, a.Gate, a.Scale = nn.EachHead, nn.HeadGate, c.scoreScale()
		a.Rope.Theta, a.Rope.Partial = cmp.Or(nth(c.Thetas, i), a.Rope.Theta), cmp.Or(nth(c.Partials, i), a.Rope.Partial)
		if !c.full(i) {
			a.Heads, a.KVHeads = cmp.Or(c.WindowHeads, c.Other.Heads, a.Heads), cmp.Or(c.Other.KVHeads, a.KVHeads)
		}
		limited := func(limits []float32) op.Activation {
			return op.Activation{Ceiling: nth(limits, i), UpLimit: nth(limits, i)}
		}
		e.Activation, e.Shared.Activation, dense.Activation = limited(c.Limits), limited(c.SharedLimits), limited(c.SharedLimits)
		return layer{mixer: a, mlp: c.denseOrSparse(i, dense, e)}
	},
}
