package native

import (
	"math"
	"slices"
	"testing"

	"exoc/engine/nn"
	"exoc/engine/op"
)

// The search goes by blocks, which must come to what nn records.
func TestBlocksFollowTheRecordings(t *testing.T) {
	const experts = `{"model_type": "qwen3_moe", "num_hidden_layers": 4, "hidden_size": 2048, "moe_intermediate_size": 768, "intermediate_size": 6144,
		"num_experts": 32, "num_experts_per_tok": 8, "num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128, "vocab_size": 32000}`
	const latent = `{"model_type": "deepseek_v3", "num_hidden_layers": 5, "n_routed_experts": 32, "vocab_size": 32000, "hidden_size": 7168,
		"intermediate_size": 18432, "moe_intermediate_size": 2048, "num_attention_heads": 128, "n_shared_experts": 1, "num_experts_per_tok": 8,
		"first_k_dense_replace": 3, "n_group": 8, "topk_group": 4, "kv_lora_rank": 512, "q_lora_rank": 1536, "qk_nope_head_dim": 128,
		"qk_rope_head_dim": 64, "v_head_dim": 128}`
	const indexed = `{"model_type": "glm_moe_dsa", "num_hidden_layers": 5, "n_routed_experts": 32, "vocab_size": 32000, "hidden_size": 6144,
		"intermediate_size": 12288, "num_attention_heads": 64, "index_topk_freq": 2}`
	const compressed = `{"model_type": "deepseek_v4", "num_hidden_layers": 4, "n_routed_experts": 32, "vocab_size": 32000, "hidden_size": 4096,
		"num_attention_heads": 64, "compress_ratios": [0, 4, 128, 4]}`
	const mamba = `{"model_type": "nemotron_h", "hybrid_override_pattern": "M-M*-", "vocab_size": 32000, "hidden_size": 4096,
		"intermediate_size": 21504, "num_attention_heads": 32}`
	for _, config := range []string{oneKVHead, experts, latent, indexed, compressed, mamba} {
		for _, format := range []op.Format{{Bits: 4, Float: op.F16, Group: 32}, op.Q3K} {
			s, err := SketchOf(Shape{Config: []byte(config), Format: format}, Options{Context: 4096, Sequences: 1, Draft: draftOff})
			if err != nil {
				t.Fatal(err)
			}
			for i, shares := range [][]float64{{1}, {0.5, 0.5}, {0.7, 0.21, 0.09}, {0.2, 0.2, 0.2, 0.2, 0.2}, {0.2, 0.2, 0.2, 0.2, 0.2}} {
				sites := slices.Repeat([]Site{{Device: []string{cpuDevice, "metal"}[i%2], Threads: 2, Free: 8 << 30}}, len(shares))
				sites[0].Free *= 2
				plan, needs := nn.TensorPlan(s.Layers, shares), make([]float64, len(shares))
				plan[0].Context = i == 4
				s.Scales(4096, true).Needs(needs, plan, 0, 0, sites)
				f, err := s.Fit(sites, func(_, _ int) Way { return Way{} }, shares, map[bool]string{false: splitTensor, true: splitContext}[i == 4], 1, false)
				if err != nil {
					t.Fatal(err)
				}
				for rank, r := range f.Ranks {
					if got := needs[rank] - float64(slack(sites[rank].Free)-slack(r.Bytes)); math.Abs(got/float64(r.Bytes)-1) > 0.08 {
						t.Errorf("%s in %v, rank %d of %v: the estimate is %s, and the layout takes %s", s.m.Type, format, rank, plan, size(int64(got)), size(r.Bytes))
					}
				}
			}
		}
	}
}
