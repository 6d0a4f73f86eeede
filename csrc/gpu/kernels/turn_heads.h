// op.Turn. A SIMD group takes a head, TURNS * LANES channels at a time, which is all of one with angles or a mix.
// Lane l holds channels l, l + LANES and so on.

struct Scaling {
    float mean, factor;
};

INLINE Scaling scaling_of(constant TurnArguments &a, device const float *x, uint lane) {
    Scaling s = {0.0f, 1.0f};
    if (!a.normed) return s;
    if (a.centered) {
        for (uint i = lane; i < a.size; i += LANES) s.mean += x[i];
        s.mean = lane_sum(s.mean) / float(a.size);
    }
    s.factor = inverse_rms(squares_about(s.mean, x, a.size, lane, LANES), a.size, a.epsilon);
    return s;
}

INLINE float normed_channel(constant TurnArguments &a, device const float *x, device const float *norm,
                            device const float *bias, Scaling s, uint channel) {
    if (!a.normed) return x[channel];
    return fma((x[channel] - s.mean) * s.factor, norm[channel], a.centered ? bias[channel] : 0.0f);
}

KERNEL(turn_heads, COPY_THREADS, TurnArguments, device const Step *step, device float *value,
       device const float *angles, device const float *norm, device const float *bias) {
    admit_next();
    await_previous();
    const uint lane = THREAD % LANES, simd = (GROUP.x * COPY_THREADS + THREAD) / LANES;
    if (simd / a.heads >= step->counts[COUNT_ROWS]) return;
    device float *x = value + ulong(simd) * a.size;
    angles += simd / a.heads * a.angle_stride, norm += simd % a.heads * a.norm_step;
    const Scaling s = scaling_of(a, x, lane);

    for (uint start = a.start; start < a.end; start += TURNS * LANES) {
        float numbers[TURNS];
        UNROLL
        for (uint t = 0; t < TURNS; t++) {
            const uint own = least(start + t * LANES, a.end - LANES) + lane, turned = own - a.first;
            numbers[t] = normed_channel(a, x, norm, bias, s, own);
            if (turned >= 2 * a.pairs) continue;
            const Pairing p = pairing_of(turned, a.pairs, a.neighbours);
            const float across = normed_channel(a, x, norm, bias, s, p.second ? own - p.gap : own + p.gap) *
                                 angles[a.pairs + p.pair] * a.direction;
            numbers[t] = fma(numbers[t], angles[p.pair], p.second ? across : -across);
        }
        if (TURNS <= 4 && a.mixed) mix_head<TURNS>(numbers, a.size & (0 - a.size), lane);
        if (!lanes_where(true)) return; // every lane has read before any writes
        UNROLL
        for (uint t = 0; t < TURNS; t++)
            if (start + t * LANES < a.end) x[start + t * LANES + lane] = numbers[t];
    }
}
