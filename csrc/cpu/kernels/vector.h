// Vector operations that are the same on every instruction set. None needs alignment.
#pragma once

enum { PANEL_VECTORS = PANEL / LANES, CACHE_LINE = 64 };

INLINE vf splat(float x) { return x - (vf){0}; }
INLINE vi splat_int(int32_t x) { return x + (vi){0}; }
INLINE vf to_float(vi v) { return __builtin_convertvector(v, vf); }
INLINE vi to_int(vf v) { return __builtin_convertvector(v, vi); }
INLINE vf choose(vi mask, vf yes, vf no) { return (vf)((mask & (vi)yes) | (~mask & (vi)no)); }
INLINE vf magnitude(vf v) { return (vf)((vu)v & 0x7fffffff); }

INLINE vi lane_indexes(void) {
    vi v = {0};
    UNROLLED (i, LANES) v[i] = i;
    return v;
}

INLINE vf load(const void *p) {
    vf v;
    memcpy(&v, p, sizeof v);
    return v;
}

INLINE void store(void *p, vf v) { memcpy(p, &v, sizeof v); }

// Loads the first n floats, or all if n >= LANES. Other lanes get `rest`.
INLINE vf load_some(const float *p, int n, float rest) {
    if (__builtin_expect(n >= LANES, true)) return load(p);
    vf v = splat(rest);
    memcpy(&v, p, n * sizeof *p);
    return v;
}

INLINE void store_some(float *p, int n, vf v) {
    if (__builtin_expect(n >= LANES, true))
        store(p, v);
    else
        memcpy(p, &v, n * sizeof *p);
}

// Loads the numbers from index i of an array of the given type.
INLINE vf load_typed(int type, const uint8_t *p, size_t i) {
    return type == TYPE_F32 ? load(p + 4 * i) : type == TYPE_F16 ? load_f16(p + 2 * i) : load_bf16(p + 2 * i);
}

INLINE float total(vf v) {
    const vf4 four = fold_add(v);
    return (four[0] + four[2]) + (four[1] + four[3]);
}

INLINE float largest(vf v) {
    const vf4 four = fold_max(v);
    const float even = MAX(four[0], four[2]), odd = MAX(four[1], four[3]);
    return MAX(even, odd);
}

// e^x within 2e-7 of its size, for x <= 88. It is exactly 1 at 0, and exactly 0 below -87.
INLINE vf vexp(vf x) {
    const vf shifter = splat(0x1.8p23f + 127); // leaves the biased exponent in the low bits
    const vf shifted = madd(x, splat(0x1.715476p0f), shifter), n = shifted - shifter;
    const vf r = madd(n, splat(-0x1.7f7d1cp-20f), madd(n, splat(-0x1.62e4p-1f), x));
    vf p = madd(r, splat(0.008290315f), splat(0.041897930f));
    p = madd(p, r, splat(0.16667636f));
    p = madd(p, r, splat(0.49999149f));
    p = madd(p, r, splat(0.99999970f));
    p = madd(p, r, splat(1));
    return (vf)((vi)(p * (vf)((vu)shifted << 23)) & ~(x < -87.0f));
}

// The address is not a pointer, since it may pass the end of an allocation.
INLINE void prefetch_line(uintptr_t at) { __builtin_prefetch((const void *)at); }

// How far ahead of its use a stream is fetched, in bytes.
enum { PREFETCH_AHEAD = 768 };

// The narrowest tile of a product, in accumulators for each row. Narrower ones would load an input for every
// multiply-add.
enum { NARROWEST = LANES == 4 && FLOAT_TILE >= 16 ? 4 : 2 };

// The widest tile, in vectors, whose rows fit the accumulators.
INLINE int tile_vectors(int accumulators, int rows) {
    int vectors = PANEL_VECTORS;
    while (vectors > 1 && rows * vectors > accumulators) vectors /= 2;
    return vectors;
}

// The height of the next tile when `rows` remain: as tall as can be, without leaving a stump.
INLINE int next_height(int rows, int tallest) {
    return rows <= tallest ? rows : rows < 2 * tallest ? (rows + 1) / 2 : tallest;
}

// Where part i of n things starts, when they are cut into `parts` that differ by at most one.
INLINE int part_start(int n, int parts, int i) { return n * i / parts; }
