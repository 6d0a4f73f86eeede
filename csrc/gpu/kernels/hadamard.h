// Multiplies each run of channels by a Hadamard matrix. Lane l holds channels l, l + LANES and so on.
template <uint N> INLINE void mix_head(thread float *x, uint run, uint lane) {
    for (uint gap = 1; gap < least(run, LANES); gap *= 2) {
        UNROLL
        for (uint t = 0; t < N; t++) x[t] = from_lane_xor(x[t], gap) + (lane & gap ? -x[t] : x[t]);
    }
    UNROLL
    for (uint level = 0; level < 4; level++) {
        UNROLL
        for (uint t = 0; t < N; t++) {
            const uint partner = t ^ 1 << level;
            if (partner < t || partner >= N || uint(LANES) << level >= run) continue;
            const float sum = x[t] + x[partner];
            x[partner] = x[t] - x[partner], x[t] = sum;
        }
    }
}
