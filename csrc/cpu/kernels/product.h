// op.Product. Each task takes all of the step's rows, so the weights are read once whatever the row count.
#pragma once

#include "elements.h"

static int most_bits_of(const ProductOp *op) {
    int bits = 0;
    for (const Matrix *m = op->matrices; m < op->matrices + op->count; m++)
        if (!takes_floats(&m->format)) bits = MAX(bits, operand_bits(m->format.bits, m->format.table));
    return bits;
}

// Makes x one of so many rows of the inputs. `normed` is where it goes if there is a norm.
static void prepare_row(const ProductOp *op, const float *x, float *normed, const Inputs *to, int row, int rows) {
    const int width = op->matrices[0].columns, most_bits = most_bits_of(op);
    if (op->norm.weight) {
        normalize(normed, x, width, &op->norm);
        x = normed;
    }
    if (!most_bits) return;
    Biased *biased = (Biased *)to->recast + row;
    if (takes_table(rows, true)) { // then no tile reads the first form
        Activations first[INPUT_RUN / BLOCK];
        for (int at = 0; at < width; at += INPUT_RUN) {
            for (int i = at; i < MIN(width, at + INPUT_RUN); i += BLOCK)
                prefetch_to_write(biased + i / BLOCK * rows, sizeof *biased);
            quantize_row(first, 1, x + at, MIN(width - at, INPUT_RUN));
            bias_row(biased + at / BLOCK * rows, rows, first, 1, MIN(width - at, INPUT_RUN));
        }
        return;
    }
    quantize_row(to->quantized + row, rows, x, width);
    if (takes_words(most_bits)) widen_row((Words *)to->recast + row, to->quantized + row, rows, width);
    if (takes_table(rows, false)) bias_row(biased, rows, to->quantized + row, rows, width);
}

// With few rows every thread prepares them all, which costs less than a barrier.
static Inputs prepare_inputs(Worker *worker, const ProductOp *op, int rows) {
    const size_t width = op->in.width;
    Inputs inputs = rows <= PRIVATE_ROWS ? worker->scratch->inputs : op->shared;
    if (rows <= PRIVATE_ROWS) {
        for (int r = 0; r < rows; r++) prepare_row(op, row_of(&op->in, r), inputs.normed + r * width, &inputs, r, rows);
    } else if (most_bits_of(op) || op->norm.weight) {
        TASKS (r, worker, rows) prepare_row(op, row_of(&op->in, r), inputs.normed + r * width, &inputs, r, rows);
        exoc_barrier(worker);
    }
    if (!op->norm.weight) inputs.normed = op->in.data;
    return inputs;
}

static void multiply_panel(const ProductOp *op, int linear, int panel, const Inputs *x, int rows, float *sums) {
    const Matrix *m = &op->matrices[linear];
    const float *bias = op->biases[linear];
    const bool units = has_units(&m->format);
    vf biases[PANEL_VECTORS];
    UNROLLED (v, PANEL_VECTORS) biases[v] = bias ? load(bias + panel * PANEL + v * LANES) : splat(0);
    for (int r = 0; r < rows; r++)
        UNROLLED (v, PANEL_VECTORS) store(sums + r * PANEL + v * LANES, units ? splat(0) : biases[v]);
    if (m->format.table == TABLE_E4M3)
        f8_panel(m, panel, x->normed, rows, sums);
    else if (m->format.bits)
        code_panel(m, panel, x, rows, sums);
    else
        float_panel(m, panel, x->normed, rows, sums);
    for (int v = 0; units && v < PANEL_VECTORS; v++) {
        const vf unit = row_units(m, panel, v * LANES);
        for (int i = v * LANES; i < rows * PANEL; i += PANEL) store(sums + i, madd(load(sums + i), unit, biases[v]));
    }
}

// Finishes a row of the sums, if the op has an activation. `to` may be that row.
INLINE void activate_row(const ProductOp *op, float *to, float *const sums[2], int row) {
    const float *results = sums[0] + row * PANEL;
    if (op->finish == FINISH_GATED) activate(&op->activation, to, results, sums[1] + row * PANEL);
    if (op->finish != FINISH_SQUARED) return;
    UNROLLED (v, PANEL_VECTORS) {
        const vf below = at_most(-load(results + v * LANES), 0);
        store(to + v * LANES, below * below);
    }
}

INLINE void finish_row(const ProductOp *op, float *out, float *const sums[2], int row, const int count) {
    const int finish = op->finish;
    float *results = sums[0] + row * PANEL;
    if (finish >= FINISH_GATED) activate_row(op, results, sums, row);
    for (int c = 0; c < count; c += LANES) {
        const vf v = load(results + c);
        store_some(out + c, count - c, finish == FINISH_ADD ? v + load_some(out + c, count - c, 0) : v);
    }
}

// Writes `count` columns of the output, from `column` on, given the sums of their panels as [panel][row].
static void finish_panels(const ProductOp *op, float *const sums[2], int rows, int column, int count) {
    for (int r = 0; r < rows; r++) {
        float *out = row_of(&op->out, r) + column;
        int panel = 0;
        for (; panel < count / PANEL; panel++) finish_row(op, out + panel * PANEL, sums, panel * rows + r, PANEL);
        if (count % PANEL) finish_row(op, out + panel * PANEL, sums, panel * rows + r, count % PANEL);
    }
}

// Starts a panel's streams, which no earlier tile has run into.
static void prefetch_start(const Matrix *m, int panel) {
    const int bits = m->format.bits;
    for (size_t i = 0; i < PREFETCH_AHEAD; i += CACHE_LINE) {
        if (bits) prefetch_line((uintptr_t)panel_row_scales(m, panel) + i);
        for (int s = 0; s < (bits ? bits : FLOAT_STREAMS); s++)
            prefetch_line((uintptr_t)panel_data(m, panel) + s * m->stream_bytes + i);
    }
}

// Adds to a thread's task those that follow it, up to `most` in all, and returns that number. Longer runs change less
// often between the two matrices of a gated product, which breaks their streams, and write more of a row at once.
INLINE int take_run(Worker *worker, int rows, int most) {
    const int run = MIN(MAX(RUN_ROWS / rows, 1), MIN(most, worker->end - worker->next + 1));
    worker->next += run - 1;
    return run;
}

static void product(Worker *worker, const Step *step, const void *arguments) {
    const ProductOp *op = arguments;
    const int rows = rows_of(&op->in, step), gated = op->finish == FINISH_GATED, tasks = tasks_of(op);
    if (!rows) return;
    if (tasks) {
        const Place first = place_of(op, share_start(worker, worker->index, tasks));
        prefetch_start(&op->matrices[first.linear], first.panel);
    }
    const Inputs inputs = prepare_inputs(worker, op, rows);
    float *const *sums = worker->scratch->sums;

    TASKS (task, worker, tasks) {
        const Place p = place_of(op, task);
        const Matrix *m = &op->matrices[p.linear];
        const int run = take_run(worker, rows, panels_of(m) - p.panel);
        for (int i = 0; i <= gated; i++)
            for (int j = 0; j < run; j++)
                multiply_panel(op, p.linear + i, p.panel + j, &inputs, rows, sums[i] + j * rows * PANEL);
        finish_panels(op, sums, rows, p.column + p.panel * PANEL, MIN(run * PANEL, m->rows - p.panel * PANEL));
    }
}
