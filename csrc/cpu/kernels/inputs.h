// Prepares one row of a product's input: RMSNorm, then int8 quantization in groups.
#pragma once

static float sum_squares(const float *x, int n) {
    vf squares[4] = {0};
    int i = 0;
    for (; i + 4 * LANES <= n; i += 4 * LANES)
        UNROLLED (j, 4) {
            const vf v = load(x + i + j * LANES);
            squares[j] = madd(v, v, squares[j]);
        }
    vf all = (squares[0] + squares[1]) + (squares[2] + squares[3]);
    for (; i < n; i += LANES) {
        const vf v = load_some(x + i, n - i, 0);
        all = madd(v, v, all);
    }
    return total(all);
}

// 1 / sqrt(mean(x²) + epsilon), or NaN if x is not finite, so that damage reaches the logits.
static float inverse_rms(const float *x, int n, float epsilon) {
    const float sum = sum_squares(x, n);
    return sum <= FLT_MAX ? 1 / sqrtf(sum / (float)n + epsilon) : NAN;
}

// `to` may be x.
static void normalize(float *to, const float *x, int n, const Norm *norm) {
    const float factor = inverse_rms(x, n, norm->epsilon);
    for (int i = 0; i < n; i += LANES)
        store_some(to + i, n - i, load_some(x + i, n - i, 0) * factor * load_some(norm->weight + i, n - i, 0));
}

// Converts a whole number below 2^22. Unlike a cast it is defined for a NaN, and gives something as small.
INLINE int32_t small_int(float x) {
    int32_t bits;
    memcpy(&bits, &(float){x + 0x1.8p23f}, sizeof bits);
    return (bits & 0x7fffff) - 0x400000;
}

// Each phase goes over all groups, so that the work on their few scalars is in vectors too.
static void quantize_block(Activations *restrict to, const float *restrict x, int groups) {
    enum { VECTORS = GROUP / LANES, GROUPS = BLOCK / GROUP };
    float tops[GROUPS] = {0}, inverses[GROUPS];
    for (int g = 0; g < groups; g++) {
        vf peak = magnitude(load(x + g * GROUP));
        UNROLLED (v, VECTORS - 1) peak = vmax(peak, magnitude(load(x + g * GROUP + (v + 1) * LANES)));
        tops[g] = largest(peak);
    }
    for (int g = 0; g < GROUPS; g++) inverses[g] = 127 / (tops[g] + 1e-30f);

    // The sums are of small integers, so they are exact. A NaN among the inputs shows in them.
    vf4 halves[2 * GROUPS] = {0};
    for (int g = 0; g < groups; g++)
        UNROLLED (half, 2) {
            vf sum = splat(0);
            UNROLLED (v, VECTORS / 2) {
                const int at = g * GROUP + half * GROUP / 2 + v * LANES;
                const vf codes = nearest(load(x + at) * inverses[g]);
                store_i8(to->codes + at, to_int(codes));
                sum = v ? sum + codes : codes;
            }
            halves[2 * g + half] = fold_add(sum);
        }
    float parts[2 * GROUPS][2]; // due to inputs 0 and 1 of the quads, and to inputs 2 and 3
    for (int h = 0; h < 2 * GROUPS; h++)
        parts[h][0] = halves[h][0] + halves[h][1], parts[h][1] = halves[h][2] + halves[h][3];
    for (int h = 0; h < 2 * GROUPS; h++)
        to->half_starts[h] = dot_start(small_int(-32 * parts[h][0]), small_int(-32 * parts[h][1]));
    for (int h = 0; h < 2 * GROUPS; h++) to->half_sums[h] = (int16_t)small_int(parts[h][0] + parts[h][1]);
    for (int g = 0; g < GROUPS; g++) {
        const float even = parts[2 * g][0] + parts[2 * g + 1][0], odd = parts[2 * g][1] + parts[2 * g + 1][1];
        to->starts[g] = dot_start(small_int(-8 * even), small_int(-8 * odd));
        to->scales[g] = tops[g] * (1.0f / 127) + 0 * (even + odd);
        to->sums[g] = (even + odd) * to->scales[g];
    }
}

// Quantizes a row of n inputs, a multiple of GROUP, into blocks that lie `stride` apart.
static void quantize_row(Activations *to, size_t stride, const float *x, int n) {
    for (int first = 0; first < n; first += BLOCK)
        quantize_block(to + first / BLOCK * stride, x + first, MIN(n - first, BLOCK) / GROUP);
}

// Widens a row that quantize_row wrote.
static void widen_row(Words *restrict to, const Activations *restrict from, size_t stride, int n) {
    for (; n > 0; n -= BLOCK, to += stride, from += stride) {
        memcpy(to->scales, from->scales, sizeof to->scales), memcpy(to->sums, from->sums, sizeof to->sums);
        for (int i = 0; i < MIN(n, BLOCK); i += GROUP)
            for (int j = i; j < i + GROUP; j += 4) {
                to->codes[j] = from->codes[j], to->codes[j + 1] = from->codes[j + 2];
                to->codes[j + 2] = from->codes[j + 1], to->codes[j + 3] = from->codes[j + 3];
            }
    }
}
