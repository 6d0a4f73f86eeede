package model

import (
	"errors"

	"exoc/engine/nn"
)

// DeepSeek V3 has latent attention, and after a few dense layers, experts that are chosen within groups. Kimi K2 is the same.
var deepSeekV3 = family{
	defaults: Config{
		Context: 4096, Epsilon: 1e-6, Rope: nn.RopeConfig{Theta: 1e4}, QueryRank: new(1536), Rank: 512, Plain: 128, Turned: 64, ValueSize: 128,
		Experts: 256, Chosen: 8, ExpertInner: 2048, SharedExperts: 1, DenseLayers: 3, Renormalize: true, RoutedScale: 2.5, Groups: 8, KeptGroups: 4,
	},
	mtpLayer: "full_attention",
	layer:    deepSeekLayer,
}

// DeepSeek V3.2 adds an indexer, by which a row attends to only its best positions.
var deepSeekV32 = indexed(deepSeekV3, func(c *Config) { c.Context, c.IndexHeads = 163840, 64 })

// indexed gives a family of latent attention indexers, and changes its defaults.
func indexed(f family, change func(*Config)) family {
	f.defaults.IndexSize, f.defaults.Picks = 128, 2048
	change(&f.defaults)
	f.layerTypes, f.read = []string{"indexed_attention", "deepseek_sparse_attention", "full_attention"}, readSharedIndexers
	f.layer = func(c *Config, i int) layer {
		l := deepSeekLayer(c, i)
		a := l.mixer.(nn.LatentAttention)
		a.Indexer = nn.Indexer{Heads: c.IndexHeads, Size: c.IndexSize, Count: c.Picks, Neighbours: c.IndexNeighbours, Shared: nth(c.IndexerTypes, i) == "shared"}
		l.mixer = a
		return l
	}
	return f
}

// readSharedIndexers finds the layers that use the picks of one before them, which a config may give by a pattern or by a period.
func readSharedIndexers(c *Config, k keys) error {
	own := struct {
		Pattern letterList `json:"index_topk_pattern"`
		Period  int        `json:"index_topk_freq"`
		Offset  int        `json:"index_skip_topk_offset"`
	}{Offset: 2}
	if err := k.decode(&own); err != nil {
		return err
	}
	if c.IndexerTypes == nil && own.Pattern == nil {
		c.IndexerTypes = twoKinds(c.Layers, func(i int) bool { return max(i-own.Offset+1, 0)%max(own.Period, 1) == 0 }, "full", "shared")
	} else if c.IndexerTypes == nil {
		c.IndexerTypes = respell(own.Pattern, map[string]string{"F": "full", "S": "shared"})
	}
	if nth(c.IndexerTypes, 0) == "shared" {
		return errors.New("its first layer shares an indexer, but none comes before it")
	}
	return nil
}

func deepSeekLayer(c *Config, i int) layer {
	a := nn.LatentAttention{
		Heads: c.Heads, QueryRank: orZero(c.QueryRank), Rank: c.Rank, Plain: c.Plain, Turned: c.Turned, ValueSize: c.ValueSize, Rope: c.Rope,
		Epsilon: 1e-6, // whatever the config's, in its makers' code and in transformers
	}
	return layer{mixer: a, mlp: c.denseOrSparse(i, c.mlp(), deepSeekExperts(c))}
}

func deepSeekExperts(c *Config) nn.Experts {
	e := c.experts()
	e.Sigmoid, e.Groups, e.KeptGroups = true, c.Groups, c.KeptGroups
	return e
}
