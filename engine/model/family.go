package model

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"exoc/engine/nn"
)

// family is what a model type adds to the shared code.
type family struct {
	// defaults is what transformers assumes for keys that a config.json lacks.
	defaults Config
	layer    func(c *Config, i int) layer
	// record, if set, takes the place of normedBefore.
	record recorder
	// read, if set, takes in the keys that are the family's own. assumed replaces or adds to the package's.
	read    func(c *Config, k keys) error
	assumed map[string][]string
	// layerTypes and mlpTypes, if set, are what those lists may have in place of the usual.
	layerTypes, mlpTypes []string
	scalesEmbedding      bool
	// ties lets a checkpoint with no head use its embedding, unless the config says otherwise.
	ties bool
	// mtpLayer is the layer type of its layer for multi-token prediction, if it publishes one.
	mtpLayer string
	// mtpBare gives that layer hidden states that are not normed, and mtpHead a head of its own.
	mtpBare, mtpHead bool
}

type recorder func(g *nn.Graph, c *Config, l layer, module string, x nn.Tensor) nn.Tensor

func (f family) recorder() recorder {
	if f.record == nil {
		return normedBefore
	}
	return f.record
}

// families has them by model_type.
var families = map[string]family{
	"deepseek_v3":        deepSeekV3,
	"deepseek_v32":       deepSeekV32,
	"deepseek_v4":        deepSeekV4,
	"gemma3_text":        gemma3,
	"gemma4_text":        gemma4,
	"glm4_moe":           glm4MoE,
	"glm4_moe_lite":      glm4MoELite,
	"glm_moe_dsa":        glm5,
	"gpt_oss":            gptOSS,
	"kimi_k2":            deepSeekV3,
	"llama":              llama,
	"minimax_m2":         miniMaxM2,
	"minimax_m3_vl_text": miniMaxM3,
	"ministral3":         ministral3,
	"mistral":            mistral,
	"nemotron_h":         nemotronH,
	"qwen2":              qwen2,
	"qwen3":              qwen3,
	"qwen3_5_moe_text":   qwen35MoE,
	"qwen3_5_text":       qwen35,
	"qwen3_moe":          qwen3MoE,
	"qwen3_next":         qwen3Next,
	"qwen3_vl_moe_text":  qwen3VLMoE,
	"qwen3_vl_text":      qwen3VL,
	"step3p5":            step35,
}

func unknownFamily(name string) error {
	known := strings.Join(slices.Sorted(maps.Keys(families)), ", ")
	return fmt.Errorf("the model family %q is not supported; exoc runs %s", name, strings.ReplaceAll(known, "_text", ""))
}
