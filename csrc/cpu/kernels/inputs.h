// Prepares one row of a product's input: RMSNorm, then int8 quantization in groups.
#pragma once

// 1 / sqrt(mean(x²) + epsilon), or NaN if x is not finite, so that damage reaches the logits.
static float inverse_rms(const float *x, int n, float epsilon) {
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
    const float sum = total(all);
    return sum <= FLT_MAX ? 1 / sqrtf(sum / (float)n + epsilon) : NAN;
}

// `to` may be x.
static void normalize(float *to, const float *x, int n, const Norm *norm) {
    const float factor = inverse_rms(x, n, norm->epsilon);
    for (int i = 0; i < n; i += LANES)
        store_some(to + i, n - i, load_some(x + i, n - i, 0) * factor * load_some(norm->weight + i, n - i, 0));
}

INLINE void quantize_group(Activations *to, int g, const float *x) {
    enum { VECTORS = GROUP / LANES };
    vf peak = splat(0), halves[2] = {0};
    UNROLLED (v, VECTORS) peak = vmax(peak, magnitude(load(x + v * LANES)));
    const float top = largest(peak), inverse = top > 1e-30f ? 127 / top : 0;
    UNROLLED (v, VECTORS) {
        const vf codes = nearest(load(x + v * LANES) * inverse);
        store_i8(to->codes + g * GROUP + v * LANES, to_int(codes));
        halves[2 * v / VECTORS] += codes;
    }
    // The sums are of small integers, so they are exact. A NaN among the inputs shows in them.
    const vf4 a = fold_add(halves[0]), b = fold_add(halves[1]);
    const float parts[4] = {a[0] + a[1], a[2] + a[3], b[0] + b[1], b[2] + b[3]};
    const float sum = (parts[0] + parts[1]) + (parts[2] + parts[3]);
    const bool finite = sum == sum;
    int32_t whole[4];
    UNROLLED (i, 4) whole[i] = finite ? (int32_t)parts[i] : 0;
    to->scales[g] = finite ? top * (1.0f / 127) : NAN;
    to->sums[g] = sum * to->scales[g];
    to->starts[g] = dot_start(-8 * (whole[0] + whole[2]), -8 * (whole[1] + whole[3]));
    to->half_starts[2 * g] = dot_start(-32 * whole[0], -32 * whole[1]);
    to->half_starts[2 * g + 1] = dot_start(-32 * whole[2], -32 * whole[3]);
}

// Quantizes a row of n inputs, a multiple of GROUP, into blocks that lie `stride` apart.
static void quantize_row(Activations *to, size_t stride, const float *x, int n) {
    for (int first = 0; first < n; first += GROUP)
        quantize_group(to + first / BLOCK * stride, first % BLOCK / GROUP, x + first);
}

// Widens a row that quantize_row wrote.
static void widen_row(Words *restrict to, const Activations *restrict from, size_t stride, int n) {
    for (; n > 0; n -= BLOCK, to += stride, from += stride)
        for (int i = 0; i < MIN(n, BLOCK); i += GROUP)
            for (int j = i; j < i + GROUP; j += 4) {
                to->codes[j] = from->codes[j], to->codes[j + 1] = from->codes[j + 2];
                to->codes[j + 2] = from->codes[j + 1], to->codes[j + 3] = from->codes[j + 3];
            }
}
