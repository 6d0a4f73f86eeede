package weights

import (
	"fmt"
	"regexp"
	"strings"

	"exoc/engine/op"
)

// Matrix implements Source.
func (c *Checkpoint) Matrix(module string, rows, columns int) (op.Matrix, error) {
	t, ok := c.transposed[module]
	if !ok {
		return c.storedMatrix(module, rows, columns)
	}
	source, err := c.storedMatrix(t.source, columns, rows*t.of)
	return transposedMatrix{source, t.columnPart, err == nil && scaledInRuns(source, turnedFP8.Group), &c.recent}, err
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
	return c.loneMatrix(t)
}

// loneMatrix decodes a tensor that needs no other: floats, or GGUF's blocks.
func (c *Checkpoint) loneMatrix(t *tensor) (op.Matrix, error) {
	switch blocks := blockTypes[t.kind]; {
	case c.gguf && t.kind == "NVFP4":
		return underTensorScale(nvfp4Blocks{t}, t)
	case c.gguf && blocks != nil:
		return blockMatrix{t, blocks}, nil
	case codebookType.MatchString(t.kind):
		return nil, fmt.Errorf("%s: the tensor %q has the type %s, and IQ1 to IQ3 are not supported; "+
			"use the model's Q2_K, Q3_K or IQ4_XS file, one that mixes in none of those", t.file.Name(), t.name, t.kind)
	}
	float, err := t.float()
	return floatMatrix{t, float}, err
}

// width returns the columns of a matrix, or 0 if there is no such matrix.
func (c *Checkpoint) width(name string) int {
	if t := c.tensors[name]; t != nil && len(t.shape) == 2 {
		return t.shape[1]
	}
	return 0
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
