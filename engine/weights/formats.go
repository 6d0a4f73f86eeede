package weights

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"

	"exoc/engine/op"
)

const supportedFormats = "safetensors in f32, f16, bf16, FP8, MXFP8, MXFP4, NVFP4 or compressed-tensors' int4, MLX in any mode, " +
	"or GGUF in F16, BF16, Q4_0 to Q8_0, Q2_K to Q6_K, IQ4_NL, IQ4_XS, MXFP4 or NVFP4"

// Formats returns the formats of the files that people have, by their usual names.
func Formats() map[string]op.Format {
	all := map[string]op.Format{"INT4": {Bits: 4, Float: op.BF16, Group: 32}, "FP8": op.FP8, "MXFP8": op.MXFP8}
	for name, float := range floatTypes {
		all[name] = op.Format{Float: float}
	}
	for name, blocks := range blockTypes {
		all[name] = blocks.format
	}
	for _, bits := range []int{2, 3, 4, 5, 6, 8} {
		all[fmt.Sprint("MLX", bits)] = op.Format{Bits: bits, Float: op.BF16, Group: 64, Offsets: true}
	}
	return all
}

// CheckFormat returns an error if a config.json tells of weights that cannot be read.
func CheckFormat(config []byte) error {
	_, err := parseQuantization(config)
	return err
}

// parseQuantization checks a config.json. It returns settings only for MLX: other tensors speak for themselves.
func parseQuantization(config []byte) (*mlxSettings, error) {
	type others struct {
		Other *hubQuantization `json:"quantization_config"`
	}
	var c struct {
		MLX json.RawMessage `json:"quantization"`
		others
		Text others `json:"text_config"`
	}
	if err := json.Unmarshal(config, &c); err != nil {
		return nil, fmt.Errorf("config.json: %w", err)
	}
	if c.MLX != nil && string(c.MLX) != "null" {
		return parseMLX(c.MLX)
	}
	switch q := cmp.Or(c.Other, c.Text.Other, new(hubQuantization)); {
	case q.Method == "compressed-tensors":
		return nil, q.checkCompressed()
	case !slices.Contains(hubMethods, q.Method):
		return nil, fmt.Errorf("the weight format %q is not supported; use %s", q.Method, supportedFormats)
	case !modelOptAlgorithm.MatchString(q.Algorithm):
		return nil, fmt.Errorf("ModelOpt's format %q is not supported; use %s", q.Algorithm, supportedFormats)
	default:
		return nil, checkBlock(q.Block)
	}
}

var (
	hubMethods        = []string{"", "mxfp4", "mxfp8", "fp8", "fbgemm_fp8", "modelopt", "modelopt_fp4", "modelopt_mxfp8", "modelopt_mixed"}
	modelOptAlgorithm = regexp.MustCompile(`(?i)^(|MIXED_PRECISION|FP8(_\w+)?|MXFP8|(W4A(8|16)_)?(NV|MX)FP4(_FP8)?)$`)
)

// checkBlock refuses blocks of scales that newGrid could take for others.
func checkBlock(block []int) error {
	if len(block) == 0 || len(block) == 2 && slices.Contains(blockSides, block[1]) && (block[0] == 1 || block[0] == block[1]) {
		return nil
	}
	return fmt.Errorf("scales for blocks of %v weights are not supported; use a copy of the model with blocks of 128 by 128", block)
}
