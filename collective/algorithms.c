// Gather and sum, over transfers alone. collective.h gives their steps and their order of addition.
#include "collective.h"

#include <string.h>

// The transfers of one step. Ranks are counted from the team's first, round the ring.
typedef struct {
    Group *group;
    Team team;
    int me, count;
    Transfer transfers[2 * MAX_RANKS];
} Step;

static int wrap(const Step *step, int rank) { return (rank % step->team.count + step->team.count) % step->team.count; }

static void plan(Step *step, Duty duty, int rank, const uint8_t *data, size_t bytes) {
    step->transfers[step->count++] = (Transfer){step->team.first + wrap(step, rank), duty, (uint8_t *)data, bytes};
}

static Outcome run(Step *step) {
    const int count = step->count;
    step->count = 0;
    return exoc_transfer(step->group, step->transfers, count);
}

static void begin(Step *step, Group *group, Team team) {
    if (team.count <= 2) team.algorithm = ONE_SHOT;
    step->group = group, step->team = team, step->me = group->rank - team.first, step->count = 0;
}

// Fills the places of the other ranks in `all`.
static Outcome gather(Step *step, const uint8_t *part, uint8_t *all, size_t bytes) {
    const int me = step->me, n = step->team.count;
    if (step->team.algorithm == ONE_SHOT || step->team.algorithm == DIRECT) {
        for (int i = 1; i < n; i++) plan(step, SEND, me + i, part, bytes);
        for (int i = 1; i < n; i++) plan(step, RECEIVE, me - i, all + wrap(step, me - i) * bytes, bytes);
        return run(step);
    }
    Outcome outcome = {0};
    for (int hops = 1; hops <= n / 2 && !outcome.error; hops++) {
        for (int way = 1; way >= (2 * hops == n ? 1 : -1); way -= 2) { // the rank opposite needs only one way
            plan(step, SEND, me + way, hops == 1 ? part : all + wrap(step, me - way * (hops - 1)) * bytes, bytes);
            plan(step, RECEIVE, me - way, all + wrap(step, me - way * hops) * bytes, bytes);
        }
        outcome = run(step);
    }
    return outcome;
}

Outcome exoc_gather(Group *group, Team team, const void *part, void *all, size_t bytes) {
    Step step;
    begin(&step, group, team);
    memcpy((uint8_t *)all + step.me * bytes, part, bytes);
    return gather(&step, part, all, bytes);
}

static uint16_t narrow(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

static float widen(uint16_t half) {
    float x;
    memcpy(&x, &(uint32_t){(uint32_t)half << 16}, sizeof x);
    return x;
}

// Numbers travel strand after strand, each with all its rows.
typedef struct {
    Step step;
    size_t rows, width;
    bool halves;
    uint8_t *own, *others;
} Sum;

static size_t column_of(const Sum *s, int strand) { return s->width * strand / (2 * s->step.team.count); }
static size_t offset_of(const Sum *s, int strand) { return column_of(s, strand) * s->rows * (s->halves ? 2 : 4); }
static size_t bytes_of(const Sum *s, int strand, int strands) {
    return offset_of(s, strand + strands) - offset_of(s, strand);
}

static void add(const Sum *s, uint8_t *restrict to, const uint8_t *restrict from, size_t bytes) {
    if (s->halves)
        for (size_t i = 0; i < bytes / 2; i++)
            ((uint16_t *)to)[i] = narrow(widen(((uint16_t *)to)[i]) + widen(((const uint16_t *)from)[i]));
    else
        for (size_t i = 0; i < bytes / 4; i++) ((float *)to)[i] += ((const float *)from)[i];
}

// Copies rows into the order in which they travel, or back.
static void arrange(const Sum *s, float *data, bool back) {
    uint8_t *at = s->own;
    for (int strand = 0; strand < 2 * s->step.team.count; strand++) {
        const size_t first = column_of(s, strand), n = column_of(s, strand + 1) - first;
        for (size_t r = 0; r < s->rows; r++, at += n * (s->halves ? 2 : 4)) {
            float *row = data + r * s->width + first;
            if (!s->halves)
                memcpy(back ? (void *)row : at, back ? (void *)at : row, n * sizeof *row);
            else if (back)
                for (size_t i = 0; i < n; i++) row[i] = widen(((uint16_t *)at)[i]);
            else
                for (size_t i = 0; i < n; i++) ((uint16_t *)at)[i] = narrow(row[i]);
        }
    }
}

// Adds up some strands, of which each other rank's lie in turn in `others`.
static void add_strands(const Sum *s, int first, int count) {
    const Step *step = &s->step;
    for (int strand = first; strand < first + count; strand++) {
        uint8_t *own = s->own + offset_of(s, strand), *others = s->others + bytes_of(s, first, strand - first),
                *sum = NULL;
        const size_t bytes = bytes_of(s, strand, 1), stride = bytes_of(s, first, count);
        // The sum grows in the first rank's copy until it meets ours. Addition commutes, so it goes on in ours.
        for (int i = 1; i <= step->team.count; i++) {
            const int rank = wrap(step, strand / 2 + (strand % 2 ? -i : i));
            const bool ours = rank == step->me;
            uint8_t *term = ours ? own : others + rank * stride;
            if (sum) add(s, ours ? term : sum, ours ? sum : term, bytes);
            if (!sum || ours) sum = term;
        }
    }
}

static Outcome sum_whole(Sum *s) {
    const int strands = 2 * s->step.team.count;
    const Outcome outcome = gather(&s->step, s->own, s->others, bytes_of(s, 0, strands));
    if (!outcome.error) add_strands(s, 0, strands);
    return outcome;
}

// Each rank adds up two strands, and hands them out.
static Outcome sum_direct(Sum *s) {
    Step *step = &s->step;
    const int me = step->me;
    const size_t bytes = bytes_of(s, 2 * me, 2);
    Outcome outcome = {0};
    for (int phase = 0; phase < 2 && !outcome.error; phase++) {
        if (phase) add_strands(s, 2 * me, 2);
        for (int i = 1; i < step->team.count; i++) {
            const int rank = wrap(step, me + i);
            plan(step, phase ? RECEIVE : SEND, rank, s->own + offset_of(s, 2 * rank), bytes_of(s, 2 * rank, 2));
            plan(step, phase ? SEND : RECEIVE, rank, phase ? s->own + offset_of(s, 2 * me) : s->others + rank * bytes,
                 bytes);
        }
        outcome = run(step);
    }
    return outcome;
}

// For count - 1 steps a strand gathers terms on its way round. For as many more it goes round finished.
static Outcome sum_ring(Sum *s) {
    Step *step = &s->step;
    const int me = step->me, adding = step->team.count - 1;
    Outcome outcome = {0};
    for (int turn = 0; turn < 2 * adding && !outcome.error; turn++) {
        int in[2];
        for (int odd = 0; odd < 2; odd++) {
            const int way = odd ? -1 : 1, out = 2 * wrap(step, me - way * (turn + 1)) + odd;
            in[odd] = 2 * wrap(step, me - way * (turn + 2)) + odd;
            plan(step, SEND, me + way, s->own + offset_of(s, out), bytes_of(s, out, 1));
            plan(step, RECEIVE, me - way, (turn < adding ? s->others : s->own) + offset_of(s, in[odd]),
                 bytes_of(s, in[odd], 1));
        }
        outcome = run(step);
        for (int odd = 0; odd < 2 && turn < adding; odd++)
            add(s, s->own + offset_of(s, in[odd]), s->others + offset_of(s, in[odd]), bytes_of(s, in[odd], 1));
    }
    return outcome;
}

Outcome exoc_sum(Group *group, Team team, float *data, size_t rows, size_t width, bool halves, float *scratch) {
    enum { LINK_HOLDS = 64 << 10 };
    const size_t bytes = rows * width * sizeof *data;
    if (team.count == 2 && !halves && bytes <= LINK_HOLDS) { // as in decoding, where a copy would cost a fifth more
        const int peer = 2 * team.first + 1 - group->rank;
        const Outcome sent = exoc_send(group, peer, data, bytes);
        return sent.error ? sent : exoc_transfer(group, &(Transfer){peer, ADD, (uint8_t *)data, bytes}, 1);
    }
    Sum s;
    begin(&s.step, group, team);
    if (team.count <= 2) width *= rows, rows = 1; // two terms have only one order
    const bool in_place = rows == 1 && !halves;
    s.rows = rows, s.width = width, s.halves = halves;
    s.own = (uint8_t *)(in_place ? data : scratch + team.count * rows * width), s.others = (uint8_t *)scratch;
    if (!in_place) arrange(&s, data, false);
    const Algorithm algorithm = s.step.team.algorithm;
    const Outcome outcome = algorithm == DIRECT ? sum_direct(&s) : algorithm == RING ? sum_ring(&s) : sum_whole(&s);
    if (!in_place) arrange(&s, data, true);
    return outcome;
}
