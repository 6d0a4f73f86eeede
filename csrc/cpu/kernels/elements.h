// op.Normalize, op.Cap, op.Gate and op.Squares, and the activations: all that goes number by number.
#pragma once

static int rows_of(const Value *v, const Step *step) { return v->drawn ? step->draw_count : step->row_count; }

INLINE float *row_of(const Value *v, size_t row) { return v->data + row * v->width; }

// The last draw that names a row, or -1.
static int draw_of(const Step *step, int row) {
    int d = step->draw_count - 1;
    while (d >= 0 && step->draws[d].row != row) d--;
    return d;
}

// Unlike vmin, it keeps a NaN.
INLINE vf at_most(vf x, float limit) { return choose(x > limit, splat(limit), x); }

INLINE vf sigmoid(vf x) { return 1 / (1 + vexp(at_most(-x, 88))); }

// log(1 + e) is 2 atanh(z), whose series is short since z is at most a third.
INLINE vf softplus(vf x) {
    const vf e = vexp(-magnitude(x)), z = e / (2 + e);
    vf series = splat(0);
    UNROLLED (i, 7) series = madd(series, z * z, splat(2.0f / (13 - 2 * i)));
    return madd(series, z, vmax(x, splat(0)));
}

// One row of a panel. `to` may be `gates`.
INLINE void activate(const Activation *a, float *to, const float *gates, const float *ups) {
    vf g[PANEL_VECTORS], decay[PANEL_VECTORS];
    UNROLLED (v, PANEL_VECTORS) {
        g[v] = at_most(load(gates + v * LANES), a->gate_limit);
        decay[v] = vmin(-g[v] * (a->slope + a->cubic * g[v] * g[v]), splat(88));
    }
    vexp_all(PANEL_VECTORS, decay);
    UNROLLED (v, PANEL_VECTORS) {
        const vf up = a->up_bias - at_most(-at_most(load(ups + v * LANES), a->up_limit), a->up_limit),
                 divisor = 1 + decay[v];
        store(to + v * LANES, choose(g[v] > a->ceiling * divisor, a->ceiling * up, g[v] * up / divisor));
    }
}

static const Activation silu = {INFINITY, 1, 0, INFINITY, INFINITY, 0};

static void normalize_rows(Worker *worker, const Step *step, const void *arguments) {
    const NormalizeOp *op = arguments;
    const float *weight = op->norm.weight;
    TASKS (r, worker, rows_of(&op->in, step)) {
        const float *in = row_of(&op->in, r), factor = weight ? inverse_rms(in, op->in.width, op->norm.epsilon) : 1;
        float *out = row_of(&op->out, r);
        for (int i = 0, n = op->in.width; n > 0; i += LANES, n -= LANES) {
            vf x = load_some(in + i, n, 0);
            if (weight) x = x * factor * load_some(weight + i, n, 0);
            store_some(out + i, n, (op->add ? x + load_some(out + i, n, 0) : x) * op->scale);
        }
    }
}

static void cap(Worker *worker, const Step *step, const void *arguments) {
    enum { RUN = 4096 };
    const CapOp *op = arguments;
    const int width = op->value.width, runs = CEIL_DIV(width, RUN);
    TASKS (task, worker, rows_of(&op->value, step) * runs) {
        float *row = row_of(&op->value, task / runs);
        for (int i = task % runs * RUN, end = MIN(i + RUN, width); i < end; i += LANES) {
            const vf x = load_some(row + i, end - i, 0);
            store_some(row + i, end - i, (2 * sigmoid(2 * x / op->limit) - 1) * op->limit + 0 * x);
        }
    }
}

static void gate_rows(Worker *worker, const Step *step, const void *arguments) {
    enum { RUN = 2048 };
    const GateOp *op = arguments;
    float ones[PANEL];
    for (int i = 0; i < PANEL; i++) ones[i] = 1;
    const int width = op->value.width, runs = CEIL_DIV(width, RUN);
    TASKS (task, worker, rows_of(&op->value, step) * runs) {
        float *row = row_of(&op->value, task / runs);
        for (int i = task % runs * RUN, end = MIN(i + RUN, width); i < end; i += PANEL)
            activate(&op->activation, row + i, row + i, op->ups.width ? row_of(&op->ups, task / runs) + i : ones);
    }
}

static void squares(Worker *worker, const Step *step, const void *arguments) {
    const SquaresOp *op = arguments;
    TASKS (r, worker, step->row_count)
        for (int i = 0; i < 2; i++)
            row_of(&op->out, r)[i] = sum_squares(row_of(&op->in, r) + op->starts[i], op->lengths[i]) * op->factors[i];
}
