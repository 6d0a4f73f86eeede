package op

import (
	"fmt"
	"slices"
)

const (
	// ActivationGroup is how many inputs a device may quantize under one scale.
	ActivationGroup = 32
	// ScaleBlock is how many inputs share the upper level of a two-level scale.
	ScaleBlock = 256
)

// Format is the one form into which every file format is read, without loss.
//
// With Bits 0 the weights are plain floats. Otherwise each is an unsigned code, and each
// Group of inputs shares a scale:
//
//	weight = code*scale + offset        with Offsets
//	weight = (code - 2^(Bits-1))*scale  without
type Format struct {
	Bits    int
	Float   Float // the type of plain weights, or of scales and offsets
	Group   int
	Offsets bool
	// TwoLevel stores each scale and offset as an int8, times a Float for each ScaleBlock.
	TwoLevel bool
}

// Quantized reports whether the weights are codes.
func (f Format) Quantized() bool { return f.Bits != 0 }

func (f Format) String() string {
	if !f.Quantized() {
		return f.Float.String()
	}
	return fmt.Sprintf("%d bits in groups of %d", f.Bits, f.Group)
}

// Check returns an error unless every device can multiply by the format.
func (f Format) Check() error {
	if f.Float > BF16 {
		return fmt.Errorf("there is no float type %d", f.Float)
	}
	wide := slices.Contains([]int{4, 5, 6, 8}, f.Bits) && slices.Contains([]int{32, 64, 128}, f.Group)
	narrow := f.Bits == 6 && f.Group == 16 && !f.Offsets
	if f.Quantized() && !wide && !narrow {
		return fmt.Errorf("weights of %v are not supported; use 4, 5, 6 or 8 bits in groups of 32, 64 or 128", f)
	}
	return nil
}

// Cut returns the number of inputs at whose multiples a row may be cut.
func (f Format) Cut() int {
	switch {
	case !f.Quantized():
		return 1
	case f.TwoLevel:
		return ScaleBlock
	default:
		return max(f.Group, ActivationGroup)
	}
}

// ScaleSize returns the bytes of one group's scale.
func (f Format) ScaleSize() int {
	if f.TwoLevel {
		return 1
	}
	return f.Float.Size()
}

// RowBytes returns the size of a row of n weights with no bit to spare.
func (f Format) RowBytes(n int) int {
	if !f.Quantized() {
		return n * f.Float.Size()
	}
	scales := n / f.Group * f.ScaleSize()
	if f.TwoLevel {
		scales += n / ScaleBlock * f.Float.Size()
	}
	if f.Offsets {
		scales *= 2
	}
	return n*f.Bits/8 + scales
}

// Matrix is a source of weights, with one row for each output. It is safe for concurrent use.
type Matrix interface {
	Shape() (rows, columns int)
	Format() Format
	// Read fills every row of dst, starting at the given row and column of the matrix.
	// The column, and dst's width, are multiples of the format's Cut.
	Read(dst *Slab, row, column int) error
}

// Weight is the part of a matrix that one rank holds. Equal weights are loaded once.
type Weight struct {
	Matrix        Matrix
	Rows, Columns Range
}

// Whole returns all of a matrix.
func Whole(m Matrix) Weight {
	rows, columns := m.Shape()
	return Weight{m, Range{0, rows}, Range{0, columns}}
}

// Bytes returns the size of the weight.
func (w Weight) Bytes() int64 {
	return int64(w.Rows.Len()) * int64(w.Matrix.Format().RowBytes(w.Columns.Len()))
}

// Slab holds a few rows of a matrix on their way to a device. Every array is row-major.
type Slab struct {
	Format        Format
	Rows, Columns int
	// Codes has one byte for each code, or the plain floats.
	Codes []byte
	// Scales and Offsets have an entry for each group.
	Scales, Offsets []byte
	// BlockScales and BlockOffsets have an entry for each ScaleBlock of a two-level format.
	BlockScales, BlockOffsets []byte
	// Scratch is the Matrix's own, so that reading allocates once.
	Scratch []byte
}

// Resize gives the slab a shape, and reuses its memory.
func (s *Slab) Resize(f Format, rows, columns int) {
	s.Format, s.Rows, s.Columns = f, rows, columns
	n := rows * columns
	codes, scales, blocks, offsets := n*f.Float.Size(), 0, 0, 0
	if f.Quantized() {
		codes, scales = n, n/f.Group*f.ScaleSize()
	}
	if f.TwoLevel {
		blocks = n / ScaleBlock * f.Float.Size()
	}
	if f.Offsets {
		offsets = 1
	}
	s.Codes, s.Scales, s.BlockScales = Sized(s.Codes, codes), Sized(s.Scales, scales), Sized(s.BlockScales, blocks)
	s.Offsets, s.BlockOffsets = Sized(s.Offsets, offsets*scales), Sized(s.BlockOffsets, offsets*blocks)
}

// At returns one weight. It defines what a format means; devices have faster ways.
func (s *Slab) At(row, column int) float32 {
	f, i := s.Format, row*s.Columns+column
	if !f.Quantized() {
		return f.Float.At(s.Codes, i)
	}
	level := func(groups, blocks []byte) float32 {
		if f.TwoLevel {
			return f.Float.At(blocks, i/ScaleBlock) * float32(int8(groups[i/f.Group]))
		}
		return f.Float.At(groups, i/f.Group)
	}
	code, scale := int(s.Codes[i]), level(s.Scales, s.BlockScales)
	if f.Offsets {
		return float32(float32(code)*scale) + level(s.Offsets, s.BlockOffsets)
	}
	return float32(code-1<<(f.Bits-1)) * scale
}

// Sized returns a slice of n elements with any contents, in s's memory if it is large enough.
func Sized[T any](s []T, n int) []T { return slices.Grow(s[:0], n)[:n] }
