// sums[r][o] += dot(weights[o], x[r]) over a panel of floats of any type. Attention uses its parts too.
//
// Each output is one chain of multiply-adds in input order, whatever the tile, so a row's bits do
// not depend on its neighbours. One row is bound by memory. Many are bound by the multiply-add.
#pragma once

enum { FLOAT_ROWS = FLOAT_TILE / NARROWEST }; // the tallest tile

// Adds one input to a tile.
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

// Loads a tile's sums, or with a stride of 0 clears them.
INLINE void start_sums(const int rows, const int vectors, vf sums[][PANEL_VECTORS], const float *from, size_t stride) {
    UNROLLED (i, rows * vectors)
        sums[i / vectors][i % vectors] = stride ? load(from + i / vectors * stride + i % vectors * LANES) : splat(0);
}

INLINE void store_sums(const int rows, const int vectors, vf sums[][PANEL_VECTORS], float *to, size_t stride) {
    UNROLLED (i, rows * vectors) store(to + i / vectors * stride + i % vectors * LANES, sums[i / vectors][i % vectors]);
}

// A run of a panel's inputs, and the rows that are still to meet it.
typedef struct {
    const uint8_t *w;
    size_t stream_bytes;
    int inputs;
    const float *x;
    size_t x_stride;
    float *sums;
    uintptr_t ahead;   // as in CodeBlock
    size_t ahead_step; // for each FLOAT_STREAMS inputs of each tile
} FloatRun;

INLINE void float_rows(const int type, const int rows, const FloatRun t) {
    const int vectors = tile_vectors(FLOAT_TILE, rows), bytes = vectors * LANES * (int)type_size(type);
    uintptr_t ahead = t.ahead;
    for (int output = 0; output < PANEL; output += vectors * LANES) {
        vf sums[FLOAT_ROWS][PANEL_VECTORS];
        start_sums(rows, vectors, sums, t.sums + output, PANEL);
        const uint8_t *w = t.w + output * type_size(type);
        const float *x = t.x, *end = x + t.inputs, *whole = end - t.inputs % FLOAT_STREAMS;
        for (; x < whole; x += FLOAT_STREAMS, w += PANEL * type_size(type)) {
            UNROLLED (s, FLOAT_STREAMS) {
                UNROLLED (line, CEIL_DIV(bytes, CACHE_LINE))
                    prefetch_line(ahead + s * t.stream_bytes + line * CACHE_LINE);
                float_input(type, rows, vectors, sums, w + s * t.stream_bytes, x + s, t.x_stride);
            }
            ahead += t.ahead_step / (PANEL_VECTORS / vectors);
            OPAQUE(x);
            OPAQUE(w);
            OPAQUE(ahead);
        }
        PRAGMA(GCC unroll 1)
        for (; x < end; x++, w += t.stream_bytes) float_input(type, rows, vectors, sums, w, x, t.x_stride);
        store_sums(rows, vectors, sums, t.sums + output, PANEL);
    }
}

NOINLINE void f32_rows(int rows, const FloatRun *t) { FOR_HEIGHT(rows, FLOAT_ROWS, float_rows(TYPE_F32, height, *t)); }
NOINLINE void f16_rows(int rows, const FloatRun *t) { FOR_HEIGHT(rows, FLOAT_ROWS, float_rows(TYPE_F16, height, *t)); }
NOINLINE void bf16_rows(int rows, const FloatRun *t) {
    FOR_HEIGHT(rows, FLOAT_ROWS, float_rows(TYPE_BF16, height, *t));
}

static void (*const float_tiles[])(int rows, const FloatRun *t) = {
    [TYPE_F32] = f32_rows, [TYPE_F16] = f16_rows, [TYPE_BF16] = bf16_rows};

// The weights of an input of a panel.
INLINE const uint8_t *float_input_at(const Matrix *m, int panel, size_t k) {
    return panel_data(m, panel) + k % FLOAT_STREAMS * m->stream_bytes +
           k / FLOAT_STREAMS * PANEL * type_size(m->format.type);
}

// sums[r][o] += dot(panel[o], x[r]), in runs of inputs whose weights stay in the first cache.
static void float_panel(const Matrix *m, int panel, const float *x, int rows, float *sums) {
    enum { RUN = 256 };
    const size_t step = PANEL * type_size(m->format.type), tiles = CEIL_DIV(rows, FLOAT_ROWS);
    const bool one_pass = rows * PANEL_VECTORS <= FLOAT_TILE;
    const int run = one_pass ? m->columns : RUN;
    for (int first = 0; first < m->columns; first += run) {
        const uint8_t *w = float_input_at(m, panel, first);
        FloatRun t = {w,
                      m->stream_bytes,
                      MIN(run, m->columns - first),
                      x + first,
                      m->columns,
                      sums,
                      .ahead = (uintptr_t)w + (one_pass ? PREFETCH_AHEAD : RUN / FLOAT_STREAMS * step),
                      .ahead_step = CEIL_DIV(step, tiles * PANEL_VECTORS) * PANEL_VECTORS};
        for (int left = rows, height; left > 0; left -= height, t.x += height * t.x_stride, t.sums += height * PANEL) {
            float_tiles[m->format.type](height = next_height(left, FLOAT_ROWS), &t);
            t.ahead += t.inputs / FLOAT_STREAMS * step / tiles;
        }
    }
}
