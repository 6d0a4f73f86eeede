package weights

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"exoc/engine/op"
)

// mlxSettings lists the affine formats that a model's config names, its default first. Their Float is unset.
type mlxSettings struct{ affine []op.Format }

// parseMLX reads a config's "quantization". Each object in it overrides the whole for one module.
func parseMLX(settings []byte) (*mlxSettings, error) {
	var modules map[string]json.RawMessage
	s := new(mlxSettings)
	if err := json.Unmarshal(settings, &modules); err != nil {
		return nil, fmt.Errorf("config.json: quantization: %w", err)
	}
	if err := s.add(settings); err != nil {
		return nil, err
	}
	for _, module := range slices.Sorted(maps.Keys(modules)) {
		if own := modules[module]; own[0] == '{' {
			if err := s.add(own); err != nil {
				return nil, fmt.Errorf("the module %q: %w", module, err)
			}
		}
	}
	return s, nil
}

func (s *mlxSettings) add(settings []byte) error {
	q := struct {
		Bits  int    `json:"bits"`
		Group int    `json:"group_size"`
		Mode  string `json:"mode"`
	}{4, 64, "affine"}
	if err := json.Unmarshal(settings, &q); err != nil {
		return fmt.Errorf("config.json: quantization: %w", err)
	}
	switch f := (op.Format{Bits: q.Bits, Group: q.Group, Offsets: true}); {
	case q.Mode == "mxfp4" || q.Mode == "mxfp8" || q.Mode == "nvfp4":
		return nil
	case q.Mode != "affine" || q.Bits == 0:
		return fmt.Errorf("MLX weights in %d bits of the mode %q are not supported; use %s", q.Bits, q.Mode, supportedFormats)
	case slices.Contains(s.affine, f):
		return nil
	default:
		s.affine = append(s.affine, f)
		return f.Check()
	}
}

// affineMatrix reads MLX's affine form. Modules have been renamed since the config was written,
// so the tensors' shapes choose among its formats.
func (c *Checkpoint) affineMatrix(module string, rows, columns int) (op.Matrix, error) {
	notAffine := fmt.Errorf("%s: %s is not in MLX's affine form: %w", c.Path, module, ErrDamaged)
	if len(c.mlx.affine) == 0 {
		return nil, notAffine
	}
	f := c.mlx.affine[max(0, slices.IndexFunc(c.mlx.affine, func(f op.Format) bool {
		return c.width(module+".weight") == columns*f.Bits/32 && c.width(module+".scales") == columns/f.Group
	}))]
	m := packedMatrix{format: f, columns: columns}
	var errs [3]error
	m.codes, errs[0] = c.tensor(module+".weight", rows, columns*f.Bits/32)
	m.scales, errs[1] = c.tensor(module+".scales", rows, columns/f.Group)
	m.offsets, errs[2] = c.tensor(module+".biases", rows, columns/f.Group)
	if err := cmp.Or(errs[:]...); err != nil {
		return nil, err
	}
	if m.codes.kind != "U32" || m.scales.kind != m.offsets.kind || columns%f.Group != 0 {
		return nil, notAffine
	}
	var err error
	m.format.Float, err = m.scales.float()
	return m, err
}

// mlxFloats reads MLX's small floats and GPT-OSS's, which differ only in the type that they give the codes.
func (c *Checkpoint) mlxFloats(module string, rows, columns int) (op.Matrix, error) {
	m, kind, wordBits := packedMatrix{format: op.MXFP4, columns: columns}, "U32", 32
	switch t := c.tensors[module+".weight"]; {
	case t != nil && t.kind == "U8":
		kind, wordBits = t.kind, 8
	case c.width(module+".scales") == columns/op.NVFP4.Group:
		m.format = op.NVFP4
	case c.width(module+".weight") == columns/4:
		m.format = op.MXFP8
	}
	var errs [2]error
	m.codes, errs[0] = c.tensor(module+".weight", rows, columns*m.format.Bits/wordBits)
	m.scales, errs[1] = c.tensor(module+".scales", rows, columns/m.format.Group)
	if err := cmp.Or(errs[:]...); err != nil {
		return nil, err
	}
	if m.codes.kind != kind || columns%m.format.Cut() != 0 {
		return nil, fmt.Errorf("%s: %s is not in the form of MXFP4, MXFP8 or NVFP4: %w", c.Path, module, ErrDamaged)
	}
	return underTensorScale(m, m.codes)
}
