// Turns row-major slabs into the panels of kernels/weights.h.
#include "host.h"

#include <string.h>

#define INLINE static inline __attribute__((always_inline))

// Writes the words of one piece, which lie two rows of the panel apart.
INLINE void put_piece(uint32_t *to, const uint32_t *words, const int count) {
    for (int i = 0; i < count; i++) to[2 * i * PANEL] = words[i];
}

// Numbers of `size` bytes that go as they are.
INLINE void pack_numbers(uint32_t *to, const uint8_t *from, uint32_t columns, const int size) {
    const int count = PIECE * size / 4;
    for (uint32_t piece = 0; piece * PIECE < columns; piece++, from += PIECE * size) {
        uint32_t words[PIECE] = {0};
        if (columns - piece * PIECE >= PIECE)
            memcpy(words, from, PIECE * size);
        else
            memcpy(words, from, columns % PIECE * size);
        put_piece(to + (piece / 2 * 2 * count + piece % 2) * PANEL, words, count);
    }
}

INLINE void pack_codes(uint32_t *to, const uint8_t *from, uint32_t columns, const int bits) {
    const int low = bits < 4 ? 2 : 4;
    const uint32_t mask = 0x01010101u * ((1u << low) - 1);
    for (uint32_t piece = 0; piece * PIECE < columns; piece++, from += PIECE) {
        uint32_t quads[4], words[3] = {0}, *group = to + piece / 2 * bits * PANEL;
        memcpy(quads, from, sizeof quads);
        for (int q = 0; q < 4; q++) {
            words[q * low / 8] |= (quads[q] & mask) << q * low % 8;
            words[low / 2] |= (quads[q] >> low & mask) << q * (bits - low);
        }
        put_piece(group + piece % 2 * PANEL, words, bits / 2);
        if (bits % 2) group[low * PANEL] |= words[low / 2] << piece % 2 * 4;
    }
}

INLINE void interleave_sized(uint8_t *to, const uint8_t *from, uint32_t rows, size_t count, const size_t size) {
    for (uint32_t row = 0; row < rows; row++)
        for (size_t i = 0; i < count; i++, from += size) memcpy(to + (i * PANEL + row) * size, from, size);
}

static void interleave(uint32_t *to, const uint8_t *from, uint32_t rows, size_t count, size_t size) {
    if (!from) return;
    switch (size) {
    case 1: interleave_sized((uint8_t *)to, from, rows, count, 1); break;
    case 2: interleave_sized((uint8_t *)to, from, rows, count, 2); break;
    default: interleave_sized((uint8_t *)to, from, rows, count, 4); break;
    }
}

void exoc_gpu_pack(uint32_t *panel, Matrix m, SlabShape s, const uint8_t *codes, const uint8_t *scales,
                   const uint8_t *offsets, const uint8_t *block_scales, const uint8_t *block_offsets,
                   const uint8_t *row_scales) {
    const size_t row_bytes = (size_t)s.columns * (s.bits ? 1 : s.float_size);
    for (uint32_t row = 0; row < s.rows; row++, codes += row_bytes) {
        switch (s.bits ? s.bits : 8 * s.float_size) {
        case 2: pack_codes(panel + row, codes, s.columns, 2); break;
        case 3: pack_codes(panel + row, codes, s.columns, 3); break;
        case 4: pack_codes(panel + row, codes, s.columns, 4); break;
        case 5: pack_codes(panel + row, codes, s.columns, 5); break;
        case 6: pack_codes(panel + row, codes, s.columns, 6); break;
        case 8: pack_numbers(panel + row, codes, s.columns, 1); break;
        case 16: pack_numbers(panel + row, codes, s.columns, 2); break;
        default: pack_numbers(panel + row, codes, s.columns, 4); break;
        }
    }
    if (!s.bits) return;
    interleave(panel + m.scales, scales, s.rows, s.columns / s.group, s.scale_size);
    interleave(panel + m.offsets, offsets, s.rows, s.columns / s.group, s.offset_size);
    interleave(panel + m.block_scales, block_scales, s.rows, s.columns / SCALE_BLOCK, s.float_size);
    interleave(panel + m.block_offsets, block_offsets, s.rows, s.columns / SCALE_BLOCK, s.float_size);
    interleave(panel + m.row_scales, row_scales, s.rows, 1, sizeof(float));
}
