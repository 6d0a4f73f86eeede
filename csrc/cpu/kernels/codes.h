// Reads the codes of a packed block. The layout is in matrix.h.
#pragma once

// What a tile is compiled for.
typedef struct {
    int bits, table;
    bool halves; // a group makes two integer sums
    bool offsets;
    bool folded;   // the scales are as fold_scales wrote them
    bool unpacked; // the codes are as unpack_codes wrote them
} Codes;

// Sums span half a group where scales do, and with 6 bits, since a whole one would overflow 16-bit accumulators.
INLINE Codes codes_of(const Format *f) {
    return (Codes){f->bits, f->table, .halves = f->bits == 6 || f->group < GROUP, .offsets = f->offsets};
}

// NVFP4 passes for 6 bits, whose sums over half a group start at no cost.
INLINE int width_of(Codes c) { return c.table && c.halves ? 6 : operand_bits(c.bits, c.table); }
INLINE int sum_inputs(Codes c) { return c.halves ? GROUP / 2 : GROUP; }

// Q2_K alone has an offset for each half of a group.
INLINE bool has_nibbles(Codes c) { return c.halves && c.bits == 2; }

// Where dot cannot take whole bytes, 8-bit operands widen to two planes of words: inputs 0 and 2 of a quad, then 1
// and 3.
INLINE bool takes_words(int bits) { return bits == 8 && (int)BYTE_CODES == WORDS; }
INLINE int planes_of(Codes c) { return takes_words(width_of(c)) ? 2 : 1; }

// The kernels sum operand - zero point, which keeps the sums small. Four bits are small enough as they are,
// so there an offset does all the work.
INLINE int zero_point(Codes c) { return c.bits <= 4 && c.offsets ? 0 : 1 << (width_of(c) - 1); }

// Some bits of each byte of a strip: those of `mask`, after a shift down, or up if it is negative.
INLINE vu strip_bits(const uint8_t *lane, size_t stream_bytes, int strip, int shift, uint32_t mask) {
    const vu bytes = (vu)load(lane + strip * stream_bytes);
    return (shift >= 0 ? bytes >> shift : bytes << -shift) & 0x01010101u * mask;
}

// The unsigned codes of one quad for LANES outputs, a byte each. `lane` is in the group's first strip.
INLINE vu read_codes(int bits, const uint8_t *lane, size_t stream_bytes, int quad) {
    if (bits == 8) return (vu)load(lane + quad * stream_bytes);
    if (bits == 2) return strip_bits(lane, stream_bytes, quad / 4, quad % 4 * 2, 3);
    if (bits == 3 && quad < 6) return strip_bits(lane, stream_bytes, quad / 2, quad % 2 * 3, 7);
    if (bits == 3)
        return strip_bits(lane, stream_bytes, quad - 6, 6, 3) | strip_bits(lane, stream_bytes, 2, quad - 2, 4);
    const vu low = strip_bits(lane, stream_bytes, quad / 2, quad % 2 * 4, 15);
    const int bit = quad * (bits - 4);
    return bits == 4 ? low : low | strip_bits(lane, stream_bytes, 4 + bit / 8, bit % 8 - 4, (1u << bits) - 16);
}

// The same as operands, with the bits of `flip` flipped. A table's values are stored above their zero point, so that
// they take the arithmetic of plain codes. E2M1's are doubled to be whole, and their scales are halved.
INLINE vu read_operands(Codes c, const uint8_t *lane, size_t stream_bytes, int quad, uint8_t flip) {
    const Table doubled = (Table){0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12} + (uint8_t)zero_point(c);
    const Table steps = {1, 24, 45, 63, 79, 93, 106, 118, 129, 141, 153, 166, 181, 197, 217, 241};
    const vu codes = read_codes(c.bits, lane, stream_bytes, quad);
    return c.table ? look_up((c.table == TABLE_E2M1 ? doubled : steps) ^ flip, codes) : codes ^ 0x01010101u * flip;
}

#ifndef low_times_128
#define low_times_128(words) ((vu16)((vi16)((words) << 8) >> 1))
#endif

// Turns E4M3 floats [PANEL][2] into halves [2][PANEL], which are 2^8 times too small.
INLINE void decode_f8_pairs(uint16_t *to, const uint8_t *pairs) {
    UNROLLED (v, PANEL_VECTORS / 2) {
        const vu16 both = (vu16)load(pairs + v * sizeof both);
        store(to + 2 * v * LANES, (vf)(low_times_128(both) & 0xbf80));
        store(to + PANEL + 2 * v * LANES, (vf)((vu16)((vi16)both >> 1) & 0xbf80));
    }
}

// Whether a tile's operands have lost their zero point.
INLINE bool is_centred(Codes c) { return width_of(c) == 8 && (int)BYTE_CODES != UNSIGNED; }

// One plane of the operands, as dot takes them.
INLINE vu read_plane(const Codes c, const uint8_t *lane, size_t stream_bytes, const int quad, const int plane) {
    if (planes_of(c) == 1) return read_operands(c, lane, stream_bytes, quad, is_centred(c) ? 0x80 : 0);
    const vu16 pairs = (vu16)read_operands(c, lane, stream_bytes, quad, 0);
    return (vu)((plane ? pairs >> 8 : pairs & 0xff) - 128);
}

// What unpacking makes of codes. Narrow ones and tables pass for plain, wider codes, and so share their tiles.
INLINE Codes unpacked(Codes c) {
    const int bits = has_nibbles(c) ? 2 : c.halves ? 6 : MAX(width_of(c), 4);
    return (Codes){bits, NO_TABLE, c.halves, c.offsets, c.folded, .unpacked = true};
}

// Writes the planes of a block as [group][quad][plane][STRIP], around a new zero point, for many tiles to read.
INLINE void unpack_codes(const Codes c, uint8_t *restrict to, const uint8_t *restrict codes, size_t stream_bytes,
                         int groups, int zero) {
    const int planes = planes_of(c);
    const uint32_t raise = 0x01010101u * (zero - zero_point(c));
    for (int g = 0; g < groups; g++, codes += STRIP, to += QUADS * planes * STRIP)
        for (size_t lane = 0; lane < STRIP; lane += sizeof(vu))
            UNROLLED (q, QUADS)
                UNROLLED (p, planes)
                    store(to + (q * planes + p) * STRIP + lane,
                          (vf)(read_plane(c, codes + lane, stream_bytes, q, p) + raise));
}
