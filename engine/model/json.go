package model

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
)

// wrappers has the types that hold a text model beside a vision tower, and that model's type if it names none.
var wrappers = map[string]string{
	"mistral3": "mistral", "gemma3": "gemma3_text", "gemma4": "gemma4_text", "kimi_k25": "kimi_k2", "step3p7": "step3p5",
	"qwen3_vl": "qwen3_vl_text", "qwen3_5": "qwen3_5_text", "qwen3_5_moe": "qwen3_5_moe_text", "qwen3_vl_moe": "qwen3_vl_moe_text",
	"minimax_m3_vl": "minimax_m3_vl_text", "minimax_m3": "minimax_m3_vl_text",
}

// aliases has the other spellings of keys. The first that is there wins.
var aliases = map[string][]string{
	"hidden_act":                      {"hidden_activation"},
	"num_key_value_heads":             {"num_attention_groups"},
	"full_attention_interval":         {"sliding_window_pattern", "_sliding_window_pattern"},
	"num_nextn_predict_layers":        {"num_mtp_layers"},
	"num_experts":                     {"n_routed_experts", "moe_num_experts", "num_local_experts"},
	"num_experts_per_tok":             {"moe_top_k", "top_k_experts"},
	"shared_expert_intermediate_size": {"share_expert_dim", "share_expert_dims"},
	"norm_topk_prob":                  {"norm_expert_weight"},
	"routed_scaling_factor":           {"moe_router_scaling_factor"},
}

// assumed has keys that would change the computation, and the values that exoc has it for. Those of a list are its elements'.
var assumed = map[string][]string{
	"scoring_func":                {`"sigmoid"`},
	"moe_router_activation":       {`"sigmoid"`},
	"topk_method":                 {`"noaux_tc"`},
	"output_gate_type":            {`"silu"`, `"swish"`},
	"rope_interleave":             {"true"},
	"use_rope_layers":             {"true"},
	"yarn_only_types":             {`"full_attention"`},
	"zero_centered":               {"true"},
	"attn_type_list":              {"1"},
	"attn_logit_softcapping":      {"0", "0.0"},
	"use_bidirectional_attention": {"false", `"vision"`},
}

// textKeys returns the type and the keys of a config's text model.
func textKeys(data []byte) (kind string, k keys, err error) {
	var outer struct {
		Type string `json:"model_type"`
		Text keys   `json:"text_config"`
	}
	if err := cmp.Or(json.Unmarshal(data, &outer), json.Unmarshal(data, &k)); err != nil || wrappers[outer.Type] == "" {
		return outer.Type, k, err
	}
	outer.Type = wrappers[outer.Type]
	if outer.Text == nil {
		return outer.Type, k, nil
	}
	const tied = "tie_word_embeddings" // which may stand in either place
	if k.has(tied) && string(outer.Text[tied]) != "true" {
		outer.Text[tied] = k[tied]
	}
	k, outer.Text = outer.Text, nil
	err = k.decode(&outer)
	return cmp.Or(wrappers[outer.Type], outer.Type), k, err
}

// FromJSON reads a config.json. Of a model with a vision tower it reads the text model.
func FromJSON(data []byte) (*Model, error) {
	kind, k, err := textKeys(data)
	f, known := families[kind]
	if !known && (kind != "" || err == nil) {
		return nil, unknownFamily(kind)
	} else if err != nil {
		return nil, fmt.Errorf("config.json: %w", err)
	}
	all := maps.Clone(assumed)
	maps.Copy(all, f.assumed)
	if err := k.checkAssumed(kind, all); err != nil {
		return nil, err
	}
	for key, others := range aliases {
		if i := slices.IndexFunc(others, k.has); i >= 0 {
			k[key] = k[others[i]]
		}
	}
	c := f.defaults
	for _, number := range []**int{&c.Window, &c.QueryRank} {
		if *number != nil {
			*number = new(**number) // decoding writes through it
		}
	}
	err = cmp.Or(k.decode(&c), c.readRopes(k))
	c.Type = kind
	if err == nil && f.read != nil {
		err = f.read(&c, k)
	}
	if err != nil {
		return nil, fmt.Errorf("config.json: %w", err)
	}
	return New(c)
}
