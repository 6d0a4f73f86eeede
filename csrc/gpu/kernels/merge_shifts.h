// Joins the shifts of attend_narrow, in the order of their first sections. A threadgroup takes one query head,
// and a thread 4 channels.

KERNEL(merge_shifts, COPY_THREADS, AttendArguments, device const Step *step, device const Row *rows,
       device const uint *lists, device const Softmax *softmaxes, device const float *partials, device const float *qkv,
       device const float *sinks, device float *out, device float *masses) {
    admit_next();
    await_previous();
    const uint row = a.first + GROUP.y, lane = THREAD % LANES, channel = least(4 * THREAD, SIZE - 4);
    if (row >= step->counts[a.count]) return;
    const Range seen = seen_by(a, rows, lists, row, (GROUP.x + a.heads.phase) / a.heads.group);
    const uint first = seen.first / SECTION, shifts = least(pieces_in(seen.end, SECTION) - first, SHIFTS);
    const uint parts = (GROUP.y * a.heads.queries + GROUP.x) * a.shifts;

    Softmax own = {LOWEST, 0.0f};
    if (lane < shifts) own = softmaxes[parts + (first + lane) % SHIFTS];
    const float highest = lane_max(own.peak), fade = exp(own.peak - highest), seen_mass = lane_sum(own.mass * fade);
    const float mass = MAY_SEE_NOTHING && !shifts ? 1.0f : seen_mass + sink_mass(a, sinks, GROUP.x, highest);
    if (DEALT && THREAD == 0) masses[row * a.mass_stride + GROUP.x] = log_mass(a, sinks, GROUP.x, highest, seen_mass);
    float sums[4] = {};
    UNROLL_4
    for (uint s = 0; s < shifts; s++) {
        float part[4];
        load_quad(part, partials + ulong(parts + (first + s) % SHIFTS) * SIZE, channel);
        const float weight = from_lane(fade, s);
        UNROLL
        for (uint i = 0; i < 4; i++) sums[i] = fma(part[i], weight, sums[i]);
    }
    out += ulong(row) * a.out_stride + GROUP.x * a.heads.size;
    UNROLL
    for (uint i = 0; i < 4; i++)
        if (4 * THREAD + i < a.heads.size) out[channel + i] = gated(a, qkv, row, GROUP.x, channel + i, sums[i] / mass);
}
