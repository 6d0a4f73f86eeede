package weights

import "strings"

// v4Names are those of DeepSeek V4's release. MLX's ports keep most of them, and fuse some modules.
func (s sizes) v4Names() []rule {
	queries := []int{s.QueryRank, s.HeadSize}
	return append(streamMixes("", "hc_attn_", "attn_hc.", "hc_ffn_", "ffn_hc.", "hc_head_", "hc_head."), []rule{
		{"hc_attn.", "attn_hc.", nil},
		{"hc_ffn.", "ffn_hc.", nil},
		{"attn_hc.fn", "attn_hc.weight", nil},
		{"ffn_hc.fn", "ffn_hc.weight", nil},
		{"attn_norm.", "input_layernorm.", nil},
		{"ffn_norm.", "post_attention_layernorm.", nil},

		{"attn.", "self_attn.", nil},
		{"self_attn.wqkv_a.", "self_attn.wq_a.", parts(1, queries, 0)},
		{"self_attn.wqkv_a.", "self_attn.wkv.", parts(1, queries, 1)},
		{"self_attn.wq_a.", "self_attn.q_a_proj.", nil},
		{"self_attn.q_norm.", "self_attn.q_a_norm.", nil},
		{"self_attn.wq_b.", "self_attn.q_b_proj.", nil},
		{"self_attn.wkv.", "self_attn.kv_proj.", nil},
		{"self_attn.norm.", "self_attn.kv_norm.", nil}, // as transformers saves it
		{"self_attn.wo_a.", "self_attn.o_a_proj.", stackJoined},
		{"self_attn.wo_b.", "self_attn.o_b_proj.", nil},
		{"self_attn.attn_sink", "self_attn.sinks", nil},

		{"self_attn.compressor.wkv_gate.", "self_attn.compressor.wkv.", half(0)},
		{"self_attn.compressor.wkv_gate.", "self_attn.compressor.wgate.", half(1)},
		{"self_attn.compressor.wkv.", "self_attn.compressor.kv_proj.", nil},
		{"self_attn.compressor.wgate.", "self_attn.compressor.gate_proj.", nil},
		{"self_attn.compressor.ape", "self_attn.compressor.position_bias", nil},
		{"self_attn.compressor.norm.", "self_attn.compressor.kv_norm.", nil},

		{"self_attn.indexer.compressor.wkv_gate.", "self_attn.indexer.compressor.wkv.", half(0)},
		{"self_attn.indexer.compressor.wkv_gate.", "self_attn.indexer.compressor.wgate.", half(1)},
		{"self_attn.indexer.compressor.wkv.", "self_attn.indexer.kv_proj.", nil},
		{"self_attn.indexer.compressor.wgate.", "self_attn.indexer.gate_proj.", nil},
		{"self_attn.indexer.compressor.ape", "self_attn.indexer.position_bias", nil},
		{"self_attn.indexer.compressor.norm.", "self_attn.indexer.kv_norm.", nil},

		{"ffn.", "mlp.", nil},
		{"mlp.gate.bias", "mlp.gate.e_score_correction_bias", nil},
		{"mlp.gate.tid2eid", "mlp.gate.tid2eid.weight", nil},
		{"mlp.shared_experts.w1.", "mlp.shared_experts.gate_proj.", nil},
		{"mlp.shared_experts.w2.", "mlp.shared_experts.down_proj.", nil},
		{"mlp.shared_experts.w3.", "mlp.shared_experts.up_proj.", nil},
	}...)
}

// streamMixes names the three tensors of each hyper-connection, given what stands before them in the file and here.
func streamMixes(suffix string, pairs ...string) (rules []rule) {
	for i := 0; i < len(pairs); i += 2 {
		for _, part := range []string{"fn", "base", "scale"} {
			rules = append(rules, rule{pairs[i] + part + suffix, pairs[i+1] + strings.Replace(part, "fn", "weight", 1), nil})
		}
	}
	return rules
}

// v4Ends are the tensors of no layer: as released, as MLX has them, or as transformers saves them.
func v4Ends(body string, has func(name string) bool) []rule {
	var rules []rule
	mix := body + "hc_head."
	if has("head.weight") || body == "" && !has("lm_head.weight") {
		rules = append(rules, rule{"head.", "lm_head.", nil})
	}
	if body == "" && !has("embed_tokens.weight") {
		rules = append(rules, rule{"embed.", "model.embed_tokens.", nil})
	}
	for _, other := range []string{"hc_head_", mix + "hc_"} {
		if has(other+"fn") || has(other+"base") {
			mix = other
		}
	}
	return append(rules, streamMixes("", mix, "model.hc_head.")...)
}
