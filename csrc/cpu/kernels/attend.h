// op.Attend, op.AttendLatent and op.Merge: flash attention over paged keys and values.
//
// All query heads and rows of a bundle that share a KV head form one small product, so each KV byte
// is read from memory once. Positions go by fixed sections: each has its own softmax, and they are
// merged in order. That gives the same bits whether one thread takes them all or, as in decoding,
// they are shared out. Decoding is bound by memory, and prefill by the multiply-add.
//
// A row with picks attends by itself. Its sections are its blocks, or runs of SECTION picked latents.
#pragma once

#include "elements.h"
#include "latent.h"
#include "section.h"

// The queries of one KV head and some rows of a bundle, row after row.
typedef struct {
    const AttendOp *op;
    const Step *step;
    int head, row, rows, position; // the KV head, and the first row and its position
    int query, per_row, count;
    int end;            // of their span if they look ahead, and otherwise 0
    const float *picks; // NULL, or the list of their only row
    int sections, far;  // how many they see, and how many of those are not the near cache's
} Queries;

// Query i sees a cache's kept positions [seen_from, seen_until).
INLINE int after(const Queries *q, int i) { return q->position + i / q->per_row + 1; }
INLINE int seen_until(const Queries *q, const Cache *c, int i) { return kept_of(c, MAX(after(q, i), q->end)); }
INLINE int seen_from(const Queries *q, const Cache *c, int i) {
    return c->window ? MAX(after(q, i) - c->window, 0) : 0;
}

static int sections_seen(const Queries *q, const Cache *c) {
    return CEIL_DIV(seen_until(q, c, q->count - 1), SECTION) - seen_from(q, c, 0) / SECTION;
}

INLINE int list_length(const AttendOp *op) { return op->picks.width / (op->latent ? 1 : op->cache.heads); }

// A row's list, or NULL if that leaves nothing out. Such rows attend together, as if they had none.
static const float *picks_of(const AttendOp *op, const Step *step, int row, int head) {
    if (!op->picks.width) return NULL;
    const float *list = row_of(&op->picks, row) + (op->latent ? 0 : head * list_length(op));
    const int all = (step->rows[row].position / op->block + 1) / op->ratio;
    if (all > list_length(op)) return list;
    int others = 0;
    for (int i = 0; i < all; i++) others |= list[i] != (float)((i + 1) * op->ratio - 1);
    return others ? list : NULL;
}

INLINE bool is_wanted(const AttendOp *op, const Step *step, int row) {
    return !op->only_drawn || draw_of(step, row) >= 0;
}

// The rows of a task that attend together, after the `done` first. There are none at its end.
static Queries queries_of(const AttendOp *op, const Step *step, int task, int done) {
    const Bundle bundle = step->bundles[task % step->bundle_count];
    Queries q = {.op = op, .step = step, .head = task / step->bundle_count, .row = bundle.row + done};
    if (done == bundle.rows) return q;
    const bool wanted = is_wanted(op, step, q.row);
    q.picks = picks_of(op, step, q.row, q.head), q.rows = 1;
    while (!q.picks && done + q.rows < bundle.rows && is_wanted(op, step, q.row + q.rows) == wanted &&
           !picks_of(op, step, q.row + q.rows, q.head))
        q.rows++;
    q.position = step->rows[q.row].position, q.end = op->ahead ? step->rows[q.row].end : 0;
    q.query = first_query(&op->cache, q.head), q.per_row = first_query(&op->cache, q.head + 1) - q.query;
    q.count = q.per_row * q.rows;
    if (!wanted) return q;
    q.far = !q.picks ? sections_seen(&q, &op->cache) : CEIL_DIV(list_length(op), op->latent ? SECTION : 1);
    q.sections = q.far + (op->near.size ? sections_seen(&q, &op->near) : 0);
    return q;
}

// Loops over the Queries of a task.
#define EACH_QUERIES(q, op, step, task)                                                                                \
    for (Queries q = queries_of(op, step, task, 0); q.rows;                                                            \
         q = queries_of(op, step, task, q.row + q.rows - step->bundles[(task) % step->bundle_count].row))

// Where query i stands among all [row][query head] of the step.
INLINE size_t query_index(const Queries *q, int i) {
    return (size_t)(q->row + i / q->per_row) * q->op->cache.queries + q->query + i % q->per_row;
}

typedef struct {
    Section section;
    LatentWork *latent; // takes the place of `section` for a latent cache, and is otherwise NULL
    size_t loaded;      // one more than the query_index of the first query in `latent`, or 0
    Softmax softmaxes[LATENT_QUERIES];
} Tile;

INLINE int tallest_tile(const Tile *t) { return t->latent ? LATENT_QUERIES : FLOAT_ROWS; }
INLINE const float *output_of(const Tile *t, int i) {
    return t->latent ? t->latent->outputs[i] : t->section.outputs[i];
}

typedef struct {
    int from, until;
} Range;

// The kept positions in one of a cache's sections, or in one of the picked blocks, that some queries see.
static Range range_of(const Queries *q, const Cache *c, int query, int count, int section) {
    const int last = seen_until(q, c, query + count - 1);
    if (q->picks && !q->op->latent) {
        const int size = q->op->block, block = section < q->far ? entry_of(q->picks[section], q->position / size) : -1;
        return block < 0 ? (Range){0} : (Range){kept_of(c, block * size), MIN(kept_of(c, (block + 1) * size), last)};
    }
    const int start = (seen_from(q, c, 0) / SECTION + section) * SECTION;
    return (Range){MAX(seen_from(q, c, query), start), MIN(last, start + SECTION)};
}

static void find_latents(Latents *l, const Queries *q, int query, int count, int section) {
    const bool near = section >= q->far;
    const Cache *c = near ? &q->op->near : &q->op->cache;
    const int32_t *table = table_of(c, q->step, &q->step->rows[q->row]);
    l->count = 0;
    if (q->picks && !near) {
        for (int i = section * SECTION; i < MIN((section + 1) * SECTION, list_length(q->op)); i++) {
            const int position = entry_of(q->picks[i], q->position);
            if (position >= 0 && keeps(c, position)) l->at[l->count++] = latent_at(c, table, position);
        }
        for (int i = 0; i < LATENT_QUERIES; i++) l->from[i] = 0, l->until[i] = SECTION;
        return;
    }
    const Range range = range_of(q, c, query, count, near ? section - q->far : section);
    for (int kept = range.from; kept < range.until; kept++)
        l->at[l->count++] = latent_at(c, table, position_of(c, kept));
    for (int i = 0; i < LATENT_QUERIES; i++) {
        const int at = query + MIN(i, count - 1);
        l->from[i] = seen_from(q, c, at) - range.from, l->until[i] = seen_until(q, c, at) - range.from;
    }
}

// Spare lanes repeat the last query.
static void load_queries(LatentWork *w, const Queries *q, int query, int count) {
    const AttendOp *op = q->op;
    const Cache *c = &op->cache;
    const float scale = op->scale;
    for (int first = 0; first < count; first += WIDE) {
        size_t absorbed[WIDE], turned[WIDE];
        for (int i = 0; i < WIDE; i++) {
            const size_t index = query_index(q, query + MIN(first + i, count - 1));
            absorbed[i] = index * c->size, turned[i] = (index + 1) * (op->qkv.width / c->queries) - c->rope;
        }
        float *to = latent_query(w, first);
        for (int k = 0; k < c->size; k++, to += WIDE)
            for (int i = 0; i < WIDE; i++) to[i] = op->absorbed.data[absorbed[i] + k] * scale;
        for (int k = 0; k < latent_width(c) - c->size; k++, to += WIDE)
            for (int i = 0; i < WIDE; i++) to[i] = k < c->rope ? op->qkv.data[turned[i] + k] * scale : 0;
    }
}

static bool attend_latents(const Queries *q, int query, int count, int section, Tile *tile) {
    Latents latents;
    find_latents(&latents, q, query, count, section);
    if (!latents.count) return false;
    if (tile->loaded != query_index(q, query) + 1) load_queries(tile->latent, q, query, count);
    tile->loaded = query_index(q, query) + 1;
    latent_section(tile->latent, &q->op->cache, &latents, count, tile->softmaxes);
    return true;
}

// Adds to the scores of query i, which start at position `first`.
static void nudge(float *scores, int n, const Queries *q, int i, int first) {
    const int terms = q->op->terms, lead = terms / 2 + first - (after(q, i) - 1);
    const float *nudges = q->op->nudges + (size_t)(q->query + i % q->per_row) * terms;
    int at = 0;
    for (; at < MIN(n, -lead); at++) scores[at] += nudges[0];
    for (; at < MIN(n, terms - lead); at++) scores[at] += nudges[lead + at];
    for (; at < n; at++) scores[at] += nudges[terms - 1];
}

// Attends queries [query, query + count) to one of their sections. Returns false if they see none of it.
static bool attend_section(const Queries *q, int query, int count, int section, Tile *tile) {
    if (section >= q->sections) return false;
    if (tile->latent) return attend_latents(q, query, count, section, tile);
    const Cache *c = &q->op->cache;
    const Range range = range_of(q, c, query, count, section), next = range_of(q, c, query, count, section + 1);
    if (range.from >= range.until) return false;
    const int first = range.from / PAGE * PAGE;
    Section *s = &tile->section;
    find_pages(s, c, table_of(c, q->step, &q->step->rows[q->row]), q->head, first, range.until - first,
               next.from / PAGE * PAGE, next.until);
    for (int i = 0; i < count; i++) {
        const int at = query + i;
        const float *row = q->op->qkv.data + (size_t)(q->row + at / q->per_row) * q->op->qkv.width;
        memcpy(s->queries[i], row + (q->query + at % q->per_row) * c->size, c->size * sizeof(float));
    }
    section_tiles[c->type].score(count, s);
    if (c->type == TYPE_Q8) apply_scales(count, s, 0);
    for (int i = 0; i < count && q->op->terms; i++) nudge(s->scores[i], s->positions, q, query + i, first);
    for (int i = 0; i < count; i++)
        tile->softmaxes[i] = soften(s->scores[i], s->positions, MAX(seen_from(q, c, query + i), range.from) - first,
                                    MIN(seen_until(q, c, query + i), range.until) - first);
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
    const int size = q->op->cache.size, batch = tile->latent ? LATENT_QUERIES : BATCH;
    float *out = q->op->out.data;
    for (int first = 0; first < q->count; first += batch) {
        const int count = MIN(batch, q->count - first);
        Softmax so_far[BATCH];
        memset(so_far, 0, count * sizeof *so_far);
        for (int s = 0; s < q->sections; s++)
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
        const int s = task % sections;
        EACH_QUERIES (q, op, step, task / sections)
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

static int most_sections(const AttendOp *op, const Step *step) {
    int sections = 1;
    for (int task = 0; task < op->cache.heads * step->bundle_count; task++)
        EACH_QUERIES (q, op, step, task) sections = MAX(sections, q.sections);
    return sections;
}

static void attend(Worker *worker, const Step *step, const void *arguments) {
    AttendOp op = *(const AttendOp *)arguments;
    Cache *c = &op.cache;
    if (op.latent) c->group = LATENT_QUERIES, c->heads = CEIL_DIV(c->queries, c->group);
    const bool share =
        step->row_count <= SHARED_ROWS && worker->count > 1 && c->heads * step->bundle_count < 8 * worker->count;
    const int sections = share ? most_sections(&op, step) : 1;
    // Smaller groups widen the latents more often, but share out more evenly.
    while (op.latent && worker->count > 1 && c->group > WIDE &&
           c->heads * step->bundle_count * sections < 4 * worker->count)
        c->group /= 2, c->heads = CEIL_DIV(c->queries, c->group);
    Tile tile;
    tile.latent = op.latent ? worker->scratch->latent : NULL, tile.loaded = 0;
    // There is no room to share what a window sees beyond its span.
    if (sections > 1 && !(op.ahead && c->window && sections > CEIL_DIV(c->window + BUNDLE_ROWS, SECTION) + 1))
        attend_shared(worker, step, &op, sections, &tile);
    else
        TASKS (task, worker, c->heads * step->bundle_count)
            EACH_QUERIES (q, &op, step, task) attend_alone(&q, &tile);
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
