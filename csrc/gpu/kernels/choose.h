// The second half of op.Sample. A threadgroup takes a draw, and reads only the spans whose peaks pass its cuts.
//
// Top-k is a radix selection. Top-p keeps a token if the likelier ones weigh too little, so the next race
// is among those: it both judges the last winner and finds the next. That is exact, and takes about two races.

// What a thread knows of its draw. Neighbouring spans go to different SIMD groups, since likely tokens cluster.
struct Field {
    device const Lap *laps;
    device const float *scores;
    uint spans, simds, simd, lane;
};

INLINE uint span_of(thread const Field &f, uint first, uint lane) { return first + lane * f.simds + f.simd; }

INLINE Lap own_lap(thread const Field &f, uint first) {
    Lap lap = no_lap();
    if (span_of(f, first, f.lane) < f.spans) lap = f.laps[span_of(f, first, f.lane)];
    return lap;
}

INLINE bool passes(Lap lap, uint cut) { return lap.token != ~0u && rank_of(lap.peak) >= cut; }

INLINE void load_span(thread float *scores, thread const Field &f, uint span) {
    UNROLL
    for (uint i = 0; i < SPAN_TURNS; i++) scores[i] = f.scores[span * SPAN + i * LANES + f.lane];
}

INLINE Lap join_threads(Lap lap, thread const Field &f, threadgroup Lap *by_simd) {
    lap = join_lanes(lap);
    if (f.lane == 0) by_simd[f.simd] = lap;
    barrier();
    lap = by_simd[0];
    for (uint s = 1; s < f.simds; s++) lap = join(lap, by_simd[s]);
    barrier();
    return lap;
}

INLINE Lap race(thread const Draw &d, thread const Field &f, float peak, uint cut, threadgroup Lap *by_simd) {
    Lap all = no_lap();
    for (uint first = 0; first < f.spans; first += f.simds * LANES) {
        Lap lap = own_lap(f, first);
        const bool runs = passes(lap, cut);
        for (uint rest = lanes_where(runs && cut > EVERY_TOKEN); rest; rest &= rest - 1) {
            const uint owner = lowest_bit(rest);
            float scores[SPAN_TURNS];
            load_span(scores, f, span_of(f, first, owner));
            const Lap again = run_span(d, scores, from_lane(lap.peak, owner), cut, span_of(f, first, owner), f.lane);
            if (f.lane == owner) lap = again;
        }
        const float weight = exp((lap.peak - peak) / d.temperature);
        lap.mass *= weight, lap.time /= weight;
        if (runs) all = join(all, lap);
    }
    return join_threads(all, f, by_simd);
}

// Counts a score under its next byte, if its rank passes the cut and starts as the k-th does.
INLINE void tally(threadgroup uint *bins, float score, uint cut, uint found, uint shift) {
    const uint rank = rank_of(score);
    if (rank >= cut && (rank ^ found) >> shift < 256) count_up(bins + (rank >> shift & 255), 1);
}

// The k-th highest rank among the spans' peaks, or among all scores. It is the cut if fewer than k pass that.
INLINE uint select_rank(thread const Field &f, uint k, uint cut, bool peaks, threadgroup uint *bins) {
    uint found = 0;
    for (uint shift = 24; shift < 32; shift -= 8) {
        for (uint i = f.simd * LANES + f.lane; i < 256; i += f.simds * LANES) bins[i] = 0;
        barrier();
        for (uint first = 0; first < f.spans; first += f.simds * LANES) {
            const Lap lap = own_lap(f, first);
            if (peaks && passes(lap, cut)) tally(bins, lap.peak, cut, found, shift);
            for (uint rest = lanes_where(!peaks && passes(lap, most(cut, found))); rest; rest &= rest - 1) {
                float scores[SPAN_TURNS];
                load_span(scores, f, span_of(f, first, lowest_bit(rest)));
                UNROLL
                for (uint i = 0; i < SPAN_TURNS; i++) tally(bins, scores[i], cut, found, shift);
            }
        }
        barrier();
        found |= find_bin(bins, k, f.lane) << shift;
        barrier();
    }
    return most(found, cut);
}

INLINE uint sample_token(thread const Draw &d, thread const Field &f, float peak, threadgroup Lap *by_simd,
                         threadgroup uint *bins) {
    const uint min_cut = rank_of(fmax(peak + d.min_gap, LOWEST));
    uint cut = EVERY_TOKEN;
    if (d.top_k && d.top_k <= f.spans) cut = select_rank(f, d.top_k, cut, true, bins);
    if (d.top_k) cut = select_rank(f, d.top_k, cut, false, bins);
    if (d.top_p == 0.0f) cut = most(cut, min_cut); // top-p weighs even the tokens that min-p drops

    Lap lap = race(d, f, peak, cut, by_simd);
    const float most_mass = d.top_p * lap.mass;
    while (d.top_p != 0.0f) {
        const uint rank = rank_of(f.scores[lap.token]);
        if (rank >= rank_of(peak)) break;
        const Lap likelier = race(d, f, peak, most(rank + 1, min_cut), by_simd);
        if (rank >= min_cut && likelier.mass < most_mass) break;
        lap = likelier;
    }
    return lap.token;
}

KERNEL(choose, CHOOSE_SIMDS *LANES, SampleArguments, device const Step *step, device const Draw *draws,
       device const float *logits, device const float *all_scores, device const Lap *laps, device Choice *choices,
       device Choice *answers) {
    SHARED Lap by_simd[CHOOSE_SIMDS];
    SHARED uint bins[256];
    await_previous();
    if (GROUP.x >= step->counts[COUNT_DRAWS]) return;
    const Draw d = draws[GROUP.x];
    Field f;
    f.laps = laps + GROUP.x * a.spans, f.scores = all_scores + ulong(GROUP.x) * a.spans * SPAN;
    f.spans = a.spans, f.simds = a.simds, f.simd = THREAD / LANES, f.lane = THREAD % LANES;

    Lap all = no_lap();
    for (uint first = 0; first < f.spans; first += f.simds * LANES) all = join(all, own_lap(f, first));
    all = join_threads(all, f, by_simd);
    Choice choice = {d.given, 0.0f, is_finite(all.mass) ? 0u : 1u};
    if (choice.damaged)
        choice.token = 0;
    else if (d.given < 0)
        choice.token = int(d.temperature == 0.0f ? all.token : sample_token(d, f, all.peak, by_simd, bins));
    if (THREAD) return;
    choice.logit = logits[ulong(GROUP.x) * a.stride + choice.token];
    choices[GROUP.x] = choice;
    answers[GROUP.x] = choice;
}
