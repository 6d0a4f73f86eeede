// op.Attend for tiled rows, in halves: flash attention, with scores and sums in registers.
//
// A threadgroup takes BUNDLE_ROWS pairs of one KV head, 16 for each SIMD group, and up to TILED_CHANNELS of their
// outputs. It stages a page at a time. A head's bundles are neighbours in the grid, and so share the GPU's cache.

enum {
    TILED_THREADS = BUNDLE_ROWS / 16 * LANES,
    KEY_TILES = (SIZE + 15) / 16,
    VALUE_TILES = KEY_TILES < TILED_CHANNELS / 16 ? KEY_TILES : TILED_CHANNELS / 16,
    CHANNEL_PARTS = (SIZE + TILED_CHANNELS - 1) / TILED_CHANNELS,
    KEY_STRIDE = 8 * KEY_TILES + 4, // in words, padded so that a tile's rows are in different banks
    VALUE_STRIDE = 8 * VALUE_TILES + 4,
};

// Values outside `seen` may never have been written, so zeros stand for them.
INLINE void stage_page(threadgroup uint4 *keys, threadgroup uint4 *values, device const uint *head, uint start,
                       Range seen, uint first_channel, uint index) {
    UNROLL
    for (uint turn = 0; turn < 2 * KEY_TILES * PAGE; turn += TILED_THREADS) {
        const uint slot = index % PAGE, unit = (turn + index) / PAGE;
        if (unit < 2 * KEY_TILES)
            keys[slot * (KEY_STRIDE / 4) + unit] =
                8 * unit < SIZE ? load_halves(head, key_at(slot, 8 * unit), scale_in(head, key_scale_at(slot)))
                                : words(0, 0, 0, 0);
    }
    UNROLL
    for (uint turn = 0; turn < 2 * VALUE_TILES * PAGE; turn += TILED_THREADS) {
        const uint slot = (turn + index) / (2 * VALUE_TILES), unit = (turn + index) % (2 * VALUE_TILES);
        const uint channel = first_channel + 8 * unit;
        if (slot < PAGE)
            values[slot * (VALUE_STRIDE / 4) + unit] =
                channel < SIZE && holds(seen, start + slot)
                    ? load_halves(head, value_at(slot, channel), scale_in(head, value_scale_at(slot)))
                    : words(0, 0, 0, 0);
    }
}

KERNEL(attend_tiled, TILED_THREADS, AttendArguments, device const Step *step, device const Row *rows,
       device const Draw *draws, device const uint *pages, device const uint *cache, device const uint *near_pages,
       device const uint *near_cache, device const uint *lists, device const float *qkv, device const float *turned,
       device const float *nudges, device const float *sinks, device const Bundle *bundles, device float *out,
       device float *masses) {
    SHARED uint4 keys[PAGE * KEY_STRIDE / 4], values[PAGE * VALUE_STRIDE / 4];
    await_previous();
    const uint lane = THREAD % LANES, first_channel = GROUP.x % CHANNEL_PARTS * TILED_CHANNELS;
    const Pairs pairs = pairs_of(a, step, rows, draws, bundles, lists, a.first + GROUP.y, GROUP.z,
                                 GROUP.x / CHANNEL_PARTS, BUNDLE_ROWS, lane);
    if (pairs.first >= pairs.end) return;
    pages += rows[pairs.row].table;

    Query own[2];
    Tile queries[KEY_TILES];
    start_queries(own, a, pairs, THREAD / LANES, lane);
    UNROLL
    for (uint t = 0; t < KEY_TILES; t++) queries[t] = query_tile(a, qkv, turned, own, t, lane);

    Sums sums[VALUE_TILES] = {};
    for (uint start = pairs.seen.first / PAGE * PAGE; start < pairs.seen.end; start += PAGE) {
        stage_page(keys, values, cache + head_at(a.heads, page_of(pages, start), GROUP.z) / KV_EACH, start, pairs.seen,
                   first_channel, THREAD);
        barrier();
        Sums scores[2] = {};
        UNROLL
        for (uint i = 0; i < 2 * KEY_TILES; i++) {
            threadgroup const uint *at = (threadgroup const uint *)keys + i % 2 * 16 * KEY_STRIDE + i / 2 * 8;
            const Tile right = load_right_turned(at, KEY_STRIDE, lane);
            multiply_add(scores[i % 2], queries[i / 2], right);
        }
        if (NUDGED) nudge_tiles<2>(scores, a, nudges, own, start, lane);
        weigh_tiles<2, VALUE_TILES>(sums, scores, own, start, (threadgroup const uint *)values, VALUE_STRIDE, lane);
        barrier();
    }
    store_outputs<VALUE_TILES>(a, qkv, sinks, out, masses, sums, own, first_channel, lane);
}
