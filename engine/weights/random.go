package weights

import (
	"encoding/binary"
	"hash/fnv"
	"math"
	"slices"

	"exoc/engine/op"
)

// Random is a source of made-up weights in a format, for benchmarks and tests. It has whatever
// is asked for but nothing optional, and the same numbers on every rank.
type Random struct{ Format op.Format }

// Has implements Source.
func (Random) Has(string) bool { return false }

// Vector implements Source. It gives ones.
func (Random) Vector(_ string, length int) ([]float32, error) {
	return slices.Repeat([]float32{1}, length), nil
}

// Matrix implements Source. Weights are sized so that products keep their inputs' size.
func (r Random) Matrix(module string, rows, columns int) (op.Matrix, error) {
	name := fnv.New64a()
	_, _ = name.Write([]byte(module)) // a hash takes all writes
	return randomMatrix{r.Format, rows, columns, name.Sum64()}, nil
}

type randomMatrix struct {
	format        op.Format
	rows, columns int
	seed          uint64
}

func (m randomMatrix) Shape() (rows, columns int) { return m.rows, m.columns }
func (m randomMatrix) Format() op.Format          { return m.format }

func (m randomMatrix) noise(row, column int) uint64 {
	return op.Mix(m.seed + uint64(row)<<32 + uint64(column))
}

func putFloat(float op.Float, data []byte, i int, x float32) {
	switch float {
	case op.F16:
		binary.LittleEndian.PutUint16(data[2*i:], op.ToF16(x))
	case op.BF16:
		binary.LittleEndian.PutUint16(data[2*i:], uint16(math.Float32bits(x)>>16))
	case op.E8M0:
		data[i] = max(byte(math.Float32bits(x)>>23), 100)
	case op.F8: // cut short, and kept among the normal numbers
		bits := math.Float32bits(x)
		data[i] = byte(bits>>24)&0x80 | byte(min(max(int(bits<<1>>21)-(127-7)<<3, 8), 0x7e))
	default:
		binary.LittleEndian.PutUint32(data[4*i:], math.Float32bits(x))
	}
}

func (m randomMatrix) Read(dst *op.Slab, row, column int) error {
	size := float32(1 / math.Sqrt(float64(m.columns)))
	for r := 0; r < dst.Rows && dst.Columns > 0; r++ {
		if m.format.Quantized() {
			m.readCodes(dst, r*dst.Columns, row+r, column, size)
			continue
		}
		for c := range dst.Columns {
			putFloat(m.format.Float, dst.Codes, r*dst.Columns+c, float32(int16(m.noise(row+r, column+c)))*0x1p-14*size)
		}
	}
	return nil
}

// readCodes writes one row, which starts at weight `at` of the slab.
func (m randomMatrix) readCodes(dst *op.Slab, at, row, column int, size float32) {
	f := m.format
	middle := float32(int(1) << (f.Bits - 1))
	if f.Table == op.IQ4 {
		middle = 128
	}
	unit, mask := size/middle/32, (1<<f.Bits-1)*uint64(lowBits)
	if f.RowScale != op.NoRowScale {
		factor := unit * (1 + float32(m.noise(row, 3)%8)/8)
		unit = 1
		if f.RowScale == op.Over {
			factor = 1 / factor
		}
		putFloat(op.F32, dst.RowScales, at/dst.Columns, factor)
	}
	for c := 0; c < dst.Columns; c += 8 {
		codes := m.noise(row, column+c) & mask
		if f.Table == op.E4M3 {
			codes ^= (codes&(0x7f*lowBits) + lowBits) >> 7 & lowBits // a NaN becomes the largest number
		}
		putWord(dst.Codes, at+c, codes)
	}
	for c := 0; c < dst.Columns; c += f.Group {
		noise, group := m.noise(row, column+c+1), (at+c)/f.Group
		scale := int8(noise) >> 1
		offset := int8(noise>>8)>>4 - scale // leaves the weights near a mean of zero
		if f.Nibbles {
			scale = int8(noise) // with an offset above it
		}
		if f.TwoLevel {
			dst.Scales[group] = byte(scale)
			putFloat(f.Float, dst.BlockScales, (at+c)/op.ScaleBlock, unit*(1+float32(m.noise(row, (column+c)/op.ScaleBlock*8+2)%8)/8))
		} else {
			putFloat(f.Float, dst.Scales, group, float32(scale)*unit)
		}
		switch {
		case f.Nibbles:
			putFloat(f.Float, dst.BlockOffsets, (at+c)/op.ScaleBlock, -unit*middle)
		case f.ZeroPoints:
			dst.Offsets[group] = byte(noise>>8)%2 - byte(middle)
		case f.Offsets && f.TwoLevel:
			dst.Offsets[group] = byte(offset)
			putFloat(f.Float, dst.BlockOffsets, (at+c)/op.ScaleBlock, unit*middle)
		case f.Offsets:
			putFloat(f.Float, dst.Offsets, group, float32(offset)*unit*middle)
		}
	}
}
