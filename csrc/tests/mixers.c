// Latent attention, the recurrent ops, and those that go number by number, against plain loops.
#include "kernels.h"

// With queries of zero, a row's output is the mean of the normed latents so far.
static void test_latent(const Device *device, int type, int size, int rope, int heads) {
    enum { ROWS = 3, CONTEXT = SECTION + ROWS, PAGES = CEIL_DIV(CONTEXT, PAGE) };
    Cache c = {
        .type = type, .size = size, .rope = rope, .queries = heads, .group = PANEL, .heads = CEIL_DIV(heads, PANEL)};
    c.page_bytes = PAGE * (CEIL_DIV(size + rope, PANEL) * PANEL * type_size(type) +
                           (type == TYPE_Q8) * CEIL_DIV(size + rope, LATENT_GROUP) * sizeof(float));
    c.data = allocate(PAGES * c.page_bytes);
    int32_t *pages = NEW(int32_t, PAGES);
    for (int i = 0; i < PAGES; i++) pages[i] = i;
    for (int t = 0; t < device->threads; t++) device->scratch[t] = (Scratch){.latent = NEW(LatentWork, 1)};
    Row rows[ROWS];
    for (int r = 0; r < ROWS; r++) rows[r] = (Row){.position = SECTION + r};
    const Step step = {
        .row_count = ROWS, .rows = rows, .bundle_count = 1, .bundles = &(Bundle){0, ROWS}, .pages = pages};
    const RotateLatentOp rotate = {.in = random_value(ROWS, size + rope),
                                   .queries = {.data = NEW(float, ROWS *heads *rope), .width = heads * rope},
                                   .angles = random_value(ROWS, rope),
                                   .cache = c,
                                   .norm.weight = random_floats(size)};
    const AttendOp attend = {.qkv = rotate.queries,
                             .absorbed = random_value(ROWS, heads * size),
                             .out = random_value(ROWS, heads * size),
                             .cache = c,
                             .section_softmaxes = NEW(Softmax, 2 * ROWS * heads),
                             .section_outputs = NEW(float, 2 * ROWS * heads * size)};
    run(device, KERNEL_ROTATE_LATENT, &step, &rotate);
    run(device, KERNEL_ATTEND, &step, &attend);
    double *sums = NEW(double, size);
    for (int r = 0; r < ROWS; r++) {
        const float *x = rotate.in.data + r * (size + rope);
        double squares = 0;
        for (int k = 0; k < size; k++) squares += x[k] * x[k];
        for (int k = 0; k < size; k++) sums[k] += x[k] * rotate.norm.weight[k] / sqrt(squares / size);
        for (int i = 0; i < heads * size; i++)
            EXPECT(near(attend.out.data[r * heads * size + i] * (SECTION + r + 1), sums[i % size], 0.03),
                   "type %d: [%d][%d]", type, r, i);
    }
    free_all();
}

enum { ROWS = 20, SLOTS = 4 };

// One sequence in two steps. The first ends in two drafts, and the second goes on from between them, into another slot.
static void run_in_two(const Device *device, KernelName kernel, const void *op) {
    const Span spans[] = {{.rows = 3, .from = -1, .to = 1, .drafts = 2, .trail = (int32_t[]){3, 2}},
                          {.row = 2, .rows = ROWS - 2, .from = 3, .to = 0}};
    for (int i = 0; i < 2; i++) run(device, kernel, &(Step){.span_count = 1, .spans = &spans[i]}, op);
}

static void test_convolve(const Device *device, int width) {
    const ConvolveOp op = {.in = random_value(ROWS, width + 1),
                           .out = random_value(ROWS, width),
                           .weights = random_floats(TAPS * width),
                           .state = {random_floats(SLOTS * (TAPS - 1) * width), (TAPS - 1) * width}};
    run_in_two(device, KERNEL_CONVOLVE, &op);
    for (int i = 0; i < ROWS * width; i++) {
        double sum = 0;
        for (int tap = TAPS - 1, r = i / width; tap >= 0 && r >= 0; tap--, r--)
            sum += op.weights[tap * width + i % width] * op.in.data[r * op.in.width + i % width];
        EXPECT(near(op.out.data[i], sum * sigmoid(sum), 1e-5), "convolution: [%d]", i);
    }
    free_all();
}

static double dot(const float *a, const float *b, int n) {
    double sum = 0;
    for (int i = 0; i < n; i++) sum += (double)a[i] * b[i];
    return sum;
}

// Two value heads read one key head. The norm's epsilon is so large that it only scales.
static void test_delta(const Device *device, int keys, int size) {
    const DeltaOp op = {.qkv = random_value(ROWS, 2 * keys + 2 * size),
                        .gates = random_value(ROWS, 2 * size + 4),
                        .out = random_value(ROWS, 2 * size),
                        .key_heads = 1,
                        .value_heads = 2,
                        .key_size = keys,
                        .value_size = size,
                        .decays = (float[]){-0.1f, -0.5f},
                        .step_biases = random_floats(2),
                        .norm = {random_floats(size), 1e4f},
                        .state = {random_floats(SLOTS * 2 * keys * size), 2 * keys * size}};
    run_in_two(device, KERNEL_DELTA, &op);
    for (int c = 0; c < 2 * size; c++) {
        float column[MAX_DELTA_HEAD] = {0};
        for (int r = 0, head = c / size; r < ROWS; r++) {
            const float *q = op.qkv.data + r * op.qkv.width, *k = q + keys, *z = op.gates.data + r * op.gates.width;
            const double decay = pow(1 + exp(z[2 * size + 2 + head] + op.step_biases[head]), op.decays[head]),
                         length = sqrt(dot(k, k, keys));
            const double change = sigmoid(z[2 * size + head]) * (k[keys + c] - decay * dot(k, column, keys) / length);
            for (int i = 0; i < keys; i++) column[i] = (float)(decay * column[i] + k[i] / length * change);
            const double want =
                dot(q, column, keys) / sqrt(dot(q, q, keys) * keys) * op.norm.weight[c % size] * z[c] * sigmoid(z[c]);
            EXPECT(near(100 * op.out.data[r * 2 * size + c], want, 1e-6), "delta: [%d][%d]", r, c);
        }
    }
    free_all();
}

void test_mixers(const Device *device) {
    test_latent(device, TYPE_F32, 32, 8, 3);
    test_latent(device, TYPE_F16, 512, 64, 2);
    test_latent(device, TYPE_Q8, 96, 40, PANEL + 1);
    test_convolve(device, 32);
    test_convolve(device, 544);
    test_delta(device, 32, 64);
    test_delta(device, 128, 32);
}

void test_elements(const Device *device) {
    enum { WIDTH = 37 };
    const Step step = {.row_count = 1};
    const Value x = random_value(1, WIDTH), out = random_value(1, WIDTH), sums = random_value(1, 2);
    const Norm norm = {.weight = random_floats(WIDTH)};
    run(device, KERNEL_SQUARES, &step, &(SquaresOp){x, sums, {0, WIDTH}, {WIDTH, 0}, {1.0f / WIDTH, 1}});
    EXPECT(near(sums.data[0], dot(x.data, x.data, WIDTH) / WIDTH, 1e-6) && sums.data[1] == 0, "squares");
    run(device, KERNEL_NORMALIZE, &step, &(NormalizeOp){.in = x, .out = out, .norm = norm, .scale = 3});
    run(device, KERNEL_CAP, &step, &(CapOp){out, 2});
    for (int i = 0; i < WIDTH; i++)
        EXPECT(near(out.data[i], 2 * tanh(1.5 * x.data[i] * norm.weight[i] / sqrt(sums.data[0])), 1e-5),
               "norm and cap: [%d]", i);
    free_all();
}
