package model

import (
	"cmp"

	"exoc/engine/nn"
)

// MiniMax M2 norms all of a layer's queries at once, and all of its keys. Its experts have no shared one.
var miniMaxM2 = family{
	defaults: Config{
		KVHeads: 8, HeadSize: 128, Context: 196608, Epsilon: 1e-6, Rope: nn.RopeConfig{Theta: 5e6}, Experts: 256, Chosen: 8, Renormalize: true,
	},
	layer: func(c *Config, i int) layer {
		a := c.attention(i)
		a.Norms = nn.AllHeads
		return layer{mixer: a, mlp: deepSeekExperts(c)}
	},
}

// In MiniMax M3 each KV head reads only the blocks of positions that an indexer picks for it.
var miniMaxM3 = family{
	defaults: Config{
		KVHeads: 4, HeadSize: 128, Context: 524288, Epsilon: 1e-6, Rope: nn.RopeConfig{Theta: 5e6, Partial: 0.5},
		Experts: 128, Chosen: 4, Renormalize: true, RoutedScale: 2, Limit: 7, Slope: 1.702,
		IndexHeads: 4, IndexSize: 128, BlockSize: 128, Blocks: 16, RecentBlocks: 1,
	},
	layerTypes: []string{"full_attention", "indexed_attention", "minimax_m3_sparse"},
	assumed: map[string][]string{
		"qk_norm_type": {`"per_head"`}, "use_qk_norm": {"true"}, "use_gemma_norm": {"true"}, "attention_output_gate": {"false"}, "use_index_cache": {"false"},
	},
	read: readMiniMaxM3,
	layer: func(c *Config, i int) layer {
		a, e, dense := c.attention(i), deepSeekExperts(c), c.mlp()
		a.Norms = nn.EachHead
		if c.LayerTypes != nil && !c.full(i) {
			a.Indexer = nn.Indexer{Heads: c.IndexHeads, Size: c.IndexSize, Count: c.Blocks, Block: c.BlockSize, Recent: c.RecentBlocks}
		}
		e.Activation, e.Shared.Activation, dense.Activation = c.clamped(), c.clamped(), c.clamped()
		return layer{mixer: a, mlp: c.denseOrSparse(i, dense, e)}
	},
}

func readMiniMaxM3(c *Config, k keys) error {
	own := struct {
		Dense     int   `json:"dense_intermediate_size"`
		Shared    int   `json:"shared_intermediate_size"`
		Experts   []int `json:"moe_layer_freq"`
		Attention keys  `json:"sparse_attention_config"`
	}{Dense: 12288, Shared: 3072}
	var layers []int
	err := cmp.Or(k.decode(&own), own.Attention.checkAssumed(c.Type, map[string][]string{
		"use_sparse_attention": {"true"}, "sparse_score_type": {`"max"`}, "sparse_init_block": {"0"},
	}), own.Attention.decodeEach(map[string]any{
		"sparse_num_index_heads": &c.IndexHeads, "sparse_index_dim": &c.IndexSize, "sparse_block_size": &c.BlockSize,
		"sparse_topk_blocks": &c.Blocks, "sparse_local_block": &c.RecentBlocks, "sparse_attention_freq": &layers,
	}))
	c.Inner, c.ExpertInner, c.SharedInner, c.Activation = own.Dense, c.Inner, own.Shared, ""
	if c.LayerTypes == nil {
		c.LayerTypes = respell(layers, map[int]string{0: "full_attention", 1: "indexed_attention"})
	}
	if c.MLPTypes == nil {
		c.MLPTypes = respell(own.Experts, map[int]string{0: "dense", 1: "sparse"})
	}
	return err
}
