// One heat of picking. A threadgroup holds a slice of the candidates in registers, so memory is read once, and finds
// the best by radix selection. They go on in their order: to the next heat, or from the last, which has one slice, to
// the list. That is exact, so how a step's size cuts the heats changes nothing. The grid is slices by lists by rows.

enum { SLICE = BEST_SIMDS * LANES * BEST_EACH };

// The k-th highest rank, or 0 if there are fewer. It takes those above that from k.
INLINE uint select_cut(thread const uint *ranks, thread uint &k, threadgroup uint *bins, uint simds, uint index) {
    for (uint i = index; i < 4 * 256; i += simds * LANES) bins[i] = 0;
    barrier();
    uint found = 0;
    for (uint shift = 24; shift < 32; shift -= 8, bins += 256) {
        UNROLL
        for (uint i = 0; i < BEST_EACH; i++)
            if (ranks[i] && (ranks[i] ^ found) >> shift < 256) count_up(bins + (ranks[i] >> shift & 255), 1);
        barrier();
        found |= find_bin(bins, k, index % LANES) << shift;
    }
    return found;
}

KERNEL(keep_best, BEST_SIMDS *LANES, BestArguments, device const Step *step, device const Row *rows,
       device uint *scratch, device float *out, device float *scores) {
    SHARED uint bins[4 * 256], by_simd[BEST_SIMDS];
    admit_next();
    await_previous();
    const uint row = a.board.first_row + GROUP.z, padded = pieces_in(a.picks, 4) * 4, threads = a.simds * LANES;
    if (row >= step->counts[COUNT_ROWS]) return;
    uint count = a.fixed ? a.fixed : (rows[row].position + a.apart - a.first) / a.apart;
    for (uint heat = 0; heat < a.heat; heat++) count = pieces_in(count, SLICE) * padded;
    if (!a.last && GROUP.x * SLICE >= count) return;
    count = least(count - GROUP.x * SLICE, SLICE);
    scratch = words_of(a.board, scratch, row, GROUP.y);
    out += ulong(row) * a.stride + GROUP.y * a.picks, scores += ulong(row) * a.stride + GROUP.y * a.picks;

    // A thread takes a run of quads, so that one sum over the threads gives the order.
    const uint run = pieces_in(count, 4 * threads) * 4, own = least(most(count, THREAD * run) - THREAD * run, run);
    const uint first = GROUP.x * SLICE + THREAD * run;
    uint ranks[BEST_EACH];
    UNROLL
    for (uint i = 0; i < BEST_EACH; i += 4) {
        uint4 v = words(0, 0, 0, 0);
        if (i < own) v = *(device const uint4 *)(scratch + a.from.ranks + first + i);
        ranks[i] = v.x, ranks[i + 1] = i + 1 < own ? v.y : 0;
        ranks[i + 2] = i + 2 < own ? v.z : 0, ranks[i + 3] = i + 3 < own ? v.w : 0;
    }
    uint ties = a.picks,
         tally = 0; // how many at the cut go on; those above it in the low half, and those at it in the high
    const uint cut = count > a.picks ? select_cut(ranks, ties, bins, a.simds, THREAD) : 0;
    if (!cut) ties = 0;
    UNROLL
    for (uint i = 0; i < BEST_EACH; i++) tally += ranks[i] > cut ? 1 : ranks[i] == cut ? 1 << 16 : 0;
    const Range sums = threads_before(tally, by_simd, a.simds, THREAD);

    uint tied = sums.first >> 16, place = (sums.first & 0xffff) + least(tied, ties);
    device uint *next = scratch + GROUP.x * padded;
    UNROLL
    for (uint i = 0; i < BEST_EACH; i++) {
        if (ranks[i] < cut || (ranks[i] == cut && tied++ >= ties)) continue;
        const uint number = a.from.numbers ? scratch[a.from.numbers + first + i] : (first + i) * a.spacing + a.first;
        if (!a.last) next[a.to.ranks + place] = ranks[i], next[a.to.numbers + place] = number;
        if (a.last) out[place] = float(number);
        if (a.last && a.scored) scores[place] = score_of(ranks[i]);
        place++;
    }
    for (place = (sums.end & 0xffff) + ties + THREAD; place < (a.last ? a.picks : padded); place += threads) {
        if (!a.last) next[a.to.ranks + place] = 0;
        if (a.last) out[place] = -1.0f;
        if (a.last && a.scored) scores[place] = -INFINITE;
    }
}
