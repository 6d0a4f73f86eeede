package weights

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"exoc/engine/op"
)

// sizes are what it takes to cut the tensors that hold several modules, under their keys in a config.json.
type sizes struct {
	Heads int `json:"num_attention_heads"`
	// Latent and compressed attention.
	QueryRank int `json:"q_lora_rank"`
	HeadSize  int `json:"head_dim"`
	KeySize   int `json:"qk_nope_head_dim"`
	ValueSize int `json:"v_head_dim"`
	// Gated delta nets.
	LinearKeyHeads   int `json:"linear_num_key_heads"`
	LinearValueHeads int `json:"linear_num_value_heads"`
	LinearKeySize    int `json:"linear_key_head_dim"`
	LinearValueSize  int `json:"linear_value_head_dim"`
}

// deltaParts returns the rows of q, k, v and z for each key head.
func (s sizes) deltaParts() []int {
	values := s.LinearValueHeads / max(s.LinearKeyHeads, 1) * s.LinearValueSize
	return []int{s.LinearKeySize, s.LinearKeySize, values, values}
}

// fused cuts stacks and fused modules apart. Both kinds of file end with these rules.
func (s sizes) fused() []rule {
	return []rule{
		{"mlp.switch_mlp.", "mlp.experts.#.", nil},
		{"mlp.experts.#.gate_up_proj.", "mlp.experts.#.gate_proj.", half(0)},
		{"mlp.experts.#.gate_up_proj.", "mlp.experts.#.up_proj.", half(1)},

		{"linear_attn.in_proj_qkvz.", "linear_attn.in_proj_qkv.", parts(s.LinearKeyHeads, s.deltaParts(), 0, 1, 2)},
		{"linear_attn.in_proj_qkvz.", "linear_attn.in_proj_z.", parts(s.LinearKeyHeads, s.deltaParts(), 3)},
		{"linear_attn.in_proj_ba.", "linear_attn.in_proj_b.", parts(s.LinearKeyHeads, []int{1, 1}, 0)},
		{"linear_attn.in_proj_ba.", "linear_attn.in_proj_a.", parts(s.LinearKeyHeads, []int{1, 1}, 1)},

		{"self_attn.embed_q.", "self_attn.embed_q.#.", stackOf(s.Heads)},
		{"self_attn.unembed_out.", "self_attn.unembed_out.#.", stackOf(s.Heads)},
		{"self_attn.kv_b_proj.", "self_attn.kv_b_proj.#.", stackOf(s.Heads)},
		{"self_attn.kv_b_proj.#.", "self_attn.embed_q_transposed.#.", parts(1, []int{s.KeySize, s.ValueSize}, 0)},
		{"self_attn.kv_b_proj.#.", "self_attn.unembed_out.#.", parts(1, []int{s.KeySize, s.ValueSize}, 1)},
	}
}

// hubNames are those that the makers, transformers and MLX give to the parts of a layer.
var hubNames = []rule{
	// MiniMax, whose dense layers have an mlp.
	{"block_sparse_moe.gate.", "mlp.gate.", nil},
	{"block_sparse_moe.experts.", "mlp.experts.", nil},
	{"block_sparse_moe.switch_mlp.", "mlp.switch_mlp.", nil},
	{"block_sparse_moe.shared_experts.", "mlp.shared_experts.", nil},
	{"block_sparse_moe.e_score_correction_bias", "mlp.gate.e_score_correction_bias", nil},
	{"mlp.experts.#.w1.", "mlp.experts.#.gate_proj.", nil},
	{"mlp.experts.#.w2.", "mlp.experts.#.down_proj.", nil},
	{"mlp.experts.#.w3.", "mlp.experts.#.up_proj.", nil},
	{"self_attn.index_q_proj.", "self_attn.indexer.q_proj.", nil},
	{"self_attn.index_k_proj.", "self_attn.indexer.k_proj.", nil},
	{"self_attn.index_q_norm.", "self_attn.indexer.q_norm.", nil},
	{"self_attn.index_k_norm.", "self_attn.indexer.k_norm.", nil},
	// Step, in MLX and as released.
	{"mlp.gate.gate.", "moe.gate.", nil},
	{"mlp.gate.router_bias", "moe.router_bias", nil},
	{"mlp.share_expert.", "share_expert.", nil},
	{"moe.gate.", "mlp.gate.", nil},
	{"moe.router_bias", "mlp.gate.e_score_correction_bias", nil},
	{"moe.", "mlp.switch_mlp.", nil},
	{"share_expert.", "mlp.shared_experts.", nil},
	// Gemma 4.
	{"router.proj.", "mlp.gate.", nil},
	{"router.scale", "mlp.gate.scale", nil},
	{"router.per_expert_scale", "mlp.gate.per_expert_scale", nil},
	{"experts.switch_glu.", "mlp.switch_mlp.", nil},
	{"experts.", "mlp.experts.", nil},
	// Qwen3-Next and later.
	{"mlp.shared_expert.", "mlp.shared_experts.", nil},
	{"linear_attn.A_log", "linear_attn.decay", negatedExp},
	// The MTP layer of Step.
	{"transformer.shared_head.norm.", "shared_head.norm.", nil},
	{"transformer.shared_head.output.", "lm_head.", nil},
	// Any family, as transformers holds it in memory.
	{"mlp.experts.gate_up_proj", "mlp.switch_mlp.gate_up_proj.weight", nil},
	{"mlp.experts.up_proj", "mlp.switch_mlp.up_proj.weight", nil},
	{"mlp.experts.down_proj", "mlp.switch_mlp.down_proj.weight", nil},
}

// GPT-OSS alternates gate and up, and its unquantized experts have a row for each input.
var gptOSSNames = []rule{
	{"mlp.router.", "mlp.gate.", nil},
	{"mlp.experts.gate_proj.", "mlp.experts.#.gate_proj.", nil},
	{"mlp.experts.up_proj.", "mlp.experts.#.up_proj.", nil},
	{"mlp.experts.down_proj.", "mlp.experts.#.down_proj.", nil},

	{"mlp.experts.gate_up_proj", "mlp.experts.#.gate_up_transposed.weight", nil},
	{"mlp.experts.gate_up_proj_blocks", "mlp.experts.#.gate_up_proj.weight", blocksJoined},
	{"mlp.experts.gate_up_proj_scales", "mlp.experts.#.gate_up_proj.scales", nil},
	{"mlp.experts.gate_up_proj_bias", "mlp.experts.#.gate_up_proj.bias", nil},
	{"mlp.experts.down_proj", "mlp.experts.#.down_transposed.weight", nil},
	{"mlp.experts.down_proj_blocks", "mlp.experts.#.down_proj.weight", blocksJoined},
	{"mlp.experts.down_proj_scales", "mlp.experts.#.down_proj.scales", nil},
	{"mlp.experts.down_proj_bias", "mlp.experts.#.down_proj.bias", nil},
	{"mlp.experts.#.gate_up_proj.", "mlp.experts.#.gate_proj.", alternate(0)},
	{"mlp.experts.#.gate_up_proj.", "mlp.experts.#.up_proj.", alternate(1)},
}

// Qwen3-VL's experts have a row for each input too, until transformers or MLX saves them again.
var qwenVLNames = []rule{
	{"mlp.experts.gate_up_proj", "mlp.experts.#.gate_then_up_transposed.weight", nil},
	{"mlp.experts.down_proj", "mlp.experts.#.down_transposed.weight", nil},
}

// Nemotron-H calls whatever a layer holds its mixer.
var nemotronNames = []rule{
	{"norm.", "input_layernorm.", nil},
	{"mixer.q_proj.", "self_attn.q_proj.", nil},
	{"mixer.k_proj.", "self_attn.k_proj.", nil},
	{"mixer.v_proj.", "self_attn.v_proj.", nil},
	{"mixer.o_proj.", "self_attn.o_proj.", nil},
	{"mixer.in_proj.", "mamba.in_proj.", nil},
	{"mixer.conv1d.", "mamba.conv1d.", nil},
	{"mixer.dt_bias", "mamba.dt_bias", nil},
	{"mixer.A_log", "mamba.decay", negatedExp},
	{"mixer.D", "mamba.D", nil},
	{"mixer.norm.", "mamba.norm.", nil},
	{"mixer.out_proj.", "mamba.out_proj.", nil},
	{"mixer.", "mlp.", nil},
	{"mlp.switch_mlp.fc1.", "mlp.switch_mlp.up_proj.", nil},
	{"mlp.switch_mlp.fc2.", "mlp.switch_mlp.down_proj.", nil},
}

// besideText are the modules that a text model can do without.
var besideText = []string{
	"vision_tower", "vision_model", "visual", "vision_embedder", "embed_vision", "audio_tower", "embed_audio",
	"multi_modal_projector", "mm_projector", "vit_large_projector", "patch_merge_mlp", "mtp",
}

// unwrap splits a name after the modules that only hold a model, and returns the first that does not.
func unwrap(name string) (wrappers, module string) {
	for rest := name; ; {
		module, after, more := strings.Cut(rest, ".")
		if !more || module != "model" && module != "language_model" && module != "backbone" {
			return name[:len(name)-len(rest)], module
		}
		rest = after
	}
}

// hubKeys is what a layout needs of a config.json.
type hubKeys struct {
	sizes
	Type       string          `json:"model_type"`
	Hidden     int             `json:"hidden_size"`
	Layers     int             `json:"num_hidden_layers"`
	Blocks     []string        `json:"layers_block_type"`
	NextN      int             `json:"num_nextn_predict_layers"`
	MTP        int             `json:"num_mtp_layers"`
	Experts    int             `json:"num_local_experts"`
	HashLayers int             `json:"num_hash_layers"`
	SharedKV   int             `json:"num_kv_shared_layers"`
	Text       json.RawMessage `json:"text_config"`
}

func readHubKeys(config []byte) *hubKeys {
	k := new(hubKeys)
	_ = json.Unmarshal(config, k) // package model says what is wrong with a config
	_ = json.Unmarshal(slices.Clone(k.Text), k)
	k.Layers = cmp.Or(len(k.Blocks), k.Layers)
	return k
}

func (k *hubKeys) family(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(k.Type, name) })
}

// rowsAreInputs reports whether a tensor is a stack of experts that has a row for each input.
func (k *hubKeys) rowsAreInputs(t *tensor) bool {
	return len(t.shape) == 3 &&
		(strings.HasSuffix(t.name, ".experts.gate_up_proj") && t.shape[2] != k.Hidden || strings.HasSuffix(t.name, ".experts.down_proj") && t.shape[1] != k.Hidden)
}

// inside returns the rules for each layer.
func (k *hubKeys) inside(tensors []*tensor) func(layer int) []rule {
	rules := slices.Concat(hubNames, k.fused())
	switch {
	case k.family("gpt_oss"):
		rules = gptOSSNames
	case k.family("qwen3_vl_moe") && slices.ContainsFunc(tensors, k.rowsAreInputs):
		rules = slices.Concat(qwenVLNames, rules)
	case k.family("nemotron_h"):
		rules = slices.Concat(nemotronNames, rules)
	case k.family("deepseek_v4"):
		rules = slices.Concat(k.v4Names(), rules)
	case k.family("minimax_m3") && k.Experts > 0: // mlx-vlm stacks the shared expert after the others
		rules = append(rules, rule{fmt.Sprint("mlp.experts.", k.Experts, "."), "mlp.shared_experts.", nil})
	}
	return func(layer int) []rule {
		switch {
		case layer < k.HashLayers:
			return slices.Concat(rules, spare("mlp.gate.e_score_correction_bias"))
		case layer >= k.Layers-k.SharedKV && k.SharedKV > 0:
			return slices.Concat(rules, sharedKV)
		}
		return rules
	}
}

// hubLayout returns the layout of a folder of safetensors.
func hubLayout(config []byte, tensors []*tensor) layout {
	keys := readHubKeys(config)
	// MLX adds the one to some families' norms as it converts. It leaves marks on convolutions and experts.
	body, layers, mtp, converted := "model.", "layers", "mtp.", false
	var head []rule
	for _, t := range tensors {
		switch wrappers, module := unwrap(t.name); module {
		case "layers", "blocks": // transformers saves Kimi K2.5 with the second
			body, layers = wrappers, module
			converted = converted || strings.Contains(t.name, ".switch_mlp.") ||
				strings.HasSuffix(t.name, ".conv1d.weight") && len(t.shape) == 3 && t.shape[2] == 1
		case "mtp":
			mtp = wrappers + "mtp."
		case "lm_head":
			head = []rule{{wrappers + "lm_head.", "lm_head.", nil}}
		}
	}
	if head == nil && body == "language_model.model." {
		head = []rule{{"language_model.lm_head.", "lm_head.", nil}}
	}
	l := layout{
		layers: body + layers + ".", outside: head, inside: keys.inside(tensors),
		drafting: op.Range{Start: keys.Layers, End: keys.Layers + cmp.Or(keys.NextN, keys.MTP)},
		needless: func(name string) bool {
			_, module := unwrap(name)
			return slices.Contains(besideText, module) || strings.HasSuffix(name, "rotary_emb.inv_freq")
		},
		offsetNorms: keys.family("gemma3", "minimax_m3") || keys.family("qwen3_next", "qwen3_5", "step3p") && !converted,
	}
	for _, module := range []string{"embed_tokens.", "norm.", "embed_tokens_per_layer.", "per_layer_model_projection.", "per_layer_projection_norm."} {
		l.outside = append(l.outside, rule{body + module, "model." + module, nil})
	}
	switch next := fmt.Sprint(l.layers, keys.Layers, "."); {
	case keys.family("qwen3_next", "qwen3_5"):
		l.moved = qwenMTP(mtp, next)
	case keys.family("nemotron_h"):
		l.moved, l.certain = nemotronMTP(mtp, next), nemotronNames
		l.outside = append(l.outside, rule{body + "embeddings.", "model.embed_tokens.", nil}, rule{body + "norm_f.", "model.norm.", nil})
	case keys.family("deepseek_v4"): // the release has no prefix, though it is not Bare
		l.moved = append([]rule{{l.layers, canonicalLayers, nil}}, v4MTP(mtp, fmt.Sprint(canonicalLayers, keys.Layers, "."))...)
		l.layers, l.outside = canonicalLayers, append(l.outside, v4Ends(body, named(tensors))...)
	}
	return l
}
