// op.Fetch, op.Stash and op.Modulate. Memory bounds them all.
#pragma once

#include "elements.h"

static void fetch(Worker *worker, const Step *step, const void *arguments) {
    const SelectOp *op = arguments;
    TASKS (r, worker, step->row_count)
        memcpy(row_of(&op->out, r), row_of(&op->in, step->base + r), op->in.width * sizeof(float));
}

static void stash(Worker *worker, const Step *step, const void *arguments) {
    const SelectOp *op = arguments;
    TASKS (r, worker, step->row_count)
        memcpy(row_of(&op->out, step->base + r), row_of(&op->in, r), op->in.width * sizeof(float));
}

// The variance is taken around the mean, which may be far larger than the spread.
static void layer_statistics(const float *x, int n, float epsilon, float *mean, float *factor) {
    vf sums[PANEL_VECTORS] = {0}, squares[PANEL_VECTORS] = {0};
    for (int i = 0; i < n; i += PANEL)
        UNROLLED (v, PANEL_VECTORS) sums[v] += load(x + i + v * LANES);
    UNROLLED (v, PANEL_VECTORS - 1) sums[0] += sums[v + 1];
    *mean = total(sums[0]) / (float)n;
    for (int i = 0; i < n; i += PANEL)
        UNROLLED (v, PANEL_VECTORS) {
            const vf centred = load(x + i + v * LANES) - *mean;
            squares[v] = madd(centred, centred, squares[v]);
        }
    UNROLLED (v, PANEL_VECTORS - 1) squares[0] += squares[v + 1];
    const float variance = total(squares[0]) / (float)n;
    *factor = variance <= FLT_MAX ? 1 / sqrtf(variance + epsilon) : NAN;
}

static void modulate(Worker *worker, const Step *step, const void *arguments) {
    const ModulateOp op = *(const ModulateOp *)arguments;
    TASKS (r, worker, step->row_count) {
        const float *in = row_of(&op.in, r);
        float *out = row_of(&op.out, r), mean = 0, factor = 1;
        if (op.epsilon) layer_statistics(in, op.in.width, op.epsilon, &mean, &factor);
        for (int i = 0; i < op.in.width; i += LANES) {
            const vf x =
                madd((load(in + i) - mean) * factor, load(op.scale + i), op.shift ? load(op.shift + i) : splat(0));
            store(out + i, op.add ? x + load(out + i) : x);
        }
    }
}
