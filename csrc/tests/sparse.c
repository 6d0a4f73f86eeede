// Picking, attention to what is picked, and pooling, against plain loops. One sequence has its pages backwards, in
// runs.
#include "kernels.h"

enum { RUN = 4, PAGES = 5 * RUN, CONTEXT = PAGES * PAGE };

static Step step_of(int position, int count) {
    int32_t *pages = NEW(int32_t, CEIL_DIV(position + count, PAGE));
    for (int i = 0; i < CEIL_DIV(position + count, PAGE); i++) pages[i] = PAGES - RUN * (1 + i / RUN) + i % RUN;
    Row *rows = NEW(Row, count);
    Bundle *bundles = NEW(Bundle, CEIL_DIV(count, BUNDLE_ROWS));
    for (int r = 0; r < count; r++) {
        rows[r].position = position + r;
        bundles[r / BUNDLE_ROWS].row = r - r % BUNDLE_ROWS, bundles[r / BUNDLE_ROWS].rows++;
    }
    return (Step){.row_count = count,
                  .rows = rows,
                  .bundle_count = CEIL_DIV(count, BUNDLE_ROWS),
                  .bundles = bundles,
                  .pages = pages};
}

// It keeps the last of every `stride` positions.
static Cache new_cache(Cache c, int stride, size_t page_bytes) {
    c.others = c.turn = stride - 1, c.page_bytes = page_bytes, c.data = allocate(PAGES / stride * page_bytes);
    return c;
}

// Runs of whole numbers that reach 127, so that rounding and sums are exact.
static Value whole_numbers(int rows, int width, int size) {
    const Value v = random_value(rows, width);
    for (int i = 0; i < rows * width; i++) v.data[i] = i % size ? roundf(127 * v.data[i]) : 127;
    return v;
}

// `scores` has a NaN for what is no candidate.
static void check_list(const float *list, int length, const double *scores) {
    int at = 0;
    for (int i = 0; i < CONTEXT; i++) {
        int better = 0;
        for (int j = 0; j < CONTEXT && better < length; j++)
            better += j < i ? scores[j] >= scores[i] : scores[j] > scores[i];
        if (!isnan(scores[i]) && better < length)
            EXPECT(list[at++] == i, "entry %d is %g, want %d", at - 1, list[at - 1], i);
    }
    for (; at < length; at++) EXPECT(list[at] == -1, "entry %d is %g, want none", at, list[at]);
}

static void test_pick(const Device *device, int type, int size, int heads, int stride, int block, int length) {
    enum { ROWS = BUNDLE_ROWS + 1 };
    const int lists = block ? heads : 1;
    const KeepOp keep = {whole_numbers(CONTEXT, size, size), new_cache((Cache){.type = type, .size = size}, stride,
                                                                       PAGE * (type == TYPE_Q8 ? size + 4 : 4 * size))};
    const Step all = step_of(0, CONTEXT);
    run(device, KERNEL_KEEP_INDEX, &all, &keep);
    PickOp op = {.queries = whole_numbers(ROWS, heads * size, size),
                 .weights = random_value(ROWS, block ? 0 : heads),
                 .out = random_value(ROWS, lists * length),
                 .scores = random_value(ROWS, block && stride > 1 ? lists * length : 0),
                 .cache = keep.cache,
                 .lists = lists,
                 .block = block,
                 .recent = block > 0,
                 .rounded = NEW(IndexQueries, BUNDLE_ROWS),
                 .candidates = CEIL_DIV(CONTEXT, SECTION * stride) * SECTION};
    if (block) op.candidates = op.candidates * stride / block;
    op.ranks = NEW(int32_t, BUNDLE_ROWS * lists * op.candidates);
    for (int i = 0; i < ROWS * op.weights.width; i++) op.weights.data[i] = roundf(op.weights.data[i]);
    for (int start = 0; start < CONTEXT; start += CONTEXT - ROWS) {
        const Step step = step_of(start, ROWS);
        run(device, KERNEL_PICK, &step, &op);
        for (int r = 0; r < ROWS; r += ROWS / 2)
            for (int list = 0; list < lists; list++) {
                const float *queries = op.queries.data + r * op.queries.width;
                double scores[CONTEXT];
                for (int i = 0; i < CONTEXT; i++) scores[i] = NAN;
                for (int p = stride - 1; p <= start + r; p += stride) {
                    const float *key = keep.in.data + p * size;
                    double score = !block                             ? 0
                                   : p / block == (start + r) / block ? INFINITY
                                                                      : inner(queries + list * size, key, size);
                    for (int h = 0; h < op.weights.width; h++)
                        score += op.weights.data[r * heads + h] * fmax(inner(queries + h * size, key, size), 0);
                    double *best = &scores[block ? p / block : p];
                    *best = fmax(*best, score);
                }
                check_list(op.out.data + (r * lists + list) * length, length, scores);
            }
    }
    free_all();
}

// The lists overlap, and have ties. Afterwards they are rubbish, which only has to stay in memory.
static void test_repick(const Device *device, int length) {
    enum { PARTS = 3 };
    const RepickOp op = {random_value(1, PARTS * length), random_value(1, PARTS * length), random_value(1, length), 1};
    double scores[CONTEXT];
    for (int i = 0; i < CONTEXT; i++) scores[i] = NAN;
    for (int i = 0, number = 0; i < PARTS * length; i++) {
        number = i % length ? number + 1 + random_below(2) : i / length;
        op.in.data[i] = number < CONTEXT ? (float)number : -1, op.scores.data[i] = (float)random_below(9);
        if (number < CONTEXT) scores[number] = fmax(scores[number], op.scores.data[i]);
    }
    run(device, KERNEL_REPICK, &(Step){.row_count = 1}, &op);
    check_list(op.out.data, length, scores);
    for (int i = 0; i < PARTS * length; i++) op.in.data[i] = (float)random_below(INT32_MAX);
    run(device, KERNEL_REPICK, &(Step){.row_count = 1}, &op);
    free_all();
}

// Every other entry names nothing that a row may see.
static Value wild_picks(int rows, int length, int ratio) {
    static const float rubbish[] = {-1, NAN, INFINITY, CONTEXT, 0x1p31f, -0x1p40f};
    const Value v = random_value(rows, length);
    for (int i = 0; i < rows * length; i++)
        v.data[i] =
            i % length % 2 ? rubbish[random_below(COUNT(rubbish))] : (float)((i % length + i / length + 1) * ratio - 1);
    return v;
}

// With queries of zero, a row's output is the mean of the values that it sees. Row r picks every other one from r on.
static void check_means(const Device *device, AttendOp op, int sections, const float *values, int width) {
    enum { ROWS = 2 };
    const int size = op.cache.size, heads = op.cache.queries;
    const Step step = step_of(CONTEXT - ROWS, ROWS);
    op.out = random_value(ROWS, heads * size),
    op.absorbed = (Value){.data = NEW(float, ROWS *heads *size), .width = heads * size};
    if (!op.latent) op.qkv = op.absorbed;
    op.section_softmaxes = NEW(Softmax, sections * ROWS * heads),
    op.section_outputs = NEW(float, sections *ROWS *heads *size);
    run(device, KERNEL_ATTEND, &step, &op);
    for (int i = 0; i < ROWS * size; i++) {
        const int r = i / size, position = CONTEXT - ROWS + r;
        double sum = 0, mass = 0;
        for (int p = 0; p <= position; p++) {
            const int entry = (p / op.block + 1) / op.ratio - 1 - r;
            const int times = ((p + 1) % op.ratio == 0 && entry >= 0 && entry % 2 == 0 && entry < op.picks.width) +
                              (position - p < op.near.window);
            sum += times * values[p * width + i % size], mass += times;
        }
        for (int h = 0; h < heads; h++)
            EXPECT(near(op.out.data[(r * heads + h) * size + i % size], sum / mass,
                        op.cache.type == TYPE_Q8 ? 0.004 : 1e-5),
                   "picks, type %d: [%d][%d]", op.cache.type, h, i);
    }
    free_all();
}

static void test_picked_latents(const Device *device, int type, int size, int heads, int ratio, int length) {
    const Cache shape = {.type = type, .size = size, .queries = heads, .head_bytes = latent_bytes(type, size)};
    AttendOp op = {.cache = new_cache(shape, ratio, PAGE * shape.head_bytes),
                   .near = new_cache(shape, 1, PAGE * shape.head_bytes),
                   .picks = wild_picks(2, length, ratio),
                   .block = 1,
                   .ratio = ratio,
                   .latent = true};
    op.near.window = SECTION / 2 + 5;
    for (int t = 0; t < device->threads; t++) device->scratch[t] = (Scratch){.latent = NEW(LatentWork, 1)};
    const Value in = random_value(CONTEXT, size);
    const Step all = step_of(0, CONTEXT);
    run(device, KERNEL_KEEP_LATENT, &all, &(KeepOp){in, op.cache});
    run(device, KERNEL_KEEP_LATENT, &all, &(KeepOp){in, op.near});
    check_means(device, op, CEIL_DIV(length, SECTION) + 2, in.data, size);
}

static void test_picked_blocks(const Device *device, int block, int length) {
    enum { SIZE = 32, HEADS = 7, BYTES = 2 * SIZE * PAGE * sizeof(float) };
    RotateOp fill = {.qkv = random_value(CONTEXT, 2 * SIZE),
                     .angles = random_value(1, 0),
                     .cache =
                         new_cache((Cache){.size = SIZE, .group = HEADS, .heads = 1, .head_bytes = BYTES}, 1, BYTES)};
    const Step all = step_of(0, CONTEXT);
    run(device, KERNEL_ROTATE, &all, &fill);
    fill.cache.queries = HEADS;
    check_means(device, (AttendOp){.cache = fill.cache, .picks = wild_picks(2, length, 1), .block = block, .ratio = 1},
                length, fill.qkv.data + SIZE, 2 * SIZE);
}

static void test_pool(const Device *device, int size, int ratio, int halves) {
    const int rows = 2 * ratio, gates = halves * size;
    const Cache shape = {.window = halves * ratio, .head_bytes = 2 * gates * sizeof(float)};
    const PoolOp op = {random_value(rows, 2 * gates), random_value(rows, size),
                       new_cache(shape, 1, PAGE * shape.head_bytes), random_floats(ratio * gates), ratio};
    const Step step = step_of(0, rows);
    run(device, KERNEL_POOL, &step, &op);
    for (int i = 0; i < rows * size; i++) {
        const int end = i / size + 1;
        double sum = 0, mass = 0;
        for (int p = end - 1; end % ratio == 0 && p >= 0 && p >= end - halves * ratio; p--) {
            const int column = i % size + (p >= end - ratio) * (gates - size);
            const double weight = exp(op.in.data[(2 * p + 1) * gates + column] + op.biases[p % ratio * gates + column]);
            sum += weight * op.in.data[2 * p * gates + column], mass += weight;
        }
        EXPECT(near(op.out.data[i], mass ? sum / mass : 0, 1e-5), "pool of %d: [%d]", ratio, i);
    }
    free_all();
}

void test_sparse(const Device *device) {
    test_pick(device, TYPE_Q8, MAX_INDEX, 7, 1, 0, 11);
    test_pick(device, TYPE_Q8, 32, MAX_INDEX_HEADS, 4, 0, 100);
    test_pick(device, TYPE_F32, 32, 3, 2, 0, 1);
    test_pick(device, TYPE_Q8, 64, 2, 1, 64, 3);
    test_pick(device, TYPE_F32, 32, 2, 4, 2, 9);
    test_repick(device, 5);
    test_repick(device, MAX_PICKS);
    test_picked_latents(device, TYPE_F32, 32, LATENT_QUERIES + 1, 1, SECTION + 3);
    test_picked_latents(device, TYPE_Q8, 96, 3, 4, 9);
    test_picked_blocks(device, 4, 6);
    test_picked_blocks(device, SECTION, 3);
    test_pool(device, 32, 4, 2);
    test_pool(device, 64, 128, 1);
}
