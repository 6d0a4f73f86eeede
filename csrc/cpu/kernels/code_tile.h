// sums[r][o] += dot(weights[o], x[r]) over one block of a quantized panel.
//
// Within a group the sum is in integers, and so exact. Across groups it is one float multiply-add
// each, in order. Every tile shape does the same, so a row's bits do not depend on its neighbours.
// One row is bound by memory. Many are bound by the dot instruction.
#pragma once

// An accumulator that already holds the codes' zero point times the sum of the inputs.
INLINE vi first_sum(const int bits, const Activations *x, int g, const int half, const int plane) {
    if (bits == 6) return splat_int(x->half_starts[2 * g + half]);
    const vi eight = splat_int(x->starts[g]);
    if (bits == 4) return eight;
    if (bits == 5) return dot_twice(eight);
    if ((int)BYTE_CODES == UNSIGNED) return eight * 16;
    return plane ? eight : (vi){0};
}

// One tile: `rows` rows by `vectors` vectors of outputs. Every pointer is at the tile's first output.
INLINE void code_tile(const int bits, const bool unpacked, const int rows, const int vectors, const uint8_t *codes,
                      const float *scales, const Activations *x, int groups, float *sums, Prefetch *prefetch) {
    enum { MOST = 16 };
    const int planes = planes_of(bits), quads = sum_inputs(bits) / 4, width = vectors * planes;
    const bool held = SUMS_IN_REGISTERS || rows * width <= 4;
    const int kept = held ? rows * vectors : 0;
    Prefetch ahead = *prefetch;
    vf running[MOST];
    UNROLLED (i, kept) running[i] = load(sums + i / vectors * PANEL + i % vectors * LANES);

    for (int g = 0; g < groups; g++, codes += (unpacked ? QUADS * planes : bits) * STRIP) {
        prefetch_turn(&ahead);
        UNROLLED (half, QUADS / quads) {
            vi dots[MOST];
            UNROLLED (i, rows * width) dots[i] = first_sum(bits, x + i / width, g, half, i % planes);
            UNROLLED (step, quads) {
                const int q = half * quads + step;
                vu w[MOST];
                UNROLLED (j, width) {
                    const uint8_t *lane = codes + j / planes * sizeof(vu);
                    w[j] = unpacked ? (vu)load(lane + (q * planes + j % planes) * STRIP)
                                    : read_plane(bits, lane, q, j % planes);
                }
                UNROLLED (i, rows * width) dots[i] = dot(dots[i], w[i % width], x[i / width].codes + g * GROUP, q);
            }
            UNROLLED (i, rows * vectors) {
                const int r = i / vectors, output = i % vectors * LANES;
                vi exact = dot_total(dots[i * planes], 1);
                if (planes == 2) exact += dot_total(dots[i * planes + 1], 16);
                const vf scale = load(scales + output) * x[r].scales[g];
                float *sum = sums + r * PANEL + output;
                if (held)
                    running[i] = madd(to_float(exact), scale, running[i]);
                else
                    store(sum, madd(to_float(exact), scale, load(sum)));
            }
            scales += PANEL;
        }
    }

    UNROLLED (i, kept) store(sums + i / vectors * PANEL + i % vectors * LANES, running[i]);
    prefetch->at = ahead.at;
}

// The narrowest tile, in accumulators for each row. Narrower ones would load an input for every dot.
enum { NARROWEST = LANES == 4 && UNPACKED_TILE >= 16 ? 4 : 2 };

// The widest tile that fits the accumulators, for a number of rows.
INLINE int tile_vectors(int accumulators, int rows, int planes) {
    int vectors = PANEL_VECTORS;
    while (vectors > 1 && rows * vectors * planes > accumulators) vectors /= 2;
    return vectors;
}

// All outputs of the panel for a few rows.
INLINE void code_rows(const int bits, const bool unpacked, const int rows, const uint8_t *codes, const Scales *scales,
                      const Activations *x, int groups, float *sums, Prefetch prefetch) {
    const int vectors = tile_vectors(unpacked ? UNPACKED_TILE : PACKED_TILE, rows, planes_of(bits));
    prefetch.lines = CEIL_DIV(prefetch.lines, PANEL_VECTORS / vectors);
    for (int output = 0; output < PANEL; output += vectors * LANES)
        code_tile(bits, unpacked, rows, vectors, codes + 4 * output, scales->scales[0] + output, x, groups,
                  sums + output, &prefetch);
}

// All rows, in tiles of nearly equal height. Each fetches its share of `lines` lines a group, so that
// memory stays busy while the later tiles read this block from the cache.
INLINE void code_tiles(const int bits, const bool unpacked, const uint8_t *codes, const Scales *scales,
                       const Activations *x, int rows, int groups, float *sums, Prefetch prefetch) {
    const int tallest = (unpacked ? UNPACKED_TILE : PACKED_TILE) / NARROWEST, tiles = CEIL_DIV(rows, tallest);
    int lines_left = prefetch.lines;
    for (int left = tiles; left > 0; left--) {
        const int height = left == 1 ? rows : rows > (left - 1) * tallest + 2 ? tallest : CEIL_DIV(rows, left);
        prefetch.lines = lines_left <= left ? lines_left > 0 : CEIL_DIV(lines_left, left);
        switch (height) {
#define HEIGHT(n)                                                                                                      \
    case n:                                                                                                            \
        if (n <= tallest) code_rows(bits, unpacked, n, codes, scales, x, groups, sums, prefetch);                      \
        break;
            HEIGHT(1) HEIGHT(2) HEIGHT(3) HEIGHT(4) HEIGHT(5) HEIGHT(6)
#undef HEIGHT
        }
        prefetch.at += (size_t)prefetch.lines * groups * CACHE_LINE;
        lines_left -= prefetch.lines, rows -= height, x += height, sums += height * PANEL;
    }
}

INLINE void code_block_of(const int bits, const uint8_t *codes, const Scales *scales, const Activations *x, int rows,
                          int groups, float *sums, Prefetch prefetch) {
    const bool nothing_to_unpack = bits == 8 && (int)BYTE_CODES == UNSIGNED;
    if (rows < UNPACK_ROWS || nothing_to_unpack) {
        code_tiles(bits, false, codes, scales, x, rows, groups, sums, prefetch);
        return;
    }
    alignas(64) uint8_t unpacked[2 * BLOCK * PANEL];
    unpack_codes(bits, unpacked, codes, groups);
    code_tiles(bits, true, unpacked, scales, x, rows, groups, sums, prefetch);
}

#define CODE_BLOCK(bits)                                                                                               \
    NOINLINE void code_block_##bits(const uint8_t *codes, const Scales *scales, const Activations *x, int rows,        \
                                    int groups, float *sums, Prefetch prefetch) {                                      \
        code_block_of(bits, codes, scales, x, rows, groups, sums, prefetch);                                           \
    }
CODE_BLOCK(4)
CODE_BLOCK(5)
CODE_BLOCK(6)
CODE_BLOCK(8)
#undef CODE_BLOCK

// A group's offset multiplies the sum of its inputs: a small float product beside the integer one.
NOINLINE void add_offsets(const Scales *scales, const Activations *x, int rows, int groups, float *sums) {
    for (int r = 0; r < rows; r++, sums += PANEL) {
        vf sum[PANEL_VECTORS];
        UNROLLED (v, PANEL_VECTORS) sum[v] = load(sums + v * LANES);
        for (int g = 0; g < groups; g++)
            UNROLLED (v, PANEL_VECTORS)
                sum[v] = madd(load(scales->offsets[g] + v * LANES), splat(x[r].sums[g]), sum[v]);
        UNROLLED (v, PANEL_VECTORS) store(sums + v * LANES, sum[v]);
    }
}

enum { PREFETCH_AHEAD = 4096 };

// sums[r][o] += dot(panel[o], x[r]), with x as [block][row].
static void code_panel(const Matrix *m, const uint8_t *panel, const Activations *x, int rows, float *sums) {
    const Format *f = &m->format;
    const size_t whole = block_bytes(f, BLOCK);
    const int lines = CEIL_DIV(whole, BLOCK / GROUP * CACHE_LINE);
    Scales scales;
    for (int first = 0; first < m->columns; first += BLOCK, panel += whole, x += rows) {
        const int inputs = MIN(BLOCK, m->columns - first), groups = inputs / GROUP;
        const uint8_t *codes = read_scales(f, panel, inputs, &scales);
        const Prefetch prefetch = {(uintptr_t)panel + (rows <= 2 ? PREFETCH_AHEAD : whole), lines};
        switch (f->bits) {
        case 4: code_block_4(codes, &scales, x, rows, groups, sums, prefetch); break;
        case 5: code_block_5(codes, &scales, x, rows, groups, sums, prefetch); break;
        case 6: code_block_6(codes, &scales, x, rows, groups, sums, prefetch); break;
        default: code_block_8(codes, &scales, x, rows, groups, sums, prefetch); break;
        }
        if (f->offsets) add_offsets(&scales, x, rows, groups, sums);
    }
}
