// op.RotateLatent. A row's first SIMD group takes its latent and key, and each of the others a query head.
// A lane holds two neighbouring channels of every LATENT_GROUP. With no ROPE this is op.KeepLatent or op.KeepIndex.

enum { TURNS = (KEY_SIZE + LATENT_GROUP - 1) / LATENT_GROUP };

INLINE void turn_pair(thread float *to, device const float *x, device const float *angles, uint pair) {
    const float cosine = angles[pair], sine = angles[ROPE / 2 + pair], first = x[2 * pair], second = x[2 * pair + 1];
    to[0] = fma(first, cosine, -(second * sine)), to[1] = fma(second, cosine, first * sine);
}

INLINE float pair_peak(thread const float *pair) { return storable(fmax(fabs(pair[0]), fabs(pair[1]))); }

// Unless the position is sound, it becomes NaN, but for a latent that has a key beside it, which becomes zero.
INLINE void store_pair(device uint *head, uint position, uint channel, thread const float *pair, float peak,
                       bool sound) {
    const float spoiled = ROPE && channel < SIZE ? 0.0f : NOT_A_NUMBER;
    const float x = sound ? storable(pair[0]) : spoiled, y = sound ? storable(pair[1]) : spoiled;
    if (channel >= KEY_SIZE) return;
    const uint at = key_at(position, channel);
    if (KV_EACH == 1) head[at] = as_uint(x), head[at + 1] = as_uint(y);
    if (KV_EACH == 2) head[at / 2] = half_pair(x, y);
    if (KV_EACH == 4) ((device ushort *)head)[at / 2] = ushort(code_of(x, peak) | code_of(y, peak) << 8);
    if (KV_SCALED && channel % SCALE_GROUP == 0)
        head[latent_scale_at(position, channel)] = as_uint(sound ? peak / 127.0f : NOT_A_NUMBER);
}

KERNEL(rotate_latent, COPY_THREADS, RotateLatentArguments, device const Step *step, device const Row *rows,
       device const float *in, device float *queries, device const float *angles, device const float *norm,
       device uint *cache) {
    admit_next();
    await_previous();
    const uint lane = THREAD % LANES, simd = (GROUP.y * COPY_THREADS + THREAD) / LANES;
    if (GROUP.x >= step->counts[COUNT_ROWS] || simd > a.heads.queries) return;
    angles += ulong(GROUP.x) * a.angle_stride;
    if (simd) {
        if (2 * lane + 2 > ROPE) return;
        device float *x = queries + turned_at(a.turned, GROUP.x, simd - 1);
        float pair[2];
        turn_pair(pair, x, angles, lane);
        x[2 * lane] = pair[0], x[2 * lane + 1] = pair[1];
        return;
    }

    if (!keeps(a.heads, rows[GROUP.x].position)) return;
    in += ulong(GROUP.x) * a.in_stride;
    const float factor = ROPE ? row_inverse_rms(in, SIZE, a.epsilon, lane) : 1.0f;
    float pairs[TURNS][2] = {}, peak = 0.0f;
    bool sound = true;
    UNROLL
    for (uint g = 0; g < TURNS; g++) {
        const uint channel = g * LATENT_GROUP + 2 * lane;
        if (channel < SIZE)
            pairs[g][0] = in[channel] * factor * (ROPE ? norm[channel] : 1.0f),
            pairs[g][1] = in[channel + 1] * factor * (ROPE ? norm[channel + 1] : 1.0f);
        else if (channel < KEY_SIZE)
            turn_pair(pairs[g], in + SIZE, angles, (channel - SIZE) / 2);
        sound = sound && is_finite(pairs[g][0]) && is_finite(pairs[g][1]), peak = fmax(peak, pair_peak(pairs[g]));
    }
    sound = lanes_where(!sound) == 0;
    const uint slot = (a.windowed ? rows[GROUP.x].window_slot : rows[GROUP.x].slot) / APART;
    cache += head_at(a.heads, slot / PAGE, 0) / KV_EACH;
    UNROLL
    for (uint g = 0; g < TURNS; g++) {
        if (KV_SCALED) peak = lane_max(KIND == KIND_INDEX ? peak : pair_peak(pairs[g]));
        store_pair(cache, slot, g * LATENT_GROUP + 2 * lane, pairs[g], peak, sound);
    }
}
