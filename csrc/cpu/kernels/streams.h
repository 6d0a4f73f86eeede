// op.Blend and op.Spread. A task is a run of channels of one row, in all streams.
#pragma once

#include "elements.h"

enum { STREAM_RUN = 1024 };

INLINE float sum_of(vf4 v) { return (v[0] + v[2]) + (v[1] + v[3]); }

// Turns the logits of a matrix into one whose rows and columns each sum to about 1.
static void balance(float *to, const float *logits, int rounds, float epsilon) {
    vf4 rows[STREAMS];
    for (int i = 0; i < STREAMS; i++, logits += STREAMS) {
        const float peak = MAX(MAX(logits[0], logits[1]), MAX(logits[2], logits[3]));
        for (int j = 0; j < STREAMS; j++) rows[i][j] = expf(logits[j] - peak);
        rows[i] = rows[i] / sum_of(rows[i]) + epsilon;
    }
    for (int round = 0; round < rounds; round++) {
        if (round)
            UNROLLED (i, STREAMS) rows[i] /= sum_of(rows[i]) + epsilon;
        const vf4 columns = (rows[0] + rows[1]) + (rows[2] + rows[3]) + epsilon;
        UNROLLED (i, STREAMS) rows[i] /= columns;
    }
    memcpy(to, rows, sizeof rows);
}

static void blend(Worker *worker, const Step *step, const void *arguments) {
    const BlendOp *op = arguments;
    const int width = op->out.width, runs = MAX(CEIL_DIV(width, STREAM_RUN), 1);
    TASKS (task, worker, rows_of(&op->in, step) * runs) {
        const int r = task / runs, first = task % runs * STREAM_RUN;
        float x[(2 + STREAMS) * STREAMS] = {0}, weights[2 * STREAMS], *out = row_of(&op->out, r);
        for (int i = 0; i < op->logits.width; i++) x[i] = row_of(&op->logits, r)[i] * op->gains[i] + op->biases[i];
        for (int i = 0; i < 2 * STREAMS; i += LANES) store_some(weights + i, 2 * STREAMS - i, sigmoid(load(x + i)));
        const float *in = row_of(&op->in, r);
        vf factors[STREAMS];
        UNROLLED (s, STREAMS) factors[s] = splat(weights[s] + op->epsilon);
        for (int i = first; i < MIN(first + STREAM_RUN, width); i += LANES) {
            vf sum = splat(0);
            UNROLLED (s, STREAMS) sum = madd(load(in + s * width + i), factors[s], sum);
            store(out + i, sum);
        }
        if (first || !op->mixes.width) continue;
        float *mixes = row_of(&op->mixes, r);
        UNROLLED (s, STREAMS) mixes[s] = 2 * weights[STREAMS + s];
        balance(mixes + STREAMS, x + 2 * STREAMS, op->rounds, op->epsilon);
    }
}

static void spread(Worker *worker, const Step *step, const void *arguments) {
    const SpreadOp *op = arguments;
    const int width = op->in.width, runs = CEIL_DIV(width, STREAM_RUN);
    TASKS (task, worker, rows_of(&op->in, step) * runs) {
        const int r = task / runs, first = task % runs * STREAM_RUN, count = MIN(STREAM_RUN, width - first);
        const float *in = row_of(&op->in, r) + first;
        float *out = row_of(&op->out, r) + first, mixes[1 + STREAMS][STREAMS];
        if (!op->mixes.width) {
            UNROLLED (s, STREAMS) memcpy(out + s * width, in, count * sizeof *in);
            continue;
        }
        memcpy(mixes, row_of(&op->mixes, r), sizeof mixes);
        for (int i = 0; i < count; i += LANES) {
            vf x[1 + STREAMS] = {load(in + i)};
            UNROLLED (s, STREAMS) x[1 + s] = load(out + s * width + i);
            UNROLLED (s, STREAMS) {
                vf sum = x[0] * mixes[0][s];
                UNROLLED (from, STREAMS) sum = madd(x[1 + from], splat(mixes[1 + from][s]), sum);
                store(out + s * width + i, sum);
            }
        }
    }
}
