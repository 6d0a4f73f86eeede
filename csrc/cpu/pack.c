// Turns row-major slabs into the panels of matrix.h.
#include "matrix.h"

#include <string.h>

static inline __attribute__((always_inline)) void transpose_sized(uint8_t *to, const uint8_t *from, int rows,
                                                                  size_t stride, size_t count, const size_t size) {
    for (size_t i = 0; i < count; i++)
        for (int r = 0; r < rows; r++) memcpy(to + (i * PANEL + r) * size, from + (r * stride + i) * size, size);
}

// Writes elements [first, first + count) of each row as [count][PANEL], and returns where they end.
static uint8_t *transpose(uint8_t *to, const uint8_t *from, int rows, size_t stride, size_t first, size_t count,
                          size_t size) {
    from += first * size;
    switch (size) {
    case 1: transpose_sized(to, from, rows, stride, count, 1); break;
    case 2: transpose_sized(to, from, rows, stride, count, 2); break;
    default: transpose_sized(to, from, rows, stride, count, 4); break;
    }
    return to + count * PANEL * size;
}

// Packs one row's GROUP codes into its lane of `bits` strips.
static inline __attribute__((always_inline)) void pack_group(uint8_t *lane, const uint8_t *codes, const int bits) {
    uint32_t quads[QUADS], strips[8] = {0};
    memcpy(quads, codes, sizeof quads);
    for (int q = 0; q < QUADS; q++) {
        const int high = q * (bits - 4);
        if (bits == 8) {
            strips[q] = quads[q];
            continue;
        }
        strips[q / 2] |= (quads[q] & 0x0f0f0f0f) << q % 2 * 4;
        strips[4 + high / 8] |= (quads[q] >> 4 & 0x0f0f0f0f) << high % 8;
    }
    for (int s = 0; s < bits; s++) memcpy(lane + s * STRIP, strips + s, 4);
}

static inline __attribute__((always_inline)) void pack_codes(uint8_t *to, const uint8_t *codes, int rows, size_t stride,
                                                             int inputs, const int bits) {
    for (int r = 0; r < rows; r++)
        for (int g = 0; g < inputs / GROUP; g++)
            pack_group(to + g * bits * STRIP + 4 * r, codes + r * stride + g * GROUP, bits);
}

// Rows are often a power of two apart, and so compete for one set of the cache. Going through
// a small tile lets each be read a whole line at a time.
static void pack_floats(uint8_t *to, const uint8_t *from, int rows, size_t columns, size_t size) {
    enum { RUN = 64 };
    uint8_t tile[PANEL * RUN * sizeof(float)];
    for (size_t first = 0; first < columns; first += RUN) {
        size_t count = columns - first < RUN ? columns - first : RUN;
        for (int r = 0; r < rows; r++) memcpy(tile + r * RUN * size, from + (r * columns + first) * size, count * size);
        to = transpose(to, tile, rows, RUN, 0, count, size);
    }
}

void exoc_pack(Matrix matrix, int32_t panel, int32_t rows, const uint8_t *codes, const uint8_t *scales,
               const uint8_t *offsets, const uint8_t *block_scales, const uint8_t *block_offsets) {
    const Format *f = &matrix.format;
    const size_t columns = matrix.columns, size = type_size(f->type);
    uint8_t *to = matrix.panels + panel * matrix.panel_bytes;
    if (!f->bits) {
        pack_floats(to, codes, rows, columns, size);
        return;
    }
    for (size_t first = 0; first < columns; first += BLOCK) {
        const int inputs = columns - first < BLOCK ? columns - first : BLOCK;
        const uint8_t *upper[] = {block_scales, block_offsets}, *lower[] = {scales, offsets};
        for (int i = 0; f->two_level && i <= f->offsets; i++)
            to = transpose(to, upper[i], rows, columns / BLOCK, first / BLOCK, 1, size);
        for (int i = 0; i <= f->offsets; i++)
            to = transpose(to, lower[i], rows, columns / f->group, first / f->group, inputs / f->group, scale_size(f));
        switch (f->bits) {
        case 4: pack_codes(to, codes + first, rows, columns, inputs, 4); break;
        case 5: pack_codes(to, codes + first, rows, columns, inputs, 5); break;
        case 6: pack_codes(to, codes + first, rows, columns, inputs, 6); break;
        default: pack_codes(to, codes + first, rows, columns, inputs, 8); break;
        }
        to += inputs / GROUP * f->bits * STRIP;
    }
}
