package weights

import (
	"fmt"
	"slices"
	"sort"

	"exoc/engine/op"
)

// StackRows returns parts of one width, one below the other, as one weight. There is at least one.
func StackRows(parts ...op.Weight) (op.Weight, error) { return stack(parts, false) }

// StackColumns returns parts of one height side by side. Any scales of their rows must be the same.
func StackColumns(parts ...op.Weight) (op.Weight, error) { return stack(parts, true) }

// stacked is a matrix whose rows, or with `across` whose columns, come from several others.
type stacked struct {
	parts  []op.Weight
	ends   []int
	across bool
}

func (s *stacked) along(w *op.Weight) *op.Range {
	if s.across {
		return &w.Columns
	}
	return &w.Rows
}

func stack(parts []op.Weight, across bool) (op.Weight, error) {
	s, end := &stacked{across: across}, 0
	for _, part := range parts {
		if a, b := parts[0].Matrix.Format(), part.Matrix.Format(); a != b {
			return parts[0], fmt.Errorf("matrices that run as one are stored as %v and as %v; quantize them alike", a.Name(), b.Name())
		}
		end += s.along(&part).Len()
		if last := len(s.parts) - 1; last >= 0 && s.parts[last].Matrix == part.Matrix && s.along(&s.parts[last]).End == s.along(&part).Start {
			s.along(&s.parts[last]).End, s.ends[last] = s.along(&part).End, end
		} else {
			s.parts, s.ends = append(s.parts, part), append(s.ends, end)
		}
	}
	if len(s.parts) == 1 {
		return s.parts[0], nil
	}
	return op.Whole(s), nil
}

func (s *stacked) Format() op.Format { return s.parts[0].Matrix.Format() }

func (s *stacked) Shape() (rows, columns int) {
	if s.across {
		return s.parts[0].Rows.Len(), s.ends[len(s.ends)-1]
	}
	return s.ends[len(s.ends)-1], s.parts[0].Columns.Len()
}

func (s *stacked) Read(dst *op.Slab, row, column int) error {
	wanted := op.Range{Start: row, End: row + dst.Rows}
	if s.across {
		wanted = op.Range{Start: column, End: column + dst.Columns}
	}
	for at := wanted.Start; at < wanted.End && dst.Rows > 0; {
		i := sort.SearchInts(s.ends, at+1)
		part, end := s.parts[i], min(s.ends[i], wanted.End)
		from, piece := s.along(&part).End-(s.ends[i]-at), op.Range{Start: at - wanted.Start, End: end - wanted.Start}
		var err error
		if s.across {
			err = readColumns(dst, piece, part.Matrix, part.Rows.Start+row, from)
		} else {
			err = readRows(dst, piece, part.Matrix, from, part.Columns.Start+column)
		}
		if err != nil {
			return err
		}
		at = end
	}
	return nil
}

// arraysOf returns those that have columns.
func arraysOf(s *op.Slab) [5]*[]byte {
	return [...]*[]byte{&s.Codes, &s.Scales, &s.Offsets, &s.BlockScales, &s.BlockOffsets}
}

// readRows fills some of a slab's rows.
func readRows(dst *op.Slab, rows op.Range, m op.Matrix, row, column int) error {
	some := *dst
	some.Rows = rows.Len()
	arrays := arraysOf(&some)
	for _, array := range append(arrays[:], &some.RowScales) {
		bytes := rows.Times(len(*array) / dst.Rows)
		*array = slices.Clip((*array)[bytes.Start:bytes.End])
	}
	err := m.Read(&some, row, column)
	dst.Scratch = some.Scratch
	return err
}

// readColumns fills some of its columns.
func readColumns(dst *op.Slab, columns op.Range, m op.Matrix, row, column int) error {
	var some op.Slab
	some.Resize(dst.Format, dst.Rows, columns.Len())
	err := m.Read(&some, row, column)
	copy(dst.RowScales, some.RowScales)
	for i, array := range arraysOf(dst) {
		from, stride := *arraysOf(&some)[i], len(*array)/dst.Rows
		for r, each := 0, len(from)/dst.Rows; r < dst.Rows; r++ {
			copy((*array)[r*stride+stride*columns.Start/dst.Columns:], from[r*each:][:each])
		}
	}
	return err
}
