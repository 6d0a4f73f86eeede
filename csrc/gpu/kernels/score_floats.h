// Scores the positions of an op.Pick as score_tiled does, where there are no tiles. A thread takes a position.

enum { HEADS_AT_ONCE = HEADS < 8 ? HEADS : 8 };

// Heads beyond the last repeat it.
INLINE void multiply_key(thread float *sums, device const uint *page, device const float *queries, uint first,
                         uint lane) {
    UNROLL_4
    for (uint channel = 0; channel < SIZE; channel += 4) {
        float key[4], query[4];
        load_cached<4>(key, page, key_at(lane, channel));
        UNROLL
        for (uint h = 0; h < HEADS_AT_ONCE; h++) {
            load_quad(query, queries + least(first + h, HEADS - 1) * SIZE, channel);
            UNROLL
            for (uint i = 0; i < 4; i++) sums[h] = fma(query[i], key[i], sums[h]);
        }
    }
}

KERNEL(score_floats, COPY_THREADS, ScoreArguments, device const Step *step, device const Row *rows,
       device const uint *pages, device const uint *cache, device const float *queries, device const float *weights,
       device uint *scratch) {
    await_previous();
    const uint row = a.board.first_row + GROUP.x, lane = THREAD % LANES;
    if (row >= step->counts[COUNT_ROWS]) return;
    const uint seen = kept_before(a.heads, rows[row].position + 1);
    queries += ulong(row) * a.in_stride, weights += row * a.weight_stride, pages += rows[row].table;
    for (uint start = GROUP.y * COPY_THREADS + THREAD - lane; start < seen; start += a.splits * COPY_THREADS) {
        device const uint *page = cache + head_at(a.heads, page_of(pages, start), 0) / KV_EACH;
        const float scale = KV_SCALED ? latent_scale(page, lane, 0) : 1.0f;
        const bool visible = start + lane < seen;
        float total = 0.0f;
        for (uint first = 0; first < HEADS; first += HEADS_AT_ONCE) {
            float sums[HEADS_AT_ONCE] = {};
            multiply_key(sums, page, queries, first, lane);
            UNROLL
            for (uint h = 0; h < HEADS_AT_ONCE; h++) {
                if (first + h >= HEADS) continue;
                float score = sums[h] * scale;
                if (WEIGHED) total = fma(weights[first + h], score < 0.0f ? 0.0f : score, total);
                if (GRAIN > 1) score = lane_max(visible ? score : -INFINITE);
                if (!WEIGHED && visible && lane % GRAIN == 0)
                    words_of(a.board, scratch, row, first + h)[(start + lane) / GRAIN] = candidate(score);
            }
        }
        if (WEIGHED && visible) words_of(a.board, scratch, row, 0)[start + lane] = candidate(total);
    }
}
