// op.Delta. A threadgroup takes one value head of one span, whose state stays in registers: a thread has 4 columns
// of every DELTA_LANES-th quad of keys. A slot holds [head][OWN_KEYS][thread] quads, so loads are neighbours.
//
// Only the state's own update goes row after row. What comes before and after it is done for STAGED rows at once,
// a SIMD group to a row. Both kinds of row get the same arithmetic.

enum {
    DELTA_THREADS = VALUE_SIZE / 4 * DELTA_LANES,
    OWN_KEYS = KEY_SIZE / DELTA_LANES,
    STAGED = 16,
};

struct Staged {
    float4 query[KEY_SIZE / 4], key[KEY_SIZE / 4], values[VALUE_SIZE / 4]; // the values give way to the outputs
    float decay, beta;
};

INLINE void stage_unit(threadgroup float4 *to, device const float *from, float scale, uint lane) {
    float x[4] = {};
    if (4 * lane < KEY_SIZE) load_quad(x, from, 4 * lane);
    scale *= inverse_root(lane_sum(quad_squares(x)), 1e-6f);
    UNROLL
    for (uint i = 0; i < 4; i++) x[i] *= scale;
    if (4 * lane < KEY_SIZE) to[lane] = quad_of(x);
}

// The thread's part of the product of each of its columns with a staged vector, which it also keeps.
INLINE void dot_columns(thread float *sums, thread float *own, thread const float *state,
                        threadgroup const float4 *staged, uint part) {
    UNROLL
    for (uint i = 0; i < OWN_KEYS; i += 4) spread(own + i, staged[i / 4 * DELTA_LANES + part]);
    UNROLL
    for (uint i = 0; i < 4 * OWN_KEYS; i++) sums[i % 4] = fma(own[i / 4], state[i], sums[i % 4]);
}

INLINE void advance_state(thread float *state, threadgroup Staged *s, uint index) {
    const uint part = index % DELTA_LANES, quad = index / DELTA_LANES;
    const float decay = s->decay, beta = s->beta;
    float own[OWN_KEYS], changes[4], recalled[4] = {}, outputs[4] = {};
    spread(changes, s->values[quad]);
    dot_columns(recalled, own, state, s->key, part);
    UNROLL
    for (uint j = 0; j < 4; j++) {
        UNROLL
        for (uint mask = 1; mask < DELTA_LANES; mask *= 2) recalled[j] += from_lane_xor(recalled[j], mask);
        changes[j] = beta * fma(-decay, recalled[j], changes[j]);
    }
    UNROLL
    for (uint i = 0; i < 4 * OWN_KEYS; i++) state[i] = fma(own[i / 4], changes[i % 4], decay * state[i]);
    dot_columns(outputs, own, state, s->query, part);
    const float even = trade(outputs[0], outputs[2], part, 2), odd = trade(outputs[1], outputs[3], part, 2);
    float output = trade(even, odd, part, 1);
    output += from_lane_xor(output, 4);
    if (part < 4) ((threadgroup float *)s->values)[4 * quad + part] = output;
}

INLINE void finish_row(device float *out, threadgroup const Staged *s, device const float *gates,
                       device const float *norm, float epsilon, uint lane) {
    float x[4] = {}, z[4], gains[4];
    if (4 * lane < VALUE_SIZE) spread(x, s->values[lane]);
    const float factor = inverse_rms(quad_squares(x), VALUE_SIZE, epsilon);
    if (4 * lane >= VALUE_SIZE) return;
    load_quad(z, gates, 4 * lane), load_quad(gains, norm, 4 * lane);
    UNROLL
    for (uint i = 0; i < 4; i++) x[i] = x[i] * factor * gains[i] * silu(z[i]);
    store_quad(out, 4 * lane, x);
}

KERNEL(delta, DELTA_THREADS, DeltaArguments, device const Step *step, device const Row *rows, device const Span *spans,
       device const float *qkv, device const float *gates, device const float *decays, device const float *step_biases,
       device const float *norm, device float4 *states, device float *out) {
    SHARED Staged staged[STAGED];
    admit_next();
    await_previous();
    if (GROUP.y >= step->counts[COUNT_SPANS]) return;
    const Span span = spans[GROUP.y];
    const uint lane = THREAD % LANES, head = GROUP.x, heads = a.key_heads * a.group;
    const uint key_head = a.cyclic ? head % a.key_heads : head / a.group;
    const ulong slot_quads = ulong(heads) * OWN_KEYS * DELTA_THREADS;
    states += head * OWN_KEYS * DELTA_THREADS + THREAD, gates += a.gates_start;
    float state[4 * OWN_KEYS] = {};
    if (span.position) {
        UNROLL
        for (uint i = 0; i < OWN_KEYS; i++) spread(state + 4 * i, states[span.from * slot_quads + i * DELTA_THREADS]);
    }

    // A thread stages just what it finished, so that no barrier lies between the two.
    for (uint first = 0; first < span.rows; first += STAGED) {
        const uint count = least(span.rows - first, STAGED);
        for (uint i = THREAD / LANES; i < count; i += DELTA_THREADS / LANES) {
            const ulong row = row_of(span, first + i);
            device const float *in = qkv + row * a.in_stride;
            device const float *rates = gates + row * a.gates_stride + heads * VALUE_SIZE + head;
            const float beta = sigmoid(rates[0]),
                        decay = exp(decays[head] * softplus(rates[heads] + step_biases[head]));
            if (4 * lane < VALUE_SIZE)
                staged[i].values[lane] =
                    ((device const float4 *)(in + 2 * a.key_heads * KEY_SIZE + head * VALUE_SIZE))[lane];
            stage_unit(staged[i].query, in + key_head * KEY_SIZE, 1.0f / sqrt(float(KEY_SIZE)), lane);
            stage_unit(staged[i].key, in + (a.key_heads + key_head) * KEY_SIZE, 1.0f, lane);
            if (lane == 0) staged[i].beta = beta, staged[i].decay = decay;
        }
        barrier();
        for (uint i = 0; i < count; i++) {
            advance_state(state, staged + i, THREAD);
            if (first + i + 1 + span.drafts < span.rows) continue;
            device float4 *kept = states + slot_after(span, rows, first + i) * slot_quads;
            UNROLL
            for (uint j = 0; j < OWN_KEYS; j++) kept[j * DELTA_THREADS] = quad_of(state + 4 * j);
        }
        barrier();
        for (uint i = THREAD / LANES; i < count; i += DELTA_THREADS / LANES) {
            const ulong row = row_of(span, first + i);
            finish_row(out + (row * heads + head) * VALUE_SIZE, staged + i,
                       gates + row * a.gates_stride + head * VALUE_SIZE, norm, a.epsilon, lane);
        }
    }
}
