// op.ExpertsIn, op.ExpertsOut and op.HeadProduct: products by stacks of matrices.
//
// A task is one panel of one matrix, against all rows that chose it, so each is read once a step. A thread's tasks are
// mostly of one matrix after another. It sorts the choices and prepares a matrix's rows for itself, which keeps them in
// its own cache and needs no barrier.
#pragma once

#include "product.h"

// Which choices, of all [row][choice], meet which matrix.
typedef struct {
    int used;
    int16_t matrices[MAX_EXPERTS];   // the `used` ones
    int32_t starts[MAX_EXPERTS + 1]; // of each matrix's choices, in the scratch's order
} Choices;

// The matrix of a choice. Unless it is below op->count, another rank has it.
INLINE unsigned matrix_of(const StackOp *op, int row, int choice) {
    return (unsigned)((int)row_of(&op->routes, row)[choice] - op->first);
}

static void sort_choices(Choices *c, const StackOp *op, int rows, const Scratch *scratch) {
    const int chosen = op->routes.width / 2;
    memset(c->starts, 0, (op->count + 1) * sizeof *c->starts);
    for (int r = 0; r < rows; r++)
        for (int i = 0; i < chosen; i++)
            if (matrix_of(op, r, i) < (unsigned)op->count)
                scratch->places[r * chosen + i] = c->starts[matrix_of(op, r, i) + 1]++;
    c->used = 0;
    for (int m = 0; m < op->count; m++) {
        if (c->starts[m + 1]) c->matrices[c->used++] = (int16_t)m;
        c->starts[m + 1] += c->starts[m];
    }
    for (int r = 0; r < rows; r++)
        for (int i = 0; i < chosen; i++)
            if (matrix_of(op, r, i) < (unsigned)op->count)
                scratch->order[c->starts[matrix_of(op, r, i)] + scratch->places[r * chosen + i]] = r * chosen + i;
}

// A panel of a matrix, and the choices that meet it.
typedef struct {
    int matrix, own_panel, panel; // the last counts through the stack
    int first, rows;              // in the scratch's order
} Task;

INLINE Task task_of(const Choices *c, int task, int panels) {
    const int m = c->matrices[task / panels];
    return (Task){m, task % panels, m * panels + task % panels, c->starts[m], c->starts[m + 1] - c->starts[m]};
}

// Makes x one of the rows of the thread's gathered inputs.
static void gather_row(const ProductOp *op, const float *x, const Inputs *to, int row, int rows) {
    const size_t width = op->matrices[0].columns;
    const bool floats = takes_floats(&op->matrices[0].format) || takes_floats(&op->matrices[op->count - 1].format);
    float *normed = to->normed + (floats ? row * width : 0);
    prepare_row(op, x, normed, to, row, rows);
    if (floats && !op->norm.weight) memcpy(normed, x, width * sizeof *x);
}

static void experts_in(Worker *worker, const Step *step, const void *arguments) {
    const StackOp *op = arguments;
    const ProductOp *p = &op->product;
    const Scratch *s = worker->scratch;
    const int chosen = op->routes.width / 2, inner = p->out.width / chosen, panels = inner / PANEL;
    const int all_rows = rows_of(&p->in, step);
    Choices c;
    sort_choices(&c, op, all_rows, s);
    int gathered = -1;
    TASKS (task, worker, c.used * panels) {
        const Task t = task_of(&c, task, panels);
        if (t.matrix != gathered) {
            prefetch_start(&p->matrices[0], t.panel);
            for (int r = 0; r < t.rows && (all_rows > 1 || gathered < 0); r++)
                gather_row(p, row_of(&p->in, s->order[t.first + r] / chosen), &s->gathered, r, t.rows);
            gathered = t.matrix;
        }
        const int run = take_run(worker, t.rows, panels - t.own_panel);
        for (int i = 0; i < p->count; i++) {
            if (i && !t.own_panel) prefetch_start(&p->matrices[i], t.panel);
            for (int j = 0; j < run; j++)
                multiply_panel(p, i, t.panel + j, &s->gathered, t.rows, s->sums[i] + j * t.rows * PANEL);
        }
        for (int r = 0; r < t.rows; r++) {
            float *out = p->out.data + (size_t)s->order[t.first + r] * inner + t.own_panel * PANEL;
            for (int j = 0; j < run; j++) activate_row(p, out + j * PANEL, s->sums, j * t.rows + r);
        }
    }
}

// Sums some panels of a row's results by weight.
static void weigh_results(const StackOp *op, const Choices *c, const int32_t *places, int row, int first, int end) {
    const int chosen = op->routes.width / 2, panels = op->product.out.width / PANEL;
    const float *results[MAX_CHOSEN];
    float weights[MAX_CHOSEN];
    int strides[MAX_CHOSEN], count = 0;
    for (int i = 0; i < chosen; i++) {
        const unsigned matrix = matrix_of(op, row, i);
        if (matrix >= (unsigned)op->count) continue;
        results[count] = op->results + ((size_t)c->starts[matrix] * panels + places[row * chosen + i]) * PANEL;
        strides[count] = (c->starts[matrix + 1] - c->starts[matrix]) * PANEL;
        weights[count++] = row_of(&op->routes, row)[chosen + i];
    }
    for (size_t panel = first; panel < (size_t)end; panel++) {
        float *out = row_of(&op->product.out, row) + panel * PANEL;
        vf sums[PANEL_VECTORS] = {0};
        for (int i = 0; i < count; i++)
            UNROLLED (v, PANEL_VECTORS)
                sums[v] = madd(load(results[i] + panel * strides[i] + v * LANES), splat(weights[i]), sums[v]);
        UNROLLED (v, PANEL_VECTORS)
            store(out + v * LANES, op->product.finish == FINISH_ADD ? sums[v] + load(out + v * LANES) : sums[v]);
    }
}

static void experts_out(Worker *worker, const Step *step, const void *arguments) {
    enum { RUN = 8 }; // panels
    const StackOp *op = arguments;
    const ProductOp *p = &op->product;
    const Scratch *s = worker->scratch;
    const int inner = p->matrices[0].columns, panels = p->out.width / PANEL, all_rows = rows_of(&p->in, step);
    Choices c;
    sort_choices(&c, op, all_rows, s);
    int gathered = -1;
    TASKS (task, worker, c.used * panels) {
        const Task t = task_of(&c, task, panels);
        if (t.matrix != gathered) {
            prefetch_start(&p->matrices[0], t.panel);
            for (int r = 0; r < t.rows; r++)
                gather_row(p, p->in.data + (size_t)s->order[t.first + r] * inner, &s->gathered, r, t.rows);
            gathered = t.matrix;
        }
        multiply_panel(p, 0, t.panel, &s->gathered, t.rows,
                       op->results + ((size_t)t.first * panels + t.own_panel * t.rows) * PANEL);
    }
    exoc_barrier(worker);
    // Rows that are neighbours have their results side by side, so a thread takes the same panels of many.
    TASKS (task, worker, CEIL_DIV(panels, RUN) * all_rows) {
        const int first = task / all_rows * RUN;
        weigh_results(op, &c, s->places, task % all_rows, first, MIN(first + RUN, panels));
    }
}

static void head_product(Worker *worker, const Step *step, const void *arguments) {
    const StackOp *op = arguments;
    const ProductOp *p = &op->product;
    const Scratch *s = worker->scratch;
    const int rows = step->row_count, panels = p->out.width / PANEL;
    int gathered = -1;
    TASKS (panel, worker, panels) {
        const int head = panel / (panels / op->count);
        for (int r = 0; r < rows && head != gathered; r++)
            gather_row(p, row_of(&p->in, r) + head * (p->in.width / op->count), &s->gathered, r, rows);
        gathered = head;
        multiply_panel(p, 0, panel, &s->gathered, rows, s->sums[0]);
        finish_panels(p, s->sums, rows, panel * PANEL, PANEL);
    }
}
