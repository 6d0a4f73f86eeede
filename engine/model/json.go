package model

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"exoc/engine/nn"
)

// keys is a JSON object.
type keys map[string]json.RawMessage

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

// checkAssumed takes the values that are assumed for some keys.
func (k keys) checkAssumed(kind string, assumed map[string][]string) error {
	for _, key := range slices.Sorted(maps.Keys(assumed)) {
		var values []json.RawMessage
		if k.has(key) && json.Unmarshal(k[key], &values) != nil {
			values = append(values, k[key])
		}
		for _, value := range values {
			if !slices.Contains(assumed[key], string(value)) {
				return fmt.Errorf("the config's %s has %.40q, which is not supported in %s models; exoc runs those with %s",
					key, strings.Trim(string(value), `"`), kind, assumed[key][0])
			}
		}
	}
	return nil
}

func (k keys) has(key string) bool { return k[key] != nil && string(k[key]) != "null" }

// decode fills the fields that have a key, and leaves the others.
func (k keys) decode(into any) error {
	data, err := json.Marshal(k)
	return cmp.Or(err, json.Unmarshal(data, into))
}

// decodeEach fills the variable of each key that is there.
func (k keys) decodeEach(variables map[string]any) error {
	for _, key := range slices.Sorted(maps.Keys(variables)) {
		if k.has(key) {
			if err := json.Unmarshal(k[key], variables[key]); err != nil {
				return fmt.Errorf("%s: %w", key, err)
			}
		}
	}
	return nil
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
	if err, c.Type = cmp.Or(k.decode(&c), c.readRopes(k)), kind; err == nil && f.read != nil {
		err = f.read(&c, k)
	}
	if err != nil {
		return nil, fmt.Errorf("config.json: %w", err)
	}
	return New(c)
}

// readRopes gathers the old keys and the new, for both kinds of layer. The config holds the family's defaults.
func (c *Config) readRopes(k keys) error {
	var given struct {
		Theta       json.RawMessage `json:"rope_theta"`
		WindowTheta float64         `json:"rope_local_base_freq"`
		Partial     float64         `json:"partial_rotary_factor"`
		Turned      float64         `json:"rotary_dim"`
		Scaling     nn.RopeConfig   `json:"rope_scaling"`
		Parameters  struct {
			nn.RopeConfig
			Full   nn.RopeConfig `json:"full_attention"`
			Window nn.RopeConfig `json:"sliding_attention"`
		} `json:"rope_parameters"`
	}
	err, theta := k.decode(&given), 0.0
	if err == nil && k.has("rope_theta") && json.Unmarshal(given.Theta, &c.Thetas) != nil {
		err = json.Unmarshal(given.Theta, &theta)
	}
	given.Partial = cmp.Or(given.Partial, given.Turned/float64(cmp.Or(c.HeadSize, 1)))
	settle := func(rope *nn.RopeConfig, theta float64, candidates ...nn.RopeConfig) {
		theta, partial := cmp.Or(theta, rope.Theta), given.Partial
		if rope.Kind() != "proportional" {
			partial = cmp.Or(partial, rope.Partial)
		}
		rope.Theta = 0
		for _, next := range candidates { // the old key wins, unless it is empty
			if !reflect.ValueOf(next).IsZero() {
				*rope = next
			}
		}
		rope.Theta, rope.Partial = cmp.Or(rope.Theta, theta), cmp.Or(given.Partial, rope.Partial, partial)
	}
	if c.WindowRope.Theta == c.Rope.Theta { // a family with one base for all its layers
		given.WindowTheta = theta
	}
	settle(&c.Rope, theta, given.Parameters.RopeConfig, given.Parameters.Full, given.Scaling)
	if c.WindowRope.Theta != 0 {
		settle(&c.WindowRope, given.WindowTheta, given.Parameters.Window)
	}
	return err
}

// listOf returns a list for a config. One for too many layers is cut short, and the config is then refused.
func listOf[T any](layers int, of func(layer int) T) []T {
	list := make([]T, min(max(layers, 0), maxLayers))
	for i := range list {
		list[i] = of(i)
	}
	return list
}

// respell returns a list of layer types in today's words. It keeps what it does not know, for the check to name.
func respell[T comparable](list []T, words map[T]string) (kinds []string) {
	for _, word := range list {
		kinds = append(kinds, cmp.Or(words[word], fmt.Sprint(word)))
	}
	return kinds
}

// numberList is an array of numbers, or a text of them with commas between.
type numberList []int

func (l *numberList) UnmarshalJSON(data []byte) error {
	if text, quoted := strings.CutPrefix(string(data), `"`); quoted {
		data = []byte("[" + strings.TrimRight(text, `", `) + "]")
	}
	if json.Unmarshal(data, (*[]int)(l)) != nil {
		return errors.New("moe_layers_enum is not a list of layers' numbers")
	}
	return nil
}

// letterList is an array of texts, or a text with a letter for each.
type letterList []string

func (l *letterList) UnmarshalJSON(data []byte) error {
	var letters string
	if json.Unmarshal(data, &letters) != nil || letters == "" {
		return json.Unmarshal(data, (*[]string)(l))
	}
	*l = strings.Split(letters, "")
	return nil
}
