package weights

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"exoc/engine/op"
)

// hubQuantization is a config's "quantization_config", with the fields that compressed-tensors, ModelOpt and transformers write.
type hubQuantization struct {
	Method     string         `json:"quant_method"`
	Format     string         `json:"format"`
	Algorithm  string         `json:"quant_algo"`
	Block      []int          `json:"weight_block_size"`
	Transforms map[string]any `json:"transform_config"`
	Groups     map[string]struct {
		Format  string `json:"format"`
		Inputs  any    `json:"input_activations"`
		Weights struct {
			Bits     int    `json:"num_bits"`
			Type     string `json:"type"`
			Group    int    `json:"group_size"`
			Block    []int  `json:"block_structure"`
			ActOrder any    `json:"actorder"`
		} `json:"weights"`
	} `json:"config_groups"`
}

func refuseCompressed(what string) error {
	return fmt.Errorf("compressed-tensors with %s is not supported, only FP8, MXFP8, MXFP4, NVFP4 and packed int4 weights in groups of 32, 64 or 128 (W4A16); "+
		"use such a copy of the model, or its MLX or GGUF form", what)
}

func (q *hubQuantization) checkCompressed() error {
	if len(q.Transforms) > 0 {
		return refuseCompressed("transforms")
	}
	for _, name := range slices.Sorted(maps.Keys(q.Groups)) {
		g := q.Groups[name]
		switch w, format := g.Weights, cmp.Or(g.Format, q.Format); {
		case w.Bits == 0: // the group is for activations alone
		case w.ActOrder == true || w.ActOrder == "group" || w.ActOrder == "dynamic": // "weight" leaves no trace in the file
			return refuseCompressed("act-order")
		case w.Type == "float" && (w.Bits == 4 || w.Bits == 8):
			if err := checkBlock(w.Block); err != nil {
				return err
			}
		case format != "pack-quantized":
			return refuseCompressed(fmt.Sprintf("the format %q", format))
		case w.Bits != 4 || cmp.Or(w.Type, "int") != "int":
			return refuseCompressed(fmt.Sprintf("weights of %d bits and the type %q", w.Bits, w.Type))
		case w.Group <= 0:
			return refuseCompressed("no groups")
		case op.Format{Bits: 4, Group: w.Group}.Check() != nil:
			return refuseCompressed(fmt.Sprint("groups of ", w.Group))
		case g.Inputs != nil:
			return refuseCompressed("quantized activations")
		}
	}
	return nil
}

// compressedMatrix reads compressed-tensors' int4. Its codes and zero points are both stored plus 8.
func (c *Checkpoint) compressedMatrix(module string, rows, columns int) (op.Matrix, error) {
	if t := c.tensors[module+".weight_packed"]; t != nil && t.kind == "U8" {
		return nil, t.lacksScales("weight_scale")
	} else if c.Has(module + ".weight_g_idx") {
		return nil, fmt.Errorf("%s: %w", c.Path, refuseCompressed("act-order"))
	}
	groups, zeros := max(c.width(module+".weight_scale"), 1), c.Has(module+".weight_zero_point")
	m := packedMatrix{format: op.Format{Bits: 4, Group: columns / groups, Offsets: zeros, ZeroPoints: zeros}, columns: columns}
	var errs [4]error
	m.codes, errs[0] = c.tensor(module+".weight_packed", rows, columns/8)
	m.scales, errs[1] = c.tensor(module+".weight_scale", rows, groups)
	if zeros {
		m.offsets, errs[2] = c.tensor(module+".weight_zero_point", op.CeilDiv(rows, 8), groups)
	}
	if c.Has(module + ".weight_shape") { // it says nothing that the other shapes do not
		_, errs[3] = c.tensor(module+".weight_shape", 2)
	}
	if err := cmp.Or(errs[:]...); err != nil {
		return nil, err
	}
	if m.codes.kind != "I32" || zeros && m.offsets.kind != "I32" || columns%groups != 0 || m.format.Check() != nil {
		return nil, fmt.Errorf("%s: %s is not in the form of compressed-tensors' int4: %w", c.Path, module, ErrDamaged)
	}
	var err error
	m.format.Float, err = m.scales.float()
	return m, err
}
