// The products of a row's queries with a page of an index. Lanes are positions.
//
// So many heads read each key that this is bound by the multiply-add, which for TYPE_Q8 is that of integers, and exact.
#pragma once

#include "keep.h"

enum {
    INDEX_ROWS = FLOAT_ROWS,                      // the tallest tile
    KEY_BYTES = (int)BYTE_CODES == WORDS ? 2 : 1, // of a code, as it is multiplied
};

typedef struct {
    const uint8_t *keys;
    const float *scales; // NULL unless they are codes
    int size;
    uintptr_t ahead, ahead_end; // what is still to be fetched of a later page
    alignas(64) vu words[KEY_BYTES == 2 ? MAX_INDEX / 2 : 1][PANEL_VECTORS];
    alignas(64) float products[MAX_INDEX_HEADS][PAGE]; // before any scale
} IndexPage;

static void round_queries(IndexQueries *to, const float *queries, int heads, int size) {
    for (int h = 0; h < heads; h++) {
        int8_t codes[MAX_INDEX];
        to->scales[h] = round_key(codes, queries + h * size, size), to->starts[h] = 0;
        for (int i = 0; i < size; i++) to->starts[h] -= KEY_ZERO * codes[i];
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
    for (int quad = 0; KEY_BYTES == 2 && c->type == TYPE_Q8 && quad < c->size / 4; quad++)
        UNROLLED (v, PANEL_VECTORS) {
            const vu16 codes = (vu16)load(keys + quad * STRIP + 4 * v * LANES);
            p->words[2 * quad][v] = (vu)((vi16)(codes << 8) >> 8), p->words[2 * quad + 1][v] = (vu)((vi16)codes >> 8);
        }
}

INLINE vf key_scales(const IndexPage *p, int v) { return p->scales ? load(p->scales + v * LANES) : splat(1); }

// A few lines at a time arrive while the next tile computes.
INLINE void fetch_ahead(IndexPage *p, int lines) {
    for (; lines && p->ahead < p->ahead_end; lines--, p->ahead += CACHE_LINE) prefetch_far(p->ahead);
}

// Adds four quads of inputs to a tile. `x` is its first head's.
INLINE void index_inputs(const int rows, vi sums[][NARROWEST], const uint8_t *w, const void *x) {
    UNROLLED (step, 4 * KEY_BYTES) {
        vu keys[NARROWEST];
        UNROLLED (v, NARROWEST) keys[v] = (vu)load(w + step * STRIP + 4 * v * LANES);
        UNROLLED (r, rows)
            UNROLLED (v, NARROWEST)
                sums[r][v] = KEY_BYTES == 2
                                 ? dot_words(sums[r][v], keys[v], (const int16_t *)x + r * MAX_INDEX + 2 * step)
                                 : dot(sums[r][v], keys[v], (const int8_t *)x + r * MAX_INDEX, step);
    }
}

INLINE void code_heads(const int rows, IndexPage *p, const IndexQueries *q, int head) {
    enum { RUN = 16 };
    for (int slot = 0; slot < PAGE; slot += NARROWEST * LANES) {
        vi sums[INDEX_ROWS][NARROWEST];
        UNROLLED (r, rows)
            UNROLLED (v, NARROWEST) sums[r][v] = splat_int(q->starts[head + r]);
        const uint8_t *w = (KEY_BYTES == 2 ? (const uint8_t *)p->words : p->keys) + 4 * slot;
        const int8_t *x = (const int8_t *)q + head * MAX_INDEX * KEY_BYTES, *end = x + p->size * KEY_BYTES;
        fetch_ahead(p, 8);
        for (; x < end; x += RUN * KEY_BYTES, w += RUN * PAGE * KEY_BYTES) {
            index_inputs(rows, sums, w, x);
            OPAQUE(x);
            OPAQUE(w);
        }
        UNROLLED (r, rows)
            UNROLLED (v, NARROWEST) store(p->products[head + r] + slot + v * LANES, to_float(sums[r][v]));
    }
}

NOINLINE void multiply_codes(IndexPage *p, const IndexQueries *q, int heads) {
    for (int head = 0, rows; head < heads; head += rows) {
        rows = next_height(heads - head, INDEX_ROWS);
        FOR_HEIGHT(rows, INDEX_ROWS, code_heads(height, p, q, head));
    }
    fetch_ahead(p, MAX_INDEX);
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
