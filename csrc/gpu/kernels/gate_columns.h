// op.Gate. The grid is quads of columns by rows.

KERNEL(gate_columns, COPY_THREADS, GateArguments, device const Step *step, device float *value,
       device const float *ups) {
    admit_next();
    await_previous();
    const uint column = 4 * (GROUP.x * COPY_THREADS + THREAD);
    if (GROUP.y >= step->counts[a.count] || column >= a.width) return;
    value += ulong(GROUP.y) * a.width;
    float x[4], up[4] = {1.0f, 1.0f, 1.0f, 1.0f};
    load_quad(x, value, column);
    if (a.up_stride) load_quad(up, ups + ulong(GROUP.y) * a.up_stride, a.up_start + column);
    UNROLL
    for (uint i = 0; i < 4; i++) x[i] = activate(a.activation, x[i], up[i]);
    store_quad(value, column, x);
}
