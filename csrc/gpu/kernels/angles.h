// op.Angles. A threadgroup takes a row.

KERNEL(angles, COPY_THREADS, AnglesArguments, device const Step *step, device const Row *rows,
       device const float *frequencies, device float *out) {
    await_previous();
    if (GROUP.x >= step->counts[COUNT_ROWS]) return;
    out += ulong(GROUP.x) * a.stride;
    for (uint i = THREAD; i < a.pairs; i += COPY_THREADS) {
        const float angle = float(most(rows[GROUP.x].position, a.lag) - a.lag) * frequencies[i];
        out[i] = a.gain * cos(angle), out[a.pairs + i] = a.gain * sin(angle);
    }
}
