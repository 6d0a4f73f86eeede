// op.Angles, op.Rotate and op.Turn.
#pragma once

#include "cache.h"

static void angles(Worker *worker, const Step *step, const void *arguments) {
    const AnglesOp *op = arguments;
    const int pairs = op->out.width / 2;
    TASKS (r, worker, step->row_count) {
        float *out = op->out.data + (size_t)r * op->out.width;
        for (int i = 0; i < pairs; i++) {
            const float angle = (float)MAX(step->rows[r].position - op->lag, 0) * op->frequencies[i];
            out[i] = op->gain * cosf(angle), out[pairs + i] = op->gain * sinf(angle);
        }
    }
}

// `mean_square` is NULL, or that of all heads, each of which then has weights of its own.
static void norm_head(float *x, int size, const Norm *norm, const float *mean_square, int head) {
    if (!mean_square) {
        if (norm->weight) normalize(x, x, size, norm);
        return;
    }
    const float factor = *mean_square <= FLT_MAX ? 1 / sqrtf(*mean_square + norm->epsilon) : NAN;
    for (int i = 0; i < size; i++) x[i] *= factor * norm->weight[head * size + i];
}

// A `direction` of -1 turns back.
static void turn_head(float *x, const float *turns, int pairs, float direction) {
    for (int i = 0, n = pairs; n > 0; i += LANES, n -= LANES) {
        const vf a = load_some(x + i, n, 0), b = load_some(x + pairs + i, n, 0);
        const vf cosine = load_some(turns + i, n, 0), sine = load_some(turns + pairs + i, n, 0) * direction;
        store_some(x + i, n, a * cosine - b * sine);
        store_some(x + pairs + i, n, b * cosine + a * sine);
    }
}

static void turn_neighbours(float *restrict x, const float *restrict turns, int pairs, float direction) {
    for (int i = 0; i < pairs; i++) {
        const float a = x[2 * i], b = x[2 * i + 1], sine = turns[pairs + i] * direction;
        x[2 * i] = a * turns[i] - b * sine, x[2 * i + 1] = b * turns[i] + a * sine;
    }
}

// The largest power of two that divides a head.
INLINE int mixed_run(int size) { return size & -size; }

// Multiplies each run of a head by a Hadamard matrix and a factor.
static void mix_head(float *x, int size, float factor) {
    const int run = mixed_run(size);
    for (int i = 0; i < size; i += LANES) {
        vf v = load_some(x + i, size - i, 0) * factor;
        UNROLLED (level, __builtin_ctz(LANES)) {
            vf partners = v;
            UNROLLED (lane, LANES) partners[lane] = v[lane ^ 1 << level];
            if (1 << level < run) v = partners + (vf)((vu)v ^ (vu)lane_indexes() >> level << 31);
        }
        store_some(x + i, size - i, v);
    }
    for (int gap = LANES; gap < run; gap *= 2)
        for (int i = 0; i < size; i += LANES) {
            if (i & gap) continue;
            const vf a = load(x + i), b = load(x + i + gap);
            store(x + i, a + b), store(x + i + gap, a - b);
        }
}

// Converts a head to the cache's type, with zeros up to a whole panel, and returns whether it was finite.
// What is stored always is, because attention multiplies positions that it must not see by zero.
INLINE bool narrow_head(const int type, uint8_t *to, float *scale, const float *x, int size) {
    const vf limit = splat(type == TYPE_F32 ? FLT_MAX : 65504);
    const int vectors = CEIL_DIV(size, PANEL) * PANEL_VECTORS;
    vf numbers[MAX_HEAD / LANES], peaks = splat(0);
    vi damaged = {0};
    for (int i = 0; i < vectors; i++) {
        const vf v = i * LANES < size ? load_some(x + i * LANES, size - i * LANES, 0) : splat(0);
        const vi finite = magnitude(v) <= FLT_MAX;
        numbers[i] = vmin(vmax((vf)((vi)v & finite), -limit), limit), damaged |= ~finite;
        peaks = vmax(peaks, magnitude(numbers[i]));
    }
    const float peak = largest(peaks), inverse = 127 / MAX(peak, 0x1p-100f);
    if (type == TYPE_Q8) *scale = peak / 127;
    for (int i = 0; i < vectors; i++, to += LANES * type_size(type)) {
        if (type == TYPE_Q8) store_i8(to, to_int(nearest(numbers[i] * inverse)));
        if (type == TYPE_F16) store_f16(to, numbers[i]);
        if (type == TYPE_F32) store(to, numbers[i]);
    }
    return !any(damaged);
}

INLINE bool write_position(const int type, const Cache *c, uint8_t *keys, int slot, const float *key,
                           const float *value) {
    const size_t bytes = type_size(type);
    uint8_t narrow[MAX_HEAD * sizeof(float)];
    float scales[2] = {0};
    bool finite = narrow_head(type, narrow, &scales[0], key, c->size);
    for (size_t i = 0; i < (size_t)c->size; i++) memcpy(keys + (i * PAGE + slot) * bytes, narrow + i * bytes, bytes);
    finite &= narrow_head(type, narrow, &scales[1], value, c->size);
    for (int i = 0; i < c->size; i += PANEL)
        memcpy(values_after(c, keys, i) + slot * PANEL * bytes, narrow + i * bytes, PANEL * bytes);
    if (type == TYPE_Q8) scales_after(c, keys)[slot] = scales[0], scales_after(c, keys)[PAGE + slot] = scales[1];
    return finite;
}

// Tasks are those of attention, so a thread mostly reads what it wrote itself.
static void rotate(Worker *worker, const Step *step, const void *arguments) {
    const RotateOp *op = arguments;
    const Cache *c = &op->cache;
    const int size = c->size, pairs = op->angles.width / 2;
    void (*const turn)(float *, const float *, int, float) = op->neighbours ? turn_neighbours : turn_head;
    TASKS (task, worker, c->heads * step->bundle_count) {
        const int head = task / step->bundle_count;
        const Bundle bundle = step->bundles[task % step->bundle_count];
        for (size_t r = bundle.row; r < (size_t)(bundle.row + bundle.rows); r++) {
            const Row *row = &step->rows[r];
            const float *turns = op->angles.data + r * op->angles.width;
            float *qkv = op->qkv.data + r * op->qkv.width, scale = op->scale;
            const float *means = op->mean_squares.width ? row_of(&op->mean_squares, r) : NULL;
            if (op->growth) scale *= 1 + op->growth * logf((float)(1 + row->position / op->growth_period));
            for (int q = first_query(c, head); q < first_query(c, head + 1); q++) {
                norm_head(qkv + q * size, size, &op->query_norm, means, q);
                turn(qkv + q * size, turns, pairs, 1);
                if (c->type == TYPE_Q8)
                    mix_head(qkv + q * size, size, scale);
                else
                    for (int i = 0; i < size; i++) qkv[q * size + i] *= scale;
            }
            if (op->no_keys || !keeps(c, row->position)) continue;
            const int kept = kept_of(c, row->position), slot = kept % PAGE;
            float *key = qkv + (c->queries + head) * size;
            norm_head(key, size, &op->key_norm, means ? means + 1 : NULL, head);
            turn(key, turns, pairs, 1);
            if (c->type == TYPE_Q8) mix_head(key, size, 1.0f / mixed_run(size));
            uint8_t *keys = keys_at(c, table_of(c, step, row), head, kept);
            float *value = key + c->heads * size;
            norm_head(value, size, &op->value_norm, NULL, 0);
            const bool finite = c->type == TYPE_Q8    ? write_position(TYPE_Q8, c, keys, slot, key, value)
                                : c->type == TYPE_F16 ? write_position(TYPE_F16, c, keys, slot, key, value)
                                                      : write_position(TYPE_F32, c, keys, slot, key, value);
            if (!finite && c->queries) qkv[first_query(c, head) * size] = NAN; // so that damage reaches the logits
        }
    }
}

static void center_head(float *x, int size) {
    vf sums = splat(0);
    for (int i = 0; i < size; i += LANES) sums += load(x + i);
    const float mean = total(sums) / (float)size;
    for (int i = 0; i < size; i += LANES) store(x + i, load(x + i) - mean);
}

static void turn_heads(Worker *worker, const Step *step, const void *arguments) {
    const TurnOp *op = arguments;
    const int size = op->size, heads = op->value.width / size;
    TASKS (task, worker, step->row_count * heads) {
        float *x = op->value.data + (size_t)task * size;
        Norm norm = op->norm;
        if (op->own_weights) norm.weight += task % heads * size;
        if (op->bias) center_head(x, size);
        if (norm.weight) normalize(x, x, size, &norm);
        for (int i = 0; i < size && op->bias; i += LANES) store(x + i, load(x + i) + load(op->bias + i));
        if (op->angles.width)
            (op->neighbours ? turn_neighbours : turn_head)(x + op->first, row_of(&op->angles, task / heads),
                                                           op->angles.width / 2, op->back ? -1 : 1);
        if (op->mixed) mix_head(x, size, 1);
    }
}
