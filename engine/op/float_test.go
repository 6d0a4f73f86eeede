package op_test

import (
	"math"
	"testing"

	"exoc/engine/op"
)

const infinityF16, signF16 = 0x7c00, 0x8000

// half is IEEE 754's definition of a positive half. It takes infinity for 2^16, as rounding does.
func half(h uint16) float32 {
	exponent, fraction := int(h>>10), float64(h&0x3ff)
	if exponent == 0 {
		return float32(math.Ldexp(fraction, -24))
	}
	return float32(math.Ldexp(1024+fraction, exponent-25))
}

func TestFromF16(t *testing.T) {
	for h := range uint16(signF16) {
		got, negative, want := op.FromF16(h), op.FromF16(h|signF16), half(h)
		if h == infinityF16 {
			want = float32(math.Inf(1))
		}
		if isNaN := math.IsNaN(float64(got)); isNaN != (h > infinityF16) || !isNaN && got != want {
			t.Fatalf("FromF16(%#x) = %v", h, got)
		}
		if math.Float32bits(negative) != math.Float32bits(got)|1<<31 {
			t.Fatalf("FromF16(%#x) = %v", h|signF16, negative)
		}
	}
}

// Rounding is monotonic, so it is settled by each half and by both sides of each midpoint.
func TestToF16(t *testing.T) {
	check := func(x float32, want uint16) {
		if got, negative := op.ToF16(x), op.ToF16(-x); got != want || negative != want|signF16 {
			t.Fatalf("ToF16(±%v) = %#x and %#x, want %#x", x, got, negative, want)
		}
	}
	for h := range uint16(infinityF16) {
		low, high := half(h), half(h+1)
		middle := (low + high) / 2
		check(low, h)
		check(math.Nextafter32(low, high), h)
		check(math.Nextafter32(middle, low), h)
		check(middle, h+h&1)
		check(math.Nextafter32(middle, high), h+1)
		check(math.Nextafter32(high, low), h+1)
	}
	for _, x := range []float32{65536, 1e5, math.MaxFloat32, float32(math.Inf(1))} {
		check(x, infinityF16)
	}
	for _, nan := range []uint32{0x7f800001, 0x7fc00000, 0xffffffff} {
		if got := op.ToF16(math.Float32frombits(nan)); got&^signF16 <= infinityF16 {
			t.Errorf("the NaN %#x becomes %#x", nan, got)
		}
	}
}

func TestFloatAt(t *testing.T) {
	for f, data := range map[op.Float][]byte{
		op.F32:  {0, 0, 0, 0, 0, 0, 0xc0, 0xbf},
		op.F16:  {0, 0, 0, 0xbe},
		op.BF16: {0, 0, 0xc0, 0xbf},
	} {
		if got := f.At(data, 1); got != -1.5 || len(data) != 2*f.Size() {
			t.Errorf("%v: got %v of %d bytes, want -1.5", f, got, f.Size())
		}
	}
}
