// Attention of some queries over one section of a latent cache.
//
// So many heads read each position that this is bound by the multiply-add. Both products widen only as much of the
// cache as stays in the first cache, and pass all queries by it. For the scores lanes are queries, so a position is
// read as it lies and the softmax needs no horizontal step. For the outputs lanes are channels.
#pragma once

#include "cache.h"

enum {
    WIDE = NARROWEST * LANES, // the lanes of a tile
    LATENT_STRIDE = sizeof((LatentWork *)0)->positions[0] / sizeof(float),
    OUTPUT_STRIDE = sizeof((LatentWork *)0)->outputs[0] / sizeof(float),
};

// The positions of a section, wherever they lie. Query i sees those in [from[i], until[i]).
typedef struct {
    const uint8_t *at[SECTION + FLOAT_ROWS]; // with room to repeat the last
    int count;
    int32_t from[LATENT_QUERIES], until[LATENT_QUERIES];
} Latents;

// A query's numbers, and its scores, lie WIDE apart.
INLINE float *latent_query(LatentWork *w, int i) { return w->queries + i / WIDE * WIDE * MAX_LATENT + i % WIDE; }
INLINE float *latent_scores(LatentWork *w, int i) { return w->scores + i / WIDE * WIDE * SECTION + i % WIDE; }

// Turns WIDE numbers of a position into floats.
INLINE void widen_latent(const int type, float *to, const uint8_t *position, int width, unsigned k) {
    UNROLLED (v, NARROWEST) {
        const vf x = load_typed(type, position, k + v * LANES);
        store(to + v * LANES, type == TYPE_Q8 ? x * ((const float *)(position + width))[k / LATENT_GROUP] : x);
    }
}

// Runs a statement in which `type` is a constant equal to a cache's.
#define FOR_TYPE(cache, statement)                                                                                     \
    UNROLLED (i_, 3) {                                                                                                 \
        const int type = i_ == 0 ? TYPE_F16 : i_ == 1 ? TYPE_Q8 : TYPE_F32;                                            \
        if (type == (cache)->type) {                                                                                   \
            statement;                                                                                                 \
        }                                                                                                              \
    }

// Some positions, which are widened, against WIDE queries. It also fetches the next ones.
INLINE void score_tile(const int rows, float *scores, const float *x, const float *queries, const Cache *c,
                       const uint8_t *const *next) {
    vf sums[FLOAT_ROWS][PANEL_VECTORS];
    start_sums(rows, NARROWEST, sums, NULL, 0);
    const size_t step = PANEL * type_size(c->type);
    for (size_t at = 0, end = latent_width(c) * type_size(c->type); at < end; at += step) {
        UNROLLED (r, rows) prefetch_far((uintptr_t)next[r] + at);
        PRAGMA(GCC unroll 1)
        for (const float *stop = x + PANEL; x < stop; x += 2, queries += 2 * WIDE) {
            UNROLLED (i, 2)
                float_input(TYPE_F32, rows, NARROWEST, sums, (const uint8_t *)(queries + i * WIDE), x + i,
                            LATENT_STRIDE);
            OPAQUE(x);
        }
    }
    store_sums(rows, NARROWEST, sums, scores, WIDE);
}

NOINLINE void score_latents(LatentWork *w, const Cache *c, Latents *l, int queries) {
    static const float zeros[MAX_LATENT];
    const int width = latent_width(c);
    for (int i = 0; i < FLOAT_ROWS; i++) l->at[l->count + i] = l->at[l->count - 1];
    for (int p = 0, rows; p < l->count; p += rows) {
        rows = next_height(l->count - p, FLOAT_ROWS);
        for (int r = 0; r < rows; r++) {
            const uint8_t *position = l->at[p + r];
            FOR_TYPE(c,
                     for (int k = 0; k < width; k += WIDE) widen_latent(type, w->positions[r] + k, position, width, k));
            // A damaged position spoils the weights of the queries that see it. Its value must leave the others alone.
            if (isnan(w->positions[r][0])) l->at[p + r] = (const uint8_t *)zeros;
        }
        for (int i = 0; i < queries; i += WIDE)
            FOR_HEIGHT(rows, FLOAT_ROWS,
                       score_tile(height, latent_scores(w, i) + p * WIDE, w->positions[0], latent_query(w, i), c,
                                  l->at + p + rows));
    }
}

// Turns the scores of WIDE queries into exp(score - max), with zeros where one does not see.
static void soften_lanes(float *scores, const Latents *l, int first, Softmax *softmaxes) {
    vi from[NARROWEST], until[NARROWEST];
    vf max[NARROWEST], mass[NARROWEST] = {0};
    UNROLLED (v, NARROWEST) {
        from[v] = (vi)load(l->from + first + v * LANES), until[v] = (vi)load(l->until + first + v * LANES);
        max[v] = splat(-FLT_MAX);
    }
    for (int p = 0; p < l->count; p++)
        UNROLLED (v, NARROWEST) {
            float *at = scores + p * WIDE + v * LANES;
            const vf score = choose((from[v] <= p) & (until[v] > p), load(at), splat(-INFINITY));
            store(at, score), max[v] = vmax(max[v], score);
        }
    for (float *at = scores; at < scores + l->count * WIDE; at += WIDE) {
        vf weights[NARROWEST];
        UNROLLED (v, NARROWEST) weights[v] = load(at + v * LANES) - max[v];
        vexp_all(NARROWEST, weights);
        UNROLLED (v, NARROWEST) store(at + v * LANES, weights[v]), mass[v] += weights[v];
    }
    for (int i = 0; i < WIDE; i++)
        softmaxes[first + i] = (Softmax){max[i / LANES][i % LANES], mass[i / LANES][i % LANES]};
}

// Some queries' weights times WIDE channels of the positions.
INLINE void output_tile(const int rows, float *outputs, const float *weights, const float *channels, int positions) {
    vf sums[FLOAT_ROWS][PANEL_VECTORS];
    start_sums(rows, NARROWEST, sums, NULL, 0);
    PRAGMA(GCC unroll 1)
    for (const float *end = weights + positions * WIDE; weights < end; weights += WIDE, channels += WIDE) {
        float_input(TYPE_F32, rows, NARROWEST, sums, (const uint8_t *)channels, weights, 1);
        OPAQUE(weights);
    }
    store_sums(rows, NARROWEST, sums, outputs, OUTPUT_STRIDE);
}

NOINLINE void weigh_latents(LatentWork *w, const Cache *c, const Latents *l, int queries) {
    const int width = latent_width(c), count = l->count;
    for (int k = 0; k < c->size; k += WIDE) {
        FOR_TYPE(c, for (int p = 0; p < count; p++) widen_latent(type, w->channels + p * WIDE, l->at[p], width, k));
        for (int i = 0, rows; i < queries; i += rows) {
            rows = next_height(MIN(WIDE - i % WIDE, queries - i), FLOAT_ROWS);
            FOR_HEIGHT(rows, FLOAT_ROWS,
                       output_tile(height, w->outputs[i] + k, latent_scores(w, i), w->channels, count));
        }
    }
}

// Fills the outputs of the queries in a LatentWork.
static void latent_section(LatentWork *w, const Cache *c, Latents *l, int queries, Softmax *softmaxes) {
    score_latents(w, c, l, queries);
    for (int i = 0; i < queries; i += WIDE) soften_lanes(latent_scores(w, i), l, i, softmaxes);
    weigh_latents(w, c, l, queries);
}
