// op.Place. The grid is quads of columns by rows.

KERNEL(place_rows, COPY_THREADS, CopyArguments, device const Step *step, device const Draw *draws,
       device const float *in, device float *out) {
    await_previous();
    if (GROUP.y >= step->counts[COUNT_ROWS]) return;
    const Range own = {GROUP.y, GROUP.y + 1};
    const uint column = 4 * (GROUP.x * COPY_THREADS + THREAD), last = last_draw(step, draws, own, THREAD % LANES);
    if (column >= a.width) return;
    float x[4] = {};
    if (last) load_quad(x, in + ulong(last - 1) * a.stride, column);
    store_quad(out + ulong(GROUP.y) * a.stride, column, x);
}
