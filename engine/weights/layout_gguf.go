package weights

import (
	"fmt"
	"slices"
	"strings"

	"exoc/engine/op"
)

var ggufEnds = append([]rule{
	{"token_embd.", "model.embed_tokens.", nil}, {"output_norm.", "model.norm.", nil}, {"output.", "lm_head.", nil},
	{"per_layer_token_embd.", "model.embed_tokens_per_layer.", nil},
	{"per_layer_model_proj.", "model.per_layer_model_projection.", nil},
	{"per_layer_proj_norm.", "model.per_layer_projection_norm.", nil},
}, streamMixes(".weight", "output_hc_", "model.hc_head.")...)

// ggufNames are those that llama.cpp gives to the parts of a layer.
var ggufNames = []rule{
	{"attn_norm.", "input_layernorm.", nil},
	{"post_attention_norm.", "post_attention_layernorm.", nil},
	{"ffn_norm.", "post_attention_layernorm.", nil},
	{"pre_ffw_norm_2.", "pre_feedforward_layernorm_2.", nil},
	{"post_ffw_norm.", "post_feedforward_layernorm.", nil},
	{"post_ffw_norm_1.", "post_feedforward_layernorm_1.", nil},
	{"post_ffw_norm_2.", "post_feedforward_layernorm_2.", nil},
	{"layer_output_scale.weight", "layer_scalar", nil},
	{"inp_gate.", "per_layer_input_gate.", nil},
	{"proj.", "per_layer_projection.", nil},
	{"post_norm.", "post_per_layer_input_norm.", nil},

	{"attn_q.", "self_attn.q_proj.", nil},
	{"attn_k.", "self_attn.k_proj.", nil},
	{"attn_v.", "self_attn.v_proj.", nil},
	{"attn_output.", "self_attn.o_proj.", nil},
	{"attn_gate.", "self_attn.g_proj.", nil},
	{"attn_q_norm.", "self_attn.q_norm.", nil},
	{"attn_k_norm.", "self_attn.k_norm.", nil},
	{"attn_sinks.weight", "self_attn.sinks", nil},

	{"attn_q_a.", "self_attn.q_a_proj.", nil},
	{"attn_q_a_norm.", "self_attn.q_a_layernorm.", nil},
	{"attn_q_b.", "self_attn.q_b_proj.", nil},
	{"attn_kv_a_mqa.", "self_attn.kv_a_proj_with_mqa.", nil},
	{"attn_kv_a_norm.", "self_attn.kv_a_layernorm.", nil},
	{"attn_k_b.", "self_attn.embed_q.", nil},
	{"attn_v_b.", "self_attn.unembed_out.", nil},

	{"indexer.", "self_attn.indexer.", nil},
	{"self_attn.indexer.attn_q_b.", "self_attn.indexer.wq_b.", nil},
	{"self_attn.indexer.attn_k.", "self_attn.indexer.wk.", nil},
	{"self_attn.indexer.proj.", "self_attn.indexer.weights_proj.", nil},

	{"ssm_in.", "linear_attn.in_proj_qkvz.", nil},
	{"ssm_ba.", "linear_attn.in_proj_ba.", nil},
	{"ssm_beta_alpha.", "linear_attn.in_proj_b.", half(0)},
	{"ssm_beta_alpha.", "linear_attn.in_proj_a.", half(1)},
	{"ssm_beta.", "linear_attn.in_proj_b.", nil},
	{"ssm_alpha.", "linear_attn.in_proj_a.", nil},
	{"ssm_conv1d.", "linear_attn.conv1d.", nil},
	{"ssm_a", "linear_attn.decay", nil},
	{"ssm_dt.bias", "linear_attn.dt_bias", nil},
	{"ssm_norm.", "linear_attn.norm.", nil},
	{"ssm_out.", "linear_attn.out_proj.", nil},

	{"ffn_gate.", "mlp.gate_proj.", nil},
	{"ffn_up.", "mlp.up_proj.", nil},
	{"ffn_down.", "mlp.down_proj.", nil},
	{"ffn_gate_inp.weight", "mlp.gate.weight", nil},
	{"ffn_gate_inp.bias", "mlp.gate.bias", nil},
	{"ffn_gate_inp.scale", "mlp.gate.scale", nil},
	{"exp_probs_b.bias", "mlp.gate.e_score_correction_bias", nil},
	{"ffn_down_exps.scale", "mlp.gate.per_expert_scale", nil},
	{"ffn_gate_exps.", "mlp.switch_mlp.gate_proj.", nil},
	{"ffn_up_exps.", "mlp.switch_mlp.up_proj.", nil},
	{"ffn_gate_up_exps.", "mlp.switch_mlp.gate_up_proj.", nil},
	{"ffn_down_exps.", "mlp.switch_mlp.down_proj.", nil},
	{"ffn_gate_shexp.", "mlp.shared_experts.gate_proj.", nil},
	{"ffn_up_shexp.", "mlp.shared_experts.up_proj.", nil},
	{"ffn_down_shexp.", "mlp.shared_experts.down_proj.", nil},
	{"ffn_latent_down.", "mlp.fc1_latent_proj.", nil},
	{"ffn_latent_up.", "mlp.fc2_latent_proj.", nil},
	{"ffn_gate_inp_shexp.", "mlp.shared_expert_gate.", nil},
	{"mlp.shared_expert_gate.weight", "mlp.shared_expert_gate.weight", oneRow},

	{"nextn.enorm.", "enorm.", nil},
	{"nextn.hnorm.", "hnorm.", nil},
	{"nextn.shared_head_head.", "lm_head.", nil},
	{"nextn.eh_proj.", "eh_proj.", nil},
	{"nextn.shared_head_norm.", "shared_head.norm.", nil},
}

// ggufMamba comes before ggufNames, where the same names are those of a gated delta net.
var ggufMamba = []rule{
	{"ssm_in.", "mamba.in_proj.", nil},
	{"ssm_conv1d.", "mamba.conv1d.", nil},
	{"ssm_dt.bias", "mamba.dt_bias", nil},
	{"ssm_a", "mamba.decay", nil},
	{"ssm_d", "mamba.D", nil},
	{"ssm_norm.", "mamba.norm.", nil},
	{"ssm_out.", "mamba.out_proj.", nil},
}

// ggufV4 comes before them too.
var ggufV4 = append([]rule{
	{"attn_q_a_norm.", "self_attn.q_a_norm.", nil},
	{"attn_kv.", "self_attn.kv_proj.", nil},
	{"attn_kv_a_norm.", "self_attn.kv_norm.", nil},
	{"attn_output_a.", "self_attn.o_a_proj.", stackJoined},
	{"attn_output_b.", "self_attn.o_b_proj.", nil},
	{"attn_compressor_kv.", "self_attn.compressor.kv_proj.", nil},
	{"attn_compressor_gate.", "self_attn.compressor.gate_proj.", nil},
	{"attn_compressor_ape.weight", "self_attn.compressor.position_bias", nil},
	{"attn_compressor_norm.", "self_attn.compressor.kv_norm.", nil},
	{"indexer_compressor_kv.", "indexer.kv_proj.", nil},
	{"indexer_compressor_gate.", "indexer.gate_proj.", nil},
	{"indexer_compressor_ape.weight", "indexer.position_bias", nil},
	{"indexer_compressor_norm.", "indexer.kv_norm.", nil},
	{"ffn_gate_tid2eid.", "mlp.gate.tid2eid.", nil},
}, streamMixes(".weight", "hc_attn_", "attn_hc.", "hc_ffn_", "ffn_hc.")...)

// ggufLayout returns the layout of a GGUF model. Its norms have their offsets added.
func ggufLayout(m Metadata, tensors []*tensor) layout {
	architecture := m.Architecture()
	size := func(key string) int { return int(m.Number(key, 0)) }
	has := named(tensors)
	s := sizes{
		Heads: size("attention.head_count"), KeySize: size("attention.key_length") - size("rope.dimension_count"), ValueSize: size("attention.value_length"),
		LinearKeyHeads: size("ssm.group_count"), LinearValueHeads: size("ssm.time_step_rank"),
		LinearKeySize: size("ssm.state_size"), LinearValueSize: size("ssm.inner_size") / max(size("ssm.time_step_rank"), 1),
	}
	// Early files have kv_b whole, and then the sizes above are its own. Some others have it beside its halves.
	halved := has("blk.0.attn_k_b.weight")
	mamba := strings.HasPrefix(architecture, "nemotron_h")
	shared := slices.Concat(ggufNames, s.fused())
	if architecture == "glm-dsa" { // some files repeat an indexer in the layers that share it
		shared = append(shared, spare("self_attn.indexer.")...)
	}
	inside := func(layer int) (rules []rule) {
		if block := fmt.Sprint("blk.", layer); has(block+".ssm_a") || has(block+".ssm_norm.weight") {
			rules = []rule{
				{"attn_qkv_gate.", "attn_qkv.", parts(1, s.deltaParts(), 0, 1, 2)},
				{"attn_qkv_gate.", "attn_gate.", parts(1, s.deltaParts(), 3)},
				{"attn_qkv.", "linear_attn.in_proj_qkv.", nil},
				{"attn_gate.", "linear_attn.in_proj_z.", nil},
			}
		}
		heads, kvHeads := int(m.Number("attention.head_count", layer)), int(m.Number("attention.head_count_kv", layer))
		if kvHeads == 0 {
			kvHeads = heads
		}
		qkv := []int{heads, kvHeads, kvHeads}
		if s.LinearKeyHeads > 0 && !mamba { // these have a gate beside each query
			qkv[0] *= 2
		}
		for i, to := range []string{"attn_q.", "attn_k.", "attn_v."} {
			rules = append(rules, rule{"attn_qkv.", to, parts(1, qkv, i)})
		}
		switch {
		case architecture == "llama" || architecture == "mistral3":
			rules = append(rules, rule{"attn_q.", "attn_q.", unpaired(heads)}, rule{"attn_k.", "attn_k.", unpaired(kvHeads)})
		case strings.HasPrefix(architecture, "gemma"):
			rules = append(rules, rule{"ffn_norm.", "pre_feedforward_layernorm.", nil})
		case mamba:
			rules = append(rules, ggufMamba...)
		case architecture == "deepseek4":
			rules = append(rules, ggufV4...)
		case !halved:
			rules = append(rules, rule{"attn_kv_b.", "self_attn.kv_b_proj.", nil})
		}
		if n := size("attention.shared_kv_layers"); n > 0 && layer >= size("block_count")-n {
			return slices.Concat(rules, shared, sharedKV)
		}
		return append(rules, shared...)
	}
	return layout{
		layers: "blk.", outside: ggufEnds, inside: inside,
		drafting: op.Range{Start: size("block_count") - size("nextn_predict_layers"), End: size("block_count")},
		needless: func(name string) bool {
			module, _, _ := strings.Cut(name, ".")
			return module == "v" || module == "a" || module == "mm" || halved && strings.HasSuffix(name, ".attn_kv_b.weight")
		},
	}
}
