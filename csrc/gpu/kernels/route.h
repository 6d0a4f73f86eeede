// op.Route. A SIMD group takes a row. Lane l holds experts l, l + LANES and so on, for TURNS turns.
//
// Experts are compared by whole numbers, so that whatever the logits and biases hold, the chosen are distinct.

enum : uint { RANK_TAKEN, RANK_DROPPED };

INLINE uint rank_of(float merit) {
    const uint bits = as_uint(merit == 0.0f ? 0.0f : merit);
    return most(bits >> 31 ? ~bits : bits | 0x80000000u, RANK_DROPPED);
}

INLINE float score_alone(constant RouteArguments &a, float logit) {
    return a.rooted ? sqrt(softplus(logit)) : sigmoid(logit);
}

INLINE void favour_given(thread float *merits, device const float *given, uint chosen, uint lane) {
    UNROLL
    for (uint t = 0; t < TURNS; t++) merits[t] = 0.0f;
    for (uint choice = 0; choice < chosen; choice++) {
        UNROLL
        for (uint t = 0; t < TURNS; t++) merits[t] = given[choice] == float(t * LANES + lane) ? 1.0f : merits[t];
    }
}

// Returns a bit for each group that is kept.
INLINE uint kept_groups(constant RouteArguments &a, thread const float *merits, uint lane) {
    const uint size = a.experts / a.groups;
    uint own = 0, better = 0;
    for (uint group = 0; group < a.groups; group++) {
        float best = -INFINITE, second = -INFINITE;
        UNROLL
        for (uint t = 0; t < TURNS; t++) {
            const float merit = t * LANES + lane - group * size < size ? merits[t] : -INFINITE;
            second = fmax(second, fmin(best, merit)), best = fmax(best, merit);
        }
        UNROLL
        for (uint mask = LANES / 2; mask; mask /= 2) {
            const float other = from_lane_xor(best, mask), other_second = from_lane_xor(second, mask);
            second = fmax(fmin(best, other), fmax(second, other_second)), best = fmax(best, other);
        }
        if (lane == group) own = rank_of(best + second);
    }
    for (uint group = 0; group < a.groups; group++) {
        const uint other = from_lane(own, group);
        better += other > own || (other == own && group < lane) ? 1 : 0;
    }
    return lanes_where(better < a.kept_groups);
}

// Returns the best expert that is left, to every lane.
INLINE uint take_best(thread uint *ranks, uint lane) {
    uint best = ranks[0], expert = lane;
    UNROLL
    for (uint t = 1; t < TURNS; t++)
        if (ranks[t] > best) best = ranks[t], expert = t * LANES + lane;
    UNROLL
    for (uint mask = LANES / 2; mask; mask /= 2) {
        const uint other = from_lane_xor(best, mask), rival = from_lane_xor(expert, mask);
        if (other > best || (other == best && rival < expert)) best = other, expert = rival;
    }
    UNROLL
    for (uint t = 0; t < TURNS; t++) ranks[t] = t * LANES + lane == expert ? uint(RANK_TAKEN) : ranks[t];
    return expert;
}

KERNEL(route, LANES, RouteArguments, device const Step *step, device const float *logits, device const float *biases,
       device const float *gains, device const float *given, device float *out) {
    admit_next();
    await_previous();
    if (GROUP.x >= step->counts[a.count]) return;
    logits += GROUP.x * a.in_stride, out += GROUP.x * a.out_stride;
    const uint lane = THREAD;
    float merits[TURNS], peak = LOWEST, mass = 0.0f;
    bool sound = true;
    UNROLL
    for (uint t = 0; t < TURNS; t++) {
        const uint expert = least(t * LANES + lane, a.experts - 1);
        const float logit = logits[expert];
        merits[t] = a.sigmoid ? score_alone(a, logit) + (a.biased ? biases[expert] : 0.0f) : logit;
        sound = sound && is_finite(logit), peak = fmax(peak, logit);
    }
    sound = lanes_where(!sound) == 0;
    if (!a.sigmoid) {
        peak = lane_max(peak);
        UNROLL
        for (uint t = 0; t < TURNS; t++) mass += t * LANES + lane < a.experts ? exp(merits[t] - peak) : 0.0f;
        mass = lane_sum(mass);
    }

    if (a.given_stride) favour_given(merits, given + GROUP.x * a.given_stride, a.chosen, lane);
    const uint kept = a.groups ? kept_groups(a, merits, lane) : 1, size = a.experts / most(a.groups, 1);
    uint ranks[TURNS], own = 0;
    UNROLL
    for (uint t = 0; t < TURNS; t++) {
        const uint expert = t * LANES + lane;
        ranks[t] = RANK_TAKEN;
        if (expert < a.experts) ranks[t] = sound && kept >> expert / size & 1 ? rank_of(merits[t]) : uint(RANK_DROPPED);
    }
    for (uint choice = 0; choice < a.chosen; choice++) {
        const uint expert = take_best(ranks, lane);
        if (lane == choice) own = expert;
    }

    const float score = a.sigmoid ? score_alone(a, logits[own]) : exp(logits[own] - peak) / mass;
    const float total = a.renormalize ? lane_sum(lane < a.chosen ? score : 0.0f) + 1e-20f : 1.0f;
    if (lane < a.chosen)
        out[lane] = float(own), out[a.chosen + lane] = sound ? score / total * gains[own] : NOT_A_NUMBER;
}
