package weights

import (
	"encoding/binary"
	"fmt"
	"math"

	"exoc/engine/op"
)

func (t *tensor) integers() bool { return t.kind == "I32" || t.kind == "U32" || t.kind == "I64" }

// integerMatrix is a table of indices, as the f32 that spell them.
type integerMatrix struct{ *tensor }

func (integerMatrix) Format() op.Format { return op.Format{Float: op.F32} }

func (m integerMatrix) Read(dst *op.Slab, row, column int) error {
	const exact = 1 << 24
	size := int(elementSizes[m.kind])
	dst.Scratch = op.Sized(dst.Scratch, dst.Rows*dst.Columns*size)
	if err := m.readRows(dst.Scratch, row, dst.Rows, m.shape[1]*size, column*size); err != nil {
		return err
	}
	for i := range dst.Rows * dst.Columns {
		x := uint64(binary.LittleEndian.Uint32(dst.Scratch[i*size:]))
		if size == 8 {
			x = word(dst.Scratch, i*size)
		}
		if x > exact {
			return fmt.Errorf("%s: the tensor %q has a number that is not from 0 to %d: %w", m.file.Name(), m.name, exact, ErrDamaged)
		}
		binary.LittleEndian.PutUint32(dst.Codes[4*i:], math.Float32bits(float32(x)))
	}
	return nil
}
