// sums[r][o] += dot(weights[o], x[r]) over a panel of E4M3 codes, which no int8 or int16 can hold.
//
// Codes become halves by shifts and a mask, and those widen to floats exactly, subnormals too. They go through memory,
// from where they widen fastest. A group's sum is one chain of multiply-adds, and then meets its scale, whatever the
// tile. One row is bound by the widening about as much as by memory. Many are bound by the multiply-add.
#pragma once

#ifndef settled
#define settled(sum) (sum)
#endif

typedef uint16_t Halves[GROUP][PANEL];

// A run of a panel's groups, and the rows that are still to meet it.
typedef struct {
    const uint8_t *codes, *headers;
    size_t stream_bytes;
    int groups, groups_shift; // the second turns a group into a row of the headers
    bool wide_scales;
    Halves *halves;
    const float *x;
    size_t x_stride;
    float *sums;
} F8Run;

NOINLINE void decode_groups(Halves *to, const uint8_t *codes, size_t stream_bytes, int groups) {
    for (int g = 0; g < groups; g++)
        for (int quad = 0; quad < QUADS; quad++)
            UNROLLED (pair, 2)
                decode_f8_pairs(to[g][4 * quad + 2 * pair], codes + quad * stream_bytes + g * STRIP + 2 * pair * PANEL);
}

// What the halves of a group are multiplied by, for some vectors of outputs.
INLINE void read_f8_scales(const int vectors, vf *to, const F8Run *t, int g, int output) {
    const size_t at = (size_t)(g >> t->groups_shift) * PANEL + output;
    if (t->wide_scales)
        UNROLLED (v, vectors) to[v] = load_typed(TYPE_F32, t->headers, at + v * LANES);
    else
        UNROLLED (v, vectors) to[v] = load_e8m0(t->headers + at + v * LANES);
}

// A tile that `decodes` is the only one, and writes each group's halves while it multiplies those of the one before.
INLINE void f8_tile(const bool decodes, const int rows, const int vectors, int output, const F8Run t) {
    const int lines = vectors == PANEL_VECTORS ? STRIP / CACHE_LINE : 1;
    const size_t ahead = decodes ? PREFETCH_AHEAD / 2 : BLOCK / GROUP * STRIP + output * STRIP / PANEL;
    for (int g = 0; g < t.groups; g++) {
        const uint16_t *w = t.halves[decodes ? g % 2 : g][0] + output;
        uint16_t *next = t.halves[(g + 1) % 2][0];
        uintptr_t codes = (uintptr_t)t.codes + (decodes ? MIN(g + 1, t.groups - 1) : g) * STRIP;
        const uintptr_t header = (uintptr_t)t.headers + (size_t)(g >> t.groups_shift) * PANEL * (t.wide_scales ? 4 : 1);
        UNROLLED (line, 2) prefetch_line(header + PREFETCH_AHEAD + line * CACHE_LINE);
        vf sums[FLOAT_ROWS][PANEL_VECTORS], scales[PANEL_VECTORS];
        start_sums(rows, vectors, sums, NULL, 0);
        PRAGMA(GCC unroll 1)
        for (const float *x = t.x + g * GROUP, *end = x + GROUP; x < end; x += 4) {
            UNROLLED (line, lines) prefetch_line(codes + ahead + line * CACHE_LINE);
            UNROLLED (i, 4) {
                if (decodes && i % 2 == 0) decode_f8_pairs(next + i * PANEL, (const uint8_t *)codes + i * PANEL);
                float_input(TYPE_F16, rows, vectors, sums, (const uint8_t *)(w + i * PANEL), x + i, t.x_stride);
            }
            w += 4 * PANEL, next += 4 * PANEL, codes += t.stream_bytes;
            OPAQUE(x);
            OPAQUE(w);
        }
        UNROLLED (r, rows)
            UNROLLED (v, vectors) sums[r][v] = settled(sums[r][v]);
        read_f8_scales(vectors, scales, &t, g, output);
        float *to = t.sums + output;
        OPAQUE(to);
        UNROLLED (r, rows)
            UNROLLED (v, vectors)
                store(to + r * PANEL + v * LANES, madd(sums[r][v], scales[v], load(to + r * PANEL + v * LANES)));
    }
}

// The most rows that leave registers for decoding. No tile among several is that short.
enum { DECODING_ROWS = MIN(FLOAT_TILE * 2 / 3 / PANEL_VECTORS, (FLOAT_ROWS - 1) / 2) };

INLINE void f8_outputs(const int rows, const F8Run *t) {
    const int vectors = MAX(tile_vectors(FLOAT_TILE, rows), NARROWEST);
    for (int output = 0; output < PANEL; output += vectors * LANES)
        f8_tile(rows <= DECODING_ROWS, rows, vectors, output, *t);
}

NOINLINE void f8_rows(int rows, const F8Run *t) { FOR_HEIGHT(rows, FLOAT_ROWS, f8_outputs(height, t)); }

INLINE F8Run f8_run(const Matrix *m, int panel, Halves *halves) {
    return (F8Run){.codes = panel_data(m, panel),
                   .headers = panel_headers(m, panel),
                   .stream_bytes = m->stream_bytes,
                   .groups = m->columns / GROUP,
                   .groups_shift = __builtin_ctz(m->format.group / GROUP),
                   .wide_scales = m->format.type == TYPE_F32,
                   .halves = halves,
                   .x_stride = m->columns};
}

static void f8_panel(const Matrix *m, int panel, const float *x, int rows, float *sums) {
    alignas(64) Halves halves[BLOCK / GROUP];
    F8Run t = f8_run(m, panel, halves);
    const int run = rows <= DECODING_ROWS ? m->columns : BLOCK;
    for (int first = 0; first < m->columns; first += run) {
        t.groups = MIN(run, m->columns - first) / GROUP, t.x = x + first, t.sums = sums;
        decode_groups(halves, t.codes, t.stream_bytes, rows <= DECODING_ROWS ? 1 : t.groups);
        for (int left = rows, height; left > 0; left -= height, t.x += height * t.x_stride, t.sums += height * PANEL)
            f8_rows(height = next_height(left, FLOAT_ROWS), &t);
        t.codes += t.groups * STRIP, t.headers += block_header_bytes(&m->format, t.groups * GROUP);
    }
}

// Decodes the weights of one output.
static void read_f8_row(const Matrix *m, int panel, int output, float unit, float *out) {
    alignas(64) Halves halves;
    const F8Run t = f8_run(m, panel, &halves);
    const int lane = output % LANES;
    for (int g = 0; g < t.groups; g++) {
        vf scale;
        read_f8_scales(1, &scale, &t, g, output - lane);
        decode_groups(&halves, t.codes + g * STRIP, t.stream_bytes, 1);
        for (int k = 0; k < GROUP; k++) *out++ = (load_f16(halves[k] + output - lane) * (scale * unit))[lane];
    }
}
