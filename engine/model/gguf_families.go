package model

import "cmp"

// ggufFamily is one of llama.cpp's architectures.
type ggufFamily struct {
	modelType string
	// partial is set if RoPE may turn only the start of a head.
	partial bool
	// adjust, if set, adds what llama.cpp knows of the architecture and the file does not say.
	adjust func(*ggufConfig)
}

var ggufFamilies = map[string]ggufFamily{
	"llama":          {modelType: "llama"},
	"mistral3":       {modelType: "ministral3"},
	"qwen2":          {modelType: "qwen2"},
	"qwen3":          {modelType: "qwen3"},
	"qwen3vl":        {modelType: "qwen3_vl_text"},
	"qwen3moe":       {modelType: "qwen3_moe"},
	"qwen3vlmoe":     {modelType: "qwen3_vl_moe_text"},
	"qwen3next":      {modelType: "qwen3_next", partial: true, adjust: (*ggufConfig).qwenHybrid},
	"qwen35":         {modelType: "qwen3_5_text", partial: true, adjust: (*ggufConfig).qwenHybrid},
	"qwen35moe":      {modelType: "qwen3_5_moe_text", partial: true, adjust: (*ggufConfig).qwenHybrid},
	"glm4moe":        {modelType: "glm4_moe", partial: true, adjust: (*ggufConfig).glm4MoE},
	"minimax-m2":     {modelType: "minimax_m2", partial: true, adjust: (*ggufConfig).untied},
	"gpt-oss":        {modelType: "gpt_oss", adjust: (*ggufConfig).gptOSS},
	"gemma3":         {modelType: "gemma3_text", adjust: (*ggufConfig).gemma3},
	"gemma4":         {modelType: "gemma4_text", adjust: (*ggufConfig).gemma4},
	"step35":         {modelType: "step3p5", adjust: (*ggufConfig).step35},
	"deepseek2":      {modelType: "deepseek_v3", partial: true, adjust: (*ggufConfig).deepSeek},
	"deepseek32":     {modelType: "deepseek_v32", partial: true, adjust: (*ggufConfig).deepSeek},
	"deepseek4":      {modelType: "deepseek_v4", partial: true, adjust: (*ggufConfig).deepSeekV4},
	"glm-dsa":        {modelType: "glm_moe_dsa", partial: true, adjust: (*ggufConfig).glm5},
	"minimax-m3":     {modelType: "minimax_m3_vl_text", partial: true, adjust: (*ggufConfig).miniMaxM3},
	"nemotron_h":     {modelType: "nemotron_h", partial: true, adjust: (*ggufConfig).nemotronH},
	"nemotron_h_moe": {modelType: "nemotron_h", partial: true, adjust: (*ggufConfig).nemotronH},
}

// untied is for families in which a file with no head is incomplete. In the others it uses its embedding.
func (g *ggufConfig) untied() { g.keys["tie_word_embeddings"] = false }

func (g *ggufConfig) qwenHybrid() {
	g.alternate("linear_attention", "attention.recurrent_layers", cmp.Or(g.number("full_attention_interval"), 4))
	g.keys["linear_value_head_dim"] = g.stateHeadSize()
	g.keys["cyclic_value_heads"] = g.architecture != "qwen3next"
}

func (g *ggufConfig) glm4MoE() {
	g.keys["use_qk_norm"] = g.has(0, "self_attn.q_norm") || g.has(0, "self_attn.k_norm")
}

func (g *ggufConfig) gptOSS() {
	g.untied()
	g.windows(2)
	g.rope.Truncate = new(g.flag("rope.scaling.yarn_truncate", false)) // older files do not say
}

func (g *ggufConfig) gemma3() {
	g.windows(6)
	if g.number("attention.sliding_window") == 0 { // rnj-1
		g.keys["layer_types"] = listOf(g.layers, func(int) string { return "full_attention" })
	}
	// rnj-1 has an attn_factor of 1, which multiplies YaRN's gain, and is stored as if it replaced it.
	if g.rope.Gain == 1 {
		g.rope.Gain = 0
	}
	g.keys["query_pre_attn_scalar"] = g.number("attention.key_length")
	if g.layers == 62 { // the 27B, which nothing else tells from the others
		g.keys["query_pre_attn_scalar"] = g.number("embedding_length") / max(g.number("attention.head_count"), 1)
	}
}

func (g *ggufConfig) gemma4() {
	g.windows(6)
	g.keys["global_head_dim"], g.keys["head_dim"] = g.number("attention.key_length"), g.number("attention.key_length_swa")
	g.keys["attention_k_eq_v"] = !g.has(g.layers-1, "self_attn.v_proj") && g.number("attention.shared_kv_layers") == 0
	g.keys["use_double_wide_mlp"] = g.ofLayer("feed_forward_length", max(g.layers-1, 0)) > g.number("feed_forward_length")
	g.keys["enable_moe_block"] = g.number("expert_count") > 0
}

func (g *ggufConfig) step35() {
	g.untied()
	g.windows(1)
	g.rope.Partial /= 2
	for key, list := range map[string]string{"swiglu_limits": "swiglu_clamp_exp", "swiglu_limits_shared": "swiglu_clamp_shexp"} {
		g.keys[key] = listOf(g.layers, func(i int) float64 { return g.ofLayer(list, i) })
	}
}

func (g *ggufConfig) deepSeek() {
	turned := g.number("rope.dimension_count")
	g.keys["head_dim"], g.keys["qk_rope_head_dim"], g.rope.Partial = turned, turned, 1
	g.keys["qk_nope_head_dim"] = cmp.Or(g.number("attention.key_length_mla"), g.number("attention.key_length")) - turned
	g.keys["v_head_dim"] = cmp.Or(g.number("attention.value_length_mla"), g.number("attention.value_length"))
	g.keys["norm_topk_prob"] = g.flag("expert_weights_norm", false)
	// The file has a tenth of mscale_all_dim, and no mscale, which is the same in every release.
	g.rope.MScaleAll *= 10
	g.rope.MScale = g.rope.MScaleAll
	// GLM-4.7-Flash does not say how it scores experts. Nor does DeepSeek V2, which alone does not renormalize.
	const sigmoid = 2
	if scoring := g.number("expert_gating_func"); scoring != sigmoid && (scoring != 0 || !g.flag("expert_weights_norm", false)) {
		g.keys["scoring_func"] = "softmax"
	}
	// Files of V3 and R1 from before GGUF had keys for groups.
	if g.number("expert_group_count") == 0 && g.number("expert_count") == 256 && g.number("vocab_size") == 129280 {
		g.keys["n_group"], g.keys["topk_group"] = 8, 4
	}
}

func (g *ggufConfig) glm5() {
	g.deepSeek()
	if indexed, listed := g.indexers(); listed {
		g.keys["indexer_types"] = twoKinds(g.layers, indexed, "full", "shared")
	} else if g.number("context_length") >= 1<<20 { // an early file of GLM-5.2
		g.keys["index_topk_freq"], g.keys["index_skip_topk_offset"] = 4, 3
	}
}

// indexers reports which layers have one, if the file lists them.
func (g *ggufConfig) indexers() (indexed func(layer int) bool, listed bool) {
	const list = "attention.indexer.types"
	return func(i int) bool { return g.ofLayer(list, i) != 0 }, g.file.Metadata[g.architecture+"."+list] != nil
}

func (g *ggufConfig) deepSeekV4() {
	g.untied()
	g.keys["qk_rope_head_dim"] = g.number("rope.dimension_count")
	g.keys["compress_ratios"] = listOf(g.layers, func(i int) float64 { return g.ofLayer("attention.compress_ratios", i) })
	g.copy(map[string]string{
		"compress_rope_theta": "attention.compress_rope_freq_base", "o_groups": "attention.output_group_count", "o_lora_rank": "attention.output_lora_rank",
		"hc_mult": "hyper_connection.count", "hc_sinkhorn_iters": "hyper_connection.sinkhorn_iterations", "hc_eps": "hyper_connection.epsilon",
		"num_hash_layers": "hash_layer_count", "swiglu_limit": "swiglu_clamp_exp",
	})
	g.keys["rope_theta"], g.rope.Theta = g.rope.Theta, 0 // the scaling goes with the other base
}

func (g *ggufConfig) miniMaxM3() {
	g.untied()
	indexed, listed := g.indexers()
	sparse := func(i int) bool { return float64(i) >= g.number("leading_dense_block_count") }
	if !listed {
		indexed = sparse
	}
	g.keys["layer_types"] = twoKinds(g.layers, indexed, "indexed_attention", "full_attention")
	g.keys["mlp_layer_types"] = twoKinds(g.layers, sparse, "sparse", "dense")
	g.copy(map[string]string{
		"dense_intermediate_size": "feed_forward_length", "intermediate_size": "expert_feed_forward_length",
		"index_topk_blocks": "attention.indexer.top_k", "index_block_size": "attention.indexer.block_size", "index_local_blocks": "attention.indexer.local_blocks",
	})
	g.keys["shared_intermediate_size"] = g.number("expert_feed_forward_length") * g.number("expert_shared_count")
}

// Nemotron-H's file lists no heads for a layer with no attention, and no width for one with no MLP.
func (g *ggufConfig) nemotronH() {
	g.untied()
	heads, width := 0.0, 0.0
	g.keys["hybrid_override_pattern"] = string(listOf(g.layers, func(i int) byte {
		ownHeads, ownWidth := g.ofLayer("attention.head_count_kv", i), g.ofLayer("feed_forward_length", i)
		heads, width = max(heads, ownHeads), max(width, ownWidth)
		switch {
		case ownHeads > 0:
			return '*'
		case ownWidth == 0:
			return 'M'
		case g.number("expert_count") > 0:
			return 'E'
		}
		return '-'
	}))
	g.keys["num_key_value_heads"], g.keys["intermediate_size"], g.rope.Partial = heads, width, 1
	g.copy(map[string]string{
		"mamba_num_heads": "ssm.time_step_rank", "n_groups": "ssm.group_count", "ssm_state_size": "ssm.state_size", "conv_kernel": "ssm.conv_kernel",
		"moe_shared_expert_intermediate_size": "expert_shared_feed_forward_length", "moe_latent_size": "moe_latent_size",
	})
	g.keys["mamba_head_dim"] = g.stateHeadSize()
	g.keys["layer_norm_epsilon"] = cmp.Or(g.number("attention.layer_norm_rms_epsilon"), g.number("attention.layer_norm_epsilon"))
}

func (g *ggufConfig) stateHeadSize() int {
	return int(g.number("ssm.inner_size") / max(g.number("ssm.time_step_rank"), 1))
}
