package model

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"

	"exoc/engine/nn"
	"exoc/engine/weights"
)

// ggufNumbers has the keys of a config.json that are one number in GGUF. What a file lacks is zero, never a family's default.
var ggufNumbers = map[string]string{
	"hidden_size":                     "embedding_length",
	"intermediate_size":               "feed_forward_length",
	"max_position_embeddings":         "context_length",
	"rms_norm_eps":                    "attention.layer_norm_rms_epsilon",
	"final_logit_softcapping":         "final_logit_softcapping",
	"num_attention_heads":             "attention.head_count",
	"num_key_value_heads":             "attention.head_count_kv",
	"head_dim":                        "attention.key_length",
	"sliding_window":                  "attention.sliding_window",
	"num_kv_shared_layers":            "attention.shared_kv_layers",
	"hidden_size_per_layer_input":     "embedding_length_per_layer_input",
	"q_lora_rank":                     "attention.q_lora_rank",
	"kv_lora_rank":                    "attention.kv_lora_rank",
	"index_n_heads":                   "attention.indexer.head_count",
	"index_head_dim":                  "attention.indexer.key_length",
	"index_topk":                      "attention.indexer.top_k",
	"linear_num_key_heads":            "ssm.group_count",
	"linear_num_value_heads":          "ssm.time_step_rank",
	"linear_key_head_dim":             "ssm.state_size",
	"linear_conv_kernel_dim":          "ssm.conv_kernel",
	"num_experts":                     "expert_count",
	"num_experts_per_tok":             "expert_used_count",
	"moe_intermediate_size":           "expert_feed_forward_length",
	"n_shared_experts":                "expert_shared_count",
	"shared_expert_intermediate_size": "expert_shared_feed_forward_length",
	"routed_scaling_factor":           "expert_weights_scale",
	"first_k_dense_replace":           "leading_dense_block_count",
	"n_group":                         "expert_group_count",
	"topk_group":                      "expert_group_used_count",
}

// ggufConfig is a config.json on its way from a GGUF file.
type ggufConfig struct {
	file         *weights.Checkpoint
	architecture string
	layers       int
	keys         map[string]any
	rope         nn.RopeConfig
}

// fromGGUF reads a config from GGUF's metadata.
func fromGGUF(file *weights.Checkpoint) (*Model, error) {
	g := &ggufConfig{file: file, architecture: file.Metadata.Architecture()}
	f, known := ggufFamilies[g.architecture]
	if !known {
		return nil, unknownFamily(g.architecture)
	} else if g.number("expert_count") > 0 && families[f.modelType].defaults.Experts == 0 && g.architecture != "gemma4" {
		return nil, unknownFamily(g.architecture + " with experts")
	}
	tokens, _ := weights.Lookup[[]string](file.Metadata, "tokenizer.ggml.tokens")
	g.layers = int(g.number("block_count") - g.number("nextn_predict_layers"))
	g.keys = map[string]any{
		"model_type": f.modelType, "num_hidden_layers": g.layers, "vocab_size": cmp.Or(len(tokens), int(g.number("vocab_size"))),
		"tie_word_embeddings": true, "norm_topk_prob": g.flag("expert_weights_norm", true), "use_bidirectional_attention": !g.flag("attention.causal", true),
	}
	for _, key := range slices.Sorted(maps.Keys(ggufNumbers)) {
		x := g.number(ggufNumbers[key])
		g.keys[key] = x
		if math.IsNaN(x - x) {
			return nil, fmt.Errorf("its %s.%s, which gives %s, is %v: %w", g.architecture, ggufNumbers[key], key, x, weights.ErrDamaged)
		}
	}
	if err := g.readRope(f.partial); err != nil {
		return nil, err
	}
	if f.adjust != nil {
		f.adjust(g)
	}
	window := nn.RopeConfig{Theta: cmp.Or(g.number("rope.freq_base_swa"), 1e4)}
	g.keys["rope_parameters"] = map[string]nn.RopeConfig{"full_attention": g.rope, "sliding_attention": window}
	config, err := json.Marshal(g.keys)
	if err != nil {
		return nil, fmt.Errorf("its metadata: %w: %w", err, weights.ErrDamaged)
	}
	return FromJSON(config)
}

func (g *ggufConfig) number(key string) float64 { return g.ofLayer(key, 0) }

func (g *ggufConfig) ofLayer(key string, layer int) float64 {
	return g.file.Metadata.Number(key, layer)
}

// copy is ggufNumbers for one family.
func (g *ggufConfig) copy(numbers map[string]string) {
	for key, own := range numbers {
		g.keys[key] = g.number(own)
	}
}

func (g *ggufConfig) flag(key string, absent bool) bool {
	value, ok := weights.Lookup[bool](g.file.Metadata, g.architecture+"."+key)
	return value || !ok && absent
}

func (g *ggufConfig) has(layer int, module string) bool {
	return g.file.Has(fmt.Sprintf("model.layers.%d.%s.weight", layer, module))
}

func (g *ggufConfig) readRope(partial bool) (err error) {
	g.rope = nn.RopeConfig{
		Theta:  cmp.Or(g.number("rope.freq_base"), 1e4),
		Factor: cmp.Or(g.number("rope.scaling.factor"), g.number("rope.scale_linear")), Trained: g.number("rope.scaling.original_context_length"),
		BetaFast: g.number("rope.scaling.yarn_beta_fast"), BetaSlow: g.number("rope.scaling.yarn_beta_slow"),
		Gain: g.number("rope.scaling.yarn_attn_factor"), MScale: 1, MScaleAll: g.number("rope.scaling.yarn_log_multiplier"),
		Truncate: new(g.flag("rope.scaling.yarn_truncate", true)), QueryGrowth: float32(g.number("attention.temperature_scale")),
	}
	if scaling, _ := weights.Lookup[string](g.file.Metadata, g.architecture+".rope.scaling.type"); scaling != "none" && g.rope.Factor != 0 {
		g.rope.Type = cmp.Or(scaling, "linear")
	}
	size := cmp.Or(g.number("attention.key_length"), math.Floor(g.number("embedding_length")/max(g.number("attention.head_count"), 1)), 1)
	turned := cmp.Or(g.number("rope.dimension_count"), size)
	g.rope.Partial = turned / size
	if turned != size && !partial {
		return fmt.Errorf("RoPE on %v of a head's %v channels is not supported in %s models", turned, size, g.architecture)
	}
	if g.file.Has("rope_freqs.weight") || g.architecture == "gemma4" {
		g.rope.Divisors, err = g.file.Vector("rope_freqs.weight", int(size)/2)
	}
	return err
}

// alternate sets layer_types from a list that marks the layers of another kind, or else with full attention at the end of each period.
func (g *ggufConfig) alternate(other, list string, period float64) {
	_, single := weights.Lookup[float64](g.file.Metadata, g.architecture+"."+list)
	listed := !single && g.file.Metadata[g.architecture+"."+list] != nil
	g.keys["layer_types"] = twoKinds(g.layers, func(i int) bool {
		if listed {
			return g.ofLayer(list, i) != 0
		}
		return math.Mod(float64(i+1), period) != 0
	}, other, "full_attention")
}

// windows also gives each layer the heads that the file lists for it.
func (g *ggufConfig) windows(period float64) {
	const pattern = "attention.sliding_window_pattern"
	g.alternate("sliding_attention", pattern, cmp.Or(g.number(pattern), period))
	g.keys["per_layer_config"] = maps.Collect(slices.All(listOf(g.layers, func(i int) heads {
		return heads{Heads: int(g.ofLayer("attention.head_count", i)), KVHeads: int(g.ofLayer("attention.head_count_kv", i))}
	})))
}
