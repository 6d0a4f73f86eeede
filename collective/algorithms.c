// Gather and sum, over transfers alone. collective.h gives their steps and their order of addition.
#include "collective.h"

#include <string.h>

// Sends `part` to every other rank, and leaves this rank's own place in `all` alone.
static Outcome swap_with_all(const Group *group, int first, int count, const void *part, void *all, size_t bytes) {
    Transfer transfers[2 * MAX_RANKS];
    const int me = group->rank - first;
    for (int i = 1; i < count; i++) {
        const int to = (me + i) % count, from = (me + count - i) % count;
        transfers[i - 1] = (Transfer){first + to, true, (uint8_t *)part, bytes};
        transfers[count + i - 2] = (Transfer){first + from, false, (uint8_t *)all + from * bytes, bytes};
    }
    return exoc_transfer(group, transfers, 2 * (count - 1));
}

Outcome exoc_gather(const Group *group, int32_t first, int32_t count, const void *part, void *all, size_t bytes) {
    memcpy((uint8_t *)all + (group->rank - first) * bytes, part, bytes);
    return swap_with_all(group, first, count, part, all, bytes);
}

typedef struct {
    size_t start, length;
} Slice;

// `index` counts round the ring, and may be negative.
static Slice slice_of(size_t width, int count, int index) {
    const size_t s = (index % count + count) % count;
    return (Slice){width * s / count, width * (s + 1) / count - width * s / count};
}

static void add(float *restrict to, const float *restrict from, size_t n) {
    for (size_t i = 0; i < n; i++) to[i] += from[i];
}

Outcome exoc_sum_one_shot(const Group *group, int32_t first, int32_t count, float *data, size_t rows, size_t width,
                          float *scratch) {
    const size_t all = rows * width;
    const int me = group->rank - first;
    const Outcome outcome = swap_with_all(group, first, count, data, scratch, all * sizeof *data);
    if (outcome.error) return outcome;
    for (size_t row = 0; row < all; row += width)
        for (int s = 0; s < count; s++) {
            const Slice slice = slice_of(width, count, s);
            const size_t at = row + slice.start;
            // The sum grows in the first rank's copy until it meets ours. Addition commutes, so it goes on in ours.
            float *sum = NULL;
            for (int i = 1; i <= count; i++) {
                const int rank = (s + i) % count;
                float *term = rank == me ? data + at : scratch + rank * all + at;
                if (sum) add(rank == me ? term : sum, rank == me ? sum : term, slice.length);
                if (!sum || rank == me) sum = term;
            }
        }
    return outcome;
}

Outcome exoc_sum_ring(const Group *group, int32_t first, int32_t count, float *data, size_t rows, size_t width,
                      float *scratch) {
    const int me = group->rank - first, next = first + (me + 1) % count, previous = first + (me + count - 1) % count;
    float *outgoing = scratch, *incoming = scratch + rows * width;
    // For count - 1 steps a slice gathers terms on its way round. For as many more it goes round finished.
    for (int step = 0; step < 2 * (count - 1); step++) {
        const Slice out = slice_of(width, count, me - 1 - step), in = slice_of(width, count, me - 2 - step);
        for (size_t r = 0; r < rows; r++)
            memcpy(outgoing + r * out.length, data + r * width + out.start, out.length * sizeof *data);
        Transfer transfers[] = {{next, true, (uint8_t *)outgoing, rows * out.length * sizeof *data},
                                {previous, false, (uint8_t *)incoming, rows * in.length * sizeof *data}};
        const Outcome outcome = exoc_transfer(group, transfers, 2);
        if (outcome.error) return outcome;
        for (size_t r = 0; r < rows; r++)
            if (step < count - 1)
                add(data + r * width + in.start, incoming + r * in.length, in.length);
            else
                memcpy(data + r * width + in.start, incoming + r * in.length, in.length * sizeof *data);
    }
    return (Outcome){0};
}
