// op.Angles and op.Rotate.
#pragma once

#include "cache.h"

static void angles(Worker *worker, const Step *step, const void *arguments) {
    const AnglesOp *op = arguments;
    const int pairs = op->out.width / 2;
    TASKS (r, worker, step->row_count) {
        float *out = op->out.data + (size_t)r * op->out.width;
        for (int i = 0; i < pairs; i++) {
            const float angle = (float)step->rows[r].position * op->frequencies[i];
            out[i] = op->gain * cosf(angle), out[pairs + i] = op->gain * sinf(angle);
        }
    }
}

static void turn_head(float *x, int size, const Norm *norm, const float *turns, int pairs) {
    if (norm->weight) normalize(x, x, size, norm);
    for (int i = 0, n = pairs; n > 0; i += LANES, n -= LANES) {
        const vf a = load_some(x + i, n, 0), b = load_some(x + pairs + i, n, 0);
        const vf cosine = load_some(turns + i, n, 0), sine = load_some(turns + pairs + i, n, 0);
        store_some(x + i, n, a * cosine - b * sine);
        store_some(x + pairs + i, n, b * cosine + a * sine);
    }
}

// Converts a head to the cache's type, with zeros up to a whole panel, and returns whether it was finite.
// What is stored always is, because attention multiplies positions that it must not see by zero.
static bool narrow_head(uint8_t *to, const float *x, int size, int type) {
    const vf limit = splat(type == TYPE_F16 ? 65504 : FLT_MAX);
    vi damaged = {0};
    for (int i = 0; i < CEIL_DIV(size, PANEL) * PANEL; i += LANES) {
        vf v = i < size ? load_some(x + i, size - i, 0) : splat(0);
        const vi finite = magnitude(v) <= FLT_MAX;
        v = vmin(vmax((vf)((vi)v & finite), -limit), limit), damaged |= ~finite;
        if (type == TYPE_F16)
            store_f16(to + 2 * i, v);
        else
            store(to + 4 * i, v);
    }
    return !any(damaged);
}

INLINE bool write_position(const size_t bytes, const Cache *c, uint8_t *keys, int slot, const float *key,
                           const float *value) {
    uint8_t narrow[MAX_HEAD * sizeof(float)];
    bool finite = narrow_head(narrow, key, c->size, c->type);
    for (size_t i = 0; i < (size_t)c->size; i++) memcpy(keys + (i * PAGE + slot) * bytes, narrow + i * bytes, bytes);
    finite &= narrow_head(narrow, value, c->size, c->type);
    for (int i = 0; i < c->size; i += PANEL)
        memcpy(values_after(c, keys, i) + slot * PANEL * bytes, narrow + i * bytes, PANEL * bytes);
    return finite;
}

// Tasks are those of attention, so a thread mostly reads what it wrote itself.
static void rotate(Worker *worker, const Step *step, const void *arguments) {
    const RotateOp *op = arguments;
    const Cache *c = &op->cache;
    const int size = c->size, pairs = op->angles.width / 2;
    TASKS (task, worker, c->heads * step->bundle_count) {
        const int head = task / step->bundle_count;
        const Bundle bundle = step->bundles[task % step->bundle_count];
        for (size_t r = bundle.row; r < (size_t)(bundle.row + bundle.rows); r++) {
            const Row *row = &step->rows[r];
            const float *turns = op->angles.data + r * op->angles.width;
            float *qkv = op->qkv.data + r * op->qkv.width, scale = op->scale;
            if (op->growth) scale *= 1 + op->growth * logf((float)(1 + row->position / op->growth_period));
            for (int q = first_query(c, head); q < first_query(c, head + 1); q++) {
                turn_head(qkv + q * size, size, &op->query_norm, turns, pairs);
                for (int i = 0; i < size; i++) qkv[q * size + i] *= scale;
            }
            float *key = qkv + (c->queries + head) * size;
            turn_head(key, size, &op->key_norm, turns, pairs);
            uint8_t *keys = keys_at(c, step->pages + row->table, head, row->position);
            const float *value = key + c->heads * size;
            const bool finite = c->type == TYPE_F16 ? write_position(2, c, keys, row->position % PAGE, key, value)
                                                    : write_position(4, c, keys, row->position % PAGE, key, value);
            if (!finite) qkv[first_query(c, head) * size] = NAN; // so that damage reaches the logits
        }
    }
}
