// op.Attend and op.AttendLatent for narrow rows, in floats. It reads each key and value once for up to HEADS
// queries that share them. Memory bounds the first, and arithmetic the second.
//
// A row's entries are cut into sections, at fixed places, and section s goes to the threadgroup of shift
// s % SHIFTS. For the scores a thread takes a position; for the values, 4 channels of every few positions.
// merge_shifts joins the shifts. Rows are neighbours in the grid, so those of a span with drafts read a section at
// about the same time, and all but one can find it in the GPU's cache.

enum {
    SECTION_SIMDS = SECTION / LANES,
    QUADS = SIZE / 4,
    KEY_QUADS = KEY_SIZE / 4,
    HEAD_SCALED = KV_SCALED && !LATENT,
    FITTING = SECTION / QUADS,
    STRIPES = FITTING >= 32   ? 32
              : FITTING >= 16 ? 16
              : FITTING >= 8  ? 8
              : FITTING >= 4  ? 4
              : FITTING >= 2  ? 2
                              : 1,
};

// The codes of a latent have more than one scale, so each takes its own at once.
template <uint N> INLINE void scale_latent(thread float *x, device const uint *head, uint position, uint channel) {
    if (!KV_SCALED || !LATENT) return;
    const float scale = latent_scale(head, position, channel);
    UNROLL
    for (uint i = 0; i < N; i++) x[i] *= scale;
}

// Returns the scale of the position's value.
INLINE float score_key(thread float *scores, threadgroup const float4 *queries, device const uint *head,
                       uint position) {
    const float key_scale = HEAD_SCALED ? as_float(head[key_scale_at(position)]) : 1.0f;
    const float value_scale = HEAD_SCALED ? as_float(head[value_scale_at(position)]) : 1.0f;
    for (uint channel = 0; channel < KEY_SIZE && (!LATENT || SCATTERED); channel += 16 * KV_EACH)
        fetch_early(head + value_at(position, channel) / KV_EACH);
    UNROLL_4
    for (uint channel = 0; channel < KEY_SIZE; channel += HEAD_UNIT) {
        float key[HEAD_UNIT], query[HEAD_UNIT];
        load_cached<HEAD_UNIT>(key, head, key_at(position, channel));
        scale_latent<HEAD_UNIT>(key, head, position, channel);
        UNROLL
        for (uint h = 0; h < HEADS; h++) {
            spread(query, queries[h * KEY_QUADS + channel / 4]);
            spread(query + 4, queries[h * KEY_QUADS + channel / 4 + 1]);
            UNROLL
            for (uint i = 0; i < HEAD_UNIT; i++) scores[h] = fma(query[i], key[i], scores[h]);
        }
    }
    UNROLL
    for (uint h = 0; h < HEADS; h++) scores[h] *= key_scale;
    return value_scale;
}

// Adds a thread's stripe of a page of entries. Those that are not seen weigh nothing, and read one that is.
INLINE void weigh_values(thread float *sums, threadgroup const float *weights, threadgroup const uint *spots,
                         constant AttendArguments &a, thread const Sight &sight, uint first, Range slots, uint index) {
    device const uint *head = GATHERS ? sight.cache : head_of(a, sight, page_of(sight.pages, first) * PAGE);
    UNROLL_4
    for (uint i = 0; i < PAGE; i += STRIPES) {
        const uint slot = i + index / QUADS % STRIPES;
        uint read = least(most(slot, slots.first), slots.end - 1);
        if (GATHERS) read = spots[read], head = head_of(a, sight, read);
        float value[4];
        load_cached<4>(value, head, value_at(read, index % QUADS * 4));
        scale_latent<4>(value, head, read, index % QUADS * 4);
        UNROLL
        for (uint j = 0; j < 4 * HEADS; j++) sums[j] = fma(weights[slot * HEADS + j / 4], value[j % 4], sums[j]);
    }
}

KERNEL(attend_narrow, SECTION, AttendArguments, device const Step *step, device const Row *rows,
       device const Draw *draws, device const uint *pages, device const uint *cache, device const uint *near_pages,
       device const uint *near_cache, device const uint *lists, device const float *qkv, device const float *turned,
       device const float *nudges, device Softmax *softmaxes, device float4 *partials) {
    SHARED float4 queries[HEADS * KEY_QUADS], stripes[SECTION];
    SHARED float weights[SECTION * HEADS], by_simd[HEADS][SECTION_SIMDS];
    SHARED uint spots[GATHERS ? SECTION : 1];
    admit_next();
    await_previous();
    const uint row = a.first + GROUP.x, head = GROUP.y / a.parts, shift = GROUP.z;
    const uint lane = THREAD % LANES, simd = THREAD / LANES;
    if (row >= step->counts[a.count]) return;
    const Range own = {row, row + 1};
    if (a.only_drawn && !last_draw(step, draws, own, lane)) return;
    const Range seen = seen_by(a, rows, lists, row, head), readers = readers_of(a.heads, head);
    const uint first_head = readers.first + GROUP.y % a.parts * HEADS;
    uint start = (seen.first / SECTION + (shift - seen.first / SECTION) % SHIFTS) * SECTION;
    if (start >= seen.end || first_head >= readers.end) return;
    const Sight sight = sight_of(a, rows, pages, cache, near_pages, near_cache, lists, row, head);

    for (uint i = THREAD; i < HEADS * KEY_SIZE; i += SECTION) {
        const uint reader = first_head + i / KEY_SIZE;
        ((threadgroup float *)queries)[i] =
            reader < readers.end ? query_channel(a, qkv, turned, row, reader, i % KEY_SIZE) : 0.0f;
    }
    barrier();

    float peaks[HEADS], masses[HEADS] = {}, sums[4 * HEADS] = {};
    UNROLL
    for (uint h = 0; h < HEADS; h++) peaks[h] = LOWEST;
    for (; start < seen.end; start += SHIFTS * SECTION) {
        const bool visible = holds(seen, start + THREAD);
        const uint spot = visible ? spot_of(a, sight, start + THREAD) : 0;
        float scores[HEADS] = {}, scale = 1.0f;
        if (visible) scale = score_key(scores, queries, head_of(a, sight, spot), spot);
        UNROLL
        for (uint h = 0; h < HEADS; h++)
            if (NUDGED)
                scores[h] +=
                    nudge_of(a, nudges, least(first_head + h, readers.end - 1), start + THREAD, rows[row].position);
        UNROLL
        for (uint h = 0; h < HEADS; h++) {
            const float peak = lane_max(visible ? scores[h] : LOWEST);
            if (lane == 0) by_simd[h][simd] = peak;
        }
        barrier();
        UNROLL
        for (uint h = 0; h < HEADS; h++) {
            float peak = peaks[h];
            UNROLL
            for (uint s = 0; s < SECTION_SIMDS; s++) peak = fmax(peak, by_simd[h][s]);
            const float fade = exp(peaks[h] - peak), weight = visible ? exp(scores[h] - peak) : 0.0f;
            peaks[h] = peak, masses[h] = fma(masses[h], fade, weight);
            weights[THREAD * HEADS + h] = weight * scale;
            UNROLL
            for (uint i = 0; i < 4; i++) sums[4 * h + i] *= fade;
        }
        if (GATHERS) spots[THREAD] = spot;
        barrier();
        const uint end = least(start + SECTION, seen.end);
        for (uint first = most(start, seen.first / PAGE * PAGE); first < end; first += PAGE) {
            const Range slots = {most(seen.first, first) - first, least(end - first, PAGE)};
            weigh_values(sums, weights + (first - start) * HEADS, spots + (GATHERS ? first - start : 0), a, sight,
                         first, slots, THREAD);
        }
    }

    UNROLL
    for (uint h = 0; h < HEADS; h++) {
        const float mass = lane_sum(masses[h]);
        if (lane == 0) by_simd[h][simd] = mass;
        stripes[THREAD] = quad_of(sums + 4 * h);
        barrier();
        if (THREAD < QUADS && first_head + h < readers.end) {
            const uint part = (GROUP.x * a.heads.queries + first_head + h) * a.shifts + shift;
            float all[4] = {}, stripe[4], total = 0.0f;
            for (uint s = 0; s < STRIPES; s++) {
                spread(stripe, stripes[s * QUADS + THREAD]);
                UNROLL
                for (uint i = 0; i < 4; i++) all[i] += stripe[i];
            }
            for (uint s = 0; s < SECTION_SIMDS; s++) total += by_simd[h][s];
            partials[ulong(part) * QUADS + THREAD] = quad_of(all);
            if (THREAD == 0) softmaxes[part].peak = peaks[h], softmaxes[part].mass = total;
        }
        barrier();
    }
}
