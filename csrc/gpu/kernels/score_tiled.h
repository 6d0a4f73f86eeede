// Scores the positions of an op.Pick, for rows of both kinds: even one row's heads fill tiles. It writes a rank for
// each kept position, or unless the heads are WEIGHED, for each head the best of every GRAIN, which is 1 or a page.
//
// A threadgroup stages the queries of ROWS rows as halves, each scaled by a power of two. A SIMD group takes a page at
// a time, whose codes go straight into left tiles, once for all the rows of a sequence. Memory bounds that for one row,
// and the matrix instructions for a prompt. The grid is rows by splits of the context, so neighbours share their keys.

enum {
    KEY_TILES = SIZE / 16,
    QUERY_STRIDE = SIZE / 2 + 4, // in words, padded so that a tile's rows are in different banks
    ROW_PAIRS = WEIGHED ? (HEADS + 15) / 16 * 16 : HEADS,
    PAIRS = (ROWS * ROW_PAIRS + 15) / 16 * 16,
    SCORE_THREADS = SCORE_SIMDS * LANES,
};

// A lane's columns of two tiles are eight channels that lie together in the cache. Queries are staged in that order.
INLINE void load_keys(thread Tile *keys, device const uint *page, uint first, uint lane) {
    UNROLL
    for (uint t = 0; t < KEY_TILES; t += 2) {
        Sums even, odd;
        UNROLL
        for (uint i = 0; i < 2; i++) {
            const uint2 codes =
                *(device const uint2 *)(page +
                                        key_at(first + 8 * i + tile_row(lane), 16 * t + 4 * tile_column(lane)) / 4);
            spread_codes(even.at[i], codes.x), spread_codes(odd.at[i], codes.y);
        }
        keys[t] = left_of(even), keys[t + 1] = left_of(odd);
    }
}

// Returns the factor that undoes the scaling.
INLINE float stage_query(threadgroup uint *to, thread const float *x, uint lane) {
    const float peak = lane_max(fmax(fmax(fabs(x[0]), fabs(x[1])), fmax(fabs(x[2]), fabs(x[3]))));
    const uint exponent = most(as_uint(peak) >> 23, 15) - 14, word = (lane / 8 * 2 + lane % 2) * 8 + lane / 2 % 4;
    const float scale = as_float((254 - exponent) << 23);
    if (4 * lane < SIZE)
        to[word] = half_pair(x[0] * scale, x[1] * scale), to[word + 4] = half_pair(x[2] * scale, x[3] * scale);
    return as_float(exponent << 23);
}

// A page, as a lane has it. Its products are those of positions tile_row(lane) + 8 * n.
struct Page {
    Tile keys[2][KEY_TILES];
    float scales[4];
    uint start;
};

INLINE void multiply_page(thread Sums *sums, thread const Page &page, threadgroup const uint *staged, uint tile,
                          uint lane) {
    UNROLL
    for (uint t = 0; t < KEY_TILES; t++) {
        const Tile right = load_right_turned(staged + 16 * tile * QUERY_STRIDE + 8 * t, QUERY_STRIDE, lane);
        multiply_add(sums[0], page.keys[0][t], right), multiply_add(sums[1], page.keys[1][t], right);
    }
}

// Writes a whole page of one row's ranks, of which those beyond its last position are never read.
INLINE void weigh_heads(device uint *ranks, thread const Page &page, threadgroup const uint *staged,
                        threadgroup const float *factors, uint first_tile, uint lane) {
    float totals[4] = {};
    for (uint tile = first_tile; tile < first_tile + ROW_PAIRS / 16; tile++) {
        Sums sums[2] = {};
        multiply_page(sums, page, staged, tile, lane);
        UNROLL
        for (uint j = 0; j < 16; j++) {
            const float product = sums[j % 4 / 2].at[j % 2][j / 4];
            totals[j % 4] = fma(factors[column_of(tile, j / 4, lane)], product < 0.0f ? 0.0f : product, totals[j % 4]);
        }
    }
    UNROLL
    for (uint n = 0; n < 4; n++) totals[n] *= page.scales[n];
    const float even = trade(totals[0], totals[2], lane, ROW_LANES_FAR),
                odd = trade(totals[1], totals[3], lane, ROW_LANES_FAR);
    const uint n = (lane & ROW_LANES_FAR ? 2 : 0) + (lane & ROW_LANES_NEAR ? 1 : 0);
    ranks[page.start + 8 * n + tile_row(lane)] = candidate(trade(even, odd, lane, ROW_LANES_NEAR));
}

// Writes the ranks of one pair, if it sees any of the page.
INLINE void rank_pair(device uint *ranks, thread const Page &page, thread const Sums *sums, uint j, float factor,
                      uint seen, uint lane) {
    float best = -INFINITE;
    UNROLL
    for (uint n = 0; n < 4; n++) {
        const uint position = page.start + 8 * n + tile_row(lane);
        const float score = sums[n / 2].at[n % 2][j] * factor * page.scales[n];
        best = fmax(best, position < seen ? score : best);
        if (GRAIN == 1 && position < seen) ranks[position] = candidate(score);
    }
    if (GRAIN == 1) return;
    UNROLL
    for (uint mask = 1; mask < LANES; mask *= 2)
        if (mask != ROW_LANES_NEAR && mask != ROW_LANES_FAR) best = fmax(best, from_lane_xor(best, mask));
    if (page.start < seen && tile_row(lane) == 0) ranks[page.start / GRAIN] = candidate(best);
}

KERNEL(score_tiled, SCORE_THREADS, ScoreArguments, device const Step *step, device const Row *rows,
       device const uint *pages, device const uint *cache, device const float *queries, device const float *weights,
       device uint *scratch) {
    SHARED uint4 memory[PAIRS * QUERY_STRIDE / 4];
    SHARED float factors[PAIRS];
    SHARED uint seen[ROWS];
    threadgroup uint *staged = (threadgroup uint *)memory;
    await_previous();
    const uint lane = THREAD % LANES, simd = THREAD / LANES, first = a.board.first_row + GROUP.x * ROWS;
    const uint end = least(a.board.end_row, step->counts[COUNT_ROWS]), count = least(most(end, first) - first, ROWS);
    rows += first;
    if (!lanes_where(lane < count && kept_before(a.heads, rows[lane].position + 1) > GROUP.y * SCORE_SIMDS * PAGE))
        return;

    if (THREAD < count) seen[THREAD] = kept_before(a.heads, rows[THREAD].position + 1);
    UNROLL_4
    for (uint pair = simd; pair < pieces_in(count * ROW_PAIRS, 16) * 16; pair += SCORE_SIMDS) {
        const uint row = first + pair / ROW_PAIRS, head = pair % ROW_PAIRS;
        const bool real = row < first + count && head < HEADS;
        float x[4] = {};
        if (real && 4 * lane < SIZE) load_quad(x, queries + ulong(row) * a.in_stride, head * SIZE + 4 * lane);
        const float factor = stage_query(staged + pair * QUERY_STRIDE, x, lane);
        if (lane == 0) factors[pair] = factor * (WEIGHED && real ? weights[row * a.weight_stride + head] : 1.0f);
    }
    barrier();

    for (Range run = {0, 0}; run.first < count; run.first = run.end) {
        uint longest = 0;
        for (; run.end < count && rows[run.end].table == rows[run.first].table; run.end++)
            longest = most(longest, seen[run.end]);
        Page page;
        for (page.start = (GROUP.y * SCORE_SIMDS + simd) * PAGE; page.start < longest;
             page.start += a.splits * SCORE_SIMDS * PAGE) {
            device const uint *codes =
                cache + head_at(a.heads, page_of(pages + rows[run.first].table, page.start), 0) / 4;
            load_keys(page.keys[0], codes, 0, lane), load_keys(page.keys[1], codes, 16, lane);
            UNROLL
            for (uint n = 0; n < 4; n++) page.scales[n] = latent_scale(codes, 8 * n + tile_row(lane), 0);
            for (uint row = run.first; row < run.end && WEIGHED; row++)
                weigh_heads(words_of(a.board, scratch, first + row, 0), page, staged, factors, row * ROW_PAIRS / 16,
                            lane);
            for (uint tile = run.first * HEADS / 16; 16 * tile < run.end * HEADS && !WEIGHED; tile++) {
                Sums sums[2] = {};
                multiply_page(sums, page, staged, tile, lane);
                UNROLL
                for (uint j = 0; j < 4; j++) {
                    const uint pair = column_of(tile, j, lane), row = pair / HEADS;
                    rank_pair(words_of(a.board, scratch, first + row, pair % HEADS), page, sums, j, factors[pair],
                              holds(run, row) ? seen[row] : 0, lane);
                }
            }
        }
    }
}
