package model

import "exoc/engine/nn"

// GLM-4.5 to 4.7 have DeepSeek's experts behind ordinary attention, which turns half of each head.
var glm4MoE = family{
	defaults: Config{
		KVHeads: 8, Context: 131072, Epsilon: 1e-5, Rope: nn.RopeConfig{Theta: 1e4, Partial: 0.5},
		Experts: 128, Chosen: 8, ExpertInner: 1408, SharedExperts: 1, DenseLayers: 1, Renormalize: true,
	},
	mtpLayer: "full_attention",
	layer: func(c *Config, i int) layer {
		a := c.attention(i)
		if c.HeadNorms {
			a.Norms = nn.EachHead
		}
		return layer{mixer: a, mlp: c.denseOrSparse(i, c.mlp(), deepSeekExperts(c))}
	},
}

// GLM-4.7-Flash is a small DeepSeek V3.
var glm4MoELite = family{
	defaults: Config{
		Context: 202752, Epsilon: 1e-5, Rope: nn.RopeConfig{Theta: 1e4}, QueryRank: new(768), Rank: 512, Plain: 192, Turned: 64, ValueSize: 256,
		Experts: 64, Chosen: 4, ExpertInner: 1536, SharedExperts: 1, DenseLayers: 1, Renormalize: true, RoutedScale: 1.8,
	},
	mtpLayer: "full_attention",
	layer:    deepSeekLayer,
}

// GLM-5 is a DeepSeek V3.2 with other sizes. From 5.2 on, most layers use the picks of one before them.
var glm5 = indexed(glm4MoELite, func(c *Config) {
	c.QueryRank, c.Experts, c.Chosen, c.ExpertInner, c.DenseLayers, c.RoutedScale = new(2048), 256, 8, 2048, 3, 2.5
	c.IndexHeads, c.IndexNeighbours = 32, true
})
