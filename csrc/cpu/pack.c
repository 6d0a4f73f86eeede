// Turns row-major slabs into the panels of matrix.h.
#include "matrix.h"

#include <string.h>

#define INLINE static inline __attribute__((always_inline))

Matrix exoc_lay_out(Format format, int32_t rows, int32_t columns) {
    enum { WAY = 4096, SKEW = 512 + 64 }; // streams a multiple of a cache way apart would evict each other
    Matrix m = {.format = format, .rows = rows, .columns = columns};
    if (format.bits) {
        m.panel_bytes = (size_t)columns / GROUP * STRIP;
        m.header_bytes = row_scale_bytes(&format) + columns / BLOCK * block_header_bytes(&format, BLOCK) +
                         (columns % BLOCK ? block_header_bytes(&format, columns % BLOCK) : 0);
    } else {
        m.panel_bytes = (size_t)(columns + FLOAT_STREAMS - 1) / FLOAT_STREAMS * PANEL * type_size(format.type);
    }
    const size_t panels = (rows + PANEL - 1) / PANEL;
    m.stream_bytes = panels * m.panel_bytes;
    if (m.stream_bytes > WAY && m.stream_bytes % 1024 == 0) m.stream_bytes += SKEW;
    m.bytes = (format.bits ? format.bits : FLOAT_STREAMS) * m.stream_bytes + panels * m.header_bytes;
    return m;
}

INLINE void transpose_sized(uint8_t *to, const uint8_t *from, int rows, size_t stride, size_t count, size_t step,
                            const size_t size) {
    for (size_t i = 0; i < count; i += step, to += PANEL * size)
        for (int r = 0; r < rows; r++) memcpy(to + r * size, from + (r * stride + i) * size, size);
}

// Writes every step-th of the first `count` elements of each row, as [element][PANEL].
static void transpose(uint8_t *to, const uint8_t *from, int rows, size_t stride, size_t count, size_t step,
                      size_t size) {
    switch (size) {
    case 1: transpose_sized(to, from, rows, stride, count, step, 1); break;
    case 2: transpose_sized(to, from, rows, stride, count, step, 2); break;
    default: transpose_sized(to, from, rows, stride, count, step, 4); break;
    }
}

// Rows are often a power of two apart, and so compete for one set of the cache. Going through
// a small tile lets each be read a whole line at a time.
static void pack_floats(const Matrix *m, uint8_t *to, const uint8_t *from, int rows) {
    enum { RUN = 64 };
    const size_t columns = m->columns, size = type_size(m->format.type);
    uint8_t tile[PANEL * RUN * sizeof(float)];
    for (size_t first = 0; first < columns; first += RUN, to += RUN / FLOAT_STREAMS * PANEL * size) {
        const size_t count = columns - first < RUN ? columns - first : RUN;
        for (int r = 0; r < rows; r++) memcpy(tile + r * RUN * size, from + (r * columns + first) * size, count * size);
        for (size_t s = 0; s < FLOAT_STREAMS && s < count; s++)
            transpose(to + s * m->stream_bytes, tile + s * size, rows, RUN, count - s, FLOAT_STREAMS, size);
    }
}

// Packs one row's GROUP codes into its lane of each strip.
INLINE void pack_group(uint8_t *lane, size_t stream_bytes, const uint8_t *codes, const int bits) {
    uint32_t quads[QUADS], strips[8] = {0};
    memcpy(quads, codes, sizeof quads);
    for (int q = 0; q < QUADS; q++) {
        const int high = q * (bits - 4);
        if (bits == 8) {
            strips[q] = quads[q];
        } else if (bits == 2) {
            strips[q / 4] |= quads[q] << q % 4 * 2;
        } else if (bits == 3 && q < 6) {
            strips[q / 2] |= quads[q] << q % 2 * 3;
        } else if (bits == 3) {
            strips[q - 6] |= (quads[q] & 0x03030303) << 6;
            strips[2] |= (quads[q] & 0x04040404) << (q - 2);
        } else {
            strips[q / 2] |= (quads[q] & 0x0f0f0f0f) << q % 2 * 4;
            strips[4 + high / 8] |= (quads[q] >> 4 & 0x0f0f0f0f) << high % 8;
        }
    }
    for (int s = 0; s < bits; s++) memcpy(lane + s * stream_bytes, strips + s, 4);
}

INLINE void pack_codes(const Matrix *m, uint8_t *to, const uint8_t *codes, int rows, int inputs, const int bits) {
    const size_t stream_bytes = m->stream_bytes, columns = m->columns;
    for (int r = 0; r < rows; r++)
        for (int g = 0; g < inputs / GROUP; g++)
            pack_group(to + g * STRIP + 4 * r, stream_bytes, codes + r * columns + g * GROUP, bits);
}

static void pack_f8(const Matrix *m, uint8_t *to, const uint8_t *codes, int rows, int inputs) {
    const size_t stream_bytes = m->stream_bytes, columns = m->columns;
    for (int r = 0; r < rows; r++)
        for (int g = 0; g < inputs / GROUP; g++)
            for (int q = 0; q < QUADS; q++) {
                uint8_t *lane = to + q * stream_bytes + g * STRIP + 2 * r;
                const uint8_t *quad = codes + r * columns + g * GROUP + 4 * q;
                memcpy(lane, quad, 2), memcpy(lane + 2 * PANEL, quad + 2, 2);
            }
}

// Lets the kernels, which cannot divide by a block scale of zero, put another in its place.
static void clear_under_zeros(const Format *f, const uint8_t *upper, uint8_t *lower) {
    const int run = 1 + has_pairs(f);
    for (int r = 0; f->type == TYPE_F16 && r < PANEL; r++) {
        if (upper[2 * r] || upper[2 * r + 1] & 0x7f) continue;
        for (int i = 0; i < BLOCK / f->group; i++)
            lower[(i / run * PANEL + r) * run + i % run] &= f->nibbles ? 0xf0 : 0;
    }
}

void exoc_pack(Matrix matrix, int32_t panel, int32_t rows, const uint8_t *codes, const uint8_t *scales,
               const uint8_t *offsets, const uint8_t *block_scales, const uint8_t *block_offsets,
               const uint8_t *row_scales) {
    const Format *f = &matrix.format;
    uint8_t *to = panel_data(&matrix, panel);
    if (!f->bits) {
        pack_floats(&matrix, to, codes, rows);
        return;
    }
    const int group = has_pairs(f) ? GROUP : f->group;
    const size_t columns = matrix.columns, upper_size = type_size(f->type);
    const size_t sizes[] = {has_pairs(f) ? 2 : scale_size(f), offset_size(f)};
    const uint8_t *upper[] = {block_scales, block_offsets}, *lower[] = {scales, offsets};
    uint8_t *header = panel_headers(&matrix, panel);
    if (f->row_scales) memcpy(panel_row_scales(&matrix, panel), row_scales, rows * sizeof(float));
    for (size_t first = 0; first < columns; first += BLOCK, to += BLOCK / GROUP * STRIP) {
        const int inputs = columns - first < BLOCK ? columns - first : BLOCK, groups = inputs / group;
        const uint8_t *start = header;
        for (int i = 0; f->two_level && i <= f->offsets; i++, header += PANEL * upper_size)
            transpose(header, upper[i] + first / BLOCK * upper_size, rows, columns / BLOCK, 1, 1, upper_size);
        for (int i = 0; i < 2 && sizes[i]; header += groups * PANEL * sizes[i++]) {
            transpose(header, lower[i] + first / group * sizes[i], rows, columns / group, groups, 1, sizes[i]);
            if (f->two_level && !i) clear_under_zeros(f, start, header);
        }
        switch (f->table == TABLE_E4M3 ? 0 : f->bits) {
        case 0: pack_f8(&matrix, to, codes + first, rows, inputs); break;
        case 2: pack_codes(&matrix, to, codes + first, rows, inputs, 2); break;
        case 3: pack_codes(&matrix, to, codes + first, rows, inputs, 3); break;
        case 4: pack_codes(&matrix, to, codes + first, rows, inputs, 4); break;
        case 5: pack_codes(&matrix, to, codes + first, rows, inputs, 5); break;
        case 6: pack_codes(&matrix, to, codes + first, rows, inputs, 6); break;
        default: pack_codes(&matrix, to, codes + first, rows, inputs, 8); break;
        }
    }
}
