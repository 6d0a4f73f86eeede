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

#ifndef beyond_nearest
INLINE vf beyond_nearest(vf v) { return v - nearest(v); }
#endif

// Each step below goes over four groups, so that the work on their few scalars is in vectors too.
INLINE vf4 evens(vf4 a, vf4 b) { return (vf4){a[0], a[2], b[0], b[2]}; }
INLINE vf4 odds(vf4 a, vf4 b) { return (vf4){a[1], a[3], b[1], b[3]}; }
INLINE vf4 pair_sums(vf4 a, vf4 b) { return evens(a, b) + odds(a, b); }
INLINE vf4 choose4(vu4 mask, vf4 yes, vf4 no) { return (vf4)((mask & (vu4)yes) | (~mask & (vu4)no)); }
INLINE vf4 pair_peaks(vf4 a, vf4 b) { return choose4((vu4)(evens(a, b) > odds(a, b)), evens(a, b), odds(a, b)); }

// Converts whole numbers below 2^22. Unlike a cast it is defined for a NaN, and gives something as small.
INLINE vi4 small_ints(vf4 x) { return ((vi4)(x + 0x1.8p23f) & 0x7fffff) - 0x400000; }

enum { GROUP_VECTORS = GROUP / LANES, FOUR = 4 * GROUP, INPUT_RUN = 4 * BLOCK };

// One of the four groups that start at x, where `left` inputs remain. Those beyond the last repeat it.
INLINE const float *group_at(const float *x, int left, int g) { return x + MIN(g * GROUP, left - GROUP); }

// The least scales that hold the groups. Those too large for a bias are NaN.
INLINE vf4 least_scales(const float *x, int left) {
    vf4 folds[4];
    UNROLLED (g, 4) {
        vf peak = magnitude(load(group_at(x, left, g)));
        UNROLLED (v, GROUP_VECTORS - 1) peak = vmax(peak, magnitude(load(group_at(x, left, g) + (v + 1) * LANES)));
        folds[g] = fold_max(peak);
    }
    const vf4 tops = pair_peaks(pair_peaks(folds[0], folds[1]), pair_peaks(folds[2], folds[3]));
    const vu4 bits = ((vu4)(tops * (1 / 127.4f) + 0x1p-100f) + (SCALE_STEP - 1)) & -(uint32_t)SCALE_STEP;
    return (vf4)bits + 0 * (tops * 0x1p20f);
}

// Scales with their inverses.
typedef struct {
    vf4 sizes, inverses;
} Steps;

// Of the scales from the least on, those that round each group with the least loss.
INLINE Steps least_lossy(const float *x, int left, const Steps tried[TRIED_SCALES]) {
    Steps best = tried[0];
    vf4 least = {0};
    UNROLLED (i, TRIED_SCALES) {
        vf4 folds[4];
        UNROLLED (g, 4) {
            vf squares = splat(0);
            UNROLLED (v, GROUP_VECTORS) {
                const vf miss = beyond_nearest(load(group_at(x, left, g) + v * LANES) * tried[i].inverses[g]);
                squares = v ? madd(miss, miss, squares) : miss * miss;
            }
            folds[g] = fold_add(squares);
        }
        const vf4 ratios = tried[i].sizes * tried[0].inverses;
        const vf4 loss = pair_sums(pair_sums(folds[0], folds[1]), pair_sums(folds[2], folds[3])) * (ratios * ratios);
        const vu4 better = i ? (vu4)(loss < least) : ~(vu4){0};
        best = (Steps){choose4(better, tried[i].sizes, best.sizes), choose4(better, tried[i].inverses, best.inverses)};
        least = choose4(better, loss, least);
    }
    return best;
}

// Writes the groups of a block from `first` on.
INLINE void write_groups(Activations *restrict to, int first, const float *x, int left, const Steps *steps) {
    // The sums are of small integers, so they are exact. A NaN among the inputs shows in them.
    vf4 parts[4]; // of each half of a group: due to inputs 0 and 1 of the quads, and to inputs 2 and 3
    UNROLLED (g, 4) {
        vf sums[2];
        UNROLLED (v, GROUP_VECTORS) {
            const int half = 2 * v / GROUP_VECTORS;
            const vf codes = nearest(load(group_at(x, left, g) + v * LANES) * steps->inverses[g]);
            store_i8(to->codes + (first + g) * GROUP + v * LANES, to_int(codes));
            sums[half] = v % (GROUP_VECTORS / 2) ? sums[half] + codes : codes;
        }
        parts[g] = pair_sums(fold_add(sums[0]), fold_add(sums[1]));
    }
    vf4 even[2], odd[2];
    UNROLLED (i, 2) {
        even[i] = evens(parts[2 * i], parts[2 * i + 1]), odd[i] = odds(parts[2 * i], parts[2 * i + 1]);
        const vi4 starts = dot_start(small_ints(-32 * even[i]), small_ints(-32 * odd[i]));
        const vi4 sums = small_ints(even[i] + odd[i]);
        memcpy(to->half_starts + 2 * first + 4 * i, &starts, sizeof starts);
        UNROLLED (h, 4) to->half_sums[2 * first + 4 * i + h] = (int16_t)sums[h];
    }
    const vf4 all_even = pair_sums(even[0], even[1]), all_odd = pair_sums(odd[0], odd[1]);
    const vi4 starts = dot_start(small_ints(-8 * all_even), small_ints(-8 * all_odd));
    const vf4 checked = steps->sizes + 0 * (all_even + all_odd), sums = (all_even + all_odd) * checked;
    memcpy(to->starts + first, &starts, sizeof starts);
    memcpy(to->scales + first, &checked, sizeof checked);
    memcpy(to->sums + first, &sums, sizeof sums);
}

// Quantizes a row of n inputs, a multiple of GROUP, into blocks that lie `stride` apart.
// Each phase goes over a run of groups, because one group's steps only wait for each other. See op.GroupScale.
static void quantize_row(Activations *to, size_t stride, const float *x, int n) {
    for (; n > 0; n -= INPUT_RUN, x += INPUT_RUN, to += INPUT_RUN / BLOCK * stride) {
        const int end = MIN(n, INPUT_RUN);
        Steps tried[INPUT_RUN / FOUR][TRIED_SCALES], best[INPUT_RUN / FOUR];
        for (int at = 0; at < end; at += FOUR) {
            const vu4 least = (vu4)least_scales(x + at, n - at);
            UNROLLED (i, TRIED_SCALES) {
                const vf4 sizes = (vf4)(least + i * SCALE_STEP);
                tried[at / FOUR][i] = (Steps){sizes, 1 / sizes};
            }
        }
        for (int at = 0; at < end; at += FOUR) best[at / FOUR] = least_lossy(x + at, n - at, tried[at / FOUR]);
        for (int at = 0; at < end; at += FOUR)
            write_groups(to + at / BLOCK * stride, at % BLOCK / GROUP, x + at, n - at, &best[at / FOUR]);
    }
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
