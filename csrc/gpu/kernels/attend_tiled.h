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
    KEY_UNITS = 2 * KEY_TILES,
    VALUE_UNITS = 2 * VALUE_TILES,
    KEY_TURNS = (KEY_UNITS * PAGE + TILED_THREADS - 1) / TILED_THREADS,
    VALUE_TURNS = (VALUE_UNITS * PAGE + TILED_THREADS - 1) / TILED_THREADS,
    EARLY = AMPLE_REGISTERS && CHANNEL_PARTS == 1, // the next page is on its way while the tiles multiply
};

// One thread's part of a page, in units of eight channels.
struct Staging {
    uint4 keys[KEY_TURNS], values[VALUE_TURNS];
};

// Values outside `seen` may never have been written, so zeros stand for them.
INLINE void fetch_page(thread Staging &s, constant Heads &h, device const uint *pages, device const uint *cache,
                       uint kv_head, uint start, Range seen, uint first_channel, uint index) {
    device const uint *head = cache + head_at(h, page_of(pages, start), kv_head) / KV_EACH;
    UNROLL
    for (uint t = 0; t < KEY_TURNS; t++) {
        const uint slot = index % PAGE, channel = (t * TILED_THREADS + index) / PAGE * 8;
        s.keys[t] = channel < SIZE ? load_halves(head, key_at(slot, channel), scale_in(head, key_scale_at(slot)))
                                   : words(0, 0, 0, 0);
    }
    UNROLL
    for (uint t = 0; t < VALUE_TURNS; t++) {
        const uint own = t * TILED_THREADS + index, slot = own / VALUE_UNITS,
                   channel = first_channel + own % VALUE_UNITS * 8;
        s.values[t] = slot < PAGE && channel < SIZE && holds(seen, start + slot)
                          ? load_halves(head, value_at(slot, channel), scale_in(head, value_scale_at(slot)))
                          : words(0, 0, 0, 0);
    }
}

INLINE void stage_page(thread const Staging &s, threadgroup uint4 *keys, threadgroup uint4 *values, uint index) {
    UNROLL
    for (uint t = 0; t < KEY_TURNS; t++) {
        const uint unit = (t * TILED_THREADS + index) / PAGE;
        if (unit < KEY_UNITS) keys[index % PAGE * (KEY_STRIDE / 4) + unit] = s.keys[t];
    }
    UNROLL
    for (uint t = 0; t < VALUE_TURNS; t++) {
        const uint own = t * TILED_THREADS + index;
        if (own / VALUE_UNITS < PAGE) values[own / VALUE_UNITS * (VALUE_STRIDE / 4) + own % VALUE_UNITS] = s.values[t];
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
    Staging staging;
    uint start = pairs.seen.first / PAGE * PAGE;
    if (EARLY && start < pairs.seen.end)
        fetch_page(staging, a.heads, pages, cache, GROUP.z, start, pairs.seen, first_channel, THREAD);
    for (; start < pairs.seen.end; start += PAGE) {
        if (!EARLY) fetch_page(staging, a.heads, pages, cache, GROUP.z, start, pairs.seen, first_channel, THREAD);
        stage_page(staging, keys, values, THREAD);
        barrier();
        if (EARLY && start + PAGE < pairs.seen.end)
            fetch_page(staging, a.heads, pages, cache, GROUP.z, start + PAGE, pairs.seen, first_channel, THREAD);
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
