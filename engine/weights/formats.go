package weights

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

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

// codebookType matches the GGUF types in which one code names several weights.
var codebookType = regexp.MustCompile(`^IQ[123]_`)

// storedMatrix decodes the tensors of a module.
func (c *Checkpoint) storedMatrix(module string, rows, columns int) (op.Matrix, error) {
	if m, ok, err := c.convolution(module, rows, columns); ok {
		return m, err
	}
	name := module + ".weight"
	if c.tensors[name+"_packed"] != nil {
		name += "_packed"
	}
	switch codes, scales := c.tensors[name], c.tensors[module+".scales"]; {
	case codes != nil && codes.scaling != nil && (codes.kind == "F8_E4M3" || codes.scaling.groups != nil && codes.kind != "U32"):
		return c.smallFloats(name, rows, columns)
	case name != module+".weight" || codes == nil && c.Has(module+".weight_scale"):
		return c.compressedMatrix(module, rows, columns)
	case scales != nil && scales.kind == "U8":
		return c.mlxFloats(module, rows, columns)
	case scales != nil && c.mlx != nil:
		return c.affineMatrix(module, rows, columns)
	case scales == nil && codes != nil && codes.integers() && c.width(module+".weight") == columns:
		t, err := c.tensor(module+".weight", rows, columns)
		return integerMatrix{t}, err
	case scales == nil && codes != nil && (codes.kind == "I8" || codes.kind == "U8" && !strings.HasSuffix(codes.name, "_blocks")):
		return nil, codes.lacksScales("weight_scale")
	case scales == nil && codes != nil && (codes.kind == "U32" || codes.kind == "U8"):
		_, err := c.find(module + ".scales")
		return nil, err
	}
	t, err := c.tensor(module+".weight", rows, columns)
	if err != nil {
		return nil, err
	}
	if t.kind == "NVFP4" && c.gguf {
		return underTensorScale(nvfp4Blocks{t}, t)
	} else if blocks := blockTypes[t.kind]; blocks != nil && c.gguf {
		return blockMatrix{t, blocks}, nil
	}
	if codebookType.MatchString(t.kind) {
		return nil, fmt.Errorf("%s: the tensor %q has the type %s, and IQ1 to IQ3 are not supported; "+
			"use the model's Q2_K, Q3_K or IQ4_XS file, one that mixes in none of those", t.file.Name(), t.name, t.kind)
	}
	float, err := t.float()
	return floatMatrix{t, float}, err
}

// floatMatrix is a matrix of plain floats.
type floatMatrix struct {
	*tensor
	element op.Float
}

func (m floatMatrix) Format() op.Format { return op.Format{Float: m.element} }

func (m floatMatrix) Read(dst *op.Slab, row, column int) error {
	_, columns := m.Shape()
	return m.readRows(dst.Codes, row, dst.Rows, columns*m.element.Size(), column*m.element.Size())
}
