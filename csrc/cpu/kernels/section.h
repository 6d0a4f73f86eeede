// Attention of a few queries over one section of one KV head: scores, softmax, and weighted values.
// Both products are float tiles, and each fetches the memory that the next will read.
#pragma once

#include "cache.h"

enum { SECTION_PAGES = SECTION / PAGE };

// Rows are padded, so that they spread over the cache's sets.
typedef float HeadRow[MAX_HEAD + LANES];
typedef float ScoreRow[SECTION + LANES];

// The keys, or the values, of some pages in a row.
typedef struct {
    const uint8_t *pages[SECTION_PAGES];
} Pages;

typedef struct {
    int size, positions; // of a head, and from the start of the first page
    Pages keys, values, next_keys;
    const float *scales[SECTION_PAGES]; // with TYPE_Q8
    alignas(64) HeadRow queries[FLOAT_ROWS], outputs[FLOAT_ROWS];
    alignas(64) ScoreRow scores[FLOAT_ROWS];
} Section;

// sums += w * x for `inputs` rows of PANEL numbers. It also fetches as many bytes from four of the
// pages ahead, at once, because one stream alone does not fill the bus.
INLINE void page_tile(const int type, const int rows, const int vectors, vf sums[][PANEL_VECTORS], const uint8_t *w,
                      const float *x, const size_t x_stride, int inputs, const Pages *ahead, int turn,
                      size_t fetched[2]) {
    const size_t input_bytes = PANEL * type_size(type), bytes = vectors * LANES * type_size(type);
    const uint8_t *const *streams = ahead->pages + turn % 2 * 4;
    const float *end = x + inputs, *whole = end - inputs % 4;
    size_t offset = fetched[turn % 2];
    for (; x < whole; x += 4, w += 4 * input_bytes, offset += bytes) {
        UNROLLED (i, 4) {
            UNROLLED (line, (int)CEIL_DIV(bytes, CACHE_LINE))
                prefetch_far((uintptr_t)streams[i] + offset + line * CACHE_LINE);
            float_input(type, rows, vectors, sums, w + i * input_bytes, x + i, x_stride);
        }
        OPAQUE(x);
    }
    PRAGMA(GCC unroll 1)
    for (; x < end; x++, w += input_bytes) float_input(type, rows, vectors, sums, w, x, x_stride);
    fetched[turn % 2] = offset;
}

INLINE void score_keys(const int type, const int rows, Section *s) {
    const int vectors = tile_vectors(FLOAT_TILE, rows);
    size_t fetched[2] = {0};
    for (int page = 0; page * PAGE < s->positions; page++)
        for (int slot = 0; slot < PAGE; slot += vectors * LANES) {
            vf sums[FLOAT_ROWS][PANEL_VECTORS];
            start_sums(rows, vectors, sums, NULL, 0);
            page_tile(type, rows, vectors, sums, s->keys.pages[page] + slot * type_size(type), s->queries[0],
                      sizeof(HeadRow) / sizeof(float), s->size, &s->values, page, fetched);
            store_sums(rows, vectors, sums, s->scores[0] + page * PAGE + slot, sizeof(ScoreRow) / sizeof(float));
        }
}

INLINE void weigh_values(const int type, const int rows, Section *s) {
    const int vectors = tile_vectors(FLOAT_TILE, rows);
    size_t fetched[2] = {0};
    for (int channel = 0; channel < s->size; channel += vectors * LANES) {
        const size_t offset = (channel / PANEL * PANEL * PAGE + channel % PANEL) * type_size(type);
        vf sums[FLOAT_ROWS][PANEL_VECTORS];
        start_sums(rows, vectors, sums, NULL, 0);
        for (int page = 0; page * PAGE < s->positions; page++)
            page_tile(type, rows, vectors, sums, s->values.pages[page] + offset, s->scores[0] + page * PAGE,
                      sizeof(ScoreRow) / sizeof(float), MIN(PAGE, s->positions - page * PAGE), &s->next_keys, page,
                      fetched);
        store_sums(rows, vectors, sums, s->outputs[0] + channel, sizeof(HeadRow) / sizeof(float));
    }
}

NOINLINE void score_f16(int rows, Section *s) { FOR_HEIGHT(rows, FLOAT_ROWS, score_keys(TYPE_F16, height, s)); }
NOINLINE void score_f32(int rows, Section *s) { FOR_HEIGHT(rows, FLOAT_ROWS, score_keys(TYPE_F32, height, s)); }
NOINLINE void score_q8(int rows, Section *s) { FOR_HEIGHT(rows, FLOAT_ROWS, score_keys(TYPE_Q8, height, s)); }
NOINLINE void weigh_f16(int rows, Section *s) { FOR_HEIGHT(rows, FLOAT_ROWS, weigh_values(TYPE_F16, height, s)); }
NOINLINE void weigh_f32(int rows, Section *s) { FOR_HEIGHT(rows, FLOAT_ROWS, weigh_values(TYPE_F32, height, s)); }
NOINLINE void weigh_q8(int rows, Section *s) { FOR_HEIGHT(rows, FLOAT_ROWS, weigh_values(TYPE_Q8, height, s)); }

static const struct {
    void (*score)(int rows, Section *s), (*weigh)(int rows, Section *s);
} section_tiles[] = {
    [TYPE_F32] = {score_f32, weigh_f32}, [TYPE_F16] = {score_f16, weigh_f16}, [TYPE_Q8] = {score_q8, weigh_q8}};

// Multiplies each position's score by the scale of its key, with an offset of 0, or of its value, with PAGE.
static void apply_scales(int rows, Section *s, int offset) {
    for (int page = 0; page * PAGE < s->positions; page++)
        UNROLLED (v, PANEL_VECTORS) {
            const vf scales = load(s->scales[page] + offset + v * LANES);
            for (int i = 0; i < rows; i++) {
                float *scores = s->scores[i] + page * PAGE + v * LANES;
                store(scores, load(scores) * scales);
            }
        }
}

// Turns n scores into exp(score - max), with zeros outside [from, until).
static Softmax soften(float *scores, int n, int from, int until) {
    n = CEIL_DIV(n, PAGE) * PAGE;
    for (int i = 0; i < MIN(from, n); i++) scores[i] = -INFINITY;
    for (int i = MAX(until, 0); i < n; i++) scores[i] = -INFINITY;
    vf peaks[2] = {splat(-FLT_MAX), splat(-FLT_MAX)}, mass = splat(0);
    for (int i = 0; i < n; i += PAGE)
        UNROLLED (v, PANEL_VECTORS) peaks[v % 2] = vmax(peaks[v % 2], load(scores + i + v * LANES));
    const float max = largest(vmax(peaks[0], peaks[1]));
    for (int i = 0; i < n; i += PAGE) {
        vf weights[PANEL_VECTORS];
        UNROLLED (v, PANEL_VECTORS) weights[v] = load(scores + i + v * LANES) - max;
        vexp_all(PANEL_VECTORS, weights);
        UNROLLED (v, PANEL_VECTORS) {
            store(scores + i + v * LANES, weights[v]);
            mass += weights[v];
        }
    }
    return (Softmax){max, total(mass)};
}

// Points a section at `positions` from `first`, the start of a page. Those in [next, known) will follow.
static void find_pages(Section *s, const Cache *c, const int32_t *table, int head, int first, int positions, int next,
                       int known) {
    s->size = c->size, s->positions = positions;
    for (int i = 0; i < SECTION_PAGES; i++) {
        uint8_t *keys = keys_at(c, table, head, first + MIN(i * PAGE, positions - 1));
        s->keys.pages[i] = keys, s->values.pages[i] = values_after(c, keys, 0);
        s->next_keys.pages[i] = next + i * PAGE < known ? keys_at(c, table, head, next + i * PAGE) : keys;
        if (c->type != TYPE_Q8) continue;
        s->scales[i] = scales_after(c, keys);
        for (size_t at = 0; at < 2 * PAGE * sizeof(float); at += CACHE_LINE) prefetch_far((uintptr_t)s->scales[i] + at);
    }
}
