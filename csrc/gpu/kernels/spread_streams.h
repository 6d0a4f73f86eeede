// op.Spread. Memory bounds it. The grid is quads of columns by rows, and a thread takes its quad of every stream.

KERNEL(spread_streams, COPY_THREADS, StreamsArguments, device const Step *step, device const float *in,
       device const float *mixes, device float *out) {
    admit_next();
    await_previous();
    const uint column = 4 * (GROUP.x * COPY_THREADS + THREAD);
    if (GROUP.y >= step->counts[a.count] || column >= a.width) return;
    mixes += GROUP.y * ROW_UNIT, out += ulong(GROUP.y) * STREAMS * a.width;
    float x[1 + STREAMS][4]; // the input, and then the streams, as the mixes have their weights
    load_quad(x[0], in + ulong(GROUP.y) * a.width, column);
    if (!a.mixed) {
        UNROLL
        for (uint s = 0; s < STREAMS; s++) store_quad(out + s * a.width, column, x[0]);
        return;
    }
    UNROLL
    for (uint s = 0; s < STREAMS; s++) load_quad(x[1 + s], out + s * a.width, column);
    UNROLL
    for (uint s = 0; s < STREAMS; s++) {
        float sums[4] = {};
        UNROLL
        for (uint j = 0; j < 4 * (1 + STREAMS); j++)
            sums[j % 4] = fma(mixes[j / 4 * STREAMS + s], x[j / 4][j % 4], sums[j % 4]);
        store_quad(out + s * a.width, column, sums);
    }
}
