// Reads the scales and offsets of a packed block. The layout is in matrix.h.
#pragma once

// A block's scales and offsets as floats, such that weight = (operand - zero point) * scale + offset.
typedef struct {
    alignas(64) float scales[2 * BLOCK / GROUP][PANEL]; // one row for each integer sum
    float offsets[2 * BLOCK / GROUP][PANEL];            // one for each group, or with nibbles for each sum
    float units[PANEL], ratios[PANEL];                  // see fold_scales
} Scales;

INLINE vf load_e8m0(const uint8_t *p) { return (vf)((vu)load_i8(p) << 24 >> 1); }

// Whether a panel's sums and weights count in units, which row_units gives.
INLINE bool has_units(const Format *f) { return f->table == TABLE_E4M3 || f->type == TYPE_F8; }

// They are the row scales, and make up for decode_f8_pairs and for the doubling of E2M1.
INLINE vf row_units(const Matrix *m, int panel, int at) {
    const vf unit = splat(m->format.table == TABLE_E4M3 ? 256 : 128);
    return m->format.row_scales ? unit * load_typed(TYPE_F32, panel_row_scales(m, panel), at) : unit;
}

// Row i of one level of a header. `factors` is its upper level, if it has two.
INLINE vf header_row(const int type, const bool two_level, const uint8_t *rows, size_t i, const vf *factors,
                     const int v) {
    if (type == TYPE_E8M0) return load_e8m0(rows + i * PANEL + v * LANES) * 0.5f; // see E2M1
    return two_level ? factors[v] * to_float(load_i8(rows + i * PANEL + v * LANES))
                     : load_typed(type, rows, i * PANEL + v * LANES);
}

// Writes a row of floats 1 or more times, and moves past them.
INLINE void repeat_row(float **to, const vf *row, int times) {
    do {
        UNROLLED (v, PANEL_VECTORS) store(*to + v * LANES, row[v]);
        *to += PANEL;
    } while (--times);
}

INLINE void read_scales_of(const int type, const bool two_level, const Format *f, const uint8_t *header, int inputs,
                           Scales *restrict to) {
    const Codes c = codes_of(f);
    const int rows = inputs >> __builtin_ctz(f->group), repeats = f->group >> __builtin_ctz(sum_inputs(c));
    const size_t upper = two_level ? PANEL * type_size(type) : 0;
    const uint8_t *scales = header + (f->offsets ? 2 : 1) * upper;
    const uint8_t *offsets = scales + rows * PANEL * (two_level ? 1 : type_size(type));
    vf factors[PANEL_VECTORS], offset_factors[PANEL_VECTORS], scale[PANEL_VECTORS];
    UNROLLED (v, two_level * PANEL_VECTORS) factors[v] = load_typed(type, header, v * LANES);
    if ((!f->offsets && repeats == 1) || type == TYPE_E8M0) {
        for (int i = 0; i < rows; i++)
            UNROLLED (v, PANEL_VECTORS)
                store(to->scales[i] + v * LANES, header_row(type, two_level, scales, i, factors, v));
        return;
    }
    UNROLLED (v, two_level * PANEL_VECTORS)
        offset_factors[v] = load_typed(type, header + f->offsets * upper, v * LANES);
    const vf zero = splat((float)zero_point(c));
    float *next_scales = to->scales[0], *next_offsets = to->offsets[0];
    for (int i = 0; i < rows; i++) {
        UNROLLED (v, PANEL_VECTORS) scale[v] = header_row(type, two_level, scales, i, factors, v);
        repeat_row(&next_scales, scale, repeats);
        if (!f->offsets) continue;
        vf offset[PANEL_VECTORS];
        if (f->zero_points && !two_level)
            UNROLLED (v, PANEL_VECTORS) offset[v] = header_row(type, true, offsets, i, scale, v);
        else
            UNROLLED (v, PANEL_VECTORS) offset[v] = header_row(type, two_level, offsets, i, offset_factors, v);
        if (c.bits > 4)
            UNROLLED (v, PANEL_VECTORS) offset[v] = madd(scale[v], zero, offset[v]);
        repeat_row(&next_offsets, offset, f->group / GROUP);
    }
}

// The same for scales that lie in pairs. Read as a bf16, a pair fills the top of its lane.
INLINE void read_pairs(const bool nibbles, int type, const uint8_t *header, Scales *restrict to) {
    const uint8_t *pairs = header + (1 + nibbles) * PANEL * type_size(type);
    for (int at = 0; at < PANEL; at += LANES) {
        const vf factor = load_typed(type, header, at), offset_factor = load_typed(type, header, nibbles * PANEL + at);
        for (int g = 0; g < BLOCK / GROUP; g++)
            UNROLLED (half, 2) {
                const vu top = (vu)load_bf16(pairs + 2 * (g * PANEL + at)) << (half ? 0 : 8);
                store(to->scales[2 * g + half] + at, factor * to_float(nibbles ? (vi)(top >> 24 & 15) : (vi)top >> 24));
                if (nibbles) store(to->offsets[2 * g + half] + at, offset_factor * to_float((vi)(top >> 28)));
            }
    }
}

// The same for pairs of E4M3 floats. Their halves go through memory, from where they widen fastest.
INLINE void read_f8_pairs(const uint8_t *pairs, int inputs, Scales *restrict to) {
    alignas(64) uint16_t halves[2 * BLOCK / GROUP][PANEL];
    for (int g = 0; g < inputs / GROUP; g++) decode_f8_pairs(halves[2 * g], pairs + 2 * g * PANEL);
    for (int i = 0; i < inputs / GROUP * 2; i++)
        UNROLLED (v, PANEL_VECTORS) store(to->scales[i] + v * LANES, load_f16(halves[i] + v * LANES));
}

// Fills `to` from a block's header. This is all that tells formats of one width apart.
NOINLINE void read_scales(const Format *f, const uint8_t *header, int inputs, Scales *to) {
    if (f->nibbles)
        read_pairs(true, TYPE_F16, header, to);
    else if (f->type == TYPE_F8)
        read_f8_pairs(header, inputs, to);
    else if (has_pairs(f))
        read_pairs(false, f->type, header, to);
    else if (f->type == TYPE_E8M0)
        read_scales_of(TYPE_E8M0, false, f, header, inputs, to);
    else if (f->two_level)
        read_scales_of(f->type, true, f, header, inputs, to);
    else if (f->type == TYPE_F16)
        read_scales_of(TYPE_F16, false, f, header, inputs, to);
    else if (f->type == TYPE_BF16)
        read_scales_of(TYPE_BF16, false, f, header, inputs, to);
    else
        read_scales_of(TYPE_F32, false, f, header, inputs, to);
}

#ifndef FOLDED_TILE
#define FOLDED_TILE 0
// These are never reached.
#define dot_factors(small) (small)
#define dot_times(sum, factors) ((sum) + (factors))
#define load_pairs(p) load_i8(p)
#define pair_factors(pairs, i) ((pairs) + (i))
#endif

// Whether dot_times applies the lower level of the scales: in all K-quants but Q5_K, which would run out of registers.
INLINE bool folds(const Format *f) {
    return FOLDED_TILE && f->two_level && f->type == TYPE_F16 &&
           (f->group < GROUP || (f->group == GROUP && f->bits == 4 && f->offsets));
}

INLINE void fold_scales_of(const bool pairs, const bool offsets, const uint8_t *header, Scales *restrict to) {
    const int groups = BLOCK / GROUP, upper = PANEL * type_size(TYPE_F16);
    const uint8_t *lower = header + 2 * upper;
    for (int at = 0; at < PANEL; at += LANES) {
        const vf factor = load_typed(TYPE_F16, header, at);
        // Zero is no unit, and the scales under it are zeros. Clang would compare these as floats one by one.
        const vf unit = choose((vi)magnitude(factor) > 0, factor, splat(1)), inverse = 1 / unit;
        const vf offset_factor = offsets ? load_typed(TYPE_F16, header + upper, at) * inverse : splat(0);
        store(to->ratios + at, load(to->units + at) * inverse);
        store(to->units + at, unit);
        if (pairs && offsets) store(to->offsets[0] + at, offset_factor / 16); // for nibbles where they lie
        UNROLLED (i, !pairs * groups) {
            store(to->scales[i] + at, (vf)dot_factors(load_i8(lower + i * PANEL + at)));
            store(to->offsets[i] + at, offset_factor * to_float(load_i8(lower + (groups + i) * PANEL + at)));
        }
    }
}

// Replaces read_scales for a format that folds. The scales become factors for dot_times, but for pairs, which tiles
// read where they lie. Their upper level becomes the unit in which the offsets and the sums count, so that no group
// multiplies by it, and `ratios` convert sums from the units that `to` held before. Units are f16, so their ratios are
// far from overflow.
NOINLINE void fold_scales(const Format *f, const uint8_t *header, Scales *to) {
    if (f->nibbles)
        fold_scales_of(true, true, header, to);
    else if (f->offsets)
        fold_scales_of(false, true, header, to);
    else
        fold_scales_of(true, false, header, to);
}
