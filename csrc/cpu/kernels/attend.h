// op.Attend: flash attention over paged keys and values.
//
// All query heads and rows of a bundle that share a KV head form one small product, so each KV byte
// is read from memory once. Positions go by fixed sections: each has its own softmax, and they are
// merged in order. That gives the same bits whether one thread takes them all or, as in decoding,
// they are shared out. Decoding is bound by memory, and prefill by the multiply-add.
#pragma once

#include "cache.h"

// The queries of one bundle and KV head, row after row.
typedef struct {
    const AttendOp *op;
    const int32_t *table;
    int head, row, position; // the KV head, and the first row and its position
    int query, per_row, count;
} Queries;

static Queries queries_of(const AttendOp *op, const Step *step, int task) {
    const int head = task / step->bundle_count, query = first_query(&op->cache, head);
    const int per_row = first_query(&op->cache, head + 1) - query;
    const Bundle bundle = step->bundles[task % step->bundle_count];
    const Row *row = &step->rows[bundle.row];
    return (Queries){op,      step->pages + row->table, head, bundle.row, row->position, query,
                     per_row, per_row * bundle.rows};
}

// Query i sees the positions [seen_from, seen_until).
INLINE int seen_until(const Queries *q, int i) { return q->position + i / q->per_row + 1; }
INLINE int seen_from(const Queries *q, int i) { return q->op->window ? MAX(seen_until(q, i) - q->op->window, 0) : 0; }

// Where query i stands among all [row][query head] of the step.
INLINE size_t query_index(const Queries *q, int i) {
    return (size_t)(q->row + i / q->per_row) * q->op->cache.queries + q->query + i % q->per_row;
}

// Turns scores[first, end) into exp(score - max), with zeros outside [from, until). `first` is a multiple of LANES.
static Softmax soften(float *scores, int first, int end, int from, int until) {
    end = CEIL_DIV(end, LANES) * LANES;
    for (int i = first; i < MIN(from, end); i++) scores[i] = -INFINITY;
    for (int i = MAX(until, first); i < end; i++) scores[i] = -INFINITY;
    vf peak = splat(-FLT_MAX), mass = splat(0);
    for (int i = first; i < end; i += LANES) peak = vmax(peak, load(scores + i));
    const float max = largest(peak);
    for (int i = first; i < end; i += LANES) {
        const vf weight = vexp(load(scores + i) - max);
        store(scores + i, weight);
        mass += weight;
    }
    return (Softmax){max, total(mass)};
}

typedef struct {
    Softmax softmaxes[FLOAT_ROWS];
    alignas(64) float outputs[FLOAT_ROWS][MAX_HEAD + LANES]; // padded, to spread the rows over the cache's sets
} SectionResult;

INLINE void aim(FloatTile *t, const uint8_t *at) { t->ahead = (uintptr_t)at; }

// Attends queries [query, query + count) to one section. Returns false if they see none of it.
static bool attend_section(const Queries *q, int query, int count, int section, SectionResult *result) {
    const Cache *c = &q->op->cache;
    const int base = section * SECTION, last = seen_until(q, query + count - 1);
    const int from = MAX(seen_from(q, query), base), until = MIN(last, base + SECTION), first = from / PAGE * PAGE;
    if (from >= until) return false;

    alignas(64) float queries[FLOAT_ROWS * MAX_HEAD], scores[FLOAT_ROWS][SECTION + LANES];
    for (int i = 0; i < count; i++) {
        const int at = query + i;
        const float *row = q->op->qkv.data + (size_t)(q->row + at / q->per_row) * q->op->qkv.width;
        memcpy(queries + i * c->size, row + (q->query + at % q->per_row) * c->size, c->size * sizeof(float));
    }

    // Each page's turn fetches the page after it: keys, then values, then the next section's keys.
    uint8_t *const first_keys = keys_at(c, q->table, q->head, first);
    FloatTile t = {.x = queries, .x_stride = c->size, .sums_stride = SECTION + LANES, .inputs = c->size, .fresh = true};
    t.stream_bytes = PANEL * type_size(c->type), t.ahead_step = t.step_bytes = FLOAT_STREAMS * t.stream_bytes;
    for (int p = first; p < until; p += PAGE) {
        t.w = keys_at(c, q->table, q->head, p), t.sums = scores[0] + p - base;
        aim(&t, p + PAGE < until ? keys_at(c, q->table, q->head, p + PAGE) : values_after(c, first_keys, 0));
        float_rows(c->type, count, &t);
    }
    for (int i = 0; i < count; i++)
        result->softmaxes[i] = soften(scores[i], first - base, until - base, seen_from(q, query + i) - base,
                                      seen_until(q, query + i) - base);
    t.x_stride = SECTION + LANES, t.sums_stride = MAX_HEAD + LANES;
    for (int p = first; p < until; p += PAGE) {
        uint8_t *keys = keys_at(c, q->table, q->head, p);
        uint8_t *next = p + PAGE < last ? keys_at(c, q->table, q->head, p + PAGE) : keys;
        if (p + PAGE < until) next = values_after(c, next, 0);
        t.x = scores[0] + p - base, t.inputs = MIN(PAGE, until - p), t.fresh = p == first;
        for (int channel = 0; channel < c->size; channel += PANEL) {
            t.w = values_after(c, keys, channel), t.sums = result->outputs[0] + channel;
            aim(&t, next + channel * PAGE * type_size(c->type));
            float_rows(c->type, count, &t);
        }
    }
    return true;
}

// Folds a section into a query's running softmax and output. A mass of zero means nothing seen.
static void merge_section(Softmax *so_far, float *out, Softmax next, const float *next_out, int size) {
    if (next.mass == 0) return;
    if (so_far->mass == 0) {
        *so_far = next;
        memcpy(out, next_out, size * sizeof *out);
        return;
    }
    const float max = MAX(so_far->max, next.max);
    const float shrink = vexp(splat(MIN(so_far->max, next.max) - max))[0];
    const float old = so_far->max < max ? shrink : 1, new = so_far->max < max ? 1 : shrink;
    *so_far = (Softmax){max, so_far->mass * old + next.mass * new};
    for (int i = 0; i < size; i++) out[i] = out[i] * old + next_out[i] * new;
}

static void finish_query(Softmax softmax, float *out, int size) {
    const float inverse = 1 / softmax.mass;
    for (int i = 0; i < size; i++) out[i] *= inverse;
}

// One thread takes all sections. Each is read from memory once, and by later tiles from the cache.
static void attend_alone(const Queries *q) {
    enum { BATCH = 128 };
    const int size = q->op->cache.size;
    float *out = q->op->out.data;
    SectionResult result;
    for (int first = 0; first < q->count; first += BATCH) {
        const int count = MIN(BATCH, q->count - first), tiles = CEIL_DIV(count, FLOAT_ROWS);
        Softmax so_far[BATCH];
        memset(so_far, 0, count * sizeof *so_far);
        for (int s = seen_from(q, first) / SECTION; s * SECTION < seen_until(q, first + count - 1); s++)
            for (int t = 0; t < tiles; t++) {
                const int at = part_start(count, tiles, t), height = part_start(count, tiles, t + 1) - at;
                if (!attend_section(q, first + at, height, s, &result)) continue;
                for (int i = 0; i < height; i++)
                    merge_section(&so_far[at + i], out + query_index(q, first + at + i) * size, result.softmaxes[i],
                                  result.outputs[i], size);
            }
        for (int i = 0; i < count; i++) finish_query(so_far[i], out + query_index(q, first + i) * size, size);
    }
}

// Threads take sections, keep each result, and merge them after a barrier.
static void attend_shared(Worker *worker, const Step *step, const AttendOp *op, int sections) {
    const int size = op->cache.size, bundles = op->cache.heads * step->bundle_count;
    const size_t all_queries = (size_t)step->row_count * op->cache.queries;
    SectionResult result;
    TASKS (task, worker, bundles * sections) {
        const Queries q = queries_of(op, step, task / sections);
        const int s = task % sections, tiles = CEIL_DIV(q.count, FLOAT_ROWS);
        for (int t = 0; t < tiles; t++) {
            const int at = part_start(q.count, tiles, t), height = part_start(q.count, tiles, t + 1) - at;
            const bool seen = attend_section(&q, at, height, s, &result);
            for (int i = 0; i < height; i++) {
                const size_t slot = s * all_queries + query_index(&q, at + i);
                op->section_softmaxes[slot] = seen ? result.softmaxes[i] : (Softmax){0};
                if (seen) memcpy(op->section_outputs + slot * size, result.outputs[i], size * sizeof(float));
            }
        }
    }
    exoc_barrier(worker);
    TASKS (query, worker, (int32_t)all_queries) {
        float *out = op->out.data + (size_t)query * size;
        Softmax so_far = {0};
        for (size_t slot = query; slot < sections * all_queries; slot += all_queries)
            merge_section(&so_far, out, op->section_softmaxes[slot], op->section_outputs + slot * size, size);
        finish_query(so_far, out, size);
    }
}

static void attend(Worker *worker, const Step *step, const void *arguments) {
    const AttendOp *op = arguments;
    const int bundles = op->cache.heads * step->bundle_count;
    if (step->row_count <= SHARED_ROWS && worker->count > 1 && bundles < 8 * worker->count) {
        int sections = 1;
        for (int r = 0; r < step->row_count; r++) sections = MAX(sections, step->rows[r].position / SECTION + 1);
        if (sections > 1) {
            attend_shared(worker, step, op, sections);
            return;
        }
    }
    TASKS (task, worker, bundles) {
        const Queries q = queries_of(op, step, task);
        attend_alone(&q);
    }
}
