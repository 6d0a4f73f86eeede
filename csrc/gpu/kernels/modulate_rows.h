// op.Modulate. A threadgroup takes a row, which after the first pass is in the GPU's nearest cache.

KERNEL(modulate_rows, ROW_THREADS, ModulateArguments, device const Step *step, device const float *in,
       device const float *scales, device const float *shifts, device float *out) {
    SHARED float by_simd[2][ROW_THREADS / LANES];
    admit_next();
    await_previous();
    if (GROUP.x >= step->counts[COUNT_ROWS]) return;
    in += ulong(GROUP.x) * a.width, out += ulong(GROUP.x) * a.width;
    float mean = 0.0f, factor = 1.0f;
    if (a.epsilon != 0.0f) {
        UNROLL_4
        for (uint column = 4 * THREAD; column < a.width; column += 4 * ROW_THREADS) {
            float x[4];
            load_quad(x, in, column);
            mean += (x[0] + x[1]) + (x[2] + x[3]);
        }
        mean = lane_sum(pooled(mean, by_simd[0], THREAD)) / float(a.width);
        const float squares = squares_about(mean, in, a.width, THREAD, ROW_THREADS);
        factor = inverse_rms(pooled(squares, by_simd[1], THREAD), a.width, a.epsilon);
    }
    for (uint column = 4 * THREAD; column < a.width; column += 4 * ROW_THREADS) {
        float x[4], scale[4], shift[4] = {}, before[4] = {};
        load_quad(x, in, column), load_quad(scale, scales + ulong(a.scale), column);
        if (a.shifted) load_quad(shift, shifts + ulong(a.shift), column);
        if (a.finish == FINISH_ADD) load_quad(before, out, column);
        UNROLL
        for (uint i = 0; i < 4; i++) x[i] = before[i] + fma((x[i] - mean) * factor, scale[i], shift[i]);
        store_quad(out, column, x);
    }
}
