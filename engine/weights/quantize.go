package weights

import (
	"encoding/binary"
	"math"

	"exoc/engine/op"
)

const quantizeGroup = 32

// roundedFormats are what Rounding's names stand for.
var roundedFormats = map[string]op.Format{"q4": blockTypes["Q4_0"].format, "q8": blockTypes["Q8_0"].format, "mxfp8": op.MXFP8}

// quantized rounds floats as they are read: exactly as GGUF's Q4_0 and Q8_0 do, or as MLX's mxfp8 does.
type quantized struct {
	op.Matrix
	format op.Format
}

func (m quantized) Format() op.Format { return m.format }

func (m quantized) Read(dst *op.Slab, row, column int) error {
	floats := op.Slab{Codes: dst.Scratch}
	floats.Resize(m.Matrix.Format(), dst.Rows, dst.Columns)
	dst.Scratch = floats.Codes
	if err := m.Matrix.Read(&floats, row, column); err != nil {
		return err
	}
	var x [quantizeGroup]float32
	for g := range len(dst.Codes) / quantizeGroup {
		peak := widen(&x, floats.Format.Float, floats.Codes[g*quantizeGroup*floats.Format.Float.Size():])
		switch codes := (*[quantizeGroup]byte)(dst.Codes[g*quantizeGroup:]); {
		case m.format.Table == op.E4M3:
			dst.Scales[g] = roundFloats(codes, &x, peak)
		case m.format.Bits == 8:
			binary.LittleEndian.PutUint16(dst.Scales[2*g:], op.ToF16(round8(codes, &x, peak)))
		default:
			binary.LittleEndian.PutUint16(dst.Scales[2*g:], op.ToF16(round4(codes, &x, peak)))
		}
	}
	return nil
}

// widen reads a group, and returns the first of its numbers that is farthest from zero.
func widen(x *[quantizeGroup]float32, float op.Float, from []byte) float32 {
	if float == op.BF16 { // by far the most common, so it gets a loop with no branch
		from := (*[2 * quantizeGroup]byte)(from)
		for i := range x {
			x[i] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(from[2*i:])) << 16)
		}
	} else {
		for i := range x {
			x[i] = float.At(from, i)
		}
	}
	var best uint64 // a magnitude's bits, then how early it stands
	for i, v := range x {
		best = max(best, uint64(math.Float32bits(v)<<1)<<8|uint64(quantizeGroup-1-i))
	}
	return x[quantizeGroup-1-best%quantizeGroup]
}

func inverse(scale float32) float32 {
	if scale == 0 {
		return 0
	}
	return 1 / scale
}

// round4 gives the peak the code that has no opposite, and returns the scale.
func round4(codes *[quantizeGroup]byte, x *[quantizeGroup]float32, peak float32) float32 {
	scale := peak / -8
	factor := inverse(scale)
	for i, v := range x {
		codes[i] = byte(min(int32(float32(v*factor)+8.5), 15))
	}
	return scale
}

// round8 rounds halves away from zero, and returns the scale.
func round8(codes *[quantizeGroup]byte, x *[quantizeGroup]float32, peak float32) float32 {
	const underHalf = 0x3effffff
	scale := float32(math.Abs(float64(peak))) / 127
	factor := inverse(scale)
	for i, v := range x {
		v = float32(v * factor)
		codes[i] = byte(int32(v+math.Float32frombits(underHalf|math.Float32bits(v)&0x80000000)) + 128)
	}
	return scale
}

// roundFloats rounds to E4M3, ties to even. It returns the least E8M0 scale under which the peak fits.
func roundFloats(codes *[quantizeGroup]byte, x *[quantizeGroup]float32, peak float32) byte {
	const (
		sizeBits    = 0x7fffffff
		largest     = 0x43e00000 // 448, which is 1.75 times 2^8
		leastNormal = (127 - 6) << 23
		nan         = 0x7f
	)
	scale := max((math.Float32bits(peak)&sizeBits+0x1fffff)>>23, 8) - 8
	factor := math.Float32frombits((254 - scale) << 23)
	for i, v := range x {
		bits := math.Float32bits(v * factor)
		size := bits & sizeBits
		code := (size - (127-7)<<23 + 0x7ffff + size>>20&1) >> 20
		if size < leastNormal { // adding 2^14 leaves the subnormal's bits at the bottom
			code = math.Float32bits(math.Float32frombits(size) + 0x1p14)
		} else if size > largest {
			code = nan
		}
		codes[i] = byte(bits>>24)&0x80 | byte(code)
	}
	return byte(scale)
}
