package weights

import (
	"cmp"
	"fmt"

	"exoc/engine/op"
)

// packedMatrix is how safetensors hold codes: low bits first along each row, across the borders of
// bytes, with the scales and any offsets in tensors of their own.
type packedMatrix struct {
	codes, scales, offsets *tensor
	format                 op.Format
	columns                int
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

// width returns the columns of a matrix, or 0 if there is no such matrix.
func (c *Checkpoint) width(name string) int {
	if t := c.tensors[name]; t != nil && len(t.shape) == 2 {
		return t.shape[1]
	}
	return 0
}

func (m packedMatrix) Shape() (rows, columns int) { return m.codes.shape[0], m.columns }
func (m packedMatrix) Format() op.Format          { return m.format }

func (m packedMatrix) Read(dst *op.Slab, row, column int) error {
	f := m.format
	level := func(t *tensor, to []byte) error {
		return t.readRows(to, row, dst.Rows, m.columns/f.Group*f.Float.Size(), column/f.Group*f.Float.Size())
	}
	err := cmp.Or(m.readCodes(dst, row, column), level(m.scales, dst.Scales))
	switch {
	case err != nil || !f.Offsets:
		return err
	case f.ZeroPoints:
		return m.readZeroPoints(dst, row, column)
	default:
		return level(m.offsets, dst.Offsets)
	}
}

func (m packedMatrix) readCodes(dst *op.Slab, row, column int) error {
	bits := m.format.Bits
	read := func(to []byte) error { return m.codes.readRows(to, row, dst.Rows, m.columns*bits/8, column*bits/8) }
	if bits == 8 {
		return read(dst.Codes)
	}
	size := len(dst.Codes) * bits / 8
	dst.Scratch = op.Sized(dst.Scratch, size+8) // the last word is loaded whole
	if err := read(dst.Scratch[:size]); err != nil {
		return err
	}
	// Eight codes part into fours, twos and ones.
	b := uint(bits) % 8
	fours, twos, ones := uint64(1)<<(4*b)-1, (uint64(1)<<(2*b)-1)*0x100000001, (uint64(1)<<b-1)*0x1000100010001
	for from, to := dst.Scratch, dst.Codes; len(from) >= 8 && len(to) >= 8; from, to = from[b:], to[8:] {
		x := word(from, 0)
		x = x&fours | x>>(4*b)&fours<<32
		x = x&twos | x>>(2*b)&twos<<16
		putWord(to, 0, x&ones|x>>b&ones<<8)
	}
	return nil
}
