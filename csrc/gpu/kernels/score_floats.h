// Scores the positions of an op.Pick as score_tiled does, where there are no tiles. A thread holds a key.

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
        float key[SIZE], total = 0.0f;
        UNROLL
        for (uint channel = 0; channel < SIZE; channel += HEAD_UNIT)
            load_cached<HEAD_UNIT>(key + channel, page, key_at(lane, channel));
        for (uint head = 0; head < HEADS; head++) {
            float query[4], sums[4] = {};
            UNROLL
            for (uint channel = 0; channel < SIZE; channel += 4) {
                load_quad(query, queries + head * SIZE, channel);
                UNROLL
                for (uint i = 0; i < 4; i++) sums[i] = fma(query[i], key[channel + i], sums[i]);
            }
            float score = ((sums[0] + sums[1]) + (sums[2] + sums[3])) * scale;
            if (WEIGHED) total = fma(weights[head], score < 0.0f ? 0.0f : score, total);
            if (GRAIN > 1) score = lane_max(visible ? score : -INFINITE);
            if (!WEIGHED && visible && lane % GRAIN == 0)
                words_of(a.board, scratch, row, head)[(start + lane) / GRAIN] = candidate(score);
        }
        if (WEIGHED && visible) words_of(a.board, scratch, row, 0)[start + lane] = candidate(total);
    }
}
