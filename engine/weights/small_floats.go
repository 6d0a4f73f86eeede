package weights

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"math"

	"exoc/engine/op"
)

// scaledMatrix is 8-bit or 4-bit floats under a grid of scales. Without a grid, its scales are ones.
type scaledMatrix struct {
	packedMatrix
	groups grid
}

// smallFloats reads FP8, MXFP8, MXFP4 and NVFP4 as torch holds them: a byte for each code, or for each two.
func (c *Checkpoint) smallFloats(name string, rows, columns int) (op.Matrix, error) {
	t, bits := c.tensors[name], 4
	if t.kind == "F8_E4M3" {
		bits = 8
	}
	if _, err := c.tensor(name, rows, columns*bits/8); err != nil {
		return nil, err
	} else if columns%op.ActivationGroup != 0 {
		return nil, fmt.Errorf("%s: the tensor %q has rows of %d small floats, and only multiples of %d are supported; use the model's bf16 copy",
			t.file.Name(), t.name, columns, op.ActivationGroup)
	}
	s, m := t.scaling, scaledMatrix{packedMatrix: packedMatrix{codes: t, columns: columns}}
	unscaled := op.Format{Bits: 8, Float: op.E8M0, Group: groupWithin(columns, columns), Table: op.E4M3}
	if s.groups == nil && c.Config == nil { // GGUF, or a component that was only cast
		m.format = unscaled
		return underTensorScale(m, t)
	} else if s.groups == nil {
		return nil, t.lacksScales("weight_scale")
	}
	g, err := newGrid(s.groups, t, columns)
	if err != nil {
		return nil, err
	}
	m.groups, m.format = g, unscaled
	switch {
	case bits == 4 && g.height == 1 && g.width == op.NVFP4.Group && (g.float == op.F8 || s.groups.kind == "U8"):
		m.format, m.groups.float = op.NVFP4, op.F8
		if s.whole == nil {
			return nil, t.lacksScales("weight_scale_2 or weight_global_scale")
		}
		return underTensorScale(m, t)
	case s.whole != nil:
		return nil, t.misscaled(s.whole)
	case bits == 4 && g.height == 1 && g.width == op.MXFP4.Group && g.float == op.E8M0:
		m.format = op.MXFP4
	case bits == 4 || g.float == op.F8 || g.width < op.ActivationGroup:
		return nil, t.misscaled(s.groups)
	case g.float == op.E8M0:
		m.format.Group = groupWithin(columns, g.width)
	case g.columns == 1:
		m.groups = grid{}
		return rowScaled{m, g, plainScale}, nil
	default:
		m.format.Float, m.format.Group = op.F32, groupWithin(columns, g.width)
	}
	return m, nil
}

// groupWithin returns the largest group that divides both a row and a block.
func groupWithin(columns, width int) int { return min(columns&-columns, width&-width, op.FP8.Group) }

func (t *tensor) lacksScales(name string) error {
	return fmt.Errorf("%s: the tensor %q has the type %s, but no scales such as %s: %w", t.file.Name(), t.name, t.kind, name, ErrDamaged)
}

func (m scaledMatrix) Read(dst *op.Slab, row, column int) error {
	return cmp.Or(m.readCodes(dst, row, column), m.readScales(dst, row, column))
}

func (m scaledMatrix) readScales(dst *op.Slab, row, column int) error {
	const one, nan = 127, 255 // in E8M0
	g, f := m.groups, m.format
	var err error
	switch {
	case g.scales == nil:
		for i := range dst.Scales {
			dst.Scales[i] = one
		}
	case g.width == f.Group && f.Float != op.F32:
		err = g.read(dst.Scales, row, dst.Rows, column/g.width)
	default:
		err = m.spreadScales(dst, row, column)
	}
	if err == nil && f.Float == op.E8M0 && bytes.IndexByte(dst.Scales, nan) >= 0 {
		return g.damaged()
	}
	return err
}

// spreadScales repeats the scale of a block for each of its groups, and widens those of 16 bits.
func (m scaledMatrix) spreadScales(dst *op.Slab, row, column int) error {
	g, f := m.groups, m.format
	first, groups := column/g.width, dst.Columns/f.Group
	blocks := op.CeilDiv(column+dst.Columns, g.width) - first
	dst.Scratch = op.Sized(dst.Scratch, dst.Rows*blocks*g.float.Size())
	if err := g.read(dst.Scratch, row, dst.Rows, first); err != nil {
		return err
	}
	for i := range dst.Rows * groups {
		block := i/groups*blocks + (column+i%groups*f.Group)/g.width - first
		if f.Float == op.E8M0 {
			dst.Scales[i] = dst.Scratch[block]
		} else if !putFinite(dst.Scales, i, g.float.At(dst.Scratch, block)) {
			return g.damaged()
		}
	}
	return nil
}

// putFinite writes an f32, and reports whether it is finite.
func putFinite(data []byte, i int, x float32) bool {
	binary.LittleEndian.PutUint32(data[4*i:], math.Float32bits(x))
	return x-x == 0
}

// rowScaled adds a scale for each row, or for all, to a matrix.
type rowScaled struct {
	op.Matrix
	rows grid
	use  tensorScale
}

// underTensorScale gives a matrix the scale that its codes have for the whole, if any.
func underTensorScale(m op.Matrix, codes *tensor) (op.Matrix, error) {
	s := codes.scaling
	if s == nil || s.whole == nil {
		return m, nil
	}
	_, columns := m.Shape()
	g, err := newGrid(s.whole, codes, columns)
	scaled := rowScaled{m, g, s.use}
	if err == nil && (g.columns != 1 || g.float.Size() == 1 || scaled.Format().Check() != nil) {
		err = codes.misscaled(s.whole)
	}
	return scaled, err
}

func (m rowScaled) Format() op.Format {
	f := m.Matrix.Format()
	f.RowScale = m.use.how
	return f
}

func (m rowScaled) Read(dst *op.Slab, row, column int) error {
	g := m.rows
	dst.Scratch = op.Sized(dst.Scratch, dst.Rows*g.float.Size())
	if err := g.read(dst.Scratch, row, dst.Rows, 0); err != nil {
		return err
	}
	for r := range dst.Rows {
		if x := g.float.At(dst.Scratch, r) / m.use.unit; !putFinite(dst.RowScales, r, x) || x == 0 && m.use.how == op.Over {
			return g.damaged()
		}
	}
	return m.Matrix.Read(dst, row, column)
}

// scaledInRuns reports whether each run of n rows of a matrix of 8-bit floats has the same scales.
func scaledInRuns(m op.Matrix, n int) bool {
	switch m := m.(type) {
	case scaledMatrix:
		return m.format.Table == op.E4M3 && (m.groups.scales == nil || m.groups.sharedBy(n))
	case rowScaled:
		return scaledInRuns(m.Matrix, n) && m.rows.sharedBy(n)
	}
	return false
}
