// op.Fold. A thread takes 4 channels of a tile.

// Multiplies four numbers, which lie STRIDE apart, by the transpose of A. The results replace the first two.
template <uint STRIDE> INLINE void fold_line(thread float *m) {
    m[0] += m[STRIDE] + m[2 * STRIDE];
    m[STRIDE] -= m[2 * STRIDE] + m[3 * STRIDE];
}

KERNEL(fold_tiles, COPY_THREADS, MapArguments, device const Step *step, device const Row *rows, device const float *in,
       device const float *biases, device float *map) {
    admit_next();
    await_previous();
    const uint index = GROUP.x * COPY_THREADS + THREAD, threads = a.channels / 4;
    const uint row = index / threads, channel = index % threads * 4;
    if (row >= step->counts[COUNT_ROWS]) return;
    const uint tile = shelf_row(step, rows, row);

    float m[4 * TILE_TERMS], bias[4];
    load_quad(bias, biases, channel);
    UNROLL
    for (uint p = 0; p < TILE_TERMS; p++) load_quad(m + 4 * p, in + ulong(row * TILE_TERMS + p) * a.channels, channel);
    UNROLL
    for (uint i = 0; i < 16; i++) fold_line<16>(m + i);
    UNROLL
    for (uint i = 0; i < 8; i++) fold_line<4>(m + i / 4 * 16 + i % 4);
    UNROLL
    for (uint p = 0; p < 4; p++) {
        if (a.single && p < 3) continue;
        device float *pixel =
            map + pixel_at(a, (tile / a.across * 2 + p / 2) >> a.single, (tile % a.across * 2 + p % 2) >> a.single);
        float sums[4] = {};
        if (a.finish == FINISH_ADD) load_quad(sums, pixel, channel);
        UNROLL
        for (uint i = 0; i < 4; i++) sums[i] += m[p / 2 * 16 + p % 2 * 4 + i] + bias[i];
        store_quad(pixel, channel, sums);
    }
}
