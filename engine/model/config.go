package model

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"exoc/engine/nn"
	"exoc/engine/op"
)

// Config has the keys of a config.json that shape the computation. Where families spell one differently, see aliases.
type Config struct {
	Type       string  `json:"model_type"`
	Layers     int     `json:"num_hidden_layers"`
	Hidden     int     `json:"hidden_size"`
	Inner      int     `json:"intermediate_size"`
	Vocabulary int     `json:"vocab_size"`
	Context    int     `json:"max_position_embeddings"`
	Epsilon    float32 `json:"rms_norm_eps"`
	Activation string  `json:"hidden_act"`
	Tied       *bool   `json:"tie_word_embeddings"`
	LogitCap   float32 `json:"final_logit_softcapping"`
	// DraftLayers follow the others in some lists.
	DraftLayers int `json:"num_nextn_predict_layers"`

	// Attention.
	Heads        int           `json:"num_attention_heads"`
	KVHeads      int           `json:"num_key_value_heads"`
	HeadSize     int           `json:"head_dim"`
	PerLayer     map[int]heads `json:"per_layer_config"`
	HeadNorms    bool          `json:"use_qk_norm"`
	ScoreDivisor float64       `json:"query_pre_attn_scalar"`
	FullHeadSize int           `json:"global_head_dim"`
	FullKVHeads  int           `json:"num_global_key_value_heads"`
	KeysAsValues bool          `json:"attention_k_eq_v"`
	WindowHeads  int           `json:"num_sliding_attention_heads"`
	Other        heads         `json:"attention_other_setting"`

	// Which layers see every position. Without LayerTypes, those that end a Period do.
	LayerTypes []string `json:"layer_types"`
	Period     int      `json:"full_attention_interval"`
	Window     *int     `json:"sliding_window"`
	UseWindow  bool     `json:"use_sliding_window"`
	FullLayers int      `json:"max_window_layers"`

	// RoPE, which readRopes gathers from many keys.
	Rope, WindowRope nn.RopeConfig `json:"-"`
	Thetas           []float64     `json:"-"`
	Partials         []float64     `json:"partial_rotary_factors"`

	// Latent attention.
	QueryRank *int `json:"q_lora_rank"`
	Rank      int  `json:"kv_lora_rank"`
	Plain     int  `json:"qk_nope_head_dim"`
	Turned    int  `json:"qk_rope_head_dim"`
	ValueSize int  `json:"v_head_dim"`

	// Indexers.
	IndexHeads      int      `json:"index_n_heads"`
	IndexSize       int      `json:"index_head_dim"`
	Picks           int      `json:"index_topk"`
	IndexNeighbours bool     `json:"indexer_rope_interleave"`
	IndexerTypes    []string `json:"indexer_types"`
	BlockSize       int      `json:"index_block_size"`
	Blocks          int      `json:"index_topk_blocks"`
	RecentBlocks    int      `json:"index_local_blocks"`

	// Compressed attention, and hyper-connections. Ratios has those of the layer types, and only read sets Rounds.
	Ratios       map[string]int `json:"compress_rates"`
	OutputGroups int            `json:"o_groups"`
	OutputRank   int            `json:"o_lora_rank"`
	Rounds       int            `json:"-"`
	MixEpsilon   float32        `json:"hc_eps"`

	// Gemma's inputs for each layer, and its last layers, which have no keys of their own.
	LayerInput      int  `json:"hidden_size_per_layer_input"`
	LayerVocabulary int  `json:"vocab_size_per_layer_input"`
	Borrowers       int  `json:"num_kv_shared_layers"`
	WideBorrowers   bool `json:"use_double_wide_mlp"`

	// Mamba2.
	MambaHeads    int `json:"mamba_num_heads"`
	MambaHeadSize int `json:"mamba_head_dim"`
	MambaGroups   int `json:"n_groups"`
	StateWidth    int `json:"ssm_state_size"`

	// Gated delta nets, whose convolution Mamba2 has too. Only GGUF has the last.
	DeltaKeyHeads   int  `json:"linear_num_key_heads"`
	DeltaValueHeads int  `json:"linear_num_value_heads"`
	DeltaKeySize    int  `json:"linear_key_head_dim"`
	DeltaValueSize  int  `json:"linear_value_head_dim"`
	ConvolutionTaps int  `json:"linear_conv_kernel_dim"`
	CyclicHeads     bool `json:"cyclic_value_heads"`

	// Experts.
	Experts       int       `json:"num_experts"`
	Chosen        int       `json:"num_experts_per_tok"`
	ExpertInner   int       `json:"moe_intermediate_size"`
	ExpertLatent  int       `json:"moe_latent_size"`
	SharedExperts int       `json:"n_shared_experts"`
	SharedInner   int       `json:"shared_expert_intermediate_size"`
	Renormalize   bool      `json:"norm_topk_prob"`
	RoutedScale   float32   `json:"routed_scaling_factor"`
	Groups        int       `json:"n_group"`
	KeptGroups    int       `json:"topk_group"`
	Limit         float32   `json:"swiglu_limit"`
	Slope         float32   `json:"swiglu_alpha"`
	Limits        []float32 `json:"swiglu_limits"`
	SharedLimits  []float32 `json:"swiglu_limits_shared"`

	// Which layers have them.
	MLPTypes    []string   `json:"mlp_layer_types"`
	Sparse      numberList `json:"moe_layers_enum"`
	Dense       []int      `json:"mlp_only_layers"`
	DenseLayers int        `json:"first_k_dense_replace"`
	SparseStep  int        `json:"decoder_sparse_step"`
	HasExperts  bool       `json:"enable_moe_block"`
}

// heads is what some layers have in place of the config's own. Zero means no change.
type heads struct {
	Heads    int `json:"num_attention_heads"`
	KVHeads  int `json:"num_key_value_heads"`
	HeadSize int `json:"head_dim"`
}

// full reports whether a layer sees every position, in a family that has other kinds.
func (c *Config) full(i int) bool {
	if c.LayerTypes != nil {
		return c.LayerTypes[i] == "full_attention"
	}
	return c.Period > 0 && (i+1)%c.Period == 0
}

// sparse reports whether a layer has experts, in a family that has both kinds.
func (c *Config) sparse(i int) bool {
	switch {
	case c.MLPTypes != nil:
		return c.MLPTypes[i] == "sparse"
	case c.Sparse != nil:
		return slices.Contains(c.Sparse, i)
	default:
		return c.Experts > 0 && i >= c.DenseLayers && (i+1)%max(c.SparseStep, 1) == 0 && !slices.Contains(c.Dense, i)
	}
}

// scoreScale returns 0 if the config leaves it to the head's size.
func (c *Config) scoreScale() float32 {
	if c.ScoreDivisor == 0 {
		return 0
	}
	return float32(1 / math.Sqrt(c.ScoreDivisor))
}

const (
	maxContext = 1 << 24 // beyond it a float32 cannot tell positions apart
	maxLayers  = 1 << 10
	maxHeads   = 1 << 10
	maxInner   = 1 << 19
)

func orZero(n *int) int { return *cmp.Or(n, new(0)) }

// check bounds the sizes. Whether they fit together is for the blocks to say.
func (c *Config) check(f family) error {
	type size struct {
		key                string
		value, least, most int
	}
	sizes := []size{
		{"num_hidden_layers", c.Layers, 1, maxLayers}, {"hidden_size", c.Hidden, 1, 1 << 17}, {"intermediate_size", c.Inner, 0, maxInner},
		{"num_attention_heads", c.Heads, 1, maxHeads}, {"num_key_value_heads", c.KVHeads, 1, maxHeads}, {"head_dim", c.HeadSize, 1, op.MaxHeadSize},
		{"vocab_size", c.Vocabulary, 1, 1 << 22}, {"max_position_embeddings", c.Context, 1, maxContext},
		{"original_max_position_embeddings", int(c.Rope.Trained), 1, maxContext}, {"sliding_window", orZero(c.Window), 0, maxContext},
		{"num_sliding_attention_heads", max(c.WindowHeads, c.Other.Heads), 0, maxHeads}, {"q_lora_rank", orZero(c.QueryRank), 0, maxInner},
		{"linear_num_value_heads", c.DeltaValueHeads, 0, maxHeads}, {"moe_intermediate_size", c.ExpertInner, 0, maxInner},
		{"n_shared_experts", c.SharedExperts, 0, 16}, {"shared_expert_intermediate_size", c.SharedInner, 0, maxInner},
		{"n_group", c.Groups, 0, op.MaxExperts}, {"topk_group", c.KeptGroups, 0, op.MaxExperts}, {"moe_latent_size", c.ExpertLatent, 0, maxInner},
		{"o_lora_rank", c.OutputRank, 0, 1 << 14}, {"mamba_num_heads", c.MambaHeads, 0, maxHeads}, {"num_kv_shared_layers", c.Borrowers, 0, c.Layers - 1},
		{"hidden_size_per_layer_input", c.LayerInput, 0, 1 << 12}, {"vocab_size_per_layer_input", c.LayerVocabulary, 0, 1 << 22},
	}
	for _, own := range c.PerLayer {
		sizes = append(sizes, size{"num_attention_heads of a layer", own.Heads, 0, maxHeads})
	}
	for _, s := range sizes {
		if s.value < s.least || s.value > s.most {
			return fmt.Errorf("the config's %s is %d; it must be from %d to %d", s.key, s.value, s.least, s.most)
		}
	}
	for key, length := range map[string]int{
		"rope_theta": len(c.Thetas), "partial_rotary_factors": len(c.Partials), "swiglu_limits": len(c.Limits), "swiglu_limits_shared": len(c.SharedLimits),
	} {
		if length > 0 && length < c.Layers {
			return fmt.Errorf("the config's %s lists %d layers of %d", key, length, c.Layers)
		}
	}
	for key, x := range map[string]float32{
		"swiglu_limit": slices.Min(slices.Concat(c.Limits, c.SharedLimits, []float32{c.Limit})), "routed_scaling_factor": c.RoutedScale,
		"rms_norm_eps": c.Epsilon, "final_logit_softcapping": c.LogitCap, "query_pre_attn_scalar": float32(c.ScoreDivisor), "hc_eps": c.MixEpsilon,
	} {
		if !(x >= 0 && x <= math.MaxFloat32) {
			return fmt.Errorf("the config's %s is %v; it must be finite and not negative", key, x)
		}
	}
	if _, known := activations[c.Activation]; !known {
		return fmt.Errorf("the activation %q is not supported in %s models; exoc has silu and gelu_pytorch_tanh", c.Activation, c.Type)
	}
	return cmp.Or(c.checkList("layer_types", c.LayerTypes, f.layerTypes, "full_attention", "sliding_attention"),
		c.checkList("mlp_layer_types", c.MLPTypes, f.mlpTypes, "dense", "sparse"), c.checkList("indexer_types", c.IndexerTypes, nil, "full", "shared"))
}

// checkList takes the kinds that the family knows, if those are not the usual.
func (c *Config) checkList(key string, kinds, known []string, usual ...string) error {
	if known == nil {
		known = usual
	}
	for _, kind := range kinds {
		if !slices.Contains(known, kind) {
			return fmt.Errorf("the layer type %.40q is not supported in %s models; exoc has %s", kind, c.Type, strings.Join(known, " and "))
		}
	}
	if kinds != nil && (len(kinds) < c.Layers || len(kinds)-c.Layers > max(c.DraftLayers, 0)) {
		return fmt.Errorf("the config has %d %s for %d layers", len(kinds), key, c.Layers)
	}
	return nil
}
