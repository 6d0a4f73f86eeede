// op.Blend. Memory bounds it. The grid is quads of columns by rows. If there are mixes, the first threadgroup of a row
// works those out meanwhile, with a lane for each number of the matrix. Rows of logits and mixes are ROW_UNIT apart.

INLINE float shifted(device const float *logits, device const float *gains, device const float *biases, uint i) {
    return fma(logits[i], gains[i], biases[i]);
}

// The sum of a row of the matrix with a gap of 1, or of a column with one of STREAMS.
INLINE float line_sum(float x, uint gap) {
    x += from_lane_xor(x, gap);
    return x + from_lane_xor(x, 2 * gap);
}

INLINE float balanced(constant StreamsArguments &a, float x) {
    float peak = fmax(x, from_lane_xor(x, 1));
    peak = fmax(peak, from_lane_xor(peak, 2));
    x = exp(x - peak);
    x = x / line_sum(x, 1) + a.epsilon;
    for (uint pass = 0; pass < 2 * a.rounds - 1; pass++) x /= line_sum(x, pass % 2 ? 1 : uint(STREAMS)) + a.epsilon;
    return x;
}

KERNEL(blend_streams, COPY_THREADS, StreamsArguments, device const Step *step, device const float *in,
       device const float *logits, device const float *gains, device const float *biases, device float *out,
       device float *mixes) {
    admit_next();
    await_previous();
    if (GROUP.y >= step->counts[a.count]) return;
    logits += GROUP.y * ROW_UNIT, mixes += GROUP.y * ROW_UNIT;
    if (GROUP.x < a.mixed) {
        if (THREAD >= LANES) return;
        const float x = balanced(a, shifted(logits, gains, biases, 2 * STREAMS + THREAD % (STREAMS * STREAMS)));
        if (THREAD < STREAMS) mixes[THREAD] = 2.0f * sigmoid(shifted(logits, gains, biases, STREAMS + THREAD));
        if (THREAD < STREAMS * STREAMS) mixes[STREAMS + THREAD] = x;
        return;
    }
    const uint column = 4 * ((GROUP.x - a.mixed) * COPY_THREADS + THREAD);
    if (column >= a.width) return;
    float sums[4] = {};
    UNROLL
    for (uint s = 0; s < STREAMS; s++) {
        float x[4];
        load_quad(x, in + (ulong(GROUP.y) * STREAMS + s) * a.width, column);
        const float weight = sigmoid(shifted(logits, gains, biases, s)) + a.epsilon;
        UNROLL
        for (uint i = 0; i < 4; i++) sums[i] = fma(weight, x[i], sums[i]);
    }
    store_quad(out + ulong(GROUP.y) * a.width, column, sums);
}
