// op.Scan. A SIMD group takes 4 channels of one span, whose state stays in registers: a lane has a quad of each.
// A slot holds [channel][state_width], so a step of decoding streams it once, and memory bounds that.
//
// Only the state's own update goes row after row. What comes before and after it is done for STAGED rows at once,
// a lane to each channel of each. Sums are in the same order wherever a row is among them.

enum { STAGED = LANES / 4 };

// Leaves in lane i the sum of all lanes' terms[i].
INLINE float sum_across(thread float *terms, uint lane) {
    UNROLL
    for (uint level = 0; level < 5; level++) {
        const uint mask = LANES / 2 >> level;
        UNROLL
        for (uint i = 0; i < LANES / 2; i++)
            if (i < mask) terms[i] = trade(terms[i], terms[i + mask], lane, mask);
    }
    return terms[0];
}

KERNEL(scan, SCAN_CHANNELS / 4 * LANES, ScanArguments, device const Step *step, device const Row *rows,
       device const Span *spans, device const float *in, device const float *gates, device const float *decays,
       device const float *step_biases, device const float *skips, device float *states, device float *out) {
    admit_next();
    await_previous();
    if (GROUP.y >= step->counts[COUNT_SPANS]) return;
    const Span span = spans[GROUP.y];
    const uint lane = THREAD % LANES, quad = GROUP.x * SCAN_CHANNELS + THREAD / LANES * 4, channel = quad + lane % 4;
    const uint head = quad / a.head_size, channels = a.groups * a.group * a.head_size;
    const uint inward = channels + head / a.group * a.state_width + 4 * lane,
               outward = inward + a.groups * a.state_width;
    const bool holding = 4 * lane < a.state_width;
    const ulong slot_size = ulong(channels) * a.state_width;
    states += ulong(quad) * a.state_width + 4 * lane, gates += a.gates_start;
    float state[4][4] = {};
    UNROLL
    for (uint c = 0; c < 4; c++)
        if (span.position && holding) load_quad(state[c], states + span.from * slot_size, c * a.state_width);

    for (uint first = 0; first < span.rows; first += STAGED) {
        float b[STAGED][4] = {}, c[STAGED][4] = {}, terms[LANES] = {};
        UNROLL
        for (uint i = 0; i < STAGED; i++) {
            device const float *vectors = in + ulong(row_of(span, first + i)) * a.in_stride;
            if (holding && first + i < span.rows) load_quad(b[i], vectors, inward), load_quad(c[i], vectors, outward);
        }
        const ulong row = row_of(span, least(first + lane / 4, span.rows - 1));
        const float x = in[row * a.in_stride + channel], z = gates[row * a.gates_stride + channel];
        const float time = softplus(gates[row * a.gates_stride + channels + head] + step_biases[head]);
        const float own_decay = exp(decays[head] * time);
        UNROLL
        for (uint i = 0; i < STAGED; i++) {
            if (first + i >= span.rows) continue;
            const float decay = from_lane(own_decay, 4 * i);
            UNROLL
            for (uint j = 0; j < 4; j++) {
                const float change = from_lane(time * x, 4 * i + j);
                UNROLL
                for (uint k = 0; k < 4; k++) {
                    state[j][k] = fma(change, b[i][k], decay * state[j][k]);
                    terms[4 * i + j] = fma(state[j][k], c[i][k], terms[4 * i + j]);
                }
            }
            if (first + i + 1 + span.drafts < span.rows || !holding) continue;
            device float *kept = states + slot_after(span, rows, first + i) * slot_size;
            UNROLL
            for (uint j = 0; j < 4; j++) store_quad(kept, j * a.state_width, state[j]);
        }
        const float result = fma(skips[head], x, sum_across(terms, lane)) * silu(z);
        if (first + lane / 4 < span.rows) out[row * a.out_stride + channel] = result;
    }
}
