// The sums of code_tile.h, bit for bit, for many rows and with one multiplication a group in place of two.
//
// An input's scale is one of SCALE_STEPS fractions times a power of two. The weights' scales times each fraction make a
// table, which all rows share. The power comes free with the conversion of a sum: that starts from the bits of a float,
// its bias, whose last place is worth the power. Integer additions then add to the float, and it only has to lose the
// bias again. A bias's low bits also say where its fraction is in the table.
//
// This pays where the dot and the multiply-add compete for the same units, and additions have their own.
#pragma once

enum {
    TABLE_ZERO = 128, // the zero point of every format's operands, so that they share these tiles
    TABLE_HEIGHT = MAX(CODE_TILE / PANEL_VECTORS, 1), // the tallest
};

typedef float ScaleTable[SCALE_STEPS][PANEL]; // of one integer sum

// Filling a table for each sum takes the time of some rows.
INLINE bool takes_table(int rows, bool halves) { return TABLE_ROWS > 0 && rows >= TABLE_ROWS * (1 + halves); }

// Recasts a row that quantize_row wrote.
static void bias_row(Biased *restrict to, size_t stride, const Activations *restrict from, size_t from_stride, int n) {
    for (; n > 0; n -= BLOCK, to += stride, from += from_stride) {
        uint32_t bits[BLOCK / GROUP];
        memcpy(to->codes, from->codes, sizeof to->codes), memcpy(bits, from->scales, sizeof bits);
        PRAGMA(GCC unroll 1) // or gcc makes no vectors of it
        for (int g = 0; g < BLOCK / GROUP; g++) {
            const uint32_t power = bits[g] & 0x7f800000, step = bits[g] / SCALE_STEP % SCALE_STEPS;
            // A NaN stays one, whatever is added.
            bits[g] = (power == 0x7f800000 ? power : power + (23 << 23)) + (1 << 22) + step * PANEL * sizeof(float);
            const int32_t first = from->half_sums[2 * g], second = from->half_sums[2 * g + 1];
            to->starts[g] = bits[g] - TABLE_ZERO * (first + second);
            to->half_starts[2 * g] = bits[g] - TABLE_ZERO * first;
            to->half_starts[2 * g + 1] = bits[g] - TABLE_ZERO * second;
            to->sums[2 * g] = from->sums[g], to->sums[2 * g + 1] = (float)second * from->scales[g];
        }
        memcpy(to->biases, bits, sizeof bits);
    }
}

INLINE void table_tile(const Codes c, const int rows, const CodeBlock *b, const ScaleTable *table, const Biased *x,
                       float *sums) {
    const int quads = sum_inputs(c) / 4;
    const uint8_t *codes = b->codes;
    const float *offsets = b->scales->offsets[0];
    vf running[MOST_ACCUMULATORS];
    UNROLLED (i, rows * PANEL_VECTORS) running[i] = load(sums + i * LANES);
    for (size_t g = 0; g < (size_t)b->groups; g++, offsets += (1 + has_nibbles(c)) * PANEL) {
        UNROLLED (r, rows) prefetch_line((uintptr_t)x + (rows + r) * sizeof *x + g * CACHE_LINE);
        UNROLLED (half, 1 + c.halves) {
            vi dots[MOST_ACCUMULATORS];
            UNROLLED (i, rows * PANEL_VECTORS) {
                const Biased *row = &x[i / PANEL_VECTORS];
                dots[i] = splat_int((int32_t)(c.halves ? row->half_starts[2 * g + half] : row->starts[g]));
            }
            UNROLLED (quad, quads)
                UNROLLED (i, rows * PANEL_VECTORS)
                    dots[i] = dot(dots[i], (vu)load(codes + quad * STRIP + i % PANEL_VECTORS * sizeof(vu)),
                                  x[i / PANEL_VECTORS].codes + g * GROUP, half * quads + quad);
            UNROLLED (r, rows) {
                uint16_t place;
                memcpy(&place, &x[r].biases[g], sizeof place);
                const float *x_sums = x[r].sums + 2 * g;
                const vf x_sum = splat(has_nibbles(c) && !half ? x_sums[0] - x_sums[1] : x_sums[half]);
                UNROLLED (v, PANEL_VECTORS) {
                    const int i = r * PANEL_VECTORS + v;
                    if (half ? has_nibbles(c) : c.offsets)
                        running[i] = madd(load(offsets + half * PANEL + v * LANES), x_sum, running[i]);
                    running[i] = madd((vf)dots[i] - x[r].biases[g],
                                      load((const uint8_t *)table + place + v * sizeof(vf)), running[i]);
                }
            }
            codes += quads * STRIP, table++;
        }
    }
    UNROLLED (i, rows * PANEL_VECTORS) store(sums + i * LANES, running[i]);
}

INLINE void table_tiles_of(const Codes c, int rows, const CodeBlock *b, const ScaleTable *table) {
    // The next block is fetched over and over, since a busy core drops some prefetches.
    const size_t share = CEIL_DIV(BLOCK_BYTES / CACHE_LINE * TABLE_HEIGHT, rows) * CACHE_LINE;
    const Biased *x = b->biased;
    float *sums = b->sums;
    size_t fetched = 0;
    for (int next; rows > 0; rows -= next, x += next, sums += next * PANEL) {
        for (const size_t end = fetched + share; fetched < end; fetched += CACHE_LINE)
            for (int s = 0; s < b->streams; s++) prefetch_line(b->ahead + s * b->stream_bytes + fetched % BLOCK_BYTES);
        next = next_height(rows, TABLE_HEIGHT);
        FOR_HEIGHT(next, TABLE_HEIGHT, if (2 * height >= TABLE_HEIGHT) table_tile(c, height, b, table, x, sums));
    }
}

// The codes are unpacked, to TABLE_ZERO.
NOINLINE void table_tiles(Codes c, int rows, const CodeBlock *b) {
    alignas(64) ScaleTable table[2 * BLOCK / GROUP];
    for (int i = 0; i < b->groups * (1 + c.halves); i++)
        UNROLLED (v, PANEL_VECTORS) {
            const vf scales = load(b->scales->scales[i] + v * LANES);
            UNROLLED (step, SCALE_STEPS) store(table[i][step] + v * LANES, scales * (1 + (float)step / SCALE_STEPS));
        }
    if (has_nibbles(c))
        table_tiles_of((Codes){.bits = 2, .halves = true, .offsets = true}, rows, b, table);
    else if (c.halves && c.offsets)
        table_tiles_of((Codes){.halves = true, .offsets = true}, rows, b, table);
    else if (c.halves)
        table_tiles_of((Codes){.halves = true}, rows, b, table);
    else if (c.offsets)
        table_tiles_of((Codes){.offsets = true}, rows, b, table);
    else
        table_tiles_of((Codes){0}, rows, b, table);
}
