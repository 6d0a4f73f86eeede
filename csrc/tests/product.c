// Packing, products and embeddings in every kind of format, against plain loops.
#include "kernels.h"

static float e4m3(int code) {
    const int exponent = code >> 3 & 15, fraction = code & 7;
    return (code & 128 ? -1 : 1) * (exponent ? ldexpf(8 + fraction, exponent - 10) : ldexpf(fraction, -9));
}

// Fills an array with numbers that every type holds exactly, and returns their values.
static float *fill_typed(uint8_t **stored, int type, size_t count) {
    float *values = NEW(float, count);
    *stored = allocate(count * type_size(type));
    for (size_t i = 0; i < count; i++) {
        if (type == TYPE_E8M0) {
            (*stored)[i] = 120 + random_below(4), values[i] = ldexpf(1, (*stored)[i] - 127);
            continue;
        }
        if (type == TYPE_F8) {
            (*stored)[i] = random_below(2) << 7 | random_below(32), values[i] = e4m3((*stored)[i]);
            continue;
        }
        const uint32_t sign = random_below(2), down = 4 + random_below(3), fraction = random_below(128);
        const uint32_t wide = sign << 31 | (127 - down) << 23 | fraction << 16;
        const uint16_t narrow = type == TYPE_BF16 ? wide >> 16 : sign << 15 | (15 - down) << 10 | fraction << 3;
        memcpy(values + i, &wide, sizeof wide);
        memcpy(*stored + i * type_size(type), type == TYPE_F32 ? (const void *)&wide : &narrow, type_size(type));
    }
    return values;
}

// Makes the scales, or the offsets, of n weights, and returns each group's value.
static float *fill_level(const Format *f, uint8_t **groups, uint8_t **blocks, size_t n) {
    if (!f->two_level) return fill_typed(groups, f->type, n / f->group);
    float *values = NEW(float, n / f->group), *factors = fill_typed(blocks, f->type, n / BLOCK);
    *groups = allocate(n / f->group);
    for (size_t g = 0; g < n / f->group; g++) {
        const int small = random_below(256) - 128;
        (*groups)[g] = (uint8_t)small, values[g] = factors[g * f->group / BLOCK] * (float)small;
    }
    return values;
}

// The same for Q2_K, whose two levels share their bytes. It makes the bytes with the scales.
static float *fill_nibbles(uint8_t **groups, uint8_t **blocks, size_t n, int shift) {
    float *values = NEW(float, n / 16), *factors = fill_typed(blocks, TYPE_F16, n / BLOCK);
    if (!shift) *groups = allocate(n / 16);
    for (size_t g = 0; g < n / 16; g++) {
        if (!shift) (*groups)[g] = random_below(256);
        values[g] = factors[g * 16 / BLOCK] * (float)((*groups)[g] >> shift & 15);
    }
    return values;
}

static float *fill_offsets(const Format *f, const float *scales, uint8_t *groups[2], uint8_t **blocks, size_t n) {
    if (f->nibbles) return fill_nibbles(&groups[0], blocks, n, 4);
    if (!f->zero_points) return fill_level(f, &groups[1], blocks, n);
    float *values = NEW(float, n / f->group);
    groups[1] = allocate(n / f->group);
    for (size_t g = 0; g < n / f->group; g++) {
        const int zero = random_below(16);
        groups[1][g] = (uint8_t)-zero, values[g] = (float)-zero * scales[g];
    }
    return values;
}

static float value_of(const Format *f, int code) {
    static const float e2m1[] = {0, 0.5f, 1, 1.5f, 2, 3, 4, 6};
    static const float iq4[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
    if (f->table == TABLE_E4M3) return e4m3(code);
    if (f->table) return f->table == TABLE_IQ4 ? iq4[code] : code < 8 ? e2m1[code] : -e2m1[code - 8];
    return (float)(f->offsets ? code : code - (1 << (f->bits - 1)));
}

// Packs a random matrix, and writes its weights to `plain` as [rows][columns].
Matrix random_matrix(Format f, int rows, int columns, float *plain) {
    Matrix m = exoc_lay_out(f, rows, columns);
    m.data = allocate(m.bytes);
    for (int first = 0; first < rows; first += PANEL, plain += PANEL * columns) {
        const int height = rows - first < PANEL ? rows - first : PANEL, n = height * columns;
        uint8_t *codes, *groups[2] = {0}, *blocks[2] = {0}, *row_scales = NULL;
        if (f.bits) {
            const float *scales =
                f.nibbles ? fill_nibbles(&groups[0], &blocks[0], n, 0) : fill_level(&f, &groups[0], &blocks[0], n);
            const float *offsets = f.offsets ? fill_offsets(&f, scales, groups, &blocks[1], n) : NULL;
            const float *factors = f.row_scales ? fill_typed(&row_scales, TYPE_F32, height) : NULL;
            codes = allocate(n);
            for (int i = 0; i < n; i++) {
                const int code = codes[i] = random_below(1 << f.bits), g = i / f.group; // E4M3's NaN reads as 480
                const float scale = factors ? scales[g] * factors[i / columns] : scales[g];
                plain[i] = value_of(&f, code) * scale + (offsets ? offsets[g] : 0);
            }
        } else {
            memcpy(plain, fill_typed(&codes, f.type, n), n * sizeof *plain);
        }
        exoc_pack(m, first / PANEL, height, codes, groups[0], groups[1], blocks[0], blocks[1], row_scales);
    }
    return m;
}

Inputs new_inputs(int rows, int width) {
    const int blocks = rows * CEIL_DIV(width, BLOCK);
    return (Inputs){
        .quantized = NEW(Activations, blocks), .recast = NEW(Words, blocks), .normed = NEW(float, rows *width)};
}

float *new_sums(int rows) { return NEW(float, (rows > RUN_ROWS ? rows : RUN_ROWS) * PANEL); }

// After any norm, each group of an input is one scale times integers that reach 127, so quantizing it loses nothing.
void fill_input(ProductOp *op, int rows, bool norm) {
    const int width = op->in.width;
    float *x = op->in.data = NEW(float, rows *width), *weight = NEW(float, width);
    op->norm = (Norm){.weight = norm ? weight : NULL, .epsilon = 0.25f};
    for (int r = 0; r < rows; r++, x += width) {
        double squares = 0;
        for (int k = 0; k < width; k++) {
            const int code = k % GROUP == k / GROUP % GROUP ? 127 : random_below(255) - 127;
            weight[k] = norm ? (float)(1 + k % 3) : 1;
            x[k] = (float)(code * (16 + (r + 5 * (k / GROUP)) % 16)) / 4096 / weight[k], squares += x[k] * x[k];
        }
        for (int k = 0; norm && k < width; k++) x[k] *= (float)sqrt(op->norm.epsilon / (1 - squares / width));
    }
}

static void test_product(const Device *device, Format f, int rows, int width, int finish, bool norm) {
    const bool gated = finish == FINISH_GATED;
    const int heights[] = {PANEL + 5, gated ? PANEL + 5 : 1}, outputs = heights[0] + heights[1];
    ProductOp op = {
        .in.width = width, .count = 2, .finish = finish, .activation = SILU, .shared = new_inputs(rows, width)};
    float *weights = NEW(float, outputs *width), *bias = random_floats(2 * PANEL);
    op.matrices[0] = random_matrix(f, heights[0], width, weights), op.biases[0] = bias;
    op.matrices[1] = random_matrix(f, heights[1], width, weights + heights[0] * width);
    op.out.width = gated ? heights[0] : outputs, op.out.data = NEW(float, rows *op.out.width);
    const float *before = random_floats(rows * op.out.width);
    memcpy(op.out.data, before, rows * op.out.width * sizeof *before);
    fill_input(&op, rows, norm);
    for (int t = 0; t < device->threads; t++)
        device->scratch[t] =
            (Scratch){.sums = {new_sums(rows), new_sums(rows)}, .inputs = new_inputs(PRIVATE_ROWS, width)};
    run(device, KERNEL_PRODUCT, &(Step){.row_count = rows}, &op);

    double *sums = NEW(double, outputs), *errors = NEW(double, outputs);
    for (int r = 0; r < rows; r++) {
        const float *x = op.in.data + r * width;
        double squares = 0;
        for (int k = 0; k < width; k++) squares += x[k] * x[k];
        const double rms = sqrt(squares / width + op.norm.epsilon);
        for (int o = 0; o < outputs; o++) {
            double sum = o < heights[0] ? bias[o] : 0, size = 1;
            for (int k = 0; k < width; k++) {
                const double term = weights[o * width + k] * (norm ? x[k] * op.norm.weight[k] / rms : x[k]);
                sum += term, size += fabs(term);
            }
            sums[o] = sum, errors[o] = 1e-5 * size;
        }
        for (int o = 0, at = r * op.out.width; o < op.out.width; o++, at++) {
            double want = sums[o] + (finish == FINISH_ADD ? before[at] : 0), error = errors[o];
            if (finish == FINISH_SQUARED) want = pow(fmax(want, 0), 2), error *= 2 * fabs(sums[o]) + error;
            if (gated) {
                const int up = heights[0] + o;
                want = sums[o] / (1 + exp(-sums[o])) * sums[up];
                error = errors[o] * fabs(sums[up]) + errors[up] * fabs(sums[o]);
            }
            EXPECT(near(op.out.data[at], want, error), "%d bits by %d, %d x %d, finish %d: [%d][%d] is %g, want %g",
                   f.bits, f.group, rows, width, finish, r, o, op.out.data[at], want);
        }
    }
    free_all();
}

static void test_embed(const Device *device, Format f, int width) {
    enum { FIRST = 7, HELD = PANEL + 3 };
    const Row rows[] = {{.token = FIRST}, {.token = FIRST - 1}, {.token = FIRST + HELD - 1}, {.token = FIRST + HELD}};
    float *table = NEW(float, HELD *width), *out = random_floats(COUNT(rows) * width);
    const EmbedOp op = {
        .table = random_matrix(f, HELD, width, table), .first_token = FIRST, .out = {.data = out, .width = width}};
    run(device, KERNEL_EMBED, &(Step){.row_count = COUNT(rows), .rows = rows}, &op);
    for (size_t i = 0; i < COUNT(rows) * width; i++) {
        const int row = rows[i / width].token - FIRST;
        const float want = row >= 0 && row < HELD ? table[row * width + i % width] : 0;
        EXPECT(near(out[i], want, 1e-4), "%d bits by %d: [%zu] is %g, want %g", f.bits, f.group, i, out[i], want);
    }
    free_all();
}

void test_products(const Device *device) {
    static const Format formats[] = {
        {.type = TYPE_F32},
        {.type = TYPE_F16},
        {.type = TYPE_BF16},
        {.bits = 2, .type = TYPE_BF16, .group = 64, .offsets = true},
        {.bits = 2, .type = TYPE_F16, .group = 16, .offsets = true, .two_level = true, .nibbles = true},
        {.bits = 3, .type = TYPE_F16, .group = 32, .offsets = true},
        {.bits = 3, .type = TYPE_F16, .group = 16, .two_level = true},
        {.bits = 4, .type = TYPE_E8M0, .group = 32, .table = TABLE_E2M1},
        {.bits = 4, .type = TYPE_F8, .group = 16, .table = TABLE_E2M1, .row_scales = true},
        {.bits = 8, .type = TYPE_F32, .group = 128, .table = TABLE_E4M3},
        {.bits = 8, .type = TYPE_E8M0, .group = 32, .table = TABLE_E4M3, .row_scales = true},
        {.bits = 4, .type = TYPE_F16, .group = 32, .table = TABLE_IQ4},
        {.bits = 4, .type = TYPE_BF16, .group = 128, .offsets = true, .zero_points = true},
        {.bits = 4, .type = TYPE_F16, .group = 32},
        {.bits = 4, .type = TYPE_BF16, .group = 64, .offsets = true},
        {.bits = 4, .type = TYPE_F16, .group = 32, .offsets = true, .two_level = true},
        {.bits = 5, .type = TYPE_F16, .group = 32},
        {.bits = 5, .type = TYPE_F16, .group = 32, .offsets = true, .two_level = true},
        {.bits = 6, .type = TYPE_F16, .group = 16, .two_level = true},
        {.bits = 6, .type = TYPE_F16, .group = 64, .offsets = true},
        {.bits = 8, .type = TYPE_F16, .group = 32},
        {.bits = 8, .type = TYPE_F32, .group = 128, .offsets = true},
    };
    static const int row_counts[] = {1, 2, 3, 4, 5, 7, 11, 16, 17, 37, 97};
    for (const Format *f = formats; f < formats + COUNT(formats); f++) {
        const int cut = !f->bits ? 1 : f->two_level ? BLOCK : f->group < GROUP ? GROUP : f->group;
        const int widths[] = {cut, BLOCK + cut, CEIL_DIV(3 * GROUP - 1, cut) * cut};
        for (size_t i = 0; i < COUNT(row_counts); i++)
            test_product(device, *f, row_counts[i], widths[(i + device->threads) % 3], random_below(4),
                         random_below(2));
        test_embed(device, *f, BLOCK + cut);
    }
}
