// op.AttendLatent for tiled rows, in halves. It is bound by the matrix instructions.
//
// A query and its sums are too wide for one SIMD group's registers. So LATENT_CUTS of them share 16 pairs, each with
// a cut of the channels, and add up their scores in threadgroup memory. Sixteen positions are staged at a time,
// once for both uses, and the next are on their way while the tiles multiply.

enum {
    LATENT_SIMDS = LATENT_PAIRS / 16 * LATENT_CUTS,
    LATENT_THREADS = LATENT_SIMDS * LANES,
    KEY_TILES = (KEY_SIZE + 16 * LATENT_CUTS - 1) / (16 * LATENT_CUTS), // of a cut
    VALUE_TILES = (SIZE + 16 * LATENT_CUTS - 1) / (16 * LATENT_CUTS),
    UNITS = 2 * KEY_TILES * LATENT_CUTS, // of eight channels
    STAGE_STRIDE = 4 * UNITS + 4,        // in words, padded so that a tile's rows are in different banks
    UNITS_AT_ONCE = LATENT_THREADS / 16,
    TURNS = (UNITS + UNITS_AT_ONCE - 1) / UNITS_AT_ONCE,
};

// Positions from `end` on may never have been written, so zeros stand for them.
INLINE void fetch_latents(thread uint4 *units, constant AttendArguments &a, device const uint *cache,
                          device const uint *pages, uint start, uint end, uint index) {
    const uint position = start + index % 16;
    device const uint *head = cache + head_at(a.heads, page_of(pages, least(start, end - 1)), 0) / KV_EACH;
    UNROLL
    for (uint t = 0; t < TURNS; t++) {
        const uint channel = 8 * (t * UNITS_AT_ONCE + index / 16);
        units[t] = words(0, 0, 0, 0);
        if (channel < KEY_SIZE && position < end)
            units[t] =
                load_halves(head, key_at(position, channel), KV_SCALED ? latent_scale(head, position, channel) : 1.0f);
    }
}

KERNEL(attend_latent, LATENT_THREADS, AttendArguments, device const Step *step, device const Row *rows,
       device const uint *pages, device const float *absorbed, device const float *turned, device const uint *cache,
       device const Bundle *bundles, device float *out, device float *masses) {
    SHARED uint4 stage[16 * STAGE_STRIDE / 4];
    SHARED float4 partials[LATENT_SIMDS][2][LANES];
    await_previous();
    if (a.first + GROUP.z >= step->counts[COUNT_BUNDLES]) return;
    const Pairs pairs = pairs_of(a, rows, bundles[a.first + GROUP.z], 0, GROUP.x, LATENT_PAIRS);
    if (pairs.first >= pairs.end) return;
    const uint lane = THREAD % LANES, simd = THREAD / LANES, cut = simd % LATENT_CUTS;
    threadgroup const uint *staged = (threadgroup const uint *)stage;
    pages += rows[pairs.row].table;

    Query own[2];
    Tile queries[KEY_TILES];
    start_queries(own, a, pairs, simd / LATENT_CUTS, lane);
    UNROLL
    for (uint t = 0; t < KEY_TILES; t++) queries[t] = query_tile(a, absorbed, turned, own, cut * KEY_TILES + t, lane);

    Sums sums[VALUE_TILES] = {};
    uint4 units[TURNS];
    fetch_latents(units, a, cache, pages, 0, pairs.seen.end, THREAD);
    for (uint start = 0; start < pairs.seen.end; start += 16) {
        UNROLL
        for (uint t = 0; t < TURNS; t++) {
            const uint unit = t * UNITS_AT_ONCE + THREAD / 16;
            if (unit < UNITS) stage[THREAD % 16 * (STAGE_STRIDE / 4) + unit] = units[t];
        }
        barrier();
        fetch_latents(units, a, cache, pages, start + 16, pairs.seen.end, THREAD);
        Sums partial = {}, scores = {};
        UNROLL
        for (uint t = 0; t < KEY_TILES; t++) {
            const Tile right = load_right_turned(staged + (cut * KEY_TILES + t) * 8, STAGE_STRIDE, lane);
            multiply_add(partial, queries[t], right);
        }
        partials[simd][0][lane] = quad_of(partial.at[0]), partials[simd][1][lane] = quad_of(partial.at[1]);
        barrier();
        UNROLL
        for (uint i = 0; i < 2 * LATENT_CUTS; i++) {
            float terms[4];
            spread(terms, partials[simd - cut + i / 2][i % 2][lane]);
            UNROLL
            for (uint j = 0; j < 4; j++) scores.at[i % 2][j] += terms[j];
        }
        weigh_tiles<1, VALUE_TILES>(sums, &scores, own, start, staged + cut * VALUE_TILES * 8, STAGE_STRIDE, lane);
        barrier();
    }
    store_outputs<VALUE_TILES>(a, absorbed, absorbed, out, masses, sums, own, cut * VALUE_TILES * 16, lane);
}
