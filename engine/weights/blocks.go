package weights

import (
	"encoding/binary"

	"exoc/engine/op"
)

// blockType is one of GGUF's quantized types.
type blockType struct {
	weights, bytes int
	format         op.Format
	// decode writes block i of a slab. It works on 8 codes at a time, one in each byte of a word.
	decode func(dst *op.Slab, i int, block []byte)
}

var blockTypes = map[string]*blockType{
	"Q4_0": {32, 18, op.Format{Bits: 4, Float: op.F16, Group: 32}, decodeQ40},
	"Q4_1": {32, 20, op.Format{Bits: 4, Float: op.F16, Group: 32, Offsets: true}, decodeQ41},
	"Q5_0": {32, 22, op.Format{Bits: 5, Float: op.F16, Group: 32}, decodeQ50},
	"Q5_1": {32, 24, op.Format{Bits: 5, Float: op.F16, Group: 32, Offsets: true}, decodeQ51},
	"Q8_0": {32, 34, op.Format{Bits: 8, Float: op.F16, Group: 32}, decodeQ80},
	"Q2_K": {256, 84, op.Q2K, decodeQ2K},
	"Q3_K": {256, 110, op.Q3K, decodeQ3K},
	"Q4_K": {256, 144, op.Format{Bits: 4, Float: op.F16, Group: 32, Offsets: true, TwoLevel: true}, decodeQ4K},
	"Q5_K": {256, 176, op.Format{Bits: 5, Float: op.F16, Group: 32, Offsets: true, TwoLevel: true}, decodeQ5K},
	"Q6_K": {256, 210, op.Format{Bits: 6, Float: op.F16, Group: 16, TwoLevel: true}, decodeQ6K},

	"IQ4_NL": {32, 18, op.IQ4NL, decodeQ40},
	"IQ4_XS": {256, 136, op.IQ4XS, decodeIQ4XS},
	"MXFP4":  {32, 17, op.MXFP4, decodeMXFP4},
	"NVFP4":  {64, 36, op.NVFP4, nil}, // see nvfp4Blocks
}

// blockMatrix is a matrix whose rows are runs of blocks.
type blockMatrix struct {
	*tensor
	blocks *blockType
}

func (m blockMatrix) Format() op.Format { return m.blocks.format }

func (m blockMatrix) Read(dst *op.Slab, row, column int) error {
	b := m.blocks
	count := dst.Rows * dst.Columns / b.weights
	dst.Scratch = op.Sized(dst.Scratch, count*b.bytes)
	if err := m.readRows(dst.Scratch, row, dst.Rows, m.shape[1]/b.weights*b.bytes, column/b.weights*b.bytes); err != nil {
		return err
	}
	for i := range count {
		b.decode(dst, i, dst.Scratch[i*b.bytes:])
	}
	return nil
}

const (
	lowBits = 0x0101010101010101
	nibbles = 0x0f * lowBits
)

func word(b []byte, at int) uint64       { return binary.LittleEndian.Uint64(b[at:]) }
func putWord(b []byte, at int, x uint64) { binary.LittleEndian.PutUint64(b[at:], x) }
func putHalf(b []byte, i int, from []byte) {
	binary.LittleEndian.PutUint16(b[2*i:], binary.LittleEndian.Uint16(from))
}

// splitNibbles reads 32 codes from 16 bytes, whose low nibbles come first.
func splitNibbles(codes []byte, a, b uint64) {
	putWord(codes, 24, b>>4&nibbles)
	putWord(codes, 16, a>>4&nibbles)
	putWord(codes, 8, b&nibbles)
	putWord(codes, 0, a&nibbles)
}

func decodeQ40(dst *op.Slab, i int, block []byte) {
	putHalf(dst.Scales, i, block)
	splitNibbles(dst.Codes[32*i:], word(block, 2), word(block, 10))
}

func decodeQ41(dst *op.Slab, i int, block []byte) {
	putHalf(dst.Scales, i, block)
	putHalf(dst.Offsets, i, block[2:])
	splitNibbles(dst.Codes[32*i:], word(block, 4), word(block, 12))
}

// unsignZeros is for 16 floats of 4 bits. GGUF's table has no minus zero.
func unsignZeros(x uint64) uint64 {
	const sizes = 0x77 * lowBits
	return x & (x&sizes + sizes | sizes)
}

func decodeMXFP4(dst *op.Slab, i int, block []byte) {
	dst.Scales[i] = block[0]
	splitNibbles(dst.Codes[32*i:], unsignZeros(word(block, 1)), unsignZeros(word(block, 9)))
}

func decodeIQ4XS(dst *op.Slab, i int, block []byte) {
	putHalf(dst.BlockScales, i, block)
	for j := range 8 {
		dst.Scales[8*i+j] = (block[4+j/2]>>(j%2*4)&15 | block[2+j/4]>>(j%4*2)&3<<4) - 32
		splitNibbles(dst.Codes[256*i+32*j:], word(block, 8+16*j), word(block, 16+16*j))
	}
}

// fiveBits reads 32 codes from 4 bytes of high bits and 16 of nibbles.
func fiveBits(codes, from []byte) {
	for j := range 4 {
		// Byte k keeps bit k of the high bits. Adding 0x7f carries it to the top of that byte.
		high := (uint64(from[j])*lowBits&0x8040201008040201 + 0x7f*lowBits) >> 3 & (0x10 * lowBits)
		putWord(codes, 8*j, word(from, 4+j%2*8)>>(j/2*4)&nibbles|high)
	}
}

func decodeQ50(dst *op.Slab, i int, block []byte) {
	putHalf(dst.Scales, i, block)
	fiveBits(dst.Codes[32*i:], block[2:])
}

func decodeQ51(dst *op.Slab, i int, block []byte) {
	putHalf(dst.Scales, i, block)
	putHalf(dst.Offsets, i, block[2:])
	fiveBits(dst.Codes[32*i:], block[4:])
}

func decodeQ80(dst *op.Slab, i int, block []byte) {
	const signs = 0x80 * lowBits
	codes, block := dst.Codes[32*i:][:32], block[:34]
	putHalf(dst.Scales, i, block)
	putWord(codes, 0, word(block, 2)^signs)
	putWord(codes, 8, word(block, 10)^signs)
	putWord(codes, 16, word(block, 18)^signs)
	putWord(codes, 24, word(block, 26)^signs)
}

// putMinimum writes a block's offset from its minimum, which is subtracted.
func putMinimum(dst *op.Slab, i int, from []byte) {
	putHalf(dst.BlockOffsets, i, from)
	dst.BlockOffsets[2*i+1] ^= 0x80
}

// twoBits reads the low bits of the 8 codes from `at` on, in a block of Q2_K or Q3_K.
func twoBits(from []byte, at uint) uint64 {
	return word(from, int(at/128*32+at%32)) >> (at / 32 % 4 * 2) & (3 * lowBits)
}

func decodeQ2K(dst *op.Slab, i int, block []byte) {
	copy(dst.Scales[16*i:], block[:16])
	putHalf(dst.BlockScales, i, block[80:])
	putMinimum(dst, i, block[82:])
	for at := uint(0); at < 256; at += 8 {
		putWord(dst.Codes[256*i:], int(at), twoBits(block[16:], at))
	}
}

func decodeQ3K(dst *op.Slab, i int, block []byte) {
	putHalf(dst.BlockScales, i, block[108:])
	for j := range 16 {
		dst.Scales[16*i+j] = (block[96+j%8]>>(j/8*4)&15 | block[104+j%4]>>(j/4*2)&3<<4) - 32
	}
	for at := uint(0); at < 256; at += 8 {
		putWord(dst.Codes[256*i:], int(at), twoBits(block[32:], at)|word(block, int(at%32))>>(at/32)&lowBits<<2)
	}
}

// decodeKScales reads the 16 bytes that start Q4_K and Q5_K blocks: two floats, then a 6-bit
// scale and a 6-bit minimum for each of 8 groups.
func decodeKScales(dst *op.Slab, i int, block []byte) {
	putHalf(dst.BlockScales, i, block)
	putMinimum(dst, i, block[2:])
	s, scales, offsets := block[4:16], dst.Scales[8*i:][:8], dst.Offsets[8*i:][:8]
	for j := range 4 {
		scales[j], offsets[j] = s[j]&63, s[j+4]&63
		scales[j+4], offsets[j+4] = s[j+8]&15|s[j]>>6<<4, s[j+8]>>4|s[j+4]>>6<<4
	}
}

func decodeQ4K(dst *op.Slab, i int, block []byte) {
	decodeKScales(dst, i, block)
	for pair := range 4 {
		from, to := block[16+32*pair:][:32], dst.Codes[256*i+64*pair:][:64]
		for at := 0; at <= 24; at += 8 {
			putWord(to, at, word(from, at)&nibbles)
			putWord(to, 32+at, word(from, at)>>4&nibbles)
		}
	}
}

func decodeQ5K(dst *op.Slab, i int, block []byte) {
	decodeKScales(dst, i, block)
	for pair := range uint(4) {
		from, to := block[48+32*pair:][:32], dst.Codes[256*i+64*int(pair):][:64]
		for at := 0; at <= 24; at += 8 {
			low, high := word(from, at), word(block, 16+at)>>(2*pair)
			putWord(to, at, low&nibbles|high&lowBits<<4)
			putWord(to, 32+at, low>>4&nibbles|high>>1&lowBits<<4)
		}
	}
}

func decodeQ6K(dst *op.Slab, i int, block []byte) {
	const pairs = 0x30 * lowBits
	copy(dst.Scales[16*i:], block[192:208])
	putHalf(dst.BlockScales, i, block[208:])
	for half := range 2 {
		low, high, to := block[64*half:][:64], block[128+32*half:][:32], dst.Codes[256*i+128*half:][:128]
		for at := 0; at <= 24; at += 8 {
			a, b, h := word(low, at), word(low, 32+at), word(high, at)
			putWord(to, at, a&nibbles|h<<4&pairs)
			putWord(to, 32+at, b&nibbles|h<<2&pairs)
			putWord(to, 64+at, a>>4&nibbles|h&pairs)
			putWord(to, 96+at, b>>4&nibbles|h>>2&pairs)
		}
	}
}

// nvfp4Blocks is GGUF's NVFP4: four scales, and then their groups of codes. A rank's share may end inside a block.
type nvfp4Blocks struct{ *tensor }

func (nvfp4Blocks) Format() op.Format { return op.NVFP4 }

func (m nvfp4Blocks) Read(dst *op.Slab, row, column int) error {
	b, groups := blockTypes[m.kind], dst.Columns/16
	first := column / b.weights
	blocks := op.CeilDiv(column+dst.Columns, b.weights) - first
	dst.Scratch = op.Sized(dst.Scratch, dst.Rows*blocks*b.bytes)
	if err := m.readRows(dst.Scratch, row, dst.Rows, m.shape[1]/b.weights*b.bytes, first*b.bytes); err != nil {
		return err
	}
	for r := range dst.Rows {
		for g := range groups {
			i, own := r*groups+g, column%b.weights/16+g
			block := dst.Scratch[(r*blocks+own/4)*b.bytes:]
			dst.Scales[i] = block[own%4] & 0x7f
			if block[own%4] == 0x7f { // they have no sign, and a NaN is zero
				dst.Scales[i] = 0
			}
			codes := unsignZeros(word(block, 4+own%4*8))
			putWord(dst.Codes, 16*i, codes&nibbles)
			putWord(dst.Codes, 16*i+8, codes>>4&nibbles)
		}
	}
	return nil
}
