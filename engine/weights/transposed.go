package weights

import (
	"encoding/binary"
	"math"
	"strings"

	"exoc/engine/op"
)

// transposition makes a module's rows of some columns of another module.
type transposition struct {
	source string
	columnPart
}

// columnPart is one of some equal parts of the columns, which alternate or else follow each other.
type columnPart struct {
	part, of  int
	alternate bool
}

// transposedModules are what layouts call the modules that have a row for each input, with those made of them.
var transposedModules = []struct {
	from, to string
	columnPart
}{
	{".embed_q_transposed.", ".embed_q.", columnPart{0, 1, false}},
	{".down_transposed.", ".down_proj.", columnPart{0, 1, false}},
	{".gate_up_transposed.", ".gate_proj.", columnPart{0, 2, true}},
	{".gate_up_transposed.", ".up_proj.", columnPart{1, 2, true}},
	{".gate_then_up_transposed.", ".gate_proj.", columnPart{0, 2, false}},
	{".gate_then_up_transposed.", ".up_proj.", columnPart{1, 2, false}},
}

func (c *Checkpoint) noteTransposed(name string) {
	if !strings.Contains(name, "_transposed.") {
		return
	}
	module := func(name string) string { return name[:strings.LastIndexByte(name, '.')] }
	for _, t := range transposedModules {
		if strings.Contains(name, t.from) {
			c.transposed[module(strings.Replace(name, t.from, t.to, 1))] = transposition{module(name), t.columnPart}
		}
	}
}

// untransposed returns the name of the tensor that another would be made of, if its like in other layers are.
func (c *Checkpoint) untransposed(name string) string {
	for _, t := range transposedModules {
		for _, other := range c.transposed {
			if strings.Contains(name, t.to) && strings.Contains(other.source+".", t.from) && strings.HasSuffix(name, ".weight") {
				return strings.Replace(name, t.to, t.from, 1)
			}
		}
	}
	return name
}

// turnedFP8 has groups so small that they lie within the squares of scales, wherever a head's rows start.
var turnedFP8 = op.Format{Bits: 8, Float: op.F32, Group: op.ActivationGroup, Table: op.E4M3}

// transposedMatrix keeps the type of floats, and FP8 whose scales are for squares.
// Other codes become f32, since their groups run the other way.
type transposedMatrix struct {
	source op.Matrix
	columnPart
	squares bool
	recent  *recentMatrices
}

func (m transposedMatrix) Shape() (rows, columns int) {
	columns, rows = m.source.Shape()
	return rows / m.of, columns
}

func (m transposedMatrix) Format() op.Format {
	if f := m.source.Format(); !f.Quantized() {
		return f
	} else if m.squares {
		return turnedFP8
	}
	return op.Format{Float: op.F32}
}

func (m transposedMatrix) Read(dst *op.Slab, row, column int) error {
	whole, err := m.recent.read(m.source)
	if err != nil {
		return err
	}
	// The rows of a strip stay in the cache, and their misses overlap.
	const strip = 64
	size, first, step := dst.Format.Float.Size(), m.part*whole.Columns/m.of, 1
	if m.alternate {
		first, step = m.part, m.of
	}
	for start := 0; start < dst.Columns; start += strip {
		for r := range dst.Rows {
			at, n, own := r*dst.Columns+start, min(strip, dst.Columns-start), first+(row+r)*step
			if m.squares {
				turnFP8(dst.Codes[at:][:n], dst.Scales[at/turnedFP8.Group*size:], whole, column+start, own)
			} else {
				readColumn(dst.Codes[at*size:][:n*size], whole, column+start, own)
			}
		}
	}
	return nil
}

// turnFP8 is readColumn for codes, and the scales of their groups.
func turnFP8(codes, scales []byte, s *op.Slab, row, column int) {
	for i := range codes {
		at := (row+i)*s.Columns + column
		codes[i] = s.Codes[at]
		if i%turnedFP8.Group == 0 {
			scale := s.Format.Float.At(s.Scales, at/s.Format.Group)
			if s.Format.RowScale == op.Times {
				scale *= op.F32.At(s.RowScales, row+i)
			}
			putFinite(scales, i/turnedFP8.Group, scale)
		}
	}
}

// readColumn fills dst with floats from a slab's column, from a row down.
func readColumn(dst []byte, s *op.Slab, row, column int) {
	switch codes, at, width := s.Codes, row*s.Columns+column, s.Columns; {
	case s.Format.Quantized():
		for i := range len(dst) / 4 {
			binary.LittleEndian.PutUint32(dst[4*i:], math.Float32bits(s.At(row+i, column)))
		}
	case s.Format.Float == op.F32:
		for ; len(dst) >= 4; dst, at = dst[4:], at+width {
			*(*[4]byte)(dst) = [4]byte(codes[4*at:])
		}
	default:
		for ; len(dst) >= 2; dst, at = dst[2:], at+width {
			*(*[2]byte)(dst) = [2]byte(codes[2*at:])
		}
	}
}
