// op.Pick and op.Repick.
//
// Up to BUNDLE_ROWS rows pick at a time, which bounds the memory. Threads share out the sections of the index, whose
// pages they read once for all rows of a bundle, and leave the rank of each candidate. Then a task holds one list's
// contest.
#pragma once

#include "contest.h"
#include "index.h"

// The rows that pick at one time.
typedef struct {
    const PickOp *op;
    const Step *step;
    int row, heads, length; // the first of them; and the heads of each, and the entries of a list
} Pickers;

INLINE int32_t *ranks_of(const Pickers *p, int row, int list) {
    return p->op->ranks + (size_t)((row - p->row) * p->op->lists + list) * p->op->candidates;
}

// How many kept positions, or blocks, a row chooses among.
INLINE int candidates_of(const Pickers *p, int row) {
    const int position = p->step->rows[row].position;
    return p->op->block ? position / p->op->block + 1 : kept_of(&p->op->cache, position + 1);
}

// How many kept positions a row must score: none, if it takes them all and nobody asks for their scores.
INLINE int scored_by(const Pickers *p, int row) {
    if (!p->op->scores.width && candidates_of(p, row) <= p->length) return 0;
    return kept_of(&p->op->cache, p->step->rows[row].position + 1);
}

// `scales` are the queries', or NULL.
static void rank_positions(int32_t *ranks, const IndexPage *page, const float *weights, const float *scales,
                           int heads) {
    vf sums[PANEL_VECTORS] = {0};
    for (int h = 0; h < heads; h++) {
        const vf weight = splat(scales ? weights[h] * scales[h] : weights[h]);
        UNROLLED (v, PANEL_VECTORS) {
            const vf product = load(page->products[h] + v * LANES);
            sums[v] = madd((vf)((vi)product & ~(product < 0)), weight, sums[v]);
        }
    }
    UNROLLED (v, PANEL_VECTORS) store(ranks + v * LANES, (vf)rank_of(sums[v] * key_scales(page, v)));
}

// Raises the ranks of the blocks to which the first slots of a page belong. It starts at a kept position.
static void rank_blocks(int32_t *ranks, const PickOp *op, const IndexPage *page, int head, float scale, int kept,
                        int slots) {
    vf scores[PANEL_VECTORS];
    UNROLLED (v, PANEL_VECTORS)
        scores[v] = ordered(load(page->products[head] + v * LANES) * scale * key_scales(page, v));
    for (int slot = 0, end; slot < slots; slot = end) {
        const int block = position_of(&op->cache, kept + slot) >> __builtin_ctz(op->block);
        end = MIN(slots, kept_of(&op->cache, (block + 1) * op->block) - kept);
        vf best = splat(-INFINITY);
        UNROLLED (v, PANEL_VECTORS) {
            const vi at = lane_indexes() + v * LANES;
            best = vmax(best, choose((at >= slot) & (at < end), scores[v], best));
        }
        const int32_t rank = rank_of(splat(largest(best)))[0];
        ranks[block] = MAX(ranks[block], rank);
    }
}

// No block lies in two sections.
static void rank_section(const Pickers *p, Bundle bundle, int section) {
    const PickOp *op = p->op;
    const Cache *c = &op->cache;
    const int32_t *table = table_of(c, p->step, &p->step->rows[bundle.row]);
    const int end = bundle.row + bundle.rows, known = scored_by(p, end - 1);
    const int blocks = op->block ? SECTION * (c->others + 1) / op->block : 0;
    for (int i = 0; blocks && i < bundle.rows * op->lists; i++)
        for (int b = section * blocks; b < (section + 1) * blocks; b++) ranks_of(p, bundle.row, i)[b] = ABSENT;
    IndexPage page;
    for (int kept = section * SECTION; kept < MIN(known, (section + 1) * SECTION); kept += PAGE) {
        open_page(&page, c, keys_at(c, table, 0, kept), keys_at(c, table, 0, MIN(kept + 2 * PAGE, known - 1)));
        for (int r = bundle.row; r < end; r++) {
            const int slots = MIN(scored_by(p, r) - kept, PAGE);
            if (slots <= 0) continue;
            const IndexQueries *rounded = &op->rounded[r - p->row];
            const float *scales = c->type == TYPE_Q8 ? rounded->scales : NULL;
            if (scales)
                multiply_codes(&page, rounded, p->heads);
            else
                multiply_floats(&page, row_of(&op->queries, r), p->heads);
            if (!op->block) rank_positions(ranks_of(p, r, 0) + kept, &page, row_of(&op->weights, r), scales, p->heads);
            for (int h = 0; op->block && h < p->heads; h++)
                rank_blocks(ranks_of(p, r, h), op, &page, h, scales ? scales[h] : 1, kept, slots);
        }
    }
}

static void choose_list(const Pickers *p, int row, int list) {
    const PickOp *op = p->op;
    const int n = candidates_of(p, row);
    Contest contest;
    start_contest(&contest, p->length);
    if (scored_by(p, row)) {
        int32_t *ranks = ranks_of(p, row, list);
        for (int i = MAX(n - op->recent, 0); i < n; i++)
            if (ranks[i] != ABSENT) ranks[i] = rank_of(splat(INFINITY))[0];
        enter_all(&contest, ranks, n);
        cut_contest(&contest);
    } else if (!op->scores.width) {
        for (; contest.count < n; contest.count++) contest.numbers[contest.count] = contest.count;
    }
    float *out = row_of(&op->out, row) + list * p->length;
    for (int i = 0; i < contest.count; i++)
        out[i] = (float)(op->block ? contest.numbers[i] : position_of(&op->cache, contest.numbers[i]));
    for (int i = contest.count; i < p->length; i++) out[i] = -1;
    for (int i = 0; i < p->length && op->scores.width; i++)
        row_of(&op->scores, row)[list * p->length + i] =
            i < contest.count ? ((vf)flip(splat_int(contest.ranks[i])))[0] : 0;
}

static void pick_positions(Worker *worker, const Step *step, const void *arguments) {
    const PickOp *op = arguments;
    const Cache *c = &op->cache;
    Pickers p = {op, step, 0, op->queries.width / c->size, op->out.width / op->lists};
    for (const Bundle *bundles = step->bundles, *end = bundles + step->bundle_count; bundles < end;) {
        int count = 0, rows = 0, sections = 0;
        for (p.row = bundles->row; bundles + count < end && rows + bundles[count].rows <= BUNDLE_ROWS; count++) {
            rows += bundles[count].rows;
            const int last = p.row + rows - 1;
            if (scored_by(&p, last))
                sections = MAX(sections, step->rows[last].position / (SECTION * (c->others + 1)) + 1);
        }
        if (sections && c->type == TYPE_Q8) {
            TASKS (r, worker, rows) round_queries(&op->rounded[r], row_of(&op->queries, p.row + r), p.heads, c->size);
            exoc_barrier(worker);
        }
        if (sections) {
            TASKS (task, worker, count * sections) rank_section(&p, bundles[task / sections], task % sections);
            exoc_barrier(worker);
        }
        TASKS (task, worker, rows * op->lists) choose_list(&p, p.row + task / op->lists, task % op->lists);
        if ((bundles += count) < end) exoc_barrier(worker);
    }
}

// Merges a list into the winners so far, from the back so that it needs no other room.
static void enter_list(Contest *c, const float *list, const float *scores) {
    int n = 0;
    while (n < c->wanted && entry_of(list[n], INT32_MAX) >= 0) n++;
    const int end = c->count + n;
    int old = c->count, to = end;
    while (n--) {
        const int32_t number = (int32_t)list[n];
        int32_t rank = rank_of(splat(scores[n]))[0];
        for (; old && c->numbers[old - 1] > number; c->numbers[to] = c->numbers[old]) c->ranks[--to] = c->ranks[--old];
        if (old && c->numbers[old - 1] == number && c->ranks[--old] > rank) rank = c->ranks[old];
        c->ranks[--to] = rank, c->numbers[to] = number;
    }
    memmove(c->ranks + old, c->ranks + to, (end - to) * sizeof *c->ranks); // blocks that both had left a gap
    memmove(c->numbers + old, c->numbers + to, (end - to) * sizeof *c->numbers);
    c->count = old + end - to;
}

static void repick(Worker *worker, const Step *step, const void *arguments) {
    const RepickOp *op = arguments;
    const int length = op->out.width / op->lists;
    TASKS (task, worker, step->row_count * op->lists) {
        Contest contest;
        start_contest(&contest, length);
        for (int at = task % op->lists * length; at < op->in.width; at += op->out.width) {
            enter_list(&contest, row_of(&op->in, task / op->lists) + at, row_of(&op->scores, task / op->lists) + at);
            cut_contest(&contest);
        }
        float *out = op->out.data + (size_t)task * length;
        for (int i = 0; i < length; i++) out[i] = i < contest.count ? (float)contest.numbers[i] : -1;
    }
}
