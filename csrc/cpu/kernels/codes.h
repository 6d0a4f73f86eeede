// Reads the scales and codes of a packed block. The layout is in matrix.h.
#pragma once

// The inputs that one integer sum spans. Six bits get half a group: Q6_K has a scale for each half,
// and a whole group would overflow 16-bit accumulators.
INLINE int sum_inputs(int bits) { return bits == 6 ? GROUP / 2 : GROUP; }

// Where dot cannot take whole bytes, an 8-bit code is two planes: its low and its high nibble.
INLINE int planes_of(int bits) { return bits == 8 && (int)BYTE_CODES == NIBBLES ? 2 : 1; }

// A block's scales and offsets as floats, such that weight = (code - 2^(bits-1)) * scale + offset.
typedef struct {
    alignas(64) float scales[2 * BLOCK / GROUP][PANEL]; // one row for each integer sum
    float offsets[BLOCK / GROUP][PANEL];
} Scales;

// Widens `count` rows, each of which takes the stored row of its index >> repeat.
INLINE void widen_rows(const int type, float (*to)[PANEL], const uint8_t *from, int count, int repeat) {
    for (int i = 0; i < count; i++)
        UNROLLED (v, PANEL_VECTORS) store(to[i] + v * LANES, load_typed(type, from, (i >> repeat) * PANEL + v * LANES));
}

INLINE void widen_level(const Format *f, float (*to)[PANEL], const uint8_t *upper, const uint8_t *lower, int count,
                        int repeat) {
    if (f->two_level) {
        vf factors[PANEL_VECTORS];
        UNROLLED (v, PANEL_VECTORS) factors[v] = load_typed(f->type, upper, v * LANES);
        for (int i = 0; i < count; i++)
            UNROLLED (v, PANEL_VECTORS)
                store(to[i] + v * LANES, factors[v] * to_float(load_i8(lower + (i >> repeat) * PANEL + v * LANES)));
    } else if (f->type == TYPE_F16) {
        widen_rows(TYPE_F16, to, lower, count, repeat);
    } else if (f->type == TYPE_BF16) {
        widen_rows(TYPE_BF16, to, lower, count, repeat);
    } else {
        widen_rows(TYPE_F32, to, lower, count, repeat);
    }
}

// Fills `to` from a block's header, and returns its codes. This is all that tells formats of one width apart.
NOINLINE const uint8_t *read_scales(const Format *f, const uint8_t *block, int inputs, Scales *to) {
    const int group_shift = __builtin_ctz(f->group), sum_shift = __builtin_ctz(sum_inputs(f->bits));
    const size_t upper = f->two_level ? PANEL * type_size(f->type) : 0;
    const size_t lower = (inputs >> group_shift) * PANEL * scale_size(f);
    const uint8_t *scales = block + (f->offsets ? 2 : 1) * upper;
    widen_level(f, to->scales, block, scales, inputs >> sum_shift, group_shift - sum_shift);
    if (!f->offsets) return scales + lower;

    widen_level(f, to->offsets, block + upper, scales + lower, inputs / GROUP, group_shift - __builtin_ctz(GROUP));
    const vf zero_point = splat((float)(1 << (f->bits - 1)));
    for (int g = 0; g < inputs / GROUP; g++)
        UNROLLED (v, PANEL_VECTORS) {
            float *offset = to->offsets[g] + v * LANES;
            store(offset, madd(load(to->scales[g * GROUP >> sum_shift] + v * LANES), zero_point, load(offset)));
        }
    return scales + 2 * lower;
}

// The unsigned codes of one quad for LANES outputs, a byte each. `group` points at the first output's lane.
INLINE vu read_codes(int bits, const uint8_t *group, int quad) {
    if (bits == 8) return (vu)load(group + quad * STRIP);
    const vu low = (vu)load(group + quad / 2 * STRIP) >> quad % 2 * 4 & 0x0f0f0f0f;
    if (bits == 4) return low;
    const int bit = quad * (bits - 4), shift = 4 - bit % 8;
    const vu high = (vu)load(group + (4 + bit / 8) * STRIP);
    return low | ((shift >= 0 ? high << shift : high >> -shift) & 0x10101010u * ((1u << (bits - 4)) - 1));
}

// One plane of the same codes, as dot takes them.
INLINE vu read_plane(const int bits, const uint8_t *group, const int quad, const int plane) {
    const vu codes = read_codes(bits, group, quad);
    if (planes_of(bits) == 2) return codes >> 4 * plane & 0x0f0f0f0f;
    return bits == 8 && (int)BYTE_CODES == SIGNED ? codes ^ 0x80808080 : codes;
}

// Writes the planes of a block as [group][quad][plane][STRIP], for many tiles to read.
INLINE void unpack_codes(const int bits, uint8_t *restrict to, const uint8_t *restrict codes, int groups) {
    const int planes = planes_of(bits);
    for (int g = 0; g < groups; g++, codes += bits * STRIP, to += QUADS * planes * STRIP)
        for (size_t lane = 0; lane < STRIP; lane += sizeof(vu))
            UNROLLED (q, QUADS)
                UNROLLED (p, planes)
                    store(to + (q * planes + p) * STRIP + lane, (vf)read_plane(bits, codes + lane, q, p));
}
