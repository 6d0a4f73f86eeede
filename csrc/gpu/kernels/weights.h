// Reads packed weights, of any format, as floats. ../pack.c writes them.
//
// A matrix is cut into panels of PANEL outputs. In a panel everything lies in rows of PANEL, one for each
// output, so a thread reads four outputs with one load and neighbouring threads read neighbouring bytes:
//
//     codes [32 inputs][word][PANEL], scales [group][PANEL], block scales [block][PANEL], offsets like scales,
//     and row scales [PANEL]
//
// The words of 32 inputs belong to their two pieces in turn. With 8 bits, or floats, a piece's words are
// simply its numbers. With 4 to 6, word i has quad 2i in the low nibbles of its bytes and quad 2i + 1 in the
// high ones. With 2 or 3, one word has two bits of each quad. A last word has the bits that remain, quad after
// quad from the bottom of each byte, and with 3 or 5 bits both pieces share it.

enum { NO_TABLE, TABLE_E2M1, TABLE_IQ4, TABLE_E4M3 };

// See op.Format. Row scales always multiply.
template <uint bits, uint type, uint group, uint table, bool offsets, bool two_level, bool nibbles, bool zero_points,
          bool row_scales>
struct Format {
    enum : uint {
        BITS = bits,
        TYPE = type,
        GROUP_INPUTS = bits ? group : 1,
        TABLE = table,
        OFFSETS = offsets,
        TWO_LEVEL = two_level,
        NIBBLES = nibbles,
        ZERO_POINTS = zero_points,
        ROW_SCALES = row_scales,
        WORDS = bits               ? bits
                : type == TYPE_F32 ? 32
                                   : 16, // of 32 inputs
        PIECE_WORDS = (WORDS + 1) / 2,
    };
};

// One piece of N outputs, which is 1 or 4.
template <class F, uint N> struct Piece {
    uint words[F::PIECE_WORDS][N];
    float scales[N], offsets[N];
};

template <uint N> INLINE void load_words(thread uint *to, device const uint *at) {
    if (N == 4) {
        const uint4 v = load_weights((device const uint4 *)at);
        to[0] = v.x, to[1 % N] = v.y, to[2 % N] = v.z, to[3 % N] = v.w;
    } else if (N == 2) {
        const uint2 v = *(device const uint2 *)at;
        to[0] = v.x, to[1 % N] = v.y;
    } else {
        to[0] = *at;
    }
}

// A field of a word, less `zero`. Converting an integer is slow, so the field becomes the mantissa of a power of two.
INLINE float field(uint word, uint shift, uint bits, uint zero) {
    const uint drop = shift + bits > 23 ? 16 : 0, place = shift - drop;
    return as_float(masked_or(word >> drop, ((1u << bits) - 1) << place, (127 + 23 - place) << 23)) -
           float((1u << (23 - place)) + zero);
}

INLINE float number_in_halves(uint word, uint i) { return i ? high_half(word) : low_half(word); }

// The E4M3 floats in the odd bytes of a word, as halves that are 2^8 times too small.
INLINE uint f8_halves(uint word) { return masked_or(word >> 1, 0x3f803f80u, word & 0x80008000u); }

// A number of a word. TYPE_LOW and TYPE_HIGH are the nibbles of its bytes.
enum { TYPE_LOW = TYPE_F8 + 1, TYPE_HIGH };
INLINE float number_in(uint type, uint word, uint i) {
    if (type == TYPE_F32) return as_float(word);
    if (type == TYPE_F16) return number_in_halves(word, i);
    if (type == TYPE_BF16) return as_float(i ? word & 0xffff0000u : word << 16);
    if (type == TYPE_E8M0) return as_float((word >> 8 * i & 0xff) << 23);
    if (type == TYPE_F8) return number_in_halves(f8_halves(i % 2 ? word : word << 8), i / 2) * 256.0f;
    if (type >= TYPE_LOW) return field(word, 8 * i + (type == TYPE_HIGH ? 4 : 0), 4, 0);
    return field(word ^ 0x80808080u, 8 * i, 8, 128);
}

// N numbers of an array, from a multiple of N on.
template <uint TYPE, uint N> INLINE void load_numbers(thread float *to, device const uint *array, uint first) {
    enum : uint { EACH = TYPE == TYPE_F32 ? 1 : TYPE >= TYPE_I8 ? 4 : 2, WORDS = (N + EACH - 1) / EACH };
    uint all[WORDS];
    load_words<WORDS>(all, array + first / EACH);
    if (N < EACH) all[0] >>= first % EACH * (32 / EACH);
    UNROLL
    for (uint i = 0; i < N; i++) to[i] = number_in(TYPE, all[i / EACH], i % EACH);
}

// Multiplies N numbers by those of an array.
template <uint TYPE, uint N> INLINE void times_numbers(thread float *to, device const uint *array, uint first) {
    float factors[N];
    load_numbers<TYPE, N>(factors, array, first);
    UNROLL
    for (uint i = 0; i < N; i++) to[i] *= factors[i];
}

template <class F, uint N>
INLINE void load_scales(thread Piece<F, N> &p, constant Matrix &m, device const uint *panel, uint piece, uint output) {
    enum : uint {
        SCALES = F::NIBBLES     ? uint(TYPE_LOW)
                 : F::TWO_LEVEL ? uint(TYPE_I8)
                                : uint(F::TYPE),
        OFFSETS = F::NIBBLES       ? uint(TYPE_HIGH)
                  : F::ZERO_POINTS ? uint(TYPE_I8)
                                   : uint(SCALES),
    };
    const uint group = piece * PIECE / F::GROUP_INPUTS * PANEL + output;
    const uint block = piece * PIECE / SCALE_BLOCK * PANEL + output;
    load_numbers<SCALES, N>(p.scales, panel + m.scales, group);
    if (F::TWO_LEVEL) times_numbers<F::TYPE, N>(p.scales, panel + m.block_scales, block);
    if (F::ROW_SCALES) times_numbers<TYPE_F32, N>(p.scales, panel + m.row_scales, output);
    if (!F::OFFSETS) return;
    load_numbers<OFFSETS, N>(p.offsets, panel + (F::NIBBLES ? m.scales : m.offsets), group);
    if (F::TWO_LEVEL) times_numbers<F::TYPE, N>(p.offsets, panel + m.block_offsets, block);
    if (F::ZERO_POINTS) times_numbers<F::TYPE, N>(p.offsets, panel + m.scales, group);
}

template <class F, uint N>
INLINE void load_piece(thread Piece<F, N> &p, constant Matrix &m, device const uint *panel, uint piece, uint output) {
    // Offsets that the compiler knows cost no instructions.
    device const uint *codes = panel + (piece / 2 * F::WORDS * PANEL + output);
    device const uint *own = codes + piece % 2 * PANEL;
    UNROLL
    for (uint i = 0; i < F::PIECE_WORDS; i++) {
        const bool both = 2 * i + 1 == F::WORDS;
        load_words<N>(p.words[i], (both ? codes : own) + 2 * i * PANEL);
        UNROLL
        for (uint j = 0; j < N; j++) p.words[i][j] >>= both ? piece % 2 * 4 : 0;
    }
    if (F::BITS) load_scales(p, m, panel, piece, output);
}

// The same weights as from `field`, with one mask for two: a code by itself is a subnormal half, 2^24 times too small.
template <class F> INLINE void decode_by_halves(thread float *to, uint codes, uint shift, float scale, float offset) {
    const uint mask = 0x00010001u * ((1u << F::BITS) - 1) << shift, even = codes & mask, odd = codes >> 8 & mask;
    const float unit = scale * float(1u << (24 - shift));
    if (!F::OFFSETS) offset = scale * -float((1u << F::BITS) / 2);
    to[0] = fma(low_half(even), unit, offset), to[2] = fma(high_half(even), unit, offset);
    to[1] = fma(low_half(odd), unit, offset), to[3] = fma(high_half(odd), unit, offset);
}

INLINE void scale_halves(thread float *to, uint even, uint odd, float unit) {
    to[0] = low_half(even) * unit, to[2] = high_half(even) * unit;
    to[1] = low_half(odd) * unit, to[3] = high_half(odd) * unit;
}

// E2M1's sign, and its other bits at the top of the mantissa and the bottom of the exponent, make a half 2^14 times too
// small.
INLINE void decode_e2m1(thread float *to, uint codes, uint shift, float scale) {
    const uint tops = masked_or(shift ? codes >> 3 : codes << 1, 0x0e0e0e0eu, codes << (4 - shift) & 0x80808080u);
    scale_halves(to, tops << 8 & 0xff00ff00u, tops & 0xff00ff00u, scale * 16384.0f);
}

#ifdef pick_bytes
// IQ4's table, plus 128, is four words. Each nibble picks a byte from both halves of it, and then one of the two.
// The two quads of a word share this work.
INLINE void decode_iq4(thread float *to, uint codes, uint shift, float scale) {
    UNROLL
    for (uint i = 0; i < 4; i++) {
        const uint four = codes >> i / 2 * 16, within = four & 0x7777;
        const uint values =
            pick_bytes(pick_bytes(0x3f2d1801u, 0x766a5d4fu, within), pick_bytes(0xa6998d81u, 0xf1d9c5b5u, within),
                       masked_or(four >> 1, 0x4444, 0x3210));
        to[i] = field(values, i % 2 * 16 + 2 * shift, 8, 128) * scale;
    }
}
#else
// IQ4's table is within 0.44 of a quartic, so adding a number whose last bit is worth 1 rounds to it. The
// scale has so few bits that taking the number away again is exact.
INLINE void decode_iq4(thread float *to, uint codes, uint shift, float scale) {
    const float rounder = 12582912.0f;
    UNROLL
    for (uint i = 0; i < 4; i++) {
        const float x = field(codes, shift + 8 * i, 4, 0);
        const float slope = fma(fma(fma(0.0014480185f, x, 0.03627325f), x, -1.4385638f), x, 24.5006f);
        to[i] = fma(fma(slope, x, rounder - 127.0f), scale, -rounder * scale);
    }
}
#endif

// The four weights of one quad of a piece, for one of its outputs.
template <class F, uint N>
INLINE void decode_quad(thread float *to, thread const Piece<F, N> &p, uint output, uint quad) {
    enum : uint { EACH = PIECE / F::PIECE_WORDS, LAST = F::PIECE_WORDS - 1 };
    enum : uint { LOW = F::BITS == 8 ? 8 : F::BITS < 4 ? 2 : 4, HIGH = F::BITS % LOW };
    if (!F::BITS) {
        UNROLL
        for (uint i = 0; i < 4; i++) to[i] = number_in(F::TYPE, p.words[(4 * quad + i) / EACH][output], i % EACH);
        return;
    }
    uint codes = p.words[quad * LOW / 8][output], shift = quad * LOW % 8;
    if (HIGH) {
        const uint high = p.words[LAST][output] >> quad * HIGH << LOW & 0x01010101u * (((1u << HIGH) - 1) << LOW);
        codes = masked_or(codes >> shift, 0x01010101u * ((1u << LOW) - 1), high), shift = 0;
    }
    if (F::TABLE == uint(TABLE_E2M1)) return decode_e2m1(to, codes, shift, p.scales[output]);
    if (F::TABLE == uint(TABLE_E4M3))
        return scale_halves(to, f8_halves(codes << 8), f8_halves(codes), p.scales[output] * 256.0f);
    if (F::TABLE == uint(TABLE_IQ4)) return decode_iq4(to, codes, shift, p.scales[output]);
    if (FREE_HALVES)
        return decode_by_halves<F>(to, codes, shift, p.scales[output], F::OFFSETS ? p.offsets[output] : 0.0f);
    UNROLL
    for (uint i = 0; i < 4; i++) {
        const float code = field(codes, shift + 8 * i, F::BITS, F::OFFSETS ? 0 : (1u << F::BITS) / 2);
        to[i] = F::OFFSETS ? fma(code, p.scales[output], p.offsets[output]) : code * p.scales[output];
    }
}
