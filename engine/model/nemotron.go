package model

import (
	"errors"

	"exoc/engine/nn"
)

// A layer of Nemotron-H is one block: Mamba2, attention with no RoPE, an MLP or experts. No MLP has a gate.
var nemotronH = family{
	defaults: Config{
		KVHeads: 8, HeadSize: 128, Context: 4096, Epsilon: 1e-5, MambaHeads: 128, MambaHeadSize: 64, MambaGroups: 8, StateWidth: 128, ConvolutionTaps: 4,
		Experts: 8, Chosen: 2, ExpertInner: 7688, SharedInner: 7688, Renormalize: true,
	},
	layerTypes: []string{"linear_attention", "full_attention", "mlp", "moe"},
	assumed:    map[string][]string{"mlp_hidden_act": {`"relu2"`}, "mamba_hidden_act": {`"silu"`}},
	mtpLayer:   "full_attention",
	read:       readNemotronH,
	layer: func(c *Config, i int) layer {
		a, e, mlp := c.attention(i), deepSeekExperts(c), c.mlp()
		a.Rope, e.Latent, e.Squared, e.Shared.Squared, mlp.Squared = nn.NoRope, c.ExpertLatent, true, true, true
		if c.MLPTypes != nil { // only RecordMTP lists them, for two layers that count as one
			return layer{mixer: a, mlp: e}
		}
		mamba := nn.Mamba{Groups: c.MambaGroups, Heads: c.MambaHeads, HeadSize: c.MambaHeadSize, StateWidth: c.StateWidth, Taps: c.ConvolutionTaps, Epsilon: c.Epsilon}
		return layer{mixer: map[string]nn.Block{"linear_attention": mamba, "full_attention": a, "mlp": mlp, "moe": e}[c.LayerTypes[i]]}
	},
}

func readNemotronH(c *Config, k keys) error {
	var kinds letterList
	var steps [2]any
	err := k.decodeEach(map[string]any{
		"hybrid_override_pattern": &kinds, "layers_block_type": &kinds, "time_step_limit": &steps, "layer_norm_epsilon": &c.Epsilon,
		"attention_head_dim": &c.HeadSize, "head_dim": &c.HeadSize, "conv_kernel": &c.ConvolutionTaps, "mamba_d_conv": &c.ConvolutionTaps, "mamba_n_groups": &c.MambaGroups,
		"moe_shared_expert_intermediate_size": &c.SharedInner,
	})
	if kinds == nil {
		kinds = c.LayerTypes
	}
	c.LayerTypes = respell(kinds, map[string]string{
		"M": "linear_attention", "mamba": "linear_attention", "*": "full_attention", "attention": "full_attention", "-": "mlp", "E": "moe",
	})
	c.Layers, c.MLPTypes, c.Activation = len(kinds), nil, ""
	low, _ := steps[0].(float64)
	if high, bounded := steps[1].(float64); err == nil && (low != 0 || bounded && high < 1e6) {
		err = errors.New("its time_step_limit is not supported; exoc runs models with none")
	} else if err == nil && kinds == nil {
		err = errors.New("it needs a hybrid_override_pattern")
	}
	return err
}
