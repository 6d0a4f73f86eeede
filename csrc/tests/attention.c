// Angles, rotation and attention over two sequences with interleaved pages, against plain loops.
#include "kernels.h"

enum {
    SEQUENCES = 2,
    CONTEXT = SECTION + PAGE + 3,
    RUN = 3,
    TABLE = CEIL_DIV(CONTEXT, RUN *PAGE) * RUN,
    PAGES = SEQUENCES * TABLE
};

typedef struct {
    int type, size, pairs, queries, group, phase, window;
    bool norms, ahead, neighbours;
    int others, turn, terms;
} Shape;

typedef struct {
    Shape shape;
    RotateOp rotate;
    const float *frequencies, *nudges;
    int32_t *pages;
    float *rotated[SEQUENCES]; // the reference's [position][width]
} Layer;

static void rotate_plainly(const Layer *l, float *row, int position) {
    const Shape *s = &l->shape;
    for (int head = 0; head < s->queries + l->rotate.cache.heads; head++) {
        const Norm *norm = head < s->queries ? &l->rotate.query_norm : &l->rotate.key_norm;
        float *x = row + head * s->size, squares = 0;
        for (int i = 0; i < s->size; i++) squares += x[i] * x[i];
        for (int i = 0; s->norms && i < s->size; i++)
            x[i] *= norm->weight[i] / sqrtf(squares / s->size + norm->epsilon);
        for (int i = 0; i < s->pairs; i++) {
            const int first = s->neighbours ? 2 * i : i, second = s->neighbours ? first + 1 : s->pairs + i;
            const float angle = position * l->frequencies[i], a = x[first], b = x[second];
            x[first] = a * cosf(angle) - b * sinf(angle), x[second] = b * cosf(angle) + a * sinf(angle);
        }
        for (int i = 0; head < s->queries && i < s->size; i++) x[i] *= l->rotate.scale;
    }
}

// A code is off by up to 1/254 of its head's largest number, for a value and again through the scores.
static const double tolerances[] = {[TYPE_F32] = 2e-5, [TYPE_F16] = 2e-3, [TYPE_Q8] = 3.0 / 254};

static void check_query(const Layer *l, const float *history, const Row *row, int query, const float *got) {
    const Shape *s = &l->shape;
    const int position = row->position;
    const int width = l->rotate.qkv.width, head = s->queries + (query + s->phase) / s->group;
    const float *q = history + position * width + query * s->size;
    double sums[MAX_HEAD] = {0}, mass = 0;
    for (int p = s->ahead ? row->end - 1 : position; p >= 0 && (!s->window || position - p < s->window); p--) {
        if (p % (s->others + 1) != s->turn) continue;
        const float *key = history + p * width + head * s->size, *value = key + l->rotate.cache.heads * s->size;
        const int term = (int)fmin(fmax(s->terms / 2 + p - position, 0), s->terms - 1);
        double score = s->terms ? l->nudges[query * s->terms + term] : 0;
        for (int i = 0; i < s->size; i++) score += q[i] * key[i];
        const double weight = exp(score);
        for (int i = 0; i < s->size; i++) sums[i] += weight * value[i];
        mass += weight;
    }
    if (!mass) mass = 1;
    for (int i = 0; i < s->size; i++)
        EXPECT(near(got[i], sums[i] / mass, tolerances[s->type]),
               "heads of %d, position %d, query %d: [%d] is %g, want %g", s->size, position, query, i, got[i],
               sums[i] / mass);
}

// Adds counts[s] rows to each sequence, and checks the last row of each bundle, or the first if they look ahead.
static void test_step(const Device *device, Layer *l, int lengths[SEQUENCES], const int counts[SEQUENCES]) {
    const Shape *shape = &l->shape;
    const int count = counts[0] + counts[1], width = l->rotate.qkv.width, channels = shape->queries * shape->size;
    Row *rows = NEW(Row, count);
    Bundle *bundles = NEW(Bundle, CEIL_DIV(counts[0], BUNDLE_ROWS) + CEIL_DIV(counts[1], BUNDLE_ROWS));
    Step step = {.rows = rows, .bundles = bundles, .pages = l->pages};
    float *qkv = l->rotate.qkv.data = random_floats(count * width);
    for (int s = 0; s < SEQUENCES; s++)
        for (int i = 0; i < counts[s]; i++, lengths[s]++, step.row_count++) {
            if (i % BUNDLE_ROWS == 0) bundles[step.bundle_count++].row = step.row_count;
            bundles[step.bundle_count - 1].rows++;
            rows[step.row_count] = (Row){.position = lengths[s], .table = s * TABLE, .end = lengths[s] + counts[s] - i};
            float *kept = l->rotated[s] + lengths[s] * width;
            rotate_plainly(l, memcpy(kept, qkv + step.row_count * width, width * sizeof *qkv), lengths[s]);
        }
    l->rotate.angles = (Value){.data = NEW(float, count * 2 * shape->pairs), .width = 2 * shape->pairs};
    const int slots = CEIL_DIV(CONTEXT, SECTION) * (count < SHARED_ROWS ? count : SHARED_ROWS);
    const AttendOp attend = {
        .qkv = l->rotate.qkv,
        .out = {.data = random_floats(count * channels), .width = channels},
        .masses = {.data = NEW(float, count * shape->queries), .width = shape->others ? shape->queries : 0},
        .cache = l->rotate.cache,
        .ahead = shape->ahead,
        .nudges = l->nudges,
        .terms = shape->terms,
        .section_softmaxes = NEW(Softmax, slots * shape->queries),
        .section_outputs = NEW(float, slots *channels)};
    run(device, KERNEL_ANGLES, &step, &(AnglesOp){.frequencies = l->frequencies, .gain = 1, .out = l->rotate.angles});
    run(device, KERNEL_ROTATE, &step, &l->rotate);
    run(device, KERNEL_ATTEND, &step, &attend);
    for (const Bundle *b = bundles; b < bundles + step.bundle_count; b++)
        for (int query = 0, r = b->row + (shape->ahead ? 0 : b->rows - 1); query < shape->queries; query++)
            check_query(l, l->rotated[rows[r].table / TABLE], &rows[r], query,
                        attend.out.data + r * channels + query * shape->size);
}

static void test_shape(const Device *device, Shape s) {
    const int heads = CEIL_DIV(s.queries + s.phase, s.group), width = (s.queries + 2 * heads) * s.size;
    Cache cache = {.type = s.type,
                   .size = s.size,
                   .queries = s.queries,
                   .group = s.group,
                   .phase = s.phase,
                   .heads = heads,
                   .window = s.window,
                   .others = s.others,
                   .turn = s.turn};
    cache.head_bytes = (s.size + CEIL_DIV(s.size, PANEL) * PANEL) * PAGE * type_size(s.type);
    if (s.type == TYPE_Q8) cache.head_bytes += 2 * PAGE * sizeof(float);
    cache.page_bytes = heads * cache.head_bytes, cache.data = allocate(PAGES / (s.others + 1) * cache.page_bytes);
    Layer l = {.shape = s,
               .rotate = {.qkv.width = width, .cache = cache, .scale = 3 / sqrtf(s.size), .neighbours = s.neighbours},
               .nudges = random_floats(s.queries * s.terms),
               .frequencies = random_floats(s.pairs),
               .pages = NEW(int32_t, PAGES),
               .rotated = {NEW(float, CONTEXT *width), NEW(float, CONTEXT *width)}};
    if (s.norms) {
        l.rotate.query_norm = (Norm){.weight = random_floats(s.size), .epsilon = 1e-6f};
        l.rotate.key_norm = (Norm){.weight = random_floats(s.size), .epsilon = 1e-6f};
    }
    for (int i = 0; i < PAGES; i++) l.pages[i] = PAGES - RUN * (1 + i % TABLE / RUN * SEQUENCES + i / TABLE) + i % RUN;

    // Prefill, then small steps across the end of a section and up to the last position.
    static const int steps[][SEQUENCES] = {{1, 0}, {SECTION - 3, 19}, {1, 1}, {3, 0}, {1, 1}, {PAGE - 1, 2}, {1, 0}};
    int lengths[SEQUENCES] = {0};
    for (size_t i = 0; i < COUNT(steps); i++) test_step(device, &l, lengths, steps[i]);
    free_all();
}

static void test_merge(const Device *device) {
    enum { ROWS = 2, PARTS = 3, HEADS = 2, SIZE = 7 };
    const MergeOp op = {.in = {random_floats(ROWS * PARTS * HEADS * SIZE), PARTS * HEADS * SIZE, false},
                        .masses = {random_floats(ROWS * PARTS * HEADS), PARTS * HEADS, false},
                        .out = {random_floats(ROWS * HEADS * SIZE), HEADS * SIZE, false},
                        .heads = HEADS};
    op.masses.data[0] = -INFINITY;
    run(device, KERNEL_MERGE, &(Step){.row_count = ROWS}, &op);
    for (int i = 0; i < ROWS * HEADS * SIZE; i++) {
        double sum = 0, mass = 0;
        for (int part = 0; part < PARTS; part++) {
            const int head = (i / SIZE / HEADS * PARTS + part) * HEADS + i / SIZE % HEADS;
            sum += exp(op.masses.data[head]) * op.in.data[head * SIZE + i % SIZE], mass += exp(op.masses.data[head]);
        }
        EXPECT(near(op.out.data[i], sum / mass, 1e-6), "merge: [%d] is %g, want %g", i, op.out.data[i], sum / mass);
    }
    free_all();
}

void test_attention(const Device *device) {
    static const Shape shapes[] = {
        {.type = TYPE_F32, .size = 2, .pairs = 1, .queries = 1, .group = 1},
        {.type = TYPE_F16, .size = 22, .pairs = 11, .queries = 5, .group = 3, .phase = 2, .norms = true},
        {.type = TYPE_F32, .size = 41, .pairs = 9, .queries = 9, .group = 9, .window = PAGE + 5},
        {.type = TYPE_F16, .size = 64, .pairs = 32, .queries = 4, .group = 2, .window = 1},
        {.type = TYPE_F16, .size = 10, .pairs = 5, .queries = 4, .group = 2, .others = RUN - 1, .turn = 1},
        {.type = TYPE_F16, .size = 10, .pairs = 5, .queries = 4, .group = 2, .ahead = true},
        {.type = TYPE_Q8,
         .size = 12,
         .pairs = 5,
         .queries = 3,
         .group = 2,
         .ahead = true,
         .neighbours = true,
         .terms = 9},
        {.type = TYPE_F32, .size = 6, .pairs = 3, .queries = 3, .group = 3, .window = 5, .ahead = true},
        {.type = TYPE_Q8, .size = 7, .pairs = 3, .queries = 2, .group = 2},
        {.type = TYPE_Q8, .size = 44, .pairs = 9, .queries = 7, .group = 7, .window = PAGE + 5, .norms = true},
        {.type = TYPE_Q8, .size = 192, .pairs = 96, .queries = 3, .group = 2, .phase = 1},
        {.type = TYPE_F32, .size = MAX_HEAD, .pairs = MAX_HEAD / 2, .queries = 1, .group = 1, .norms = true},
    };
    for (size_t i = 0; i < COUNT(shapes); i++) test_shape(device, shapes[i]);
    test_merge(device);
}
