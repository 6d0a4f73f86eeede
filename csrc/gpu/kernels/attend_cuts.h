// op.AttendLatent, and op.Attend with picks or wide heads, for tiled rows, in halves. A threadgroup takes PAIRS pairs.
//
// Such a query and its sums are too wide for one SIMD group's registers, and a row that GATHERS has too few heads to
// keep several busy. So CUTS of them share 16 pairs, each with a cut of the channels, and add up their scores in
// threadgroup memory. Sixteen entries are staged at a time, and the next are on their way while the tiles multiply.
// A wide head has no room there for both keys and values, so they go IN_TURN: the values are LATE, and replace the
// keys.

enum {
    CUT_SIMDS = PAIRS / 16 * CUTS,
    CUT_THREADS = CUT_SIMDS * LANES,
    KEY_TILES = (KEY_SIZE + 16 * CUTS - 1) / (16 * CUTS), // of a cut
    VALUE_TILES = (SIZE + 16 * CUTS - 1) / (16 * CUTS),
    KEY_UNITS = 2 * KEY_TILES * CUTS, // of eight channels
    VALUES_FROM = LATENT ? 0 : KEY_UNITS,
    UNITS = VALUES_FROM + KEY_UNITS,
    IN_TURN = !LATENT && SIZE > 256,
    VALUES_STAGED = IN_TURN ? 0 : VALUES_FROM,
    STAGE_STRIDE = 4 * (VALUES_STAGED + KEY_UNITS) + 4, // in words, padded so that a tile's rows are in different banks
    UNITS_AT_ONCE = CUT_THREADS / 16,
    TURNS = (UNITS + UNITS_AT_ONCE - 1) / UNITS_AT_ONCE,
};

// What a thread stages, so that neighbours read neighbouring bytes.
INLINE uint own_entry(uint index) { return SCATTERED ? index / UNITS_AT_ONCE : index % 16; }
INLINE uint own_unit(uint index, uint turn) {
    return turn * UNITS_AT_ONCE + (SCATTERED ? index % UNITS_AT_ONCE : index / 16);
}

INLINE bool is_late(uint unit) { return IN_TURN && unit >= KEY_UNITS; }

// Entries outside `all` may never have been written, so zeros stand for them.
template <bool LATE>
INLINE void fetch_entries(thread uint4 *units, constant AttendArguments &a, thread const Sight &sight, uint start,
                          Range all, uint index) {
    const bool seen = holds(all, start + own_entry(index));
    const uint spot = seen ? spot_of(a, sight, start + own_entry(index)) : 0;
    device const uint *head = head_of(a, sight, spot);
    UNROLL
    for (uint t = 0; t < TURNS; t++) {
        if (is_late(own_unit(index, t)) != LATE) continue;
        const bool is_value = !LATENT && own_unit(index, t) >= VALUES_FROM;
        const uint channel = 8 * (own_unit(index, t) - (is_value ? uint(VALUES_FROM) : 0));
        units[t] = words(0, 0, 0, 0);
        if (channel >= KEY_SIZE || !seen) continue;
        const float scale = LATENT && KV_SCALED ? latent_scale(head, spot, channel)
                                                : scale_in(head, is_value ? value_scale_at(spot) : key_scale_at(spot));
        units[t] = load_halves(head, is_value ? value_at(spot, channel) : key_at(spot, channel), scale);
    }
}

template <bool LATE> INLINE void stage_entries(threadgroup uint4 *stage, thread const uint4 *units, uint index) {
    UNROLL
    for (uint t = 0; t < TURNS; t++) {
        const uint unit = own_unit(index, t);
        if (unit < UNITS && is_late(unit) == LATE)
            stage[own_entry(index) * (STAGE_STRIDE / 4) + unit - (LATE ? uint(KEY_UNITS) : 0)] = units[t];
    }
}

KERNEL(attend_cuts, CUT_THREADS, AttendArguments, device const Step *step, device const Row *rows,
       device const Draw *draws, device const uint *pages, device const uint *cache, device const uint *near_pages,
       device const uint *near_cache, device const uint *lists, device const float *qkv, device const float *turned,
       device const float *nudges, device const float *sinks, device const Bundle *bundles, device float *out,
       device float *masses) {
    SHARED uint4 stage[16 * STAGE_STRIDE / 4];
    SHARED float4 partials[CUT_SIMDS][2][LANES];
    await_previous();
    const uint lane = THREAD % LANES, simd = THREAD / LANES, cut = simd % CUTS, head = LATENT ? 0 : GROUP.z;
    const Pairs pairs = pairs_of(a, step, rows, draws, bundles, lists, a.first + GROUP.y, head, GROUP.x, PAIRS, lane);
    if (pairs.first >= pairs.end) return;
    const Sight sight = sight_of(a, rows, pages, cache, near_pages, near_cache, lists, pairs.row, head);
    threadgroup const uint *staged = (threadgroup const uint *)stage;

    Query own[2];
    Tile queries[KEY_TILES];
    start_queries(own, a, pairs, simd / CUTS, lane);
    UNROLL
    for (uint t = 0; t < KEY_TILES; t++) queries[t] = query_tile(a, qkv, turned, own, cut * KEY_TILES + t, lane);

    Sums sums[VALUE_TILES] = {};
    uint4 units[TURNS];
    uint start = GATHERS ? pairs.seen.first : pairs.seen.first / 16 * 16;
    fetch_entries<false>(units, a, sight, start, pairs.seen, THREAD);
    if (IN_TURN) fetch_entries<true>(units, a, sight, start, pairs.seen, THREAD);
    for (; start < pairs.seen.end; start += 16) {
        stage_entries<false>(stage, units, THREAD);
        barrier();
        fetch_entries<false>(units, a, sight, start + 16, pairs.seen, THREAD);
        Sums partial = {}, scores = {};
        UNROLL
        for (uint t = 0; t < KEY_TILES; t++) {
            const Tile right = load_right_turned(staged + (cut * KEY_TILES + t) * 8, STAGE_STRIDE, lane);
            multiply_add(partial, queries[t], right);
        }
        partials[simd][0][lane] = quad_of(partial.at[0]), partials[simd][1][lane] = quad_of(partial.at[1]);
        barrier();
        UNROLL
        for (uint i = 0; i < 2 * CUTS; i++) {
            float terms[4];
            spread(terms, partials[simd - cut + i / 2][i % 2][lane]);
            UNROLL
            for (uint j = 0; j < 4; j++) scores.at[i % 2][j] += terms[j];
        }
        if (IN_TURN) {
            stage_entries<true>(stage, units, THREAD);
            barrier();
            fetch_entries<true>(units, a, sight, start + 16, pairs.seen, THREAD);
        }
        if (NUDGED) nudge_tiles<1>(&scores, a, nudges, own, start, lane);
        weigh_tiles<1, VALUE_TILES>(sums, &scores, own, start, staged + 4 * VALUES_STAGED + cut * VALUE_TILES * 8,
                                    STAGE_STRIDE, lane);
        barrier();
    }
    store_outputs<VALUE_TILES>(a, qkv, sinks, out, masses, sums, own, cut * VALUE_TILES * 16, lane);
}
