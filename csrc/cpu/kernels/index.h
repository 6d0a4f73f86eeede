// The products of a row's queries with a page of an index. Lanes are positions.
//
// So many heads read each key that this is bound by the multiply-add, which for TYPE_Q8 is that of integers, and exact.
// Where codes must widen to words, it goes by Winograd's identity, which needs half the multiplications:
//
//     k0*q0 + k1*q1 = (k0 + q1)*(k1 + q0) - k0*k1 - q0*q1
//
// The last two terms are summed once for each key and each query.
#pragma once

#include "keep.h"

enum {
    INDEX_ROWS = MIN(4, FLOAT_ROWS),              // the tallest tile
    INDEX_RUN = 16,                               // inputs in a turn of its loop
    KEY_BYTES = (int)BYTE_CODES == WORDS ? 2 : 1, // of a code, as it is multiplied
};

typedef struct {
    const uint8_t *keys;
    const float *scales; // NULL unless they are codes
    int size;
    uintptr_t ahead, ahead_end; // what is still to be fetched of a later page
    vi starts[PANEL_VECTORS];
    alignas(64) vi words[KEY_BYTES == 2 ? MAX_INDEX / 2 : 1][PANEL_VECTORS];
    alignas(64) float products[MAX_INDEX_HEADS][PAGE]; // before any scale
} IndexPage;

#ifndef dot_pairs
#define dot_pairs(sum, a, b) (sum) // never reached
#endif

static void round_queries(IndexQueries *to, const float *queries, int heads, int size) {
    for (int h = 0; h < heads; h++) {
        int8_t codes[MAX_INDEX];
        to->scales[h] = round_key(codes, queries + h * size, size);
        int32_t excess = 0;
        for (int i = 0; i < size; i += 2)
            excess += KEY_BYTES == 2 ? codes[i] * codes[i + 1] : KEY_ZERO * (codes[i] + codes[i + 1]);
        to->starts[h] = -excess;
        if (KEY_BYTES == 1)
            memcpy(to->codes[h], codes, size);
        else
            for (int i = 0; i < size; i += 4)
                UNROLLED (j, 4) to->words[h][i + j] = codes[i + j / 2 + j % 2 * 2];
    }
}

static void open_page(IndexPage *p, const Cache *c, const uint8_t *keys, const uint8_t *later) {
    p->keys = keys, p->size = c->size, p->scales = c->type == TYPE_Q8 ? (const float *)(keys + c->size * PAGE) : NULL;
    p->ahead = (uintptr_t)later, p->ahead_end = p->ahead + (c->size + sizeof(float)) * PAGE;
    vi excess[PANEL_VECTORS] = {0};
    for (int quad = 0, quads = KEY_BYTES == 2 && p->scales ? c->size / 4 : 0; quad < quads; quad++)
        UNROLLED (v, PANEL_VECTORS) {
            const vu16 codes = (vu16)load(keys + quad * STRIP + 4 * v * LANES);
            const vi even = (vi)((vi16)(codes << 8) >> 8), odd = (vi)((vi16)codes >> 8);
            p->words[2 * quad][v] = even, p->words[2 * quad + 1][v] = odd, excess[v] = dot_pairs(excess[v], even, odd);
        }
    UNROLLED (v, PANEL_VECTORS) p->starts[v] = -excess[v];
}

INLINE vf key_scales(const IndexPage *p, int v) { return p->scales ? load(p->scales + v * LANES) : splat(1); }

// So few arrive while the tile goes on. It returns where they end.
INLINE uintptr_t fetch_lines(uintptr_t at) {
    UNROLLED (line, 3) prefetch_far(at + line * CACHE_LINE);
    return at + 3 * CACHE_LINE;
}

// Adds a quad of a run of inputs to a tile. `x` is the run of its first head.
INLINE void index_quad(const int rows, vi sums[][NARROWEST], const uint8_t *w, const int8_t *x, const int quad) {
    vu keys[2][NARROWEST];
    UNROLLED (i, KEY_BYTES)
        UNROLLED (v, NARROWEST) keys[i][v] = (vu)load(w + (KEY_BYTES * quad + i) * STRIP + 4 * v * LANES);
    UNROLLED (r, rows) {
        int32_t pairs[2] = {0};
        UNROLLED (i, KEY_BYTES) memcpy(&pairs[i], x + (r * MAX_INDEX + 4 * quad) * KEY_BYTES + 4 * i, sizeof *pairs);
        UNROLLED (v, NARROWEST)
            if (KEY_BYTES == 1)
                sums[r][v] = dot(sums[r][v], keys[0][v], x + r * MAX_INDEX, quad);
            else
                sums[r][v] = dot_pairs(sums[r][v], (vi)((vi16)keys[0][v] + (vi16)splat_int(pairs[1])),
                                       (vi)((vi16)keys[1][v] + (vi16)splat_int(pairs[0])));
    }
}

INLINE void code_heads(const int rows, IndexPage *p, const IndexQueries *q, int head) {
    for (int slot = 0; slot < PAGE; slot += NARROWEST * LANES) {
        vi sums[INDEX_ROWS][NARROWEST];
        UNROLLED (r, rows)
            UNROLLED (v, NARROWEST) sums[r][v] = q->starts[head + r] + p->starts[slot / LANES + v];
        const uint8_t *w = (KEY_BYTES == 2 ? (const uint8_t *)p->words : p->keys) + 4 * slot;
        const int8_t *x = (const int8_t *)q + head * MAX_INDEX * KEY_BYTES, *end = x + p->size * KEY_BYTES;
        uintptr_t ahead = p->ahead;
        for (; x < end; x += INDEX_RUN * KEY_BYTES, w += INDEX_RUN * PAGE * KEY_BYTES) {
            UNROLLED (quad, INDEX_RUN / 4) index_quad(rows, sums, w, x, quad);
            if (ahead < p->ahead_end) ahead = fetch_lines(ahead);
            OPAQUE(x);
            OPAQUE(w);
        }
        p->ahead = ahead;
        UNROLLED (r, rows)
            UNROLLED (v, NARROWEST) store(p->products[head + r] + slot + v * LANES, to_float(sums[r][v]));
    }
}

NOINLINE void multiply_codes(IndexPage *p, const IndexQueries *q, int heads) {
    for (int head = 0, rows; head < heads; head += rows) {
        rows = next_height(heads - head, INDEX_ROWS);
        FOR_HEIGHT(rows, INDEX_ROWS, code_heads(height, p, q, head));
    }
    while (p->ahead < p->ahead_end) p->ahead = fetch_lines(p->ahead);
}

INLINE void float_heads(const int rows, IndexPage *p, const float *queries, int head) {
    for (int slot = 0; slot < PAGE; slot += NARROWEST * LANES) {
        vf sums[FLOAT_ROWS][PANEL_VECTORS];
        start_sums(rows, NARROWEST, sums, NULL, 0);
        PRAGMA(GCC unroll 1)
        for (int k = 0; k < p->size; k++)
            float_input(TYPE_F32, rows, NARROWEST, sums, p->keys + (k * PAGE + slot) * sizeof(float),
                        queries + head * p->size + k, p->size);
        store_sums(rows, NARROWEST, sums, p->products[head] + slot, PAGE);
    }
}

NOINLINE void multiply_floats(IndexPage *p, const float *queries, int heads) {
    for (int head = 0, rows; head < heads; head += rows) {
        rows = next_height(heads - head, FLOAT_ROWS);
        FOR_HEIGHT(rows, FLOAT_ROWS, float_heads(height, p, queries, head));
    }
}
