// Gumbel-max as a race: a token's time is exponential noise over its weight, and the first to finish wins.
// A SIMD group runs a span of tokens, with lane l holding those at l, l + LANES and so on.

enum { SPAN_TURNS = SPAN / LANES };

// Every finite score ranks at least so high, and -INFINITE does not.
#define EVERY_TOKEN 0x00800000u

INLINE uint scramble(uint x) {
    x = (x ^ x >> 16) * 0x7feb352du;
    x = (x ^ x >> 15) * 0x846ca68bu;
    return x ^ x >> 16;
}

// -log(1 - u), with full precision at both ends of the uniform u.
INLINE float noise_of(thread const Draw &d, uint token) {
    const uint bits = scramble(scramble(token ^ d.key[0]) + d.key[1]);
    const bool small = bits < 0x80000000u;
    const float tail = (float(small ? bits : ~bits) + 0.5f) * 2.32830644e-10f, rest = small ? 1.0f - tail : tail;
    if (rest == 1.0f) return tail;
    return -log(rest) * (small ? tail / (1.0f - rest) : 1.0f);
}

INLINE Lap no_lap() {
    const Lap lap = {LOWEST, 0.0f, INFINITE, ~0u};
    return lap;
}

// Both must be relative to one peak. A tie goes to the lower token.
INLINE Lap join(Lap x, Lap y) {
    const bool first = x.time < y.time || (x.time == y.time && x.token < y.token);
    const Lap lap = {fmax(x.peak, y.peak), x.mass + y.mass, first ? x.time : y.time, first ? x.token : y.token};
    return lap;
}

INLINE Lap join_lanes(Lap lap) {
    UNROLL
    for (uint mask = LANES / 2; mask; mask /= 2) {
        Lap other;
        other.peak = from_lane_xor(lap.peak, mask), other.mass = from_lane_xor(lap.mass, mask);
        other.time = from_lane_xor(lap.time, mask), other.token = from_lane_xor(lap.token, mask);
        lap = join(lap, other);
    }
    return lap;
}

// The race among a span's tokens of at least some rank. With no temperature the highest score wins.
INLINE Lap run_span(thread const Draw &d, thread const float *scores, float peak, uint cut, uint span, uint lane) {
    Lap lap = no_lap();
    UNROLL
    for (uint i = 0; i < SPAN_TURNS; i++) {
        Lap own = {peak, 0.0f, -scores[i], span * SPAN + i * LANES + lane};
        if (rank_of(scores[i]) < cut) continue;
        if (d.temperature != 0.0f) {
            own.mass = exp((scores[i] - peak) / d.temperature);
            own.time = noise_of(d, own.token) / own.mass;
        }
        lap = join(lap, own);
    }
    return join_lanes(lap);
}
