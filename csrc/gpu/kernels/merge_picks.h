// Makes one heat of the lists of an op.Repick, in the order of their numbers. A thread takes a pick, and finds its
// place by searching each part's list. Of a block that several parts have, all but the best are absent.
// The grid is picks by lists by rows. Lists out of order give other places, but none beyond the heat.

// A -1 comes after every pick.
INLINE uint number_of(float pick) { return pick >= 0.0f && pick < 2147483648.0f ? uint(pick) : ~0u; }

// How many of a list come before a number.
INLINE uint count_below(device const float *list, uint length, uint number) {
    uint first = 0;
    for (; length > 1; length -= length / 2) first += number_of(list[first + length / 2]) < number ? length / 2 : 0;
    return first + (number_of(list[first]) < number ? 1 : 0);
}

KERNEL(merge_picks, COPY_THREADS, MergePicksArguments, device const Step *step, device const float *in,
       device const float *scores, device uint *scratch) {
    admit_next();
    await_previous();
    const uint row = a.board.first_row + GROUP.z, index = GROUP.x * COPY_THREADS + THREAD;
    if (row >= step->counts[COUNT_ROWS] || index >= a.parts * a.picks) return;
    const uint own = index / a.picks, apart = a.board.lists * a.picks;
    in += ulong(row) * a.stride + GROUP.y * a.picks, scores += ulong(row) * a.stride + GROUP.y * a.picks;
    const uint number = number_of(in[own * apart + index % a.picks]),
               rank = candidate(scores[own * apart + index % a.picks]);
    uint place = index % a.picks;
    bool absent = number == ~0u;
    for (uint part = 0; part < a.parts; part++) {
        if (part == own) continue;
        const uint below = count_below(in + part * apart, a.picks, number),
                   at = part * apart + least(below, a.picks - 1);
        const bool shared = below < a.picks && number_of(in[at]) == number;
        place += part > own || !shared ? below : number == ~0u ? a.picks : below + 1;
        absent = absent || (shared && candidate(scores[at]) + (part < own ? 1 : 0) > rank);
    }
    scratch = words_of(a.board, scratch, row, GROUP.y);
    scratch[a.to.ranks + place] = absent ? 0 : rank, scratch[a.to.numbers + place] = number;
}
