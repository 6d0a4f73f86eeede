package model

import (
	"cmp"
	"fmt"

	"exoc/engine/nn"
	"exoc/engine/op"
)

const (
	pickedPools, allPools = "compressed_sparse_attention", "heavily_compressed_attention"
	listedExperts         = "hash_moe"
)

// DeepSeek V4 attends to a short window and to pools of earlier positions, and has several residual streams. Its first layers take
// their experts from a table.
var deepSeekV4 = family{
	defaults: Config{
		HeadSize: 512, QueryRank: new(1024), OutputGroups: 8, OutputRank: 1024, Window: new(128), Context: 1 << 20, Epsilon: 1e-6, MixEpsilon: 1e-6,
		Rope: nn.RopeConfig{Theta: 1e4}, IndexHeads: 64, IndexSize: 128, Picks: 512, DraftLayers: 1,
		Experts: 256, Chosen: 6, ExpertInner: 2048, SharedExperts: 1, Renormalize: true, RoutedScale: 1.5, Limit: 10,
	},
	layerTypes: []string{"sliding_attention", pickedPools, allPools}, mlpTypes: []string{"moe", listedExperts},
	assumed:  map[string][]string{"scoring_func": {`"sqrtsoftplus"`}, "hc_mult": {fmt.Sprint(op.Streams)}, "num_key_value_heads": {"1"}},
	mtpLayer: "sliding_attention", mtpBare: true,
	read: readDeepSeekV4,
	layer: func(c *Config, i int) layer {
		a := nn.CompressedAttention{
			Heads: c.Heads, Size: c.HeadSize, QueryRank: orZero(c.QueryRank), Groups: c.OutputGroups, GroupRank: c.OutputRank,
			Window: orZero(c.Window), Ratio: c.Ratios[c.LayerTypes[i]], Rope: c.Rope, Epsilon: c.Epsilon,
		}
		if a.Ratio == 0 {
			a.Rope = c.WindowRope
		} else if c.LayerTypes[i] == pickedPools {
			a.Indexer = nn.Indexer{Heads: c.IndexHeads, Size: c.IndexSize, Count: c.Picks, Neighbours: true}
		}
		e, limited := c.experts(), op.Activation{GateLimit: c.Limit, UpLimit: c.Limit}
		e.Sigmoid, e.Rooted = true, true
		e.Activation, e.Shared.Activation = limited, limited
		if c.MLPTypes[i] == listedExperts {
			e.Listed = c.Vocabulary
		}
		return layer{mixer: a, mlp: e}
	},
	record: func(g *nn.Graph, c *Config, l layer, module string, x nn.Tensor) nn.Tensor {
		around := func(connection, norm string, block nn.Block) {
			x = c.streams().Around(g, module+connection, x, func(x nn.Tensor) nn.Partial { return block.Apply(g, module, g.RMSNorm(module+norm, x, c.Epsilon)) })
		}
		around(".attn_hc", ".input_layernorm", l.mixer)
		around(".ffn_hc", ".post_attention_layernorm", l.mlp)
		return x
	},
}

func (c *Config) streams() nn.Streams {
	return nn.Streams{Rounds: c.Rounds, Epsilon: c.MixEpsilon, NormEpsilon: c.Epsilon}
}

func readDeepSeekV4(c *Config, k keys) error {
	own := struct {
		Ratios []int   `json:"compress_ratios"`
		Picked int     `json:"compress_rate_csa"`
		All    int     `json:"compress_rate_hca"`
		Listed int     `json:"num_hash_layers"`
		Rounds int     `json:"hc_sinkhorn_iters"`
		Theta  float64 `json:"compress_rope_theta"`
		Ropes  struct {
			Main, Compress *nn.RopeConfig
		} `json:"rope_parameters"`
	}{Listed: 3, Rounds: 20, Theta: 160000}
	if err := k.decode(&own); err != nil {
		return err
	}
	c.Rounds = own.Rounds
	c.Ratios = map[string]int{pickedPools: cmp.Or(own.Picked, c.Ratios[pickedPools], 4), allPools: cmp.Or(own.All, c.Ratios[allPools], 128)}
	if c.LayerTypes == nil { // the list may go on over layers that only draft
		c.LayerTypes = respell(own.Ratios[:min(len(own.Ratios), max(c.Layers, 0))], map[int]string{0: "sliding_attention", 4: pickedPools, 128: allPools})
	}
	if c.MLPTypes == nil {
		c.MLPTypes = twoKinds(c.Layers, func(i int) bool { return i < own.Listed }, listedExperts, "moe")
	}
	if c.LayerTypes == nil || c.Rounds < 1 || c.Rounds > op.MaxRounds {
		return fmt.Errorf("it needs compress_ratios, and from 1 to %d hc_sinkhorn_iters", op.MaxRounds)
	}

	// Only layers with pools are scaled, and with no gain.
	partial := cmp.Or(c.Rope.Partial, float64(cmp.Or(c.Turned, c.HeadSize/8))/float64(max(c.HeadSize, 1)))
	c.WindowRope = nn.RopeConfig{Theta: c.Rope.Theta}
	c.Rope.Theta, c.Rope.Gain = own.Theta, cmp.Or(c.Rope.Gain, 1)
	if own.Ropes.Main != nil && own.Ropes.Compress != nil {
		c.WindowRope, c.Rope = *own.Ropes.Main, *own.Ropes.Compress
	}
	c.WindowRope.Partial, c.Rope.Partial = cmp.Or(c.WindowRope.Partial, partial), cmp.Or(c.Rope.Partial, partial)
	return nil
}
