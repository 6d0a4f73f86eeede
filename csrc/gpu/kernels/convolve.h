// op.Convolve. The grid is quads of channels by rows. A slot holds [KEPT][channel], the oldest first.
//
// The thread of a span's first row also takes the others that see the state, and writes the new one.
// So no thread reads what another writes, even if the two slots are the same. A draft's thread writes its trail.

enum { KEPT = TAPS - 1 };

KERNEL(convolve, COPY_THREADS, ConvolveArguments, device const Step *step, device const Row *rows,
       device const Span *spans, device const float *in, device const float *weights, device const float *biases,
       device float *states, device float *out) {
    admit_next();
    await_previous();
    const uint column = 4 * (GROUP.x * COPY_THREADS + THREAD);
    if (GROUP.y >= step->counts[COUNT_ROWS] || column >= a.width) return;
    const Span span = spans[rows[GROUP.y].span];
    const uint first = rows[GROUP.y].position - span.position, sure = span.rows - span.drafts;
    if (first && first < KEPT) return;

    float seen[TAPS][4] = {}, taps[TAPS][4], bias[4] = {};
    if (a.biased) load_quad(bias, biases, column);
    UNROLL
    for (uint t = 0; t < TAPS; t++) load_quad(taps[t], weights + t * a.width, column);
    UNROLL
    for (uint t = 0; t < KEPT; t++) {
        if (first)
            load_quad(seen[t], in + ulong(row_of(span, first - KEPT + t)) * a.in_stride, column);
        else if (span.position)
            load_quad(seen[t], states + (ulong(span.from) * KEPT + t) * a.width, column);
    }
    for (uint i = first; i < (first ? first + 1 : least(span.rows, KEPT)); i++) {
        load_quad(seen[KEPT], in + ulong(row_of(span, i)) * a.in_stride, column);
        float sums[4] = {bias[0], bias[1], bias[2], bias[3]};
        UNROLL
        for (uint j = 0; j < 4 * TAPS; j++) sums[j % 4] = fma(taps[j / 4][j % 4], seen[j / 4][j % 4], sums[j % 4]);
        UNROLL
        for (uint j = 0; j < 4; j++) sums[j] = silu(sums[j]);
        store_quad(out + ulong(row_of(span, i)) * a.width, column, sums);
        UNROLL
        for (uint j = 0; j < 4 * KEPT; j++) seen[j / 4][j % 4] = seen[j / 4 + 1][j % 4];
        if (i + (first ? 0 : 1) < sure) continue;
        device float *kept = states + slot_after(span, rows, i) * KEPT * a.width;
        UNROLL
        for (uint t = 0; t < KEPT; t++) store_quad(kept + t * a.width, column, seen[t]);
    }
    if (first || sure <= KEPT) return;
    UNROLL
    for (uint t = 0; t < KEPT; t++) {
        load_quad(seen[t], in + ulong(row_of(span, sure - KEPT + t)) * a.in_stride, column);
        store_quad(states + (ulong(span.to) * KEPT + t) * a.width, column, seen[t]);
    }
}
