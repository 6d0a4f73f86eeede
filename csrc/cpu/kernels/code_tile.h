// sums[r][o] += dot(weights[o], x[r]) over a quantized panel.
//
// Within a group the sum is in integers, and so exact. Across groups it is in floats, in order.
// Every tile shape does the same, so a row's bits do not depend on its neighbours.
// One row is bound by memory. Many are bound by the dot instruction.
#pragma once

#ifndef pace_strip
#define pace_strip(chain) (chain)
#endif
#ifndef dot_words
#define dot_words(sum, codes, x) (sum) // never reached
#endif

enum { BLOCK_BYTES = BLOCK / GROUP * STRIP }; // in each stream

// One block of a panel, and the rows that are still to meet it.
typedef struct {
    const uint8_t *codes;
    size_t stream_bytes;
    const Scales *scales;
    int groups;
    const Activations *x;
    const Words *words;
    const Biased *biased;
    float *sums;
    // The next block is fetched while this one is in use, evenly, so that memory never idles while the core computes.
    uintptr_t ahead;
    size_t ahead_step; // for each group of each tile
    int streams, pace;
    const uint8_t *header;
} CodeBlock;

// An accumulator that already holds minus the codes' zero point times the sum of the inputs.
INLINE vi first_sum(const Codes c, const Activations *x, int g, const int half) {
    if (!zero_point(c) || is_centred(c)) return (vi){0};
    if (c.halves)
        return c.bits == 3 ? dot_eighth(splat_int(x->half_starts[2 * g + half]))
                           : splat_int(x->half_starts[2 * g + half]);
    const vi eight = splat_int(x->starts[g]);
    return width_of(c) == 4 ? eight : width_of(c) == 5 ? dot_twice(eight) : eight * 16;
}

enum { MOST_ACCUMULATORS = 16 };

// IQ4's values are 16 * (code - 8) and a rest of 5 bits. For one row, two sums of bytes cost less than widening to
// words.
INLINE void sum_iq4(const int vectors, vi *dots, const uint8_t *codes, const CodeBlock *b, int g) {
    const Table rests = {17, 24, 29, 31, 31, 29, 26, 22, 17, 13, 9, 6, 5, 5, 9, 17}; // plus 16
    const vi eight = splat_int(b->x->starts[g]);
    vi coarse[PANEL_VECTORS], fine[PANEL_VECTORS];
    UNROLLED (quad, QUADS)
        UNROLLED (v, vectors) {
            const vu code = read_codes(4, codes + v * sizeof(vu), b->stream_bytes, quad);
            coarse[v] = dot(quad ? coarse[v] : eight, code, b->x->codes + g * GROUP, quad);
            fine[v] = dot(quad ? fine[v] : dot_twice(eight), look_up(rests, code), b->x->codes + g * GROUP, quad);
        }
    UNROLLED (v, vectors) dots[v] = dot_times(coarse[v], dot_factors(splat_int(16))) + dot_total(fine[v]);
}

// The integer sums of one group, or half of one, as dots[row][vector].
INLINE void sum_codes(const Codes c, const int rows, const int vectors, vi *dots, const uint8_t *codes,
                      const CodeBlock *b, int g, const int half) {
    const int planes = planes_of(c), steps = sum_inputs(c) / 4 * planes;
    if (c.table == TABLE_IQ4 && planes == 2 && rows == 1) {
        sum_iq4(vectors, dots, codes, b, g);
        return;
    }
    UNROLLED (step, steps) {
        const int quad = (half * steps + step) / planes, plane = step % planes;
        vu w[MOST_ACCUMULATORS];
        UNROLLED (v, vectors)
            w[v] = c.unpacked ? (vu)load(codes + (quad * planes + plane) * STRIP + v * sizeof(vu))
                              : read_plane(c, codes + v * sizeof(vu), b->stream_bytes, quad, plane);
        UNROLLED (i, rows * vectors) {
            const int r = i / vectors;
            const vi sum = step ? dots[i] : first_sum(c, &b->x[r], g, half);
            dots[i] = planes == 2 ? dot_words(sum, w[i % vectors], b->words[r].codes + g * GROUP + 2 * step)
                                  : dot(sum, w[i % vectors], b->x[r].codes + g * GROUP, quad);
        }
    }
}

// Of all the formats that unpack to these codes.
INLINE int fewest_streams(Codes c) {
    if (c.offsets) return c.bits == 4 && !c.folded ? 2 : c.bits;
    return c.bits == 6 ? 3 : 4;
}

// Fetches one group's share of the next tile's inputs, and of the next block.
INLINE void prefetch_group(const Codes c, const int rows, const int vectors, int output, int g, CodeBlock *b) {
    const int passes = PANEL_VECTORS / vectors, lines = !c.unpacked && passes == 1 ? STRIP / CACHE_LINE : 1;
    const size_t bytes = rows * (planes_of(c) == 2 ? sizeof *b->words : sizeof *b->x);
    const uintptr_t next = (planes_of(c) == 2 ? (uintptr_t)b->words : (uintptr_t)b->x) + bytes;
    const size_t share = CEIL_DIV(bytes, passes * BLOCK / GROUP), turn = output / (vectors * LANES) * BLOCK / GROUP + g;
    const int input_lines = PREFETCH_INPUTS && c.unpacked ? CEIL_DIV(share, CACHE_LINE) : 0;
    UNROLLED (i, input_lines) prefetch_line(next + turn * share + i * CACHE_LINE);
    UNROLLED (i, c.bits * lines) {
        const int stream = c.unpacked && i >= fewest_streams(c) ? MIN(i, b->streams - 1) : i / lines;
        prefetch_line(b->ahead + stream * b->stream_bytes + i % lines * CACHE_LINE);
    }
    if (rows <= 4 && !c.unpacked && b->ahead_step == STRIP)
        UNROLLED (i, c.bits) b->pace = pace_strip(b->pace);
    b->ahead += b->ahead_step / passes;
    OPAQUE(b->ahead);
}

// How many of a tile's float sums stay in registers.
INLINE int held_sums(int count) { return SUMS_IN_REGISTERS || count <= 4 ? count : 0; }

// One tile: `rows` rows by `vectors` vectors, from an output on.
INLINE void code_tile(const Codes c, const int rows, const int vectors, int output, CodeBlock *b) {
    const int held = held_sums(rows * vectors);
    const uint8_t *codes = b->codes + 4 * output;
    const float *scales = b->scales->scales[0] + output, *offsets = b->scales->offsets[0] + output;
    float *sums = b->sums + output;
    vf running[MOST_ACCUMULATORS];
    UNROLLED (i, held) running[i] = load(sums + i / vectors * PANEL + i % vectors * LANES);

    for (int g = 0; g < b->groups; g++, offsets += (1 + has_nibbles(c)) * PANEL) {
        prefetch_group(c, rows, vectors, output, g, b);
        UNROLLED (half, 1 + c.halves) {
            vi dots[MOST_ACCUMULATORS];
            sum_codes(c, rows, vectors, dots, codes, b, g, half);
            UNROLLED (r, rows) {
                const vf x_scale = splat(planes_of(c) == 2 ? b->words[r].scales[g] : b->x[r].scales[g]),
                         x_sum = has_nibbles(c) ? to_float(splat_int(b->x[r].half_sums[2 * g + half])) * x_scale
                                                : splat(planes_of(c) == 2 ? b->words[r].sums[g] : b->x[r].sums[g]);
                UNROLLED (v, vectors) {
                    const int i = r * vectors + v;
                    const vi exact = planes_of(c) == 2 ? dots[i] : dot_total(dots[i]);
                    vf sum = held ? running[i] : load(sums + r * PANEL + v * LANES);
                    if (half ? has_nibbles(c) : c.offsets)
                        sum = madd(load(offsets + half * PANEL + v * LANES), x_sum, sum);
                    running[i] = madd(to_float(exact), load(scales + v * LANES) * x_scale, sum);
                    if (!held) store(sums + r * PANEL + v * LANES, running[i]);
                }
            }
            scales += PANEL;
            OPAQUE(sums);
        }
        codes += c.unpacked ? QUADS * planes_of(c) * STRIP : STRIP;
        if (c.bits == 8 && !takes_words(c.bits) && vectors < PANEL_VECTORS) OPAQUE(codes);
    }

    UNROLLED (i, held) store(sums + i / vectors * PANEL + i % vectors * LANES, running[i]);
}

// The factors for dot_times of one sum, for the outputs from `at` on.
INLINE vi folded_factors(const Codes c, const float *scales, const uint8_t *pairs, const int half, int at) {
    if (!c.halves) return (vi)load(scales + at);
    return pair_factors(load_pairs(pairs + 2 * at) & (has_nibbles(c) ? 0x000f000f : -1), half);
}

// The same with the scales of fold_scales, which save a multiply in each group, and join its halves as integers.
INLINE void folded_tile(const Codes c, const int rows, const int vectors, int output, CodeBlock *b) {
    const int held = held_sums(rows * vectors);
    const uint8_t *codes = b->codes + 4 * output;
    const uint8_t *pairs = b->header + (1 + c.offsets) * PANEL * type_size(TYPE_F16) + 2 * output;
    const float *scales = b->scales->scales[0] + output, *offsets = b->scales->offsets[0] + output;
    float *sums = b->sums + output;
    vf running[MOST_ACCUMULATORS];
    UNROLLED (i, rows * vectors) {
        float *sum = sums + i / vectors * PANEL + i % vectors * LANES;
        running[i] = load(sum) * load(b->scales->ratios + output + i % vectors * LANES);
        if (!held) store(sum, running[i]);
    }

    for (int g = 0; g < b->groups; g++, codes += c.unpacked ? QUADS * STRIP : STRIP) {
        prefetch_group(c, rows, vectors, output, g, b);
        vi dots[MOST_ACCUMULATORS], exact[MOST_ACCUMULATORS]; // below 2^24, so floats hold them
        vf operands[PANEL_VECTORS];
        UNROLLED (half, 1 + c.halves) {
            sum_codes(c, rows, vectors, dots, codes, b, g, half);
            UNROLLED (v, vectors) operands[v] = (vf)folded_factors(c, scales, pairs, half, v * LANES);
            UNROLLED (i, rows * vectors) {
                const vi total = dot_times(dots[i], (vi)operands[i % vectors]);
                exact[i] = half ? exact[i] + total : total;
            }
        }
        UNROLLED (v, c.offsets * vectors)
            operands[v] =
                has_nibbles(c) ? (vf)(load_pairs(pairs + 2 * v * LANES) & 0x00f000f0) : load(offsets + v * LANES);
        UNROLLED (r, rows) {
            const vf x_scale = splat(b->x[r].scales[g]), x_sum = splat(b->x[r].sums[g]);
            int32_t half_sums;
            memcpy(&half_sums, b->x[r].half_sums + 2 * g, sizeof half_sums);
            UNROLLED (v, vectors) {
                const int i = r * vectors + v;
                vf sum = held ? running[i] : load(sums + r * PANEL + v * LANES), term = to_float(exact[i]);
                if (has_nibbles(c))
                    term = madd(to_float(dot_times((vi)operands[v], splat_int(half_sums))), load(offsets + v * LANES),
                                term);
                else if (c.offsets)
                    sum = madd(operands[v], x_sum, sum);
                running[i] = madd(term, x_scale, sum);
                if (!held) store(sums + r * PANEL + v * LANES, running[i]);
            }
        }
        if (c.halves)
            pairs += 2 * PANEL;
        else
            scales += PANEL, offsets += PANEL;
        OPAQUE(sums);
    }

    UNROLLED (i, held) store(sums + i / vectors * PANEL + i % vectors * LANES, running[i]);
}

// All outputs of the panel for a few rows. Testing FOLDED_TILE first keeps gcc from spilling in sets without it.
INLINE void code_rows(const Codes c, const int rows, CodeBlock *b) {
    const int vectors = MAX(tile_vectors(CODE_TILE, rows), NARROWEST);
    for (int output = 0; output < PANEL; output += vectors * LANES)
        if (FOLDED_TILE && c.folded)
            folded_tile(c, rows, vectors, output, b);
        else
            code_tile(c, rows, vectors, output, b);
}

_Static_assert(UNPACK_ROWS > MAX(CODE_TILE, FOLDED_TILE) / NARROWEST, "no unpacked tile is under half the tallest");
_Static_assert(FOLDED_TILE / NARROWEST <= 8, "FOR_HEIGHT has every height");

INLINE void code_tiles(const Codes c, int rows, CodeBlock b) {
    const bool lean = c.folded || (c.unpacked && !c.offsets && !c.halves); // needs few registers beside its sums
    const int tallest = (FOLDED_TILE && lean ? FOLDED_TILE : CODE_TILE) / NARROWEST, tiles = CEIL_DIV(rows, tallest);
    b.ahead_step = tiles == 1 ? STRIP : STRIP / tiles + PANEL_VECTORS;
    for (int next; rows > 0; rows -= next, b.x += next, b.words += next, b.sums += next * PANEL) {
        next = next_height(rows, tallest);
        FOR_HEIGHT(next, tallest, if (!c.unpacked || 2 * height >= tallest) code_rows(c, height, &b));
    }
}
