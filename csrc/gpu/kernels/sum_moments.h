// op.Moments. A SIMD group takes LANES channels of a run, and a thread 4 channels of every fourth pixel.

enum { QUAD_LANES = LANES / 4 };

KERNEL(sum_moments, COPY_THREADS, MapArguments, device const Step *step, device const Row *rows,
       device const float *map, device float *out) {
    admit_next();
    await_previous();
    const uint index = GROUP.x * COPY_THREADS + THREAD, lane = THREAD % LANES;
    const uint row = index / a.channels, channel = index % a.channels - lane + lane % QUAD_LANES * 4;
    if (row >= step->counts[COUNT_ROWS]) return;
    const uint first = shelf_row(step, rows, row) * MOMENT_RUN, end = least(first + MOMENT_RUN, a.width * a.height);

    float sums[8] = {};
    UNROLL_4
    for (uint pixel = first + lane / QUAD_LANES; pixel < end; pixel += 4) {
        float x[4];
        load_quad(x, map + pixel_at(a, 0, pixel), channel);
        UNROLL
        for (uint i = 0; i < 4; i++) sums[i] += x[i], sums[4 + i] = fma(x[i], x[i], sums[4 + i]);
    }
    UNROLL
    for (uint i = 0; i < 8; i++) {
        sums[i] += from_lane_xor(sums[i], QUAD_LANES);
        sums[i] += from_lane_xor(sums[i], 2 * QUAD_LANES);
    }
    if (lane >= QUAD_LANES) return;
    out += ulong(row) * 2 * a.channels;
    store_quad(out, channel, sums), store_quad(out, a.channels + channel, sums + 4);
}
