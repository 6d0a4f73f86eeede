// op.Convolve and op.Delta. Both go through a sequence's rows in order, so chunks change no bit.
#pragma once

#include "elements.h"

// Where part of a span's state goes after one of its rows.
static float *state_after(const State *s, const Span *span, int row, size_t offset) {
    const int draft = row - (span->row + span->rows - span->drafts);
    return s->data + (draft < 0 ? span->to : span->trail[draft]) * s->stride + offset;
}

static const float *state_before(const State *s, const Span *span, size_t offset, size_t count) {
    if (span->from >= 0) return s->data + span->from * s->stride + offset;
    return memset(state_after(s, span, span->row, offset), 0, count * sizeof(float));
}

// A task is a run of channels of one span.
static void convolve(Worker *worker, const Step *step, const void *arguments) {
    enum { RUN = 512 };
    const ConvolveOp *op = arguments;
    const size_t width = op->out.width;
    const int runs = CEIL_DIV(op->out.width, RUN);
    TASKS (task, worker, step->span_count * runs) {
        const Span *span = &step->spans[task / runs];
        const size_t first = task % runs * RUN, count = MIN(RUN, width - first);
        const float *inputs[TAPS];
        for (int i = 0; i < TAPS - 1; i++) inputs[i] = state_before(&op->state, span, i * width + first, count);
        for (int r = span->row; r < span->row + span->rows; r++) {
            inputs[TAPS - 1] = row_of(&op->in, r) + first;
            float *out = row_of(&op->out, r) + first;
            for (size_t c = 0; c < count; c += LANES) {
                vf sum = splat(0);
                UNROLLED (i, TAPS) sum = madd(load(inputs[i] + c), load(op->weights + i * width + first + c), sum);
                store(out + c, sum * sigmoid(sum));
            }
            UNROLLED (i, TAPS - 1) inputs[i] = inputs[i + 1];
            for (int i = 0; i < TAPS - 1 && r + 1 >= span->row + span->rows - span->drafts; i++)
                inputs[i] =
                    memmove(state_after(&op->state, span, r, i * width + first), inputs[i], count * sizeof(float));
        }
    }
}

// What one head takes from a row.
typedef struct {
    float q[MAX_DELTA_HEAD], k[MAX_DELTA_HEAD], decay, rate;
} DeltaRow;

static void prepare_delta(DeltaRow *to, const DeltaOp *op, int row, int head) {
    const int size = op->key_size, heads = op->value_heads;
    const float *q =
        row_of(&op->qkv, row) + (op->cyclic ? head % op->key_heads : head / (heads / op->key_heads)) * size;
    const float *k = q + op->key_heads * size, *gates = row_of(&op->gates, row) + heads * op->value_size;
    const float q_factor = 1 / sqrtf((sum_squares(q, size) + 1e-6f) * (float)size),
                k_factor = 1 / sqrtf(sum_squares(k, size) + 1e-6f);
    for (int i = 0; i < size; i += LANES)
        store(to->q + i, load(q + i) * q_factor), store(to->k + i, load(k + i) * k_factor);
    const float a = gates[heads + head] + op->step_biases[head];
    to->decay = expf(op->decays[head] * (MAX(a, 0) + log1pf(expf(-fabsf(a))))), to->rate = 1 / (1 + expf(-gates[head]));
}

// One row, on PANEL columns of a state, which stay in the first cache. Even and odd keys have their own sums, to hide
// the multiply-add's latency. It also fetches the next columns, since decoding is bound by memory.
INLINE void delta_panel(const DeltaRow *r, int keys, const float *from, float *to, const float *value, float *out) {
    vf sums[2][PANEL_VECTORS] = {0}, change[PANEL_VECTORS];
    for (int i = 0; i < keys; i += 2)
        UNROLLED (odd, 2)
            UNROLLED (v, PANEL_VECTORS)
                sums[odd][v] = madd(load(from + (i + odd) * PANEL + v * LANES), splat(r->k[i + odd]), sums[odd][v]);
    UNROLLED (v, PANEL_VECTORS) {
        change[v] = (load(value + v * LANES) - (sums[0][v] + sums[1][v]) * r->decay) * r->rate;
        sums[0][v] = splat(0);
    }
    const vf decay = splat(r->decay);
    for (int i = 0; i < keys; i++) {
        const vf k = splat(r->k[i]), q = splat(r->q[i]);
        UNROLLED (line, 2) prefetch_far((uintptr_t)(from + (keys + i) * PANEL) + line * CACHE_LINE);
        UNROLLED (v, PANEL_VECTORS) {
            const vf state = madd(k, change[v], load(from + i * PANEL + v * LANES) * decay);
            store(to + i * PANEL + v * LANES, state);
            sums[0][v] = madd(state, q, sums[0][v]);
        }
    }
    UNROLLED (v, PANEL_VECTORS) store(out + v * LANES, sums[0][v]);
}

// A task is one head of one span.
static void delta(Worker *worker, const Step *step, const void *arguments) {
    enum { ROWS = 16 };
    const DeltaOp *op = arguments;
    const int keys = op->key_size, size = op->value_size;
    TASKS (task, worker, op->value_heads * step->span_count) {
        const Span *span = &step->spans[task % step->span_count];
        const int head = task / step->span_count, column = head * size, values = 2 * op->key_heads * keys + column;
        const float *states[1 + ROWS] = {state_before(&op->state, span, (size_t)column * keys, size * keys)};
        for (int first = span->row, end = first + span->rows; first < end; first += ROWS, states[0] = states[ROWS]) {
            const int count = MIN(ROWS, end - first);
            DeltaRow rows[ROWS];
            for (int r = 0; r < count; r++) {
                prepare_delta(&rows[r], op, first + r, head);
                states[1 + r] = state_after(&op->state, span, first + r, (size_t)column * keys);
            }
            for (int c = 0; c < size; c += PANEL)
                for (int r = 0; r < count; r++)
                    delta_panel(&rows[r], keys, states[r] + c * keys, (float *)states[1 + r] + c * keys,
                                row_of(&op->qkv, first + r) + values + c, row_of(&op->out, first + r) + column + c);
            for (int r = first; r < first + count; r++) {
                float *out = row_of(&op->out, r) + column;
                normalize(out, out, size, &op->norm);
                for (int c = 0; c < size; c += PANEL)
                    activate(&silu, out + c, row_of(&op->gates, r) + column + c, out + c);
            }
        }
    }
}
