// Latent attention, the recurrent ops, and those that go number by number, against plain loops.
#include "kernels.h"

// With queries of zero, a row's output is the mean of the normed latents so far.
static void test_latent(const Device *device, int type, int size, int rope, int heads) {
    enum { ROWS = 3, CONTEXT = SECTION + ROWS, PAGES = CEIL_DIV(CONTEXT, PAGE) };
    Cache c = {
        .type = type, .size = size, .rope = rope, .queries = heads, .head_bytes = latent_bytes(type, size + rope)};
    c.page_bytes = PAGE * c.head_bytes;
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
                             .latent = true,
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
                           .bias = random_floats(width),
                           .state = {random_floats(SLOTS * (TAPS - 1) * width), (TAPS - 1) * width}};
    run_in_two(device, KERNEL_CONVOLVE, &op);
    for (int i = 0; i < ROWS * width; i++) {
        double sum = op.bias[i % width];
        for (int tap = TAPS - 1, r = i / width; tap >= 0 && r >= 0; tap--, r--)
            sum += op.weights[tap * width + i % width] * op.in.data[r * op.in.width + i % width];
        EXPECT(near(op.out.data[i], sum * sigmoid(sum), 1e-5), "convolution: [%d]", i);
    }
    free_all();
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
                         length = sqrt(inner(k, k, keys));
            const double change = sigmoid(z[2 * size + head]) * (k[keys + c] - decay * inner(k, column, keys) / length);
            for (int i = 0; i < keys; i++) column[i] = (float)(decay * column[i] + k[i] / length * change);
            const double want = inner(q, column, keys) / sqrt(inner(q, q, keys) * keys) * op.norm.weight[c % size] *
                                z[c] * sigmoid(z[c]);
            EXPECT(near(100 * op.out.data[r * 2 * size + c], want, 1e-6), "delta: [%d][%d]", r, c);
        }
    }
    free_all();
}

// Two groups of two heads.
static void test_scan(const Device *device, int size, int width) {
    enum { HEADS = 4 };
    const int channels = HEADS * size;
    const ScanOp op = {.in = random_value(ROWS, channels + 4 * width),
                       .gates = random_value(ROWS, channels + HEADS),
                       .out = random_value(ROWS, channels),
                       .groups = 2,
                       .group = 2,
                       .head_size = size,
                       .state_width = width,
                       .decays = (float[]){-0.1f, -0.5f, -1, -9},
                       .step_biases = random_floats(HEADS),
                       .skips = random_floats(HEADS),
                       .state = {random_floats(SLOTS * channels * width), channels * width}};
    run_in_two(device, KERNEL_SCAN, &op);
    for (int c = 0; c < channels; c++) {
        float state[MAX_DELTA_HEAD] = {0};
        for (int r = 0, head = c / size; r < ROWS; r++) {
            const float *x = op.in.data + r * op.in.width, *b = x + channels + head / 2 * width,
                        *z = op.gates.data + r * op.gates.width;
            const double t = log1p(exp(z[channels + head] + op.step_biases[head])), decay = exp(op.decays[head] * t);
            for (int i = 0; i < width; i++) state[i] = (float)(state[i] * decay + t * x[c] * b[i]);
            const double want = (inner(state, b + 2 * width, width) + op.skips[head] * x[c]) * z[c] * sigmoid(z[c]);
            EXPECT(near(op.out.data[r * channels + c], want, 1e-4), "scan: [%d][%d]", r, c);
        }
    }
    free_all();
}

void test_mixers(const Device *device) {
    test_latent(device, TYPE_F32, 32, 8, 3);
    test_latent(device, TYPE_F16, 512, 64, 2);
    test_latent(device, TYPE_Q8, 96, 40, LATENT_QUERIES + 1);
    test_convolve(device, 32);
    test_convolve(device, 544);
    test_delta(device, 32, 64);
    test_delta(device, 128, 32);
    test_scan(device, 16, 128);
    test_scan(device, 80, 32);
}

static float *copy_of(Value v) { return memcpy(NEW(float, v.width), v.data, v.width * sizeof(float)); }

// A LayerNorm, and the turn of each head's last channels.
static void test_turn(const Device *device, bool neighbours) {
    enum { SIZE = 64, PAIRS = 12, FIRST = SIZE - 2 * PAIRS };
    const TurnOp op = {.value = random_value(1, 2 * SIZE),
                       .angles = random_value(1, 2 * PAIRS),
                       .size = SIZE,
                       .first = FIRST,
                       .bias = random_floats(SIZE),
                       .norm.weight = random_floats(SIZE),
                       .neighbours = neighbours};
    float *x = copy_of(op.value);
    run(device, KERNEL_TURN, &(Step){.row_count = 1}, &op);
    for (const float *got = op.value.data; got < op.value.data + 2 * SIZE; got += SIZE, x += SIZE) {
        float mean = 0;
        for (int i = 0; i < SIZE; i++) mean += x[i] / SIZE;
        const float deviation = sqrtf((float)inner(x, x, SIZE) / SIZE - mean * mean);
        for (int i = 0; i < SIZE; i++) x[i] = (x[i] - mean) / deviation * op.norm.weight[i] + op.bias[i];
        for (int i = 0; i < PAIRS; i++) {
            float *a = x + FIRST + (neighbours ? 2 * i : i), *b = a + (neighbours ? 1 : PAIRS);
            const float cosine = op.angles.data[i], sine = op.angles.data[PAIRS + i], turned = *a * cosine - *b * sine;
            *b = *b * cosine + *a * sine, *a = turned;
        }
        for (int i = 0; i < SIZE; i++) EXPECT(near(got[i], x[i], 1e-5), "turn: [%d]", i);
    }
}

// After many rounds, the matrix's rows and columns each sum to 1.
static void test_streams(const Device *device) {
    enum { WIDTH = 1056, MIXES = STREAMS + STREAMS * STREAMS, LOGITS = STREAMS + MIXES };
    const BlendOp op = {random_value(1, STREAMS * WIDTH),
                        random_value(1, LOGITS),
                        random_value(1, WIDTH),
                        random_value(1, MIXES),
                        random_floats(LOGITS),
                        random_floats(LOGITS),
                        .rounds = 100};
    const float *before = copy_of(op.in), *matrix = op.mixes.data + STREAMS;
    run(device, KERNEL_BLEND, &(Step){.row_count = 1}, &op);
    run(device, KERNEL_SPREAD, &(Step){.row_count = 1}, &(SpreadOp){op.out, op.mixes, op.in});
    double weights[2 * STREAMS];
    for (int i = 0; i < 2 * STREAMS; i++) weights[i] = sigmoid(op.logits.data[i] * op.gains[i] + op.biases[i]);
    for (int i = 0; i < STREAMS * WIDTH; i++) {
        double blend = 0, mixed = 0, row = 0, column = 0;
        const int stream = i / WIDTH;
        for (int s = 0; s < STREAMS; s++) {
            const float x = before[s * WIDTH + i % WIDTH];
            blend += x * weights[s], mixed += x * matrix[s * STREAMS + stream];
            row += matrix[stream * STREAMS + s], column += matrix[s * STREAMS + stream];
        }
        EXPECT(near(row, 1, 1e-5) && near(column, 1, 1e-5), "the matrix's line %d", stream);
        EXPECT(near(op.in.data[i], 2 * weights[STREAMS + stream] * blend + mixed, 1e-5), "streams: [%d]", i);
    }
}

static void test_gate_and_place(const Device *device) {
    enum { WIDTH = 2080 };
    const GateOp op = {random_value(1, WIDTH), random_value(1, WIDTH), SILU};
    const Value out = random_value(2, WIDTH);
    const float *x = copy_of(op.value);
    run(device, KERNEL_GATE, &(Step){.row_count = 1}, &op);
    run(device, KERNEL_PLACE, &(Step){.row_count = 2, .draw_count = 1, .draws = &(Draw){.row = 1}},
        &(SelectOp){op.value, out});
    for (int i = 0; i < WIDTH; i++)
        EXPECT(out.data[i] == 0 && near(out.data[WIDTH + i], x[i] * sigmoid(x[i]) * op.ups.data[i], 1e-6),
               "gate and place: [%d]", i);
}

void test_elements(const Device *device) {
    enum { WIDTH = 37 };
    const Step step = {.row_count = 1};
    const Value x = random_value(1, WIDTH), out = random_value(1, WIDTH), sums = random_value(1, 2);
    const Norm norm = {.weight = random_floats(WIDTH)};
    run(device, KERNEL_SQUARES, &step, &(SquaresOp){x, sums, {0, WIDTH}, {WIDTH, 0}, {1.0f / WIDTH, 1}});
    EXPECT(near(sums.data[0], inner(x.data, x.data, WIDTH) / WIDTH, 1e-6) && sums.data[1] == 0, "squares");
    run(device, KERNEL_NORMALIZE, &step, &(NormalizeOp){.in = x, .out = out, .norm = norm, .scale = 3});
    run(device, KERNEL_CAP, &step, &(CapOp){out, 2});
    for (int i = 0; i < WIDTH; i++)
        EXPECT(near(out.data[i], 2 * tanh(1.5 * x.data[i] * norm.weight[i] / sqrt(sums.data[0])), 1e-5),
               "norm and cap: [%d]", i);
    test_turn(device, false);
    test_turn(device, true);
    test_streams(device);
    test_gate_and_place(device);
    free_all();
}
