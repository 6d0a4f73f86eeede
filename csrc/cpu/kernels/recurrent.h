// op.Convolve, op.Delta and op.Scan. They go through a sequence's rows in order, so chunks change no bit.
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
                vf sum = op->bias ? load(op->bias + first + c) : splat(0);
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
    to->decay = expf(op->decays[head] * softplus(splat(a))[0]), to->rate = 1 / (1 + expf(-gates[head]));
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

// One row, on SCAN_UNIT channels of a state. It has several sums, and fetches ahead, for the same reasons as
// delta_panel.
INLINE void scan_unit(const ScanOp *op, int row, int head, int channel, float time, float decay, const float *from,
                      float *to) {
    enum { VECTORS = SCAN_UNIT / LANES, WAYS = 4 };
    const int width = op->state_width;
    const float *in = row_of(&op->in, row), *b = in + op->out.width + head / op->group * width;
    const float *c = b + op->groups * width;
    vf x[VECTORS], sums[WAYS][VECTORS] = {0};
    UNROLLED (v, VECTORS) x[v] = load(in + channel + v * LANES) * time;
    for (int i = 0; i < width; i += WAYS, from += WAYS * SCAN_UNIT, to += WAYS * SCAN_UNIT)
        UNROLLED (way, WAYS) {
            const vf b_i = splat(b[i + way]), c_i = splat(c[i + way]);
            prefetch_far((uintptr_t)from + (width + way) * SCAN_UNIT * sizeof(float));
            UNROLLED (v, VECTORS) {
                const vf state = madd(x[v], b_i, load(from + way * SCAN_UNIT + v * LANES) * decay);
                store(to + way * SCAN_UNIT + v * LANES, state);
                sums[way][v] = madd(state, c_i, sums[way][v]);
            }
        }
    UNROLLED (v, VECTORS) {
        const int at = channel + v * LANES;
        const vf y = (sums[0][v] + sums[1][v]) + (sums[2][v] + sums[3][v]), z = load(row_of(&op->gates, row) + at);
        store(row_of(&op->out, row) + at, (y + load(in + at) * op->skips[head]) * z * sigmoid(z));
    }
}

// A task is one head of one span.
static void scan(Worker *worker, const Step *step, const void *arguments) {
    enum { ROWS = 16 };
    const ScanOp *op = arguments;
    const int size = op->head_size, width = op->state_width;
    TASKS (task, worker, op->groups * op->group * step->span_count) {
        const Span *span = &step->spans[task % step->span_count];
        const int head = task / step->span_count;
        const size_t offset = (size_t)head * size * width;
        const float *states[1 + ROWS] = {state_before(&op->state, span, offset, size * width)};
        for (int first = span->row, end = first + span->rows; first < end; first += ROWS, states[0] = states[ROWS]) {
            const int count = MIN(ROWS, end - first);
            float times[ROWS] = {0}, decays[ROWS];
            for (int r = 0; r < count; r++) {
                times[r] = row_of(&op->gates, first + r)[op->out.width + head] + op->step_biases[head];
                states[1 + r] = state_after(&op->state, span, first + r, offset);
            }
            for (int r = 0; r < count; r += LANES) {
                store(times + r, softplus(load(times + r)));
                store(decays + r, vexp(at_most(load(times + r) * op->decays[head], 88)));
            }
            for (int c = 0; c < size; c += SCAN_UNIT)
                for (int r = 0; r < count; r++)
                    scan_unit(op, first + r, head, head * size + c, times[r], decays[r], states[r] + c * width,
                              (float *)states[1 + r] + c * width);
        }
    }
}
