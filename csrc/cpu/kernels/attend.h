// op.Attend, op.AttendLatent and op.Merge: flash attention over paged keys and values.
//
// All query heads and rows of a bundle that share a KV head form one small product, so each KV byte
// is read from memory once. Positions go by fixed sections: each has its own softmax, and they are
// merged in order. That gives the same bits whether one thread takes them all or, as in decoding,
// they are shared out. Decoding is bound by memory, and prefill by the multiply-add.
#pragma once

#include "elements.h"
#include "latent.h"
#include "section.h"

// The queries of one bundle and KV head, row after row.
typedef struct {
    const AttendOp *op;
    const int32_t *table;
    int head, row, position; // the KV head, and the first row and its position
    int query, per_row, count;
    int end; // of their span if they look ahead, and otherwise 0
} Queries;

static Queries queries_of(const AttendOp *op, const Step *step, int task) {
    const int head = task / step->bundle_count, query = first_query(&op->cache, head);
    const int per_row = first_query(&op->cache, head + 1) - query;
    const Bundle bundle = step->bundles[task % step->bundle_count];
    const Row *row = &step->rows[bundle.row];
    return (Queries){op,
                     table_of(&op->cache, step, row),
                     head,
                     bundle.row,
                     row->position,
                     query,
                     per_row,
                     per_row * bundle.rows,
                     op->ahead ? row->end : 0};
}

// Query i sees the kept positions [seen_from, seen_until).
INLINE int after(const Queries *q, int i) { return q->position + i / q->per_row + 1; }
INLINE int seen_until(const Queries *q, int i) { return kept_of(&q->op->cache, MAX(after(q, i), q->end)); }
INLINE int seen_from(const Queries *q, int i) {
    return q->op->cache.window ? MAX(after(q, i) - q->op->cache.window, 0) : 0;
}

// Where query i stands among all [row][query head] of the step.
INLINE size_t query_index(const Queries *q, int i) {
    return (size_t)(q->row + i / q->per_row) * q->op->cache.queries + q->query + i % q->per_row;
}

typedef struct {
    Section section;
    LatentWork *latent; // takes the place of `section` for a latent cache, and is otherwise NULL
    Softmax softmaxes[PANEL];
} Tile;

INLINE int tallest_tile(const Tile *t) { return t->latent ? PANEL : FLOAT_ROWS; }
INLINE const float *output_of(const Tile *t, int i) {
    return t->latent ? t->latent->outputs[i] : t->section.outputs[i];
}

static void attend_latents(const Queries *q, int query, int count, int first, int until, Tile *tile) {
    const AttendOp *op = q->op;
    const Cache *c = &op->cache;
    LatentWork *w = tile->latent;
    int32_t seen[PANEL];
    for (int i = 0; i < PANEL; i++) { // spare lanes repeat the last query
        const int at = query + MIN(i, count - 1);
        const size_t index = query_index(q, at);
        const float *absorbed = op->absorbed.data + index * c->size;
        const float *turned = op->qkv.data + (index + 1) * (op->qkv.width / c->queries) - c->rope;
        for (int k = 0; k < c->size; k++) w->queries[k][i] = absorbed[k] * op->scale;
        for (int k = 0; k < c->rope; k++) w->queries[c->size + k][i] = turned[k] * op->scale;
        seen[i] = seen_until(q, at) - first;
    }
    latent_section(w, c, table_from(c, q->table, first), until - first, seen, count, tile->softmaxes);
}

// Attends queries [query, query + count) to one section. Returns false if they see none of it.
static bool attend_section(const Queries *q, int query, int count, int section, Tile *tile) {
    const Cache *c = &q->op->cache;
    const int last = seen_until(q, query + count - 1), until = MIN(last, (section + 1) * SECTION);
    const int from = MAX(seen_from(q, query), section * SECTION), first = from / PAGE * PAGE;
    if (from >= until) return false;
    if (tile->latent) {
        attend_latents(q, query, count, first, until, tile);
        return true;
    }
    Section *s = &tile->section;
    find_pages(s, c, q->table, q->head, first, until - first, last);
    for (int i = 0; i < count; i++) {
        const int at = query + i;
        const float *row = q->op->qkv.data + (size_t)(q->row + at / q->per_row) * q->op->qkv.width;
        memcpy(s->queries[i], row + (q->query + at % q->per_row) * c->size, c->size * sizeof(float));
    }
    section_tiles[c->type].score(count, s);
    if (c->type == TYPE_Q8) apply_scales(count, s, 0);
    for (int i = 0; i < count; i++)
        tile->softmaxes[i] =
            soften(s->scores[i], s->positions, seen_from(q, query + i) - first, seen_until(q, query + i) - first);
    if (c->type == TYPE_Q8) apply_scales(count, s, PAGE);
    section_tiles[c->type].weigh(count, s);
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

// `query` is among all [row][query head] of the step.
static void finish_query(const AttendOp *op, Softmax softmax, size_t query) {
    const Cache *c = &op->cache;
    const int size = c->size, head = query % c->queries;
    float *out = op->out.data + query * size;
    if (op->masses.width) {
        const float seen = softmax.max + logf(softmax.mass), sink = op->sinks ? op->sinks[head] : 0;
        op->masses.data[query] = op->sinks ? MAX(seen, sink) + log1pf(expf(-fabsf(seen - sink))) : seen;
    }
    if (softmax.mass == 0) {
        memset(out, 0, size * sizeof *out);
        return;
    }
    const float inverse = 1 / (softmax.mass + (op->sinks ? expf(op->sinks[head] - softmax.max) : 0));
    for (int i = 0; i < size; i++) out[i] *= inverse;
    if (!c->gates) return;
    const float *gates = row_of(&op->qkv, query / c->queries) + (c->queries + 2 * c->heads) * size + head * c->gates;
    for (int i = 0; i < size; i += LANES) {
        const vf gate = c->gates == 1 ? splat(*gates) : load_some(gates + i, size - i, 0);
        store_some(out + i, size - i, load_some(out + i, size - i, 0) * sigmoid(gate));
    }
}

// One thread takes all sections. Each is read from memory once, and by later tiles from the cache.
static void attend_alone(const Queries *q, Tile *tile) {
    enum { BATCH = 128 };
    const int size = q->op->cache.size;
    float *out = q->op->out.data;
    for (int first = 0; first < q->count; first += BATCH) {
        const int count = MIN(BATCH, q->count - first);
        Softmax so_far[BATCH];
        memset(so_far, 0, count * sizeof *so_far);
        for (int s = seen_from(q, first) / SECTION; s * SECTION < seen_until(q, first + count - 1); s++)
            for (int at = 0, height; at < count; at += height) {
                height = next_height(count - at, tallest_tile(tile));
                if (!attend_section(q, first + at, height, s, tile)) continue;
                for (int i = 0; i < height; i++)
                    merge_section(&so_far[at + i], out + query_index(q, first + at + i) * size, tile->softmaxes[i],
                                  output_of(tile, i), size);
            }
        for (int i = 0; i < count; i++) finish_query(q->op, so_far[i], query_index(q, first + i));
    }
}

// Threads take sections, keep each result, and merge them after a barrier.
static void attend_shared(Worker *worker, const Step *step, const AttendOp *op, int sections, Tile *tile) {
    const int size = op->cache.size, bundles = op->cache.heads * step->bundle_count;
    const size_t all_queries = (size_t)step->row_count * op->cache.queries;
    TASKS (task, worker, bundles * sections) {
        const Queries q = queries_of(op, step, task / sections);
        const int s = task % sections;
        for (int at = 0, height; at < q.count; at += height) {
            height = next_height(q.count - at, tallest_tile(tile));
            const bool seen = attend_section(&q, at, height, s, tile);
            for (int i = 0; i < height; i++) {
                const size_t slot = s * all_queries + query_index(&q, at + i);
                op->section_softmaxes[slot] = seen ? tile->softmaxes[i] : (Softmax){0};
                if (seen) memcpy(op->section_outputs + slot * size, output_of(tile, i), size * sizeof(float));
            }
        }
    }
    exoc_barrier(worker);
    TASKS (query, worker, (int32_t)all_queries) {
        float *out = op->out.data + (size_t)query * size;
        Softmax so_far = {0};
        for (size_t slot = query; slot < sections * all_queries; slot += all_queries)
            merge_section(&so_far, out, op->section_softmaxes[slot], op->section_outputs + slot * size, size);
        finish_query(op, so_far, query);
    }
}

static void attend(Worker *worker, const Step *step, const void *arguments) {
    const AttendOp *op = arguments;
    const int bundles = op->cache.heads * step->bundle_count;
    Tile tile;
    tile.latent = op->cache.rope ? worker->scratch->latent : NULL;
    if (step->row_count <= SHARED_ROWS && worker->count > 1 && bundles < 8 * worker->count) {
        int sections = 1;
        for (int r = 0; r < step->row_count; r++)
            sections = MAX(sections, CEIL_DIV(kept_of(&op->cache, step->rows[r].position + 1), SECTION));
        if (sections > 1) {
            attend_shared(worker, step, op, sections, &tile);
            return;
        }
    }
    TASKS (task, worker, bundles) {
        const Queries q = queries_of(op, step, task);
        attend_alone(&q, &tile);
    }
}

static void merge(Worker *worker, const Step *step, const void *arguments) {
    const MergeOp *op = arguments;
    TASKS (task, worker, step->row_count * op->heads) {
        const int size = op->out.width / op->heads, row = task / op->heads;
        const float *masses = row_of(&op->masses, row), *in = row_of(&op->in, row);
        float *out = op->out.data + (size_t)task * size;
        Softmax so_far = {0};
        for (int i = task % op->heads; i < op->masses.width; i += op->heads)
            merge_section(&so_far, out, (Softmax){masses[i], masses[i] != -INFINITY}, in + i * size, size);
        const float inverse = so_far.mass == 0 ? NAN : 1 / so_far.mass;
        for (int i = 0; i < size; i++) out[i] *= inverse;
    }
}
