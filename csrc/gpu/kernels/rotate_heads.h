// op.Rotate. A SIMD group takes a query head, or a key head with its values. Lane l holds channels l, l + LANES and
// so on, with zeros beyond the head.

enum { HEAD_TURNS = (SIZE + LANES - 1) / LANES };

INLINE bool all_finite(thread const float *x) {
    bool sound = true;
    UNROLL
    for (uint t = 0; t < HEAD_TURNS; t++) sound = sound && is_finite(x[t]);
    return lanes_where(!sound) == 0;
}

// Writes a key or a value. Finite numbers stay finite. Unless it is sound, a key becomes NaN and a value zero.
INLINE void store_head(device uint *head, uint position, thread float *x, bool is_key, bool sound, uint lane) {
    const float spoiled = is_key ? NOT_A_NUMBER : 0.0f;
    float peak = 0.0f;
    UNROLL
    for (uint t = 0; t < HEAD_TURNS; t++) x[t] = sound ? storable(x[t]) : spoiled, peak = fmax(peak, fabs(x[t]));
    if (KV_SCALED) peak = lane_max(peak);
    if (KV_SCALED && lane == 0)
        head[is_key ? key_scale_at(position) : value_scale_at(position)] = as_uint(sound ? peak / 127.0f : spoiled);
    UNROLL
    for (uint t = 0; t < HEAD_TURNS; t++) {
        const uint channel = t * LANES + lane, at = is_key ? key_at(position, channel) : value_at(position, channel);
        if (channel >= SIZE) continue;
        if (KV_EACH == 1) head[at] = as_uint(x[t]);
        if (KV_EACH == 2) ((device ushort *)head)[at] = ushort(half_pair(x[t], 0.0f));
        if (KV_EACH == 4) ((device unsigned char *)head)[at] = (unsigned char)code_of(x[t], peak);
    }
}

INLINE float head_inverse_rms(device const float *x, uint size, float epsilon, uint lane) {
    float squares = 0.0f;
    for (uint i = lane; i < size; i += LANES) squares = fma(x[i], x[i], squares);
    return inverse_rms(squares, size, epsilon);
}

KERNEL(rotate_heads, COPY_THREADS, RotateArguments, device const Step *step, device const Row *rows, device float *qkv,
       device const float *angles, device const float *query_norm, device const float *key_norm,
       device const float *value_norm, device const float *mean_squares, device uint *cache) {
    admit_next();
    await_previous();
    const uint lane = THREAD % LANES, head = (GROUP.y * COPY_THREADS + THREAD) / LANES, size = a.heads.size;
    if (GROUP.x >= step->counts[COUNT_ROWS] || head >= a.heads.queries + a.heads.heads) return;
    const uint position = rows[GROUP.x].position, is_key = head >= a.heads.queries ? 1 : 0, run = size & (0 - size);
    if (is_key && !keeps(a.heads, position)) return;
    const uint slot = (a.windowed ? rows[GROUP.x].window_slot : rows[GROUP.x].slot) / APART;
    device float *x = qkv + ulong(GROUP.x) * a.stride + head * size;
    device const float *norm = is_key ? key_norm : query_norm;
    angles += ulong(GROUP.x) * a.angle_stride;

    float numbers[HEAD_TURNS], factor = a.scale;
    bool sound = true;
    if (is_key) {
        cache += head_at(a.heads, slot / PAGE, head - a.heads.queries) / KV_EACH;
        device const float *value = x + a.heads.heads * size;
        factor = a.normed[2] ? head_inverse_rms(value, size, a.epsilons[2], lane) : 1.0f;
        UNROLL
        for (uint t = 0; t < HEAD_TURNS; t++) {
            const uint own = t * LANES + lane;
            numbers[t] = own < size ? value[own] * factor * (a.normed[2] ? value_norm[own] : 1.0f) : 0.0f;
        }
        sound = all_finite(numbers), factor = KV_SCALED ? 1.0f / float(run) : 1.0f;
        store_head(cache, slot, numbers, false, sound, lane);
    } else if (a.growth != 0.0f) {
        factor *= fma(a.growth, log(float(1 + position / a.growth_period)), 1.0f);
    }
    if (a.squares_stride) {
        factor *= inverse_root(mean_squares[GROUP.x * a.squares_stride + is_key], a.epsilons[is_key]);
        norm += (head - is_key * a.heads.queries) * size;
    } else if (a.normed[is_key]) {
        factor *= head_inverse_rms(x, size, a.epsilons[is_key], lane);
    }

    UNROLL
    for (uint t = 0; t < HEAD_TURNS; t++) {
        const uint own = t * LANES + lane;
        numbers[t] = own < size ? x[own] * factor * (a.normed[is_key] ? norm[own] : 1.0f) : 0.0f;
        if (own >= 2 * a.pairs) continue;
        const Pairing p = pairing_of(own, a.pairs, a.neighbours);
        const uint other = p.second ? own - p.gap : own + p.gap;
        const float across = x[other] * factor * (a.normed[is_key] ? norm[other] : 1.0f) * angles[a.pairs + p.pair];
        numbers[t] = fma(numbers[t], angles[p.pair], p.second ? across : -across);
    }
    if (KV_SCALED) mix_head<HEAD_TURNS>(numbers, run, lane);
    sound = all_finite(numbers) && sound; // by now every lane has read, so queries can turn in place
    if (is_key) return store_head(cache, slot, numbers, true, sound, lane);
    UNROLL
    for (uint t = 0; t < HEAD_TURNS; t++)
        if (t * LANES + lane < size) x[t * LANES + lane] = sound ? numbers[t] : NOT_A_NUMBER;
}
