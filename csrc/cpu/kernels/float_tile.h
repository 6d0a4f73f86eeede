// sums[r][o] += dot(w[.][o], x[r]) for weights stored as [input][PANEL] floats of any type.
// It serves float matrices and both halves of attention.
//
// Each output is one chain of multiply-adds in input order, whatever the tile, so a row's bits do
// not depend on its neighbours. One row is bound by memory. Many are bound by the multiply-add.
#pragma once

enum { FLOAT_ROWS = FLOAT_TILE / NARROWEST }; // the tallest tile

typedef struct {
    const uint8_t *w; // input k is at (k % FLOAT_STREAMS) * stream_bytes + (k / FLOAT_STREAMS) * step_bytes
    size_t stream_bytes, step_bytes;
    const float *x;
    float *sums;
    size_t x_stride, sums_stride;
    int inputs;
    bool fresh;        // the sums start at zero
    uintptr_t ahead;   // memory to fetch on the way, in streams like w's
    size_t ahead_step; // for each FLOAT_STREAMS inputs
} FloatTile;

INLINE void float_input(const int type, const int rows, const int vectors, vf sums[][PANEL_VECTORS], const uint8_t *w,
                        const float *x, size_t x_stride) {
    // The shorter side stays in registers while the longer goes by.
    if (rows < vectors) {
        vf inputs[FLOAT_ROWS];
        UNROLLED (r, rows) inputs[r] = splat(x[r * x_stride]);
        UNROLLED (v, vectors)
            UNROLLED (r, rows) sums[r][v] = accumulate(sums[r][v], load_typed(type, w, v * LANES), inputs[r]);
    } else {
        vf weights[PANEL_VECTORS];
        UNROLLED (v, vectors) weights[v] = load_typed(type, w, v * LANES);
        UNROLLED (r, rows)
            UNROLLED (v, vectors) sums[r][v] = accumulate(sums[r][v], weights[v], splat(x[r * x_stride]));
    }
}

INLINE void float_rows_of(const int type, const int rows, const FloatTile *t) {
    const int vectors = tile_vectors(FLOAT_TILE, rows), bytes = vectors * LANES * (int)type_size(type);
    uintptr_t ahead = t->ahead;
    for (int output = 0; output < PANEL; output += vectors * LANES) {
        vf sums[FLOAT_ROWS][PANEL_VECTORS];
        UNROLLED (r, rows)
            UNROLLED (v, vectors)
                sums[r][v] = t->fresh ? splat(0) : load(t->sums + r * t->sums_stride + output + v * LANES);
        const uint8_t *w = t->w + output * type_size(type);
        const float *x = t->x, *end = x + t->inputs, *whole = end - t->inputs % FLOAT_STREAMS;
        for (; x < whole; x += FLOAT_STREAMS, w += t->step_bytes) {
            UNROLLED (s, FLOAT_STREAMS) {
                UNROLLED (line, CEIL_DIV(bytes, CACHE_LINE))
                    prefetch_line(ahead + s * t->stream_bytes + line * CACHE_LINE);
                float_input(type, rows, vectors, sums, w + s * t->stream_bytes, x + s, t->x_stride);
            }
            ahead += t->ahead_step / (PANEL_VECTORS / vectors);
            OPAQUE(x);
            OPAQUE(w);
            OPAQUE(ahead);
        }
        PRAGMA(GCC unroll 1)
        for (; x < end; x++, w += t->stream_bytes) float_input(type, rows, vectors, sums, w, x, t->x_stride);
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

// The weights of input k, counted from those at `first`.
INLINE const uint8_t *float_input_at(const Matrix *m, const uint8_t *first, size_t k) {
    return first + k % FLOAT_STREAMS * m->stream_bytes + k / FLOAT_STREAMS * PANEL * type_size(m->format.type);
}

// sums[r][o] += dot(panel[o], x[r]), in runs of inputs whose weights stay in the first cache.
static void float_panel(const Matrix *m, int panel, const float *x, int rows, float *sums) {
    enum { RUN = 256 };
    const size_t step = PANEL * type_size(m->format.type), tiles = CEIL_DIV(rows, FLOAT_ROWS);
    const bool one_pass = rows * PANEL_VECTORS <= FLOAT_TILE;
    const int run = one_pass ? m->columns : RUN;
    for (int first = 0; first < m->columns; first += run) {
        const uint8_t *w = float_input_at(m, panel_data(m, panel), first);
        FloatTile t = {w,
                       m->stream_bytes,
                       step,
                       x + first,
                       sums,
                       m->columns,
                       PANEL,
                       MIN(run, m->columns - first),
                       .ahead = (uintptr_t)w + (one_pass ? PREFETCH_AHEAD : RUN / FLOAT_STREAMS * step),
                       .ahead_step = CEIL_DIV(step, tiles * PANEL_VECTORS) * PANEL_VECTORS};
        for (int left = rows, height; left > 0; left -= height, t.x += height * t.x_stride, t.sums += height * PANEL) {
            float_rows(m->format.type, height = next_height(left, FLOAT_ROWS), &t);
            t.ahead += t.inputs / FLOAT_STREAMS * step / tiles;
        }
    }
}
