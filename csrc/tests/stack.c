// Routes, experts and products by head, against plain loops.
#include "kernels.h"

enum { EXPERTS = 7, FIRST = 2, HELD = 4, CHOSEN = 3, WIDTH = 2 * PANEL };

static Value test_route(const Device *device, int rows, bool by_sigmoid) {
    const RouteOp op = {.logits = random_value(rows, EXPERTS),
                        .out = random_value(rows, 2 * CHOSEN),
                        .sigmoid = by_sigmoid,
                        .gains = random_floats(PANEL),
                        .bias = by_sigmoid ? NEW(float, PANEL) : NULL};
    run(device, KERNEL_ROUTE, &(Step){.row_count = rows}, &op);
    for (int i = 0; i < rows * CHOSEN; i++) {
        const float *logits = op.logits.data + i / CHOSEN * EXPERTS,
                    *route = op.out.data + i / CHOSEN * 2 * CHOSEN + i % CHOSEN;
        const int expert = (int)*route;
        double mass = 0, better = 0;
        for (int e = 0; e < EXPERTS; e++) mass += exp(logits[e]), better += logits[e] > logits[expert];
        const double score = by_sigmoid ? sigmoid(logits[expert]) : exp(logits[expert]) / mass;
        EXPECT(better == i % CHOSEN && near(route[CHOSEN], score * op.gains[expert], 1e-6), "choice %d is expert %d", i,
               expert);
    }
    return op.out;
}

static double dot(const float *weights, int matrix, int output, const float *x) {
    double sum = 0;
    for (int k = 0; k < WIDTH; k++) sum += (double)weights[(matrix * WIDTH + output) * WIDTH + k] * x[k];
    return sum;
}

static void test_stack(const Device *device, Format f, int rows, KernelName kernel) {
    const int ins = kernel == KERNEL_EXPERTS_IN ? 1 : kernel == KERNEL_EXPERTS_OUT ? CHOSEN : HELD;
    const int outs = kernel == KERNEL_EXPERTS_IN ? CHOSEN : kernel == KERNEL_EXPERTS_OUT ? 1 : HELD;
    StackOp op = {.routes = test_route(device, rows, random_below(2)),
                  .first = FIRST,
                  .count = HELD,
                  .results = NEW(float, rows *CHOSEN *WIDTH)};
    ProductOp *p = &op.product;
    *p = (ProductOp){.in.width = ins * WIDTH,
                     .out = random_value(rows, outs * WIDTH),
                     .count = ins == 1 ? 2 : 1,
                     .finish = ins == 1 ? FINISH_GATED : FINISH_STORE,
                     .activation = SILU};
    float *weights[] = {NEW(float, HELD *WIDTH *WIDTH), NEW(float, HELD *WIDTH *WIDTH)};
    for (int i = 0; i < p->count; i++) p->matrices[i] = random_matrix(f, HELD * WIDTH, WIDTH, weights[i]);
    fill_input(p, rows, false);
    for (int t = 0; t < device->threads; t++)
        device->scratch[t] = (Scratch){.sums = {new_sums(rows), new_sums(rows)},
                                       .gathered = new_inputs(rows, WIDTH),
                                       .order = NEW(int32_t, rows * CHOSEN),
                                       .places = NEW(int32_t, rows * CHOSEN)};
    run(device, kernel, &(Step){.row_count = rows}, &op);

    for (int i = 0; i < rows * p->out.width; i++) {
        const int r = i / p->out.width, part = i / WIDTH % outs, output = i % WIDTH;
        const float *x = p->in.data + r * p->in.width, *route = op.routes.data + r * 2 * CHOSEN;
        double want = kernel == KERNEL_HEAD_PRODUCT ? dot(weights[0], part, output, x + part * WIDTH)
                      : kernel == KERNEL_EXPERTS_IN ? p->out.data[i]
                                                    : 0;
        for (int c = 0; c < CHOSEN; c++) {
            const int matrix = (int)route[c] - FIRST;
            if (matrix < 0 || matrix >= HELD) continue;
            if (kernel == KERNEL_EXPERTS_OUT)
                want += route[CHOSEN + c] * dot(weights[0], matrix, output, x + c * WIDTH);
            if (kernel != KERNEL_EXPERTS_IN || c != part) continue;
            const double gate = dot(weights[0], matrix, output, x);
            want = gate * sigmoid(gate) * dot(weights[1], matrix, output, x);
        }
        EXPECT(near(p->out.data[i], want, 1e-4 * (1 + fabs(want))), "kernel %d, %d bits: [%d] is %g, want %g", kernel,
               f.bits, i, p->out.data[i], want);
    }
    free_all();
}

void test_stacks(const Device *device) {
    static const Format formats[] = {
        {.type = TYPE_BF16},
        {.bits = 4, .type = TYPE_F16, .group = 32},
        {.bits = 8, .type = TYPE_F16, .group = 32},
        {.bits = 8, .type = TYPE_E8M0, .group = 32, .table = TABLE_E4M3, .row_scales = true}};
    static const KernelName kernels[] = {KERNEL_EXPERTS_IN, KERNEL_EXPERTS_OUT, KERNEL_HEAD_PRODUCT};
    for (size_t i = 0; i < COUNT(formats) * COUNT(kernels); i++)
        for (int rows = 1; rows < 400; rows *= 7)
            test_stack(device, formats[i / COUNT(kernels)], rows, kernels[i % COUNT(kernels)]);
}
