// op.Product. A task is one panel, or with SwiGLU one of each matrix, against all of the step's
// rows, so the weights are read once whatever the row count.
#pragma once

static int rows_of(const Value *v, const Step *step) { return v->drawn ? step->draw_count : step->row_count; }

static int panels_of(const Matrix *m) { return CEIL_DIV(m->rows, PANEL); }

static void prepare_row(const ProductOp *op, const Inputs *to, int row, int rows, int most_bits) {
    const int width = op->in.width;
    const float *x = op->in.data + (size_t)row * width;
    if (op->norm.weight) {
        normalize(to->normed + (size_t)row * width, x, width, &op->norm);
        x = to->normed + (size_t)row * width;
    }
    if (most_bits) quantize_row(to->quantized + row, rows, x, width);
    if (takes_words(most_bits)) widen_row(to->words + row, to->quantized + row, rows, width);
}

// With few rows every thread prepares them all, which costs less than a barrier.
static Inputs prepare_inputs(Worker *worker, const ProductOp *op, int rows) {
    int most_bits = 0;
    for (int i = 0; i < op->count; i++) most_bits = MAX(most_bits, op->matrices[i].format.bits);
    Inputs inputs = rows <= PRIVATE_ROWS ? worker->scratch->inputs : op->shared;
    if (rows <= PRIVATE_ROWS) {
        for (int row = 0; row < rows; row++) prepare_row(op, &inputs, row, rows, most_bits);
    } else if (most_bits || op->norm.weight) {
        TASKS (row, worker, rows) prepare_row(op, &inputs, row, rows, most_bits);
        exoc_barrier(worker);
    }
    if (!op->norm.weight) inputs.normed = op->in.data;
    return inputs;
}

static void multiply_panel(const ProductOp *op, int linear, int panel, const Inputs *x, int rows, float *sums) {
    const Matrix *m = &op->matrices[linear];
    const float *bias = op->biases[linear];
    for (int r = 0; r < rows; r++)
        UNROLLED (v, PANEL_VECTORS)
            store(sums + r * PANEL + v * LANES, bias ? load(bias + panel * PANEL + v * LANES) : splat(0));
    if (m->format.bits)
        code_panel(m, panel, x, rows, sums);
    else
        float_panel(m, panel, x->normed, rows, sums);
}

INLINE vf silu(vf x) { return x / (1 + vexp(vmin(-x, splat(88)))); }

// Writes `count` columns of the output, from `column` on.
static void finish_panel(const ProductOp *op, float *const sums[2], int rows, int column, int count) {
    float *out = op->out.data + column;
    for (int r = 0; r < rows; r++, out += op->out.width)
        for (int c = 0; c < count; c += LANES) {
            vf v = load(sums[0] + r * PANEL + c);
            if (op->finish == FINISH_ADD) v += load_some(out + c, count - c, 0);
            if (op->finish == FINISH_SWIGLU) v = silu(v) * load(sums[1] + r * PANEL + c);
            store_some(out + c, count - c, v);
        }
}

static void product(Worker *worker, const Step *step, const void *arguments) {
    const ProductOp *op = arguments;
    const int rows = rows_of(&op->in, step), gated = op->finish == FINISH_SWIGLU;
    if (!rows) return;
    int tasks = 0;
    for (int i = 0; i < op->count - gated; i++) tasks += panels_of(&op->matrices[i]);
    const Inputs inputs = prepare_inputs(worker, op, rows);
    float *const *sums = worker->scratch->sums;

    TASKS (task, worker, tasks) {
        int linear = 0, panel = task, column = 0;
        for (; panel >= panels_of(&op->matrices[linear]); linear++)
            panel -= panels_of(&op->matrices[linear]), column += op->matrices[linear].rows;
        for (int i = 0; i <= gated; i++) multiply_panel(op, linear + i, panel, &inputs, rows, sums[i]);
        finish_panel(op, sums, rows, column + panel * PANEL, MIN(PANEL, op->matrices[linear].rows - panel * PANEL));
    }
}
