// op.Unfold, op.Fold and op.Moments: what a convolution does besides its products.
//
// A task of Unfold is a run of tiles. Neighbours in a row share two columns of pixels, which are activated only once.
// The exponential bounds it, and memory the other two.
#pragma once

#include "elements.h"

enum { TILE_RUN = 8, TILE_CHANNELS = 256 };

INLINE float *pixel_of(const Map *m, int y, int x) { return m->data + ((size_t)y * m->width + x) * m->channels; }

// Applies Bᵀ.
INLINE void unfold_four(float *to, size_t stride, vf a, vf b, vf c, vf d) {
    store(to, a - c), store(to + stride, b + c), store(to + 2 * stride, c - b), store(to + 3 * stride, b - d);
}

// Some channels of the four pixels from (top, x) down, after Bᵀ.
typedef float Column[4][TILE_CHANNELS];

static void unfold_column(Column to, const UnfoldOp *op, int top, int x, int first, int count) {
    static const float zeros[TILE_CHANNELS];
    const Map *m = &op->from;
    const float *pixels[4];
    float factors[4], shifted[4]; // the latter is 0 beyond the edge, where silu must give 0 too
    for (int i = 0; i < 4; i++) {
        const int y = top + i;
        const bool within = MIN(x, y) >= 0 && x >> op->doubled < m->width && y >> op->doubled < m->height;
        pixels[i] = within ? pixel_of(m, y >> op->doubled, x >> op->doubled) + first : zeros;
        factors[i] = within && op->normed ? inverse_rms(pixels[i] - first, m->channels, 1e-24f) : 1;
        shifted[i] = within;
    }
    const float *scales = op->factors;
    for (int c = 0, shifts = m->channels; c < count; c += LANES) {
        vf d[4], decays[4];
        UNROLLED (i, 4) d[i] = load(pixels[i] + c);
        if (scales) {
            UNROLLED (i, 4) {
                d[i] =
                    madd(d[i] * factors[i], load(scales + first + c), load(scales + shifts + first + c) * shifted[i]);
                decays[i] = vmin(-d[i], splat(88));
            }
            vexp_all(2, decays), vexp_all(2, decays + 2);
            UNROLLED (i, 4) d[i] /= 1 + decays[i];
        }
        unfold_four(to[0] + c, TILE_CHANNELS, d[0], d[1], d[2], d[3]);
    }
}

static void unfold(Worker *worker, const Step *step, const void *arguments) {
    const UnfoldOp *op = arguments;
    const int channels = op->from.channels, across = op->from.width >> !op->doubled;
    alignas(64) Column ring[4]; // column x is at x + 1, modulo 4
    TASKS (task, worker, CEIL_DIV(step->row_count, TILE_RUN))
        for (int first = 0; first < channels; first += TILE_CHANNELS)
            for (int r = task * TILE_RUN; r < MIN((task + 1) * TILE_RUN, step->row_count); r++) {
                const int y = (step->base + r) / across * 2, x = (step->base + r) % across * 2;
                const int count = MIN(TILE_CHANNELS, channels - first);
                for (int j = x && r % TILE_RUN ? 2 : 0; j < 4; j++)
                    unfold_column(ring[(x + j) % 4], op, y - 1, x + j - 1, first, count);
                for (int i = 0; i < 4; i++) {
                    const float *d[4];
                    UNROLLED (j, 4) d[j] = ring[(x + j) % 4][i];
                    float *out = row_of(&op->out, r) + 4 * i * channels + first;
                    for (int c = 0; c < count; c += LANES)
                        unfold_four(out + c, channels, load(d[0] + c), load(d[1] + c), load(d[2] + c), load(d[3] + c));
                }
            }
}

static void fold(Worker *worker, const Step *step, const void *arguments) {
    const FoldOp op = *(const FoldOp *)arguments;
    const int channels = op.to.channels, across = op.to.width >> !op.halved;
    TASKS (r, worker, step->row_count) {
        const int y = (step->base + r) / across, x = (step->base + r) % across;
        const float *in = row_of(&op.in, r);
        float *pixels[4];
        UNROLLED (p, 4) pixels[p] = op.halved ? pixel_of(&op.to, y, x) : pixel_of(&op.to, 2 * y + p / 2, 2 * x + p % 2);
        for (int c = 0; c < channels; c += LANES) {
            vf halves[4][2]; // mA
            UNROLLED (i, 4) {
                vf m[4];
                UNROLLED (j, 4) m[j] = load(in + (4 * i + j) * channels + c);
                halves[i][0] = m[0] + m[1] + m[2], halves[i][1] = m[1] - m[2] - m[3];
            }
            UNROLLED (p, 4) {
                if (op.halved && p < 3) continue;
                const int j = p % 2;
                const vf sum = load(op.bias + c) + (p < 2 ? halves[0][j] + halves[1][j] + halves[2][j]
                                                          : halves[1][j] - halves[2][j] - halves[3][j]);
                store(pixels[p] + c, op.add ? sum + load(pixels[p] + c) : sum);
            }
        }
    }
}

static void moments(Worker *worker, const Step *step, const void *arguments) {
    const MomentsOp *op = arguments;
    const int channels = op->from.channels, pixels = op->from.width * op->from.height;
    TASKS (r, worker, step->row_count) {
        const int first = (step->base + r) * MOMENT_RUN;
        float *sums = memset(row_of(&op->out, r), 0, 2 * channels * sizeof(float)), *squares = sums + channels;
        for (int p = first; p < MIN(first + MOMENT_RUN, pixels); p++) {
            const float *pixel = pixel_of(&op->from, 0, p);
            for (int c = 0; c < channels; c += LANES) {
                const vf x = load(pixel + c);
                store(sums + c, load(sums + c) + x), store(squares + c, madd(x, x, load(squares + c)));
            }
        }
    }
}
