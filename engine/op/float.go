package op

import (
	"encoding/binary"
	"math"
	"unsafe"
)

// Float is a way to store a real number.
type Float uint8

// The float types. All are little-endian.
const (
	F32 Float = iota
	F16
	BF16
	// Q8 is only for caches. A key or a value is int8 codes times one f32 scale; see Rotate.
	Q8
	// E8M0 is only for scales: 2 to the power of a byte less 127. A device may read 2^-127 as zero.
	E8M0
	// F8 is only for scales. It is E4M3: a sign, four bits of exponent and three of mantissa, with no infinity.
	F8
)

func (f Float) String() string { return [...]string{"f32", "f16", "bf16", "q8", "e8m0", "f8"}[f] }

// Size returns the bytes that one number takes.
func (f Float) Size() int { return [...]int{4, 2, 2, 1, 1, 1}[f] }

// HeadBytes returns what a cached key or value of some numbers takes.
func (f Float) HeadBytes(numbers int) int {
	if f == Q8 {
		return numbers + F32.Size()
	}
	return numbers * f.Size()
}

// At returns number i of data.
func (f Float) At(data []byte, i int) float32 {
	switch f {
	case F16:
		return FromF16(binary.LittleEndian.Uint16(data[2*i:]))
	case BF16:
		return math.Float32frombits(uint32(binary.LittleEndian.Uint16(data[2*i:])) << 16)
	case E8M0:
		return math.Float32frombits(max(uint32(data[i])<<23, 1<<22))
	case F8:
		return FromF8(data[i])
	default:
		return math.Float32frombits(binary.LittleEndian.Uint32(data[4*i:]))
	}
}

// FromF16 widens an IEEE half.
func FromF16(h uint16) float32 {
	bits := uint32(h&0x8000)<<16 | uint32(h&0x7fff)<<13
	switch h & 0x7c00 {
	case 0x7c00:
		return math.Float32frombits(bits | 0x7f800000)
	case 0: // subnormal: computed from an integer, because subnormal operands are slow
		return math.Float32frombits(bits&0x80000000 | math.Float32bits(float32(h&0x3ff)*0x1p-24))
	default:
		return math.Float32frombits(bits + (127-15)<<23)
	}
}

// f8NaN is no number, with either sign.
const f8NaN = 0x7f

// FromF8 widens an E4M3 float, whose bits make a half that is 2^8 times too small.
func FromF8(b byte) float32 {
	if b&f8NaN == f8NaN {
		return float32(math.NaN())
	}
	return FromF16(uint16(b&0x80)<<8|uint16(b&0x7f)<<7) * 0x1p8
}

// ToF16 rounds to the nearest IEEE half, ties to even.
func ToF16(x float32) uint16 {
	bits := math.Float32bits(x)
	sign, size := uint16(bits>>16)&0x8000, bits&0x7fffffff
	switch {
	case size > 0x7f800000:
		return sign | 0x7e00
	case size >= (127+16)<<23:
		return sign | 0x7c00
	case size < (127-14)<<23: // adding a half leaves the subnormal's bits at the bottom
		return sign | uint16(math.Float32bits(math.Float32frombits(size)+0.5))
	default:
		return sign | uint16((size-(127-15)<<23+0xfff+size>>13&1)>>13)
	}
}

// ToBF16 rounds to the nearest bfloat16, ties to even.
func ToBF16(x float32) uint16 {
	if x != x {
		return 0x7fc0
	}
	bits := math.Float32bits(x)
	return uint16((bits + 0x7fff + bits>>16&1) >> 16)
}

// Bytes returns the memory of a slice whose elements hold no pointers.
func Bytes[T any](s []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(s))), len(s)*int(unsafe.Sizeof(s[0])))
}
