// op.Merge. Memory bounds it. The grid is columns by rows, and a thread takes EACH channels of a head, which is 4 or 1.
// It works out that head's weights by itself, which costs less than a barrier would.

KERNEL(merge_parts, COPY_THREADS, MergeArguments, device const Step *step, device const float *in,
       device const float *masses, device float *out) {
    admit_next();
    await_previous();
    const uint column = EACH * (GROUP.x * COPY_THREADS + THREAD), width = a.heads * a.size;
    if (GROUP.y >= step->counts[COUNT_ROWS] || column >= width) return;
    in += ulong(GROUP.y) * a.in_stride, out += ulong(GROUP.y) * a.out_stride;
    masses += ulong(GROUP.y) * a.mass_stride + column / a.size;

    float peak = LOWEST, mass = 0.0f, sums[4] = {};
    UNROLL_4
    for (uint p = 0; p < a.parts; p++) peak = fmax(peak, masses[p * a.heads]);
    UNROLL_4
    for (uint p = 0; p < a.parts; p++) {
        float part[4];
        if (EACH == 4) load_quad(part, in, p * width + column);
        if (EACH == 1) part[0] = in[p * width + column];
        const float weight = exp(masses[p * a.heads] - peak);
        mass += weight;
        UNROLL
        for (uint i = 0; i < EACH; i++) sums[i] = fma(part[i], weight, sums[i]);
    }
    UNROLL
    for (uint i = 0; i < EACH; i++) sums[i] /= mass;
    if (EACH == 4) store_quad(out, column, sums);
    if (EACH == 1) out[column] = sums[0];
}
