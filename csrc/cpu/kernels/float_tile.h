// sums[r][o] += dot(w[.][o], x[r]) for weights stored as [input][PANEL] floats of any type.
// It serves float matrices and both halves of attention.
//
// Each output is one chain of multiply-adds in input order, whatever the tile, so a row's bits do
// not depend on its neighbours. One row is bound by memory. Many are bound by the multiply-add.
#pragma once

enum { FLOAT_ROWS = FLOAT_TILE / NARROWEST }; // the tallest tile

typedef struct {
    const uint8_t *w;
    const float *x;
    float *sums;
    size_t x_stride, sums_stride;
    int inputs;
    bool fresh;         // the sums start at zero
    uintptr_t prefetch; // the start of as many bytes as w has, to be fetched on the way
} FloatTile;

INLINE void float_rows_of(const int type, const int rows, const FloatTile *t) {
    const int vectors = tile_vectors(FLOAT_TILE, rows, 1), bytes = vectors * LANES * (int)type_size(type);
    uintptr_t ahead = t->prefetch;
    for (int output = 0; output < PANEL; output += vectors * LANES) {
        vf sums[FLOAT_ROWS][PANEL_VECTORS];
        UNROLLED (r, rows)
            UNROLLED (v, vectors)
                sums[r][v] = t->fresh ? splat(0) : load(t->sums + r * t->sums_stride + output + v * LANES);
        PRAGMA(GCC unroll 2)
        for (size_t k = 0; k < (size_t)t->inputs; k++, ahead += bytes) {
            UNROLLED (line, CEIL_DIV(bytes, CACHE_LINE)) prefetch_line(ahead + line * CACHE_LINE);
            vf w[PANEL_VECTORS];
            UNROLLED (v, vectors) w[v] = load_typed(type, t->w, k * PANEL + output + v * LANES);
            UNROLLED (r, rows) {
                const vf x = splat(t->x[r * t->x_stride + k]);
                UNROLLED (v, vectors) sums[r][v] = madd(w[v], x, sums[r][v]);
            }
        }
        UNROLLED (r, rows)
            UNROLLED (v, vectors) store(t->sums + r * t->sums_stride + output + v * LANES, sums[r][v]);
    }
}

#define HEIGHT(type, n)                                                                                                \
    case n:                                                                                                            \
        if (n <= FLOAT_ROWS) float_rows_of(type, MIN(n, FLOAT_ROWS), &tile);                                           \
        break;
#define HEIGHTS(type, a, b, c, d) HEIGHT(type, a) HEIGHT(type, b) HEIGHT(type, c) HEIGHT(type, d)
#define FLOAT_ROWS_OF(name, type)                                                                                      \
    NOINLINE void name(int rows, const FloatTile *t) {                                                                 \
        const FloatTile tile = *t;                                                                                     \
        switch (rows) { HEIGHTS(type, 1, 2, 3, 4) HEIGHTS(type, 5, 6, 7, 8) HEIGHTS(type, 9, 10, 11, 12) }             \
    }
FLOAT_ROWS_OF(f32_rows, TYPE_F32)
FLOAT_ROWS_OF(f16_rows, TYPE_F16)
FLOAT_ROWS_OF(bf16_rows, TYPE_BF16)
#undef FLOAT_ROWS_OF
#undef HEIGHTS
#undef HEIGHT

// Up to FLOAT_ROWS rows.
INLINE void float_rows(int type, int rows, const FloatTile *t) {
    (type == TYPE_F32 ? f32_rows : type == TYPE_F16 ? f16_rows : bf16_rows)(rows, t);
}

// sums[r][o] += dot(panel[o], x[r]), in runs of inputs whose weights stay in the first cache.
static void float_panel(const Matrix *m, const uint8_t *panel, const float *x, int rows, float *sums) {
    enum { RUN = 128 };
    alignas(64) float widened[RUN][PANEL];
    const int type = m->format.type, tiles = CEIL_DIV(rows, FLOAT_ROWS);
    const bool widen = type == TYPE_BF16 && tiles > 4; // its two instructions compete with the multiply-adds
    const size_t run_bytes = RUN * PANEL * type_size(type);
    for (int first = 0; first < m->columns; first += RUN, panel += run_bytes) {
        FloatTile t = {
            .w = panel, .x_stride = m->columns, .sums_stride = PANEL, .inputs = MIN(RUN, m->columns - first)};
        if (widen) {
            widen_rows(TYPE_BF16, widened, panel, t.inputs, 0);
            t.w = (const uint8_t *)widened;
        }
        for (int i = 0; i < tiles; i++) {
            const int row = part_start(rows, tiles, i);
            t.x = x + row * t.x_stride + first, t.sums = sums + row * PANEL;
            t.prefetch = i ? (uintptr_t)t.w : (uintptr_t)panel + (tiles == 1 ? PREFETCH_AHEAD : run_bytes);
            float_rows(widen ? TYPE_F32 : type, part_start(rows, tiles, i + 1) - row, &t);
        }
    }
}
