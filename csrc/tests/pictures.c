// Shelves and the parts of a convolution, against plain loops. Steps end where their shelves do.
#include "kernels.h"

static Map random_map(int width, int height, int channels) {
    return (Map){random_floats((size_t)width * height * channels), width, height, channels};
}

static void test_shelf(const Device *device, int width) {
    enum { BASE = 2, ROWS = 3 };
    const Step step = {.row_count = ROWS, .base = BASE};
    const Value shelf = random_value(BASE + ROWS, width), rows = random_value(ROWS, width),
                other = random_value(BASE + ROWS, width);
    run(device, KERNEL_FETCH, &step, &(SelectOp){shelf, rows});
    run(device, KERNEL_STASH, &step, &(SelectOp){rows, other});
    for (int i = 0; i < (BASE + ROWS) * width; i++)
        EXPECT((other.data[i] == shelf.data[i]) == (i >= BASE * width), "number %d", i);
}

static void test_modulate(const Device *device, int width, bool normed) {
    enum { ROWS = 3 };
    const ModulateOp op = {.in = random_value(ROWS, width),
                           .out = {NEW(float, ROWS *width), .width = width},
                           .scale = random_floats(width),
                           .shift = normed ? random_floats(width) : NULL,
                           .epsilon = normed ? 0.5f : 0,
                           .add = !normed};
    for (int i = 0; i < 2; i++) run(device, KERNEL_MODULATE, &(Step){.row_count = ROWS}, &op);
    for (int r = 0; r < ROWS; r++) {
        const float *x = op.in.data + r * width;
        double mean = 0, squares = 0;
        for (int i = 0; i < width; i++) mean += x[i] / width, squares += x[i] * x[i] / width;
        for (int i = 0; i < width; i++) {
            const double want =
                normed ? (x[i] - mean) / sqrt(squares - mean * mean + op.epsilon) * op.scale[i] + op.shift[i]
                       : 2 * x[i] * op.scale[i];
            EXPECT(near(op.out.data[r * width + i], want, 1e-5), "row %d, number %d", r, i);
        }
    }
}

static double readied(const UnfoldOp *op, int y, int x, int channel) {
    const Map *m = &op->from;
    if (y < 0 || x < 0 || (y >>= op->doubled) >= m->height || (x >>= op->doubled) >= m->width) return 0;
    const float *pixel = m->data + (y * m->width + x) * m->channels;
    if (!op->factors) return pixel[channel];
    double squares = !op->normed;
    for (int c = 0; c < m->channels && op->normed; c++) squares += pixel[c] * pixel[c] / m->channels;
    const double v = pixel[channel] / sqrt(squares) * op->factors[channel] + op->factors[m->channels + channel];
    return v * sigmoid(v);
}

// Unfold, a product with the terms of a filter that takes the pixel above and to the right, and Fold.
static void test_convolution(const Device *device, UnfoldOp unfold, bool halved) {
    const int channels = unfold.from.channels, across = unfold.from.width >> !unfold.doubled,
              down = unfold.from.height >> !unfold.doubled;
    const Step step = {.row_count = across * down - 1, .base = 1};
    unfold.out = random_value(step.row_count, TILE_TERMS * channels);
    run(device, KERNEL_UNFOLD, &step, &unfold);
    const float top[4] = {1, 0.5, 0.5, 0}, right[4] = {0, 0.5, 0.5, 1};
    for (int i = 0; i < step.row_count * unfold.out.width; i++)
        unfold.out.data[i] *= top[i / channels / 4 % 4] * right[i / channels % 4];
    const FoldOp fold = {.in = unfold.out,
                         .bias = random_floats(channels),
                         .to = random_map(across << !halved, down << !halved, channels),
                         .halved = halved};
    run(device, KERNEL_FOLD, &step, &fold);
    for (int i = 0; i < fold.to.width * fold.to.height * channels; i++) {
        const int y = (i / channels / fold.to.width << halved) + halved,
                  x = (i / channels % fold.to.width << halved) + halved;
        if (y > 1 || x > 1)
            EXPECT(near(fold.to.data[i], readied(&unfold, y - 1, x + 1, i % channels) + fold.bias[i % channels], 1e-5),
                   "pixel %d, %d", x, y);
    }
}

static void test_moments(const Device *device) {
    enum { WIDTH = 37, HEIGHT = 15, CHANNELS = 64, RUNS = CEIL_DIV(WIDTH * HEIGHT, MOMENT_RUN) };
    const MomentsOp op = {random_map(WIDTH, HEIGHT, CHANNELS), random_value(RUNS - 1, 2 * CHANNELS)};
    run(device, KERNEL_MOMENTS, &(Step){.row_count = RUNS - 1, .base = 1}, &op);
    double want[RUNS][2 * CHANNELS] = {0};
    for (int i = 0; i < WIDTH * HEIGHT * CHANNELS; i++) {
        double *sum = want[i / CHANNELS / MOMENT_RUN] + i % CHANNELS;
        sum[0] += op.from.data[i], sum[CHANNELS] += op.from.data[i] * op.from.data[i];
    }
    for (int i = 0; i < (RUNS - 1) * op.out.width; i++)
        EXPECT(near(op.out.data[i], want[1 + i / op.out.width][i % op.out.width], 1e-3), "number %d", i);
}

void test_pictures(const Device *device) {
    test_shelf(device, 37);
    test_modulate(device, 96, true);
    test_modulate(device, 32, false);
    test_convolution(device, (UnfoldOp){.from = random_map(22, 4, 288)}, false);
    test_convolution(device, (UnfoldOp){.from = random_map(6, 6, 64), .factors = random_floats(128)}, true);
    test_convolution(
        device, (UnfoldOp){.from = random_map(3, 2, 32), .factors = random_floats(64), .normed = true, .doubled = true},
        false);
    test_moments(device);
    free_all();
}
