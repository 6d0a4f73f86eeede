// op.RotateLatent, op.KeepLatent, op.KeepIndex and op.Pool: the ops that fill caches other than those of keys and
// values.
#pragma once

#include "rotate.h"

enum {
    NOT_A_NUMBER = 0xff,                              // in every byte of a float or a half
    KEY_ZERO = (int)BYTE_CODES == UNSIGNED ? 128 : 0, // what an index adds to each code
};

static void write_latent(const Cache *c, const Step *step, const Row *row, const float *x) {
    const int width = c->size + c->rope;
    uint8_t *to = latent_at(c, table_of(c, step, row), row->position);
    float *scales = (float *)(to + latent_width(c));
    bool finite = true;
    for (int at = 0; at < width; at += LATENT_GROUP)
        finite &= narrow_head(c->type, to + at * type_size(c->type), scales++, x + at, MIN(LATENT_GROUP, width - at));
    if (!finite) memset(to, NOT_A_NUMBER, c->head_bytes);
}

static void rotate_latent(Worker *worker, const Step *step, const void *arguments) {
    const RotateLatentOp *op = arguments;
    const Cache *c = &op->cache;
    const int head_size = op->queries.width / MAX(c->queries, 1);
    TASKS (r, worker, step->row_count) {
        const float *turns = row_of(&op->angles, r), *in = row_of(&op->in, r);
        for (int head = 1; head <= c->queries; head++)
            turn_neighbours(row_of(&op->queries, r) + head * head_size - c->rope, turns, c->rope / 2, 1);
        if (!keeps(c, step->rows[r].position)) continue;
        float position[MAX_LATENT];
        normalize(position, in, c->size, &op->norm);
        memcpy(position + c->size, in + c->size, c->rope * sizeof *in);
        turn_neighbours(position + c->size, turns, c->rope / 2, 1);
        write_latent(c, step, &step->rows[r], position);
    }
}

static void keep_latent(Worker *worker, const Step *step, const void *arguments) {
    const KeepOp *op = arguments;
    TASKS (r, worker, step->row_count)
        if (keeps(&op->cache, step->rows[r].position))
            write_latent(&op->cache, step, &step->rows[r], row_of(&op->in, r));
}

// Rounds a key of an index, or a query, and returns its scale. That is NaN if it was not finite.
static float round_key(int8_t *codes, const float *x, int size) {
    float scale;
    return narrow_head(TYPE_Q8, (uint8_t *)codes, &scale, x, size) ? scale : NAN;
}

static void keep_index(Worker *worker, const Step *step, const void *arguments) {
    const KeepOp *op = arguments;
    const Cache *c = &op->cache;
    TASKS (r, worker, step->row_count) {
        const Row *row = &step->rows[r];
        if (!keeps(c, row->position)) continue;
        const int kept = kept_of(c, row->position), slot = kept % PAGE;
        const float *key = row_of(&op->in, r);
        uint8_t *page = keys_at(c, table_of(c, step, row), 0, kept);
        int8_t codes[MAX_INDEX];
        const float scale = round_key(codes, key, c->size);
        if (c->type == TYPE_Q8) {
            for (int i = 0; i < c->size; i += 4)
                UNROLLED (j, 4) page[i * PAGE + 4 * slot + j] = (uint8_t)(codes[i + j] + KEY_ZERO);
            ((float *)(page + c->size * PAGE))[slot] = scale;
        } else
            for (int i = 0; i < c->size; i++) ((float *)page)[i * PAGE + slot] = isnan(scale) ? NAN : key[i];
    }
}

// PANEL channels of the pool that ends before a position.
static void pool_panel(const PoolOp *op, const int32_t *table, int end, int channel, float *out) {
    const int gates = op->in.width / 2, first = MAX(end - op->cache.window, 0);
    vf peaks[PANEL_VECTORS], masses[PANEL_VECTORS] = {0}, sums[PANEL_VECTORS] = {0};
    UNROLLED (v, PANEL_VECTORS) peaks[v] = splat(-FLT_MAX);
    UNROLLED (pass, 2)
        for (int p = first; p < end; p++) {
            const int column = channel + (p < end - op->ratio ? 0 : gates - op->out.width);
            const float *values = (const float *)latent_at(&op->cache, table, p) + column;
            const float *biases = op->biases + (p & (op->ratio - 1)) * gates + column;
            UNROLLED (v, PANEL_VECTORS) {
                const vf score = load(values + gates + v * LANES) + load(biases + v * LANES);
                if (pass == 0) {
                    peaks[v] = vmax(peaks[v], score);
                } else {
                    const vf weight = vexp(score - peaks[v]);
                    masses[v] += weight, sums[v] = madd(weight, load(values + v * LANES), sums[v]);
                }
            }
        }
    UNROLLED (v, PANEL_VECTORS) store(out + v * LANES, sums[v] / masses[v]);
}

static void pool_positions(Worker *worker, const Step *step, const void *arguments) {
    const PoolOp *op = arguments;
    const Cache *c = &op->cache;
    const int panels = op->out.width / PANEL;
    TASKS (r, worker, step->row_count)
        memcpy(latent_at(c, table_of(c, step, &step->rows[r]), step->rows[r].position), row_of(&op->in, r),
               c->head_bytes);
    exoc_barrier(worker);
    TASKS (task, worker, step->row_count * panels) {
        const Row *row = &step->rows[task / panels];
        float *out = op->out.data + (size_t)task * PANEL;
        if ((row->position + 1) % op->ratio)
            memset(out, 0, PANEL * sizeof *out);
        else
            pool_panel(op, table_of(c, step, row), row->position + 1, task % panels * PANEL, out);
    }
}
