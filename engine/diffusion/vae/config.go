package vae

import (
	"encoding/json"
	"fmt"
	"slices"

	"exoc/engine/op"
	"exoc/engine/weights"
)

// config has the keys of both kinds. Those of the second paragraph only lead to those of the first.
type config struct {
	Widths     []int     `json:"block_out_channels"`
	Blocks     int       `json:"layers_per_block"`
	Latent     int       `json:"latent_channels"`
	Groups     int       `json:"norm_num_groups"`
	Means      []float32 `json:"latents_mean"`
	Deviations []float32 `json:"latents_std"`
	Attends    bool      `json:"mid_block_add_attention"`
	qwen       bool

	Class           string    `json:"_class_name"`
	Activation      string    `json:"act_fn"`
	Scale           float32   `json:"scaling_factor"`
	Shift           float32   `json:"shift_factor"`
	BaseWidth       int       `json:"base_dim"`
	Multiples       []int     `json:"dim_mult"`
	QwenBlocks      int       `json:"num_res_blocks"`
	QwenLatent      int       `json:"z_dim"`
	AttentionScales []float64 `json:"attn_scales"`
}

const (
	fluxClass, qwenClass = "AutoencoderKL", "AutoencoderKLQwenImage"
	maxLevels, maxBlocks = 4, 16 // with more levels, an input's sides would not be whole tokens
)

func released() config {
	return config{
		Class: fluxClass, Widths: []int{128, 256, 512, 512}, Blocks: 2, Latent: 16, Groups: 32, Attends: true, Activation: "silu", Scale: 0.3611, Shift: 0.1159,
		BaseWidth: 96, Multiples: []int{1, 2, 4, 4}, QwenBlocks: 2, QwenLatent: 16,
		Means: []float32{
			-0.7571, -0.7089, -0.9113, 0.1075, -0.1745, 0.9653, -0.1517, 1.5508, 0.4134, -0.0715, 0.5517, -0.3632, -0.1922, -0.9497, 0.2503, -0.2921,
		},
		Deviations: []float32{
			2.8184, 1.4541, 2.3275, 2.6558, 1.2196, 1.7708, 2.6052, 2.0743, 3.2687, 2.1526, 2.8652, 1.5579, 1.6382, 1.1253, 2.8251, 1.9160,
		},
	}
}

func readConfig(source weights.Source, settings []byte) (config, error) {
	c := released()
	if source.Has("decoder.norm_out.gamma") {
		c.Class = qwenClass
	}
	if settings != nil {
		if err := json.Unmarshal(settings, &c); err != nil {
			return c, err
		}
	}
	if c.qwen = c.Class == qwenClass; c.qwen {
		c.Widths, c.Blocks, c.Latent, c.Groups = nil, c.QwenBlocks, c.QwenLatent, 1
		for _, multiple := range c.Multiples {
			c.Widths = append(c.Widths, multiple*c.BaseWidth)
		}
	}
	within := func(n, most int) bool { return n > 0 && n <= most }
	switch {
	case !c.qwen && c.Class != fluxClass || c.Activation != "silu" || len(c.AttentionScales) > 0:
		return c, fmt.Errorf("%s with %s and attention at the scales %v is not supported; use the autoencoder of FLUX.1 or Qwen-Image",
			c.Class, c.Activation, c.AttentionScales)
	case !within(len(c.Widths), maxLevels) || !within(c.Blocks, maxBlocks) || !within(c.Latent, op.MaxHeadSize) || c.Groups < 1 ||
		slices.ContainsFunc(c.Widths, func(width int) bool { return !within(width, op.MaxHeadSize) || width%c.Groups != 0 }):
		return c, fmt.Errorf("widths of %v in %d groups, %d blocks and %d latent channels are not supported; the limits are %d levels, %d blocks and %d channels",
			c.Widths, c.Groups, c.Blocks, c.Latent, maxLevels, maxBlocks, op.MaxHeadSize)
	case !c.qwen:
		c.Means, c.Deviations = slices.Repeat([]float32{c.Shift}, c.Latent), slices.Repeat([]float32{1 / c.Scale}, c.Latent)
	}
	if len(c.Means) != c.Latent || len(c.Deviations) != c.Latent || slices.Min(c.Deviations) <= 0 || c.Scale <= 0 {
		return c, fmt.Errorf("each of its %d latent channels needs a mean and a positive scale", c.Latent)
	}
	return c, nil
}
