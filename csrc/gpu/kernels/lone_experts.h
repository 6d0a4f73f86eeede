// All of op.ExpertsOut for a step of one row, with the same bits as product_narrow and then join_experts give.
// A threadgroup takes one panel of every chosen expert, with `simds` SIMD groups for each, in turns if need be.

KERNEL(lone_experts, LONE_SIMDS *LANES, ProductArguments, device const Step *step, device const uint *stack,
       device const float *biases, device const float *routes, device const float *in, device float *out) {
    SHARED float parts[MAX_CHOSEN][PANEL];
    await_previous();
    if (!step->counts[a.count]) return;
    for (uint simd = THREAD / LANES; simd < a.routing.chosen * a.simds; simd += LONE_SIMDS) {
        const uint own = uint(routes[simd / a.simds]) - a.routing.first;
        if (own >= a.routing.experts) continue;
        const Share share = {simd % a.simds, a.simds, THREAD % LANES};
        const Inputs rows = {1, {simd / a.simds * a.in_part}};
        device const uint *panel = stack + ulong(own * a.panels + GROUP.x) * a.linears[0].matrix.panel_words;
        fetch_start<FORMAT_0>(a.linears[0].matrix, panel, share);
        sum_panel(parts[simd], a, a.linears[0], panel, in, rows, in, share);
    }
    barrier();

    if (THREAD >= PANEL) return;
    float total = 0.0f;
    UNROLL_4
    for (uint choice = 0; choice < a.routing.chosen; choice++) {
        const uint expert = uint(routes[choice]) - a.routing.first;
        if (expert >= a.routing.experts) continue;
        float result = 0.0f;
        for (uint s = 0; s < a.simds; s++) result += parts[choice * a.simds + s][THREAD];
        if (a.biased) result += biases[(expert * a.panels + GROUP.x) * PANEL + THREAD];
        total = fma(routes[a.routing.chosen + choice], result, total);
    }
    out += GROUP.x * PANEL + THREAD;
    *out = a.finish == FINISH_ADD ? *out + total : total;
}
