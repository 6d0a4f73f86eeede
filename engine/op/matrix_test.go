package op_test

import (
	"math"
	"testing"

	"exoc/engine/op"
)

// The sizes are those of the file formats' own blocks. Q4_K's twelve bytes of 6-bit scales widen to sixteen.
func TestFormats(t *testing.T) {
	for _, tc := range []struct {
		name       string
		format     op.Format
		cut, bytes int // of 256 weights
	}{
		{"bf16", op.Format{Float: op.BF16}, 1, 512},
		{"Q4_0", op.Format{Bits: 4, Float: op.F16, Group: 32}, 32, 8 * 18},
		{"Q5_0", op.Format{Bits: 5, Float: op.F16, Group: 32}, 32, 8 * 22},
		{"Q8_0", op.Format{Bits: 8, Float: op.F16, Group: 32}, 32, 8 * 34},
		{"Q4_K", op.Format{Bits: 4, Float: op.F16, Group: 32, Offsets: true, TwoLevel: true}, 256, 144 + 4},
		{"Q6_K", op.Format{Bits: 6, Float: op.F16, Group: 16, TwoLevel: true}, 256, 210},
		{"MLX", op.Format{Bits: 4, Float: op.BF16, Group: 64, Offsets: true}, 64, 4 * (32 + 4)},
		{"Q2_K", op.Q2K, 256, 84},
		{"MXFP4", op.MXFP4, 32, 8 * 17},
		{"FP8", op.FP8, 128, 256 + 2*4},
		{"MXFP8", op.MXFP8, 32, 8 * 33},
		{"NVFP4", op.Format{Bits: 4, Float: op.F8, Group: 16, Table: op.E2M1, RowScale: op.Over}, 32, 4*36 + 4},
	} {
		if f := tc.format; f.Check() != nil || f.Cut() != tc.cut || f.RowBytes(256) != tc.bytes {
			t.Errorf("%s: got %v, a cut of %d and %d bytes; want %d and %d", tc.name, f.Check(), f.Cut(), f.RowBytes(256), tc.cut, tc.bytes)
		}
	}
	for _, f := range []op.Format{
		{Bits: 3, Group: 32}, {Bits: -4, Group: 32}, {Bits: 4}, {Bits: 4, Group: 16}, {Bits: 8, Group: 256}, {Bits: 6, Group: 16, Offsets: true},
		{Bits: 4, Float: op.E8M0, Group: 32}, {Bits: 5, Group: 32, Table: op.IQ4}, {Bits: 4, Group: 32, ZeroPoints: true}, {Bits: 4, Group: 32, Nibbles: true},
		{Bits: 4, Group: 32, RowScale: op.Times}, {Bits: 8, Float: op.F8, Group: 32, Table: op.E4M3}, {Bits: 8, Group: 16, Table: op.E4M3},
	} {
		if f.Check() == nil {
			t.Errorf("%#v is allowed", f)
		}
	}
}

func TestSlabAt(t *testing.T) {
	const row, column, index = 1, 300, 512 + 300
	for _, tc := range []struct {
		name              string
		offsets, twoLevel bool
		want              float32
	}{
		{"codes are centred without offsets", false, false, (3 - 8) * 0.5},
		{"and not with them", true, false, 3*0.5 + 7},
		{"lower scales are signed", false, true, (3 - 8) * 0.5 * -2},
		{"offsets have two levels too", true, true, 3*0.5*-2 + 7*3},
	} {
		var s op.Slab
		s.Resize(op.Format{Bits: 4, Group: 64, Offsets: tc.offsets, TwoLevel: tc.twoLevel}, 2, 512)
		s.Codes[index] = 3
		scales, offsets, at := s.Scales, s.Offsets, index/64
		if tc.twoLevel {
			scales, offsets, at, s.Scales[at] = s.BlockScales, s.BlockOffsets, index/op.ScaleBlock, 256-2
		}
		copy(scales[4*at:], op.Bytes([]float32{0.5}))
		if tc.offsets {
			copy(offsets[4*at:], op.Bytes([]float32{7}))
		}
		if tc.offsets && tc.twoLevel {
			s.Offsets[index/64] = 3
		}
		if got := s.At(row, column); got != tc.want {
			t.Errorf("%s: got %v, want %v", tc.name, got, tc.want)
		}
	}
}

// The numbers are those of the OCP's specification of 8-bit floats.
func TestFromF8(t *testing.T) {
	for code, want := range map[byte]float32{0: 0, 1: 0x1p-9, 7: 0x7p-9, 8: 0x1p-6, 0x38: 1, 0x7e: 448, 0x81: -0x1p-9, 0xfe: -448} {
		if got := op.FromF8(code); got != want {
			t.Errorf("%#x is %v, want %v", code, got, want)
		}
	}
	if got := op.FromF8(0xff); !math.IsNaN(float64(got)) {
		t.Errorf("0xff is %v, want a NaN", got)
	}
}
