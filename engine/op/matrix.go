package op

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
)

// ScaleBlock is how many inputs share the upper level of a two-level scale.
const ScaleBlock = 256

// Table says what codes stand for, if not for themselves.
type Table uint8

// The tables.
const (
	NoTable Table = iota
	E2M1          // 4-bit floats
	IQ4           // GGUF's uneven steps
	E4M3          // 8-bit floats; see F8
)

// RowScale says what an f32 for each row does to that row's scales. A tensor's scale is repeated for
// each of its rows, so that matrices with different ones can be stacked.
type RowScale uint8

// The uses of a row's scale.
const (
	NoRowScale RowScale = iota
	Times
	Over
)

var (
	minusZero = float32(math.Copysign(0, -1))
	tables    = [...][16]float32{
		E2M1: {0, 0.5, 1, 1.5, 2, 3, 4, 6, minusZero, -0.5, -1, -1.5, -2, -3, -4, -6},
		IQ4:  {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113},
	}
)

// Format is the one form into which every file format is read, without loss.
//
// With Bits 0 the weights are plain floats. Otherwise each is an unsigned code, and each
// Group of inputs shares a scale:
//
//	weight = code*scale + offset        with Offsets
//	weight = Table[code]*scale          with a Table
//	weight = (code - 2^(Bits-1))*scale  with neither
type Format struct {
	Bits    int
	Float   Float // the type of plain weights, or of scales and offsets
	Group   int
	Table   Table
	Offsets bool
	// TwoLevel stores each scale and offset as an int8, times a Float for each ScaleBlock.
	TwoLevel bool
	// Nibbles narrows those int8s to 4 unsigned bits, and puts the offset above the scale in its byte.
	Nibbles bool
	// ZeroPoints stores each offset as an int8, times the group's own scale.
	ZeroPoints bool
	RowScale   RowScale
}

// Formats with kernels of their own, which allow no variation.
var (
	MXFP4 = Format{Bits: 4, Float: E8M0, Group: 32, Table: E2M1}
	IQ4NL = Format{Bits: 4, Float: F16, Group: 32, Table: IQ4}
	IQ4XS = Format{Bits: 4, Float: F16, Group: 32, Table: IQ4, TwoLevel: true}
	Q2K   = Format{Bits: 2, Float: F16, Group: 16, Offsets: true, TwoLevel: true, Nibbles: true}
	Q3K   = Format{Bits: 3, Float: F16, Group: 16, TwoLevel: true}
)

// Formats of floats with scales. Check lists their variations.
var (
	// FP8 repeats the scale of a square block for each of its rows.
	FP8   = Format{Bits: 8, Float: F32, Group: 128, Table: E4M3}
	MXFP8 = Format{Bits: 8, Float: E8M0, Group: 32, Table: E4M3}
	NVFP4 = Format{Bits: 4, Float: F8, Group: 16, Table: E2M1}
)

// Quantized reports whether the weights are codes.
func (f Format) Quantized() bool { return f.Bits != 0 }

// Integral reports whether the codes are small integers, for which a device may quantize its inputs.
func (f Format) Integral() bool { return f.Quantized() && f.Table != E4M3 }

func (f Format) String() string {
	if !f.Quantized() {
		return f.Float.String()
	}
	return fmt.Sprintf("%d bits in groups of %d", f.Bits, f.Group)
}

// Name tells the format from every other.
func (f Format) Name() string {
	if !f.Quantized() {
		return f.Float.String()
	}
	name := fmt.Sprintf("q%d/%d/%v", f.Bits, f.Group, f.Float)
	has := []bool{f.Table == E2M1, f.Table == IQ4, f.Table == E4M3, f.Offsets, f.TwoLevel, f.Nibbles, f.ZeroPoints, f.RowScale == Times, f.RowScale == Over}
	for i, word := range []string{"e2m1", "iq4", "e4m3", "offsets", "two-level", "nibbles", "zero-points", "times-row", "over-row"} {
		if has[i] {
			name += "/" + word
		}
	}
	return name
}

// Check returns an error unless every device can multiply by the format.
func (f Format) Check() error {
	usualGroup, ok := slices.Contains([]int{32, 64, 128}, f.Group), false
	switch bare := (Format{Bits: f.Bits, Float: f.Float, Group: f.Group, Table: f.Table, RowScale: f.RowScale}); {
	case slices.Contains([]Format{MXFP4, IQ4NL, IQ4XS, Q2K, Q3K}, f):
		ok = true
	case f == bare && f.Bits == 8 && f.Table == E4M3:
		ok = usualGroup && (f.Float == F32 && f.RowScale == NoRowScale || f.Float == E8M0 && f.RowScale <= Times)
	case f == bare && f.Bits == 4 && f.Table == E2M1 && f.Float == F8:
		ok = f.Group == NVFP4.Group && f.RowScale <= Over
	case f.Float > BF16:
		return fmt.Errorf("there is no float type %d for weights of %d bits", f.Float, f.Bits)
	case f.Table != NoTable || f.Nibbles || f.RowScale != NoRowScale:
	case f.ZeroPoints:
		ok = f.Bits == 4 && usualGroup && f.Offsets && !f.TwoLevel
	case f.Bits == 2 || f.Bits == 3:
		ok = usualGroup && f.Offsets && !f.TwoLevel
	case f.Bits == 6 && f.Group == 16:
		ok = !f.Offsets
	default:
		ok = !f.Quantized() || usualGroup && slices.Contains([]int{4, 5, 6, 8}, f.Bits)
	}
	if !ok {
		return fmt.Errorf("weights of %v are not supported; use 2, 3, 4, 5, 6 or 8 bits in groups of 32, 64 or 128", f)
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

// OffsetSize returns the bytes that one group's offset adds to those of its scale.
func (f Format) OffsetSize() int {
	switch {
	case !f.Offsets || f.Nibbles:
		return 0
	case f.ZeroPoints:
		return 1
	default:
		return f.ScaleSize()
	}
}

// RowScaleSize returns the bytes of a row's own scale.
func (f Format) RowScaleSize() int {
	if f.RowScale == NoRowScale {
		return 0
	}
	return F32.Size()
}

// LevelBytes returns the sizes, for n weights, of the arrays that a Slab has for groups and blocks.
func (f Format) LevelBytes(n int) (scales, offsets, blockScales, blockOffsets int) {
	if f.Quantized() {
		scales, offsets = n/f.Group*f.ScaleSize(), n/f.Group*f.OffsetSize()
	}
	if f.TwoLevel {
		blockScales = n / ScaleBlock * f.Float.Size()
	}
	if f.Offsets {
		blockOffsets = blockScales
	}
	return scales, offsets, blockScales, blockOffsets
}

// RowBytes returns the size of a row of n weights with no bit to spare.
func (f Format) RowBytes(n int) int {
	if !f.Quantized() {
		return n * f.Float.Size()
	}
	scales, offsets, blockScales, blockOffsets := f.LevelBytes(n)
	return n*f.Bits/8 + scales + offsets + blockScales + blockOffsets + f.RowScaleSize()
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
	// Scales and Offsets have an entry for each group. With Nibbles, Offsets is empty.
	Scales, Offsets []byte
	// BlockScales and BlockOffsets have an entry for each ScaleBlock of a two-level format.
	BlockScales, BlockOffsets []byte
	// RowScales has an f32 for each row of a format with a RowScale, whichever columns the slab holds.
	RowScales []byte
	// Scratch is the Matrix's own, so that reading allocates once.
	Scratch []byte
}

// Resize gives the slab a shape, and reuses its memory.
func (s *Slab) Resize(f Format, rows, columns int) {
	s.Format, s.Rows, s.Columns = f, rows, columns
	codes := rows * columns
	scales, offsets, blockScales, blockOffsets := f.LevelBytes(codes)
	if !f.Quantized() {
		codes *= f.Float.Size()
	}
	s.Codes, s.Scales, s.Offsets = Sized(s.Codes, codes), Sized(s.Scales, scales), Sized(s.Offsets, offsets)
	s.BlockScales, s.BlockOffsets = Sized(s.BlockScales, blockScales), Sized(s.BlockOffsets, blockOffsets)
	s.RowScales = Sized(s.RowScales, rows*f.RowScaleSize())
}

// At returns one weight. It defines what a format means; devices have faster ways.
func (s *Slab) At(row, column int) float32 {
	f, i := s.Format, row*s.Columns+column
	if !f.Quantized() {
		return f.Float.At(s.Codes, i)
	}
	code, group := int(s.Codes[i]), i/f.Group
	level := func(groups, blocks []byte, nibble int) float32 {
		switch {
		case f.Nibbles:
			return f.Float.At(blocks, i/ScaleBlock) * float32(s.Scales[group]>>(4*nibble)&15)
		case f.TwoLevel:
			return f.Float.At(blocks, i/ScaleBlock) * float32(int8(groups[group]))
		default:
			return f.Float.At(groups, group)
		}
	}
	scale := level(s.Scales, s.BlockScales, 0)
	switch f.RowScale {
	case Times:
		scale *= F32.At(s.RowScales, row)
	case Over:
		scale /= F32.At(s.RowScales, row)
	}
	switch {
	case f.Table == E4M3:
		return FromF8(byte(code)) * scale
	case f.Table != NoTable:
		return tables[f.Table][code] * scale
	case f.ZeroPoints:
		return float32(code+int(int8(s.Offsets[group]))) * scale
	case f.Offsets:
		return float32(float32(code)*scale) + float32(level(s.Offsets, s.BlockOffsets, 1))
	default:
		return float32(code-1<<(f.Bits-1)) * scale
	}
}

// ErrNaN is the error for 8-bit floats that are no number, which kernels would take for one.
var ErrNaN = errors.New("the model's 8-bit floats include a NaN, so its files are damaged; fetch or convert them again")

// ReadPacking is ReadPanel for a device that packs weights. It refuses what kernels cannot tell from a number,
// and leaves row scales that all multiply.
func (w Weight) ReadPacking(s *Slab, panel, height int) error {
	if err := w.ReadPanel(s, panel, height); err != nil {
		return err
	}
	hasNaN := func(b []byte) bool { return bytes.IndexByte(b, f8NaN) >= 0 || bytes.IndexByte(b, 0x80|f8NaN) >= 0 }
	if s.Format.Table == E4M3 && hasNaN(s.Codes) || s.Format.Float == F8 && hasNaN(s.Scales) {
		return ErrNaN
	}
	for row := 0; s.Format.RowScale == Over && row < s.Rows; row++ {
		binary.LittleEndian.PutUint32(s.RowScales[4*row:], math.Float32bits(1/F32.At(s.RowScales, row)))
	}
	return nil
}

// Sized returns a slice of n elements with any contents, in s's memory if it is large enough.
func Sized[T any](s []T, n int) []T { return slices.Grow(s[:0], n)[:n] }
