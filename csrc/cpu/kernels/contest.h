// Finds the best of many scores exactly, in one pass and with no sort.
//
// Entries come in rising order, and only those above a bar are noted. When room runs out, the best stay and the bar
// rises to the worst of them. So most scores cost a fraction of a comparison, and the winners are in order at the end.
#pragma once

enum { ABSENT = INT32_MIN }; // a rank below every score's

typedef struct {
    int32_t ranks[2 * MAX_PICKS + LANES], numbers[2 * MAX_PICKS + LANES];
    int count, wanted;
    int32_t bar;
} Contest;

// Turns a float's bits into an integer with the same order, and back.
INLINE vi flip(vi bits) { return bits ^ (bits >> 31 & INT32_MAX); }

// Both zeros rank alike, and a NaN as minus infinity.
INLINE vf ordered(vf score) { return choose(score == score, score + 0, splat(-INFINITY)); }
INLINE vi rank_of(vf score) { return flip((vi)ordered(score)); }

static void start_contest(Contest *c, int wanted) { c->count = 0, c->wanted = wanted, c->bar = ABSENT; }

static int count_above(const Contest *c, int32_t bar) {
    vi counts[2] = {0};
    int i = 0, count = 0;
    for (; i + 2 * LANES <= c->count; i += 2 * LANES)
        UNROLLED (v, 2) counts[v] -= (vi)load(c->ranks + i + v * LANES) > bar;
    for (; i < c->count; i++) count += c->ranks[i] > bar;
    return count + (int)total(to_float(counts[0] + counts[1]));
}

// Leaves no more than are wanted. Among equals the earlier stay.
static void cut_contest(Contest *c) {
    if (c->count <= c->wanted) return;
    int64_t low = ABSENT, high = INT32_MAX; // too many are above the one, and not above the other
    int above = 0;
    while (high - low > 1 && above < c->wanted) {
        const int32_t middle = (int32_t)((low + high) / 2), count = count_above(c, middle);
        if (count > c->wanted)
            low = middle;
        else
            high = middle, above = count;
    }
    int kept = 0;
    for (int i = 0, ties = c->wanted - above; i < c->count; i++) {
        const int32_t rank = c->ranks[i];
        c->ranks[kept] = rank, c->numbers[kept] = c->numbers[i];
        kept += rank == high ? ties-- > 0 : rank > high;
    }
    c->count = kept, c->bar = (int32_t)high;
}

// Enters n ranks, which are numbered from 0.
static void enter_all(Contest *c, const int32_t *ranks, int n) {
    const int room = MIN(4 * c->wanted, 2 * MAX_PICKS);
    for (int i = 0; i < n; i += LANES) {
        if (i + LANES <= n && !any((vi)load(ranks + i) > c->bar)) continue;
        int count = c->count;
        const int32_t bar = c->bar;
        UNROLLED (j, LANES) {
            if (i + j >= n) break;
            c->ranks[count] = ranks[i + j], c->numbers[count] = i + j;
            count += ranks[i + j] > bar;
        }
        if ((c->count = count) > room) cut_contest(c);
    }
}
