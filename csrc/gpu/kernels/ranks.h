// What the kernels that select by radix, or compact a list, share.

// Scores as integers in the same order. Only a NaN could rank 0.
INLINE uint rank_of(float score) {
    const uint bits = as_uint(score);
    return bits > 0x80000000u ? ~bits : bits | 0x80000000u;
}

INLINE float score_of(uint rank) { return as_float(rank >> 31 ? rank & 0x7fffffffu : ~rank); }

// The sum of this lane's count and those before it.
INLINE uint lanes_so_far(uint count, uint lane) {
    UNROLL
    for (uint back = 1; back < LANES; back *= 2) {
        const uint earlier = from_lane(count, (lane - back) % LANES);
        count += lane >= back ? earlier : 0;
    }
    return count;
}

// The sums of the counts of the threads before this one, and of all.
INLINE Range threads_before(uint count, threadgroup uint *by_simd, uint simds, uint index) {
    const uint so_far = lanes_so_far(count, index % LANES);
    if (index % LANES == LANES - 1) by_simd[index / LANES] = so_far;
    barrier();
    Range sums = {so_far - count, 0};
    for (uint s = 0; s < simds; s++) sums.first += s < index / LANES ? by_simd[s] : 0, sums.end += by_simd[s];
    return sums;
}

// The bin, from the top, in which the count reaches k. It takes those above it from k.
INLINE uint find_bin(threadgroup const uint *bins, thread uint &k, uint lane) {
    uint own = 0;
    for (uint i = 0; i < 8; i++) own += bins[255 - 8 * lane - i];
    const uint so_far = lanes_so_far(own, lane);
    const uint owner = lowest_bit(lanes_where(so_far >= k || lane == LANES - 1));
    k -= from_lane(so_far - own, owner);
    uint bin = 255 - 8 * owner;
    for (; bin && bins[bin] < k; bin--) k -= bins[bin];
    return bin;
}

// Candidates for picking rank as their scores do, and a NaN as -INFINITE. One that ranks 0 is absent.
INLINE uint candidate(float score) { return rank_of(fmax(score, -INFINITE)); }

INLINE device uint *words_of(constant Board &b, device uint *scratch, uint row, uint list) {
    return scratch + ulong((row - b.first_row) * b.lists + list) * b.words;
}
