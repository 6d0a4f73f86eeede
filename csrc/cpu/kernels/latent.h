// Attention of a panel of queries over one section of a latent cache.
//
// So many heads read each position that this is bound by the multiply-add. Lanes are queries: then one copy of a
// position serves as both key and value, as it lies, and the softmax needs no horizontal step.
#pragma once

#include "cache.h"

enum { LATENT_STRIDE = sizeof((LatentWork *)0)->page[0] / sizeof(float) };

// The positions of a section, wherever they lie. Lane i sees those in [from[i], until[i]).
typedef struct {
    const uint8_t *at[SECTION];
    int count;
    int32_t from[PANEL], until[PANEL];
} Latents;

INLINE void widen_page_of(const int type, LatentWork *w, const Cache *c, const Latents *l, int first, int slots) {
    const int width = latent_width(c);
    for (int slot = 0; slot < slots; slot++) {
        const uint8_t *from = l->at[first + slot], *next = l->at[MIN(first + slot + PAGE, l->count - 1)];
        for (int k = 0; k < width; k += PANEL) {
            const float scale = type == TYPE_Q8 ? ((const float *)(from + width))[k / LATENT_GROUP] : 1;
            prefetch_far((uintptr_t)next + k * type_size(type));
            UNROLLED (v, PANEL_VECTORS)
                store(w->page[slot] + k + v * LANES, load_typed(type, from, k + v * LANES) * scale);
        }
    }
}

// Turns up to a page of positions into floats, and returns how many.
static int widen_page(LatentWork *w, const Cache *c, const Latents *l, int first) {
    const int slots = MIN(PAGE, l->count - first);
    if (c->type == TYPE_F16) widen_page_of(TYPE_F16, w, c, l, first, slots);
    if (c->type == TYPE_F32) widen_page_of(TYPE_F32, w, c, l, first, slots);
    if (c->type == TYPE_Q8) widen_page_of(TYPE_Q8, w, c, l, first, slots);
    return slots;
}

// sums[r] += the sum over k of x[r * row_stride + k * input_stride] * lanes[k], for the lanes of some queries.
INLINE void lane_tile(const int rows, const int row_stride, const int input_stride, float *sums, const float *x,
                      const float *lanes, int inputs, int queries) {
    for (int lane = 0; lane < queries; lane += NARROWEST * LANES) {
        vf tile[FLOAT_ROWS][PANEL_VECTORS];
        start_sums(rows, NARROWEST, tile, sums + lane, PANEL);
        const float *w = lanes + lane, *at = x;
        PRAGMA(GCC unroll 1)
        for (const float *end = w + inputs * PANEL; w < end; w += PANEL, at += input_stride) {
            float_input(TYPE_F32, rows, NARROWEST, tile, (const uint8_t *)w, at, row_stride);
            OPAQUE(at);
        }
        store_sums(rows, NARROWEST, tile, sums + lane, PANEL);
    }
}

INLINE void lane_product(int rows, const int row_stride, const int input_stride, float *sums, const float *x,
                         const float *lanes, int inputs, int queries) {
    for (int next; rows > 0; rows -= next, sums += next * PANEL, x += next * row_stride) {
        next = next_height(rows, FLOAT_ROWS);
        FOR_HEIGHT(next, FLOAT_ROWS, lane_tile(height, row_stride, input_stride, sums, x, lanes, inputs, queries));
    }
}

// Turns scores into exp(score - max), with zeros where a lane does not see.
static void soften_lanes(LatentWork *w, const Latents *l, Softmax *softmaxes) {
    for (int lane = 0; lane < PANEL; lane += LANES) {
        const vi from = (vi)load(l->from + lane), until = (vi)load(l->until + lane);
        vf max = splat(-FLT_MAX), mass = splat(0);
        for (int p = 0; p < l->count; p++)
            max = vmax(max, choose((from <= p) & (until > p), load(w->scores[p] + lane), max));
        for (int p = 0; p < l->count; p++) {
            const vf weight = choose((from <= p) & (until > p), vexp(load(w->scores[p] + lane) - max), splat(0));
            store(w->scores[p] + lane, weight);
            mass += weight;
        }
        for (int i = 0; i < LANES; i++) softmaxes[lane + i] = (Softmax){max[i], mass[i]};
    }
}

// Fills the outputs of some queries.
NOINLINE void latent_section(LatentWork *w, const Cache *c, const Latents *l, int queries, Softmax *softmaxes) {
    memset(w->scores, 0, l->count * sizeof *w->scores);
    memset(w->sums, 0, c->size * sizeof *w->sums);
    for (int p = 0; p < l->count; p += PAGE) {
        const int slots = widen_page(w, c, l, p);
        lane_product(slots, LATENT_STRIDE, 1, w->scores[p], w->page[0], w->queries[0], c->size + c->rope, queries);
    }
    soften_lanes(w, l, softmaxes);
    for (int p = 0; p < l->count; p += PAGE) {
        const int slots = widen_page(w, c, l, p);
        // A damaged position has spoiled the weights of the lanes that see it, and must leave the others alone.
        for (int slot = 0; slot < slots; slot++)
            if (isnan(w->page[slot][0])) memset(w->page[slot], 0, sizeof w->page[slot]);
        lane_product(c->size, 1, LATENT_STRIDE, w->sums[0], w->page[0], w->scores[p], slots, queries);
    }
    for (int first = 0; first < c->size; first += PANEL)
        for (int i = 0; i < queries; i++)
            for (int k = first; k < first + PANEL; k++) w->outputs[i][k] = w->sums[k][i];
}
