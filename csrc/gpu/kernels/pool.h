// op.Pool. The grid is channels by rows. A slot of the cache holds a row of the input as it is.
//
// One launch keeps the inputs and the next pools them. A thread reads only the columns that it keeps,
// so for a step of one row a launch does both.

INLINE device float *kept_at(device float *cache, device const uint *pages, uint position, uint width) {
    return cache + (ulong(pages[position / PAGE]) * PAGE + position % PAGE) * width;
}

KERNEL(pool, COPY_THREADS, PoolArguments, device const Step *step, device const Row *rows, device const uint *pages,
       device const float *in, device const float *biases, device float *cache, device float *out) {
    admit_next();
    await_previous();
    const uint channel = GROUP.x * COPY_THREADS + THREAD, gates = a.halves * a.size;
    if (GROUP.y >= step->counts[COUNT_ROWS] || channel >= a.size) return;
    const uint end = rows[GROUP.y].position + 1;
    pages += rows[GROUP.y].table;
    for (uint column = channel; column < 2 * gates && a.keeps; column += a.size)
        kept_at(cache, pages, end - 1, 2 * gates)[column] = in[ulong(GROUP.y) * 2 * gates + column];
    if (!a.pools) return;

    float peak = LOWEST, mass = 0.0f, sum = 0.0f;
    const uint first = end % a.ratio ? end : end - least(end, a.halves * a.ratio);
    UNROLL_4
    for (uint position = first; position < end; position++) {
        const uint column = channel + (position + a.ratio < end ? 0 : gates - a.size);
        device const float *kept = kept_at(cache, pages, position, 2 * gates);
        const float score = kept[gates + column] + biases[(position & (a.ratio - 1)) * gates + column];
        const float highest = fmax(peak, score), fade = exp(peak - highest), weight = exp(score - highest);
        peak = highest, mass = fma(mass, fade, weight), sum = fma(sum, fade, weight * kept[column]);
    }
    out[ulong(GROUP.y) * a.size + channel] = first < end ? sum / mass : 0.0f;
}
