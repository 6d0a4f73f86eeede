package weights

import (
	"cmp"

	"exoc/engine/op"
)

// packedMatrix is how safetensors hold codes: low bits first along each row, across the borders of
// bytes, with the scales and any offsets in tensors of their own.
type packedMatrix struct {
	codes, scales, offsets *tensor
	format                 op.Format
	columns                int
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

// readZeroPoints reads nibbles that are packed down the columns, eight rows to a word.
func (m packedMatrix) readZeroPoints(dst *op.Slab, row, column int) error {
	group := m.format.Group
	groups, first, words := dst.Columns/group, row/8, op.CeilDiv(row+dst.Rows, 8)-row/8
	dst.Scratch = op.Sized(dst.Scratch, 4*words*groups)
	if err := m.offsets.readRows(dst.Scratch, first, words, m.columns/group*4, column/group*4); err != nil {
		return err
	}
	for i := range dst.Offsets {
		r := row + i/groups
		dst.Offsets[i] = -(dst.Scratch[4*((r/8-first)*groups+i%groups)+r%8/2] >> (r % 2 * 4) & 15)
	}
	return nil
}
