// op.Unfold, with factors if it is ACTIVATED. A SIMD group takes 4 * LANES channels of a tile, and a thread 4 of those.
// Tiles overlap, and neighbours in the grid find each other's pixels in the GPU's cache.

// Multiplies four numbers, which lie STRIDE apart, by the transpose of B.
template <uint STRIDE> INLINE void unfold_line(thread float *d) {
    const float first = d[0], second = d[STRIDE], third = d[2 * STRIDE], fourth = d[3 * STRIDE];
    d[0] = first - third, d[STRIDE] = second + third, d[2 * STRIDE] = third - second, d[3 * STRIDE] = second - fourth;
}

// One side of the pixels around a tile. Those beyond the edge name the nearest within, so that no load has a branch.
struct Side {
    uint at[4];
    bool within[4];
};

INLINE Side side_of(uint tile, uint pixels, uint doubled) {
    Side s;
    UNROLL
    for (uint i = 0; i < 4; i++) {
        const uint at = (most(2 * tile + i, 1) - 1) >> doubled;
        s.at[i] = least(at, pixels - 1), s.within[i] = 2 * tile + i > 0 && at < pixels;
    }
    return s;
}

KERNEL(unfold_tiles, COPY_THREADS, MapArguments, device const Step *step, device const Row *rows,
       device const float *map, device const float *factors, device float *out) {
    admit_next();
    await_previous();
    const uint index = GROUP.x * COPY_THREADS + THREAD, threads = pieces_in(a.channels, 4 * LANES) * LANES;
    const uint row = index / threads, channel = index % threads * 4;
    if (row >= step->counts[COUNT_ROWS]) return;
    const uint tile = shelf_row(step, rows, row);
    const Side y = side_of(tile / a.across, a.height, a.single), x = side_of(tile % a.across, a.width, a.single);

    float d[4 * TILE_TERMS], squares[TILE_TERMS] = {}, scale[4], shift[4];
    for (uint column = THREAD % LANES * 4; NORMED && column < a.channels; column += 4 * LANES) {
        UNROLL
        for (uint p = 0; p < TILE_TERMS; p++) {
            load_quad(d, map + pixel_at(a, y.at[p / 4], x.at[p % 4]), column);
            squares[p] += quad_squares(d);
        }
    }
    UNROLL
    for (uint p = 0; p < TILE_TERMS; p++)
        if (NORMED) squares[p] = lane_sum(squares[p]);
    if (channel >= a.channels) return;

    factors += ulong(a.factors);
    if (ACTIVATED) load_quad(scale, factors, channel), load_quad(shift, factors, a.channels + channel);
    UNROLL
    for (uint p = 0; p < TILE_TERMS; p++) load_quad(d + 4 * p, map + pixel_at(a, y.at[p / 4], x.at[p % 4]), channel);
    UNROLL
    for (uint p = 0; p < TILE_TERMS; p++) {
        const float factor = NORMED ? 1.0f / fmax(sqrt(squares[p] / float(a.channels)), 1e-12f) : 1.0f;
        UNROLL
        for (uint i = 0; i < 4; i++) {
            const float ready = ACTIVATED ? silu(fma(d[4 * p + i] * factor, scale[i], shift[i])) : d[4 * p + i];
            d[4 * p + i] = y.within[p / 4] && x.within[p % 4] ? ready : 0.0f;
        }
    }
    UNROLL
    for (uint i = 0; i < 16; i++) unfold_line<16>(d + i);
    UNROLL
    for (uint i = 0; i < 16; i++) unfold_line<4>(d + i / 4 * 16 + i % 4);
    UNROLL
    for (uint p = 0; p < TILE_TERMS; p++)
        store_quad(out + ulong(row * TILE_TERMS + p) * a.channels, channel, d + 4 * p);
}
