package conformance

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"sort"
	"strings"
	"testing"

	"exoc/engine/op"
)

// Formats lists every format that op.Format.Check allows.
func Formats() []op.Format {
	all := []op.Format{op.MXFP4, op.IQ4NL, op.IQ4XS, op.Q2K}
	for _, rows := range []op.RowScale{op.NoRowScale, op.Times, op.Over} {
		all = append(all, withRowScale(op.NVFP4, rows))
	}
	for _, f := range []op.Format{op.FP8, op.MXFP8, withRowScale(op.MXFP8, op.Times)} {
		for f.Group = 32; f.Group <= 128; f.Group *= 2 {
			all = append(all, f)
		}
	}
	for _, float := range []op.Float{op.F32, op.F16, op.BF16} {
		all = append(all, op.Format{Float: float})
		for bits := 1; bits <= 8; bits++ {
			for group := 8; group <= op.ScaleBlock; group *= 2 {
				for flags := range 8 {
					f := op.Format{Bits: bits, Float: float, Group: group, Offsets: flags&1 != 0, TwoLevel: flags&2 != 0, ZeroPoints: flags&4 != 0}
					if f.Check() == nil {
						all = append(all, f)
					}
				}
			}
		}
	}
	return all
}

func withRowScale(f op.Format, rows op.RowScale) op.Format {
	f.RowScale = rows
	return f
}

// CheckPackedSizes holds a device's layout of every format, in the shape of a real expert, to 1.009 times its bare size.
func CheckPackedSizes(t *testing.T, packedBytes func(op.Weight) int) {
	for _, f := range Formats() {
		w := op.Whole(&Matrix{op.Slab{Format: f, Rows: 768, Columns: columnsFor(f, 2880)}})
		if got := packedBytes(w); float64(got) > 1.009*float64(w.Bytes()) {
			t.Errorf("%s takes %d bytes for %d", f.Name(), got, w.Bytes())
		}
	}
}

// formatName has no slash, which would start a subtest's name.
func formatName(f op.Format) string { return strings.ReplaceAll(f.Name(), "/", ",") }

// Matrix is an op.Matrix in memory.
type Matrix struct{ op.Slab }

// NewMatrix returns random weights of a size below 1. Codes, and the scales and offsets of both
// levels, take all their values and both signs.
func NewMatrix(noise *rand.Rand, f op.Format, rows, columns int) *Matrix {
	m := new(Matrix)
	m.Resize(f, rows, columns)
	floats := func(data []byte, size float32) {
		for i := range len(data) / f.Float.Size() {
			put(f.Float, data, i, size*(2*noise.Float32()-1))
		}
	}
	integers := func(data []byte, bits int) {
		for i := range data {
			data[i] = byte(noise.IntN(1 << bits))
		}
	}
	level := func(groups, blocks []byte, size float32) {
		if f.TwoLevel {
			integers(groups, 8)
			floats(blocks, size/128)
		} else {
			floats(groups, size)
		}
	}
	if !f.Quantized() {
		floats(m.Codes, 1)
		return m
	}
	integers(m.Codes, f.Bits)
	steps := 1 << f.Bits
	switch f.Table {
	case op.IQ4:
		steps = 128
	case op.E4M3:
		steps = 256
		for i, code := range m.Codes {
			if code&0x7f == 0x7f { // no number
				m.Codes[i]++
			}
		}
	}
	size := 0.5 / float32(steps)
	for row := range len(m.RowScales) / op.F32.Size() {
		factor := size * (1 + noise.Float32()) / 896 // the scales reach 448
		if f.RowScale == op.Over {
			factor = 1 / factor
		}
		put(op.F32, m.RowScales, row, factor)
	}
	if f.RowScale != op.NoRowScale {
		size = 448
	}
	level(m.Scales, m.BlockScales, size)
	if f.ZeroPoints {
		m.Offsets = fill(len(m.Offsets), func(int) byte { return byte(-noise.IntN(steps)) })
	} else {
		level(m.Offsets, m.BlockOffsets, 0.5)
	}
	return m
}

func put(f op.Float, data []byte, i int, x float32) {
	switch f {
	case op.F32:
		binary.LittleEndian.PutUint32(data[4*i:], math.Float32bits(x))
	case op.F16:
		binary.LittleEndian.PutUint16(data[2*i:], op.ToF16(x))
	case op.BF16:
		binary.LittleEndian.PutUint16(data[2*i:], uint16(math.Float32bits(x)>>16))
	case op.E8M0:
		data[i] = byte(math.Float32bits(x) >> 23)
	case op.F8:
		size := sort.Search(0x7f, func(code int) bool { return op.FromF8(byte(code)) >= max(x, -x) })
		data[i] = byte(math.Float32bits(x)>>24)&0x80 | byte(size)
	}
}

// Shape implements op.Matrix.
func (m *Matrix) Shape() (rows, columns int) { return m.Rows, m.Columns }

// Format implements op.Matrix.
func (m *Matrix) Format() op.Format { return m.Slab.Format }

// Read implements op.Matrix, and refuses what that interface does not allow.
func (m *Matrix) Read(dst *op.Slab, row, column int) error {
	cut := m.Format().Cut()
	if dst.Format != m.Format() || row+dst.Rows > m.Rows || column+dst.Columns > m.Columns || column%cut != 0 || dst.Columns%cut != 0 {
		return fmt.Errorf("cannot read %dx%d at %d, %d from %dx%d of %v", dst.Rows, dst.Columns, row, column, m.Rows, m.Columns, m.Format())
	}
	copy(dst.RowScales, m.RowScales[row*dst.Format.RowScaleSize():])
	if dst.Rows*dst.Columns == 0 {
		return nil
	}
	read := func(to, from []byte) {
		stride, width := len(from)/m.Rows, len(to)/dst.Rows
		for i := range dst.Rows {
			copy(rowOf(to, i, width), from[(row+i)*stride+column*stride/m.Columns:])
		}
	}
	read(dst.Codes, m.Codes)
	read(dst.Scales, m.Scales)
	read(dst.Offsets, m.Offsets)
	read(dst.BlockScales, m.BlockScales)
	read(dst.BlockOffsets, m.BlockOffsets)
	return nil
}

// weight returns a part from the middle of a larger matrix, or now and then a whole one.
func (s suite) weight(f op.Format, rows, columns int) op.Weight {
	top, left := pick(s, 0, 0, 3), pick(s, 0, f.Cut())
	m := NewMatrix(s.Rand, f, top+rows+s.IntN(2), left+columns+pick(s, 0, f.Cut()))
	return op.Weight{Matrix: m, Rows: op.Range{Start: top, End: top + rows}, Columns: op.Range{Start: left, End: left + columns}}
}

// withCodes returns a copy of a quantized weight with other codes.
func withCodes(w op.Weight, code func(row, column int) byte) op.Weight {
	m := *w.Matrix.(*Matrix)
	m.Codes = fill(len(m.Codes), func(i int) byte { return code(i/m.Columns-w.Rows.Start, i%m.Columns-w.Columns.Start) })
	w.Matrix = &m
	return w
}

// endCodes returns the codes of the lowest and the highest value.
func endCodes(f op.Format) (bottom, top byte) {
	if f.Table == op.E2M1 {
		return 15, 7
	}
	return 0, topCode(f)
}

func topCode(f op.Format) byte { return byte(1<<f.Bits - 1) }

// columnsFor returns the fewest columns, not under n, that a format can have.
func columnsFor(f op.Format, n int) int { return op.CeilDiv(n, f.Cut()) * f.Cut() }
