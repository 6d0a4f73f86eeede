package model

import "exoc/engine/nn"

// DeepSeek V3 has latent attention, and after a few dense layers, experts that are chosen within groups. Kimi K2 is the same.
var deepSeekV3 = family{
	defaults: Config{
		Context: 4096, Epsilon: 1e-6, Rope: nn.RopeConfig{Theta: 1e4}, QueryRank: new(1536), Rank: 512, Plain: 128, Turned: 64, ValueSize: 128,
		Experts: 256, Chosen: 8, ExpertInner: 2048, SharedExperts: 1, DenseLayers: 3, Renormalize: true, RoutedScale: 2.5, Groups: 8, KeptGroups: 4,
	},
	mtpLayer: "full_attention",
	layer:    deepSeekLayer,
}

func deepSeekLayer(c *Config, i int) layer {
	a := nn.LatentAttention{
		Heads: c.Heads, Rank: c.Rank, Plain: c.Plain, Turned: c.Turned, ValueSize: c.ValueSize, Rope: c.Rope,
		Epsilon: 1e-6, // whatever the config's, in its makers' code and in transformers
	}
	if c.QueryRank != nil {
		a.QueryRank = *c.QueryRank
	}
	return layer{mixer: a, mlp: c.mixture(i, deepSeekExperts(c))}
}

func deepSeekExperts(c *Config) nn.Experts {
	e := c.experts()
	e.Sigmoid, e.Groups, e.KeptGroups = true, c.Groups, c.KeptGroups
	return e
}
