// The layout of packed weights, which is the same for every instruction set.
//
// A matrix is cut into panels of PANEL outputs, so that each vector lane owns one output and no
// product needs a horizontal sum. Its bytes are dealt into several streams, each [panel][...], which a
// product reads side by side: a core draws half as much again from memory on four streams as on one.
//
// Floats lie in FLOAT_STREAMS streams. Stream s has the inputs that are s modulo that, as [input][PANEL].
//
// Codes go by quads, the 4 inputs that one dot instruction takes. A group of GROUP inputs makes `bits`
// strips of [PANEL][4] bytes, and stream s is strip s of every group. With 8 bits, strip q is quad q.
// With 4 to 6, strip s < 4 has the low nibbles of quads 2s and 2s+1, and the strips after those have
// the bits that remain, quad after quad from the bottom of each byte. With 2, strip s has quads 4s to 4s+3.
// With 3, it has quads 2s and 2s+1 in its six low bits. Above those, strips 0 and 1 have the two low bits
// of quads 6 and 7, and strip 2 has their third bits. E4M3 codes lie in pairs instead: strip q is quad q as
// [2][PANEL][2].
//
// Their scales are one more stream, with a header for each block of up to BLOCK inputs:
//
//     block scales [PANEL], block offsets [PANEL]       only with two-level scales
//     scales [group][PANEL], offsets [group][PANEL]     the offsets unless they are nibbles
//
// Scales of one byte in groups of 16 lie in pairs, as [group / 2][PANEL][2]. Under a block scale of zero they are all
// zero. Row scales come before a panel's first header, as floats [PANEL].
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { PANEL = 32, GROUP = 32, BLOCK = 256, QUADS = GROUP / 4, STRIP = 4 * PANEL, FLOAT_STREAMS = 4 };
enum { TYPE_F32, TYPE_F16, TYPE_BF16, TYPE_Q8, TYPE_E8M0, TYPE_F8 };
enum { NO_TABLE, TABLE_E2M1, TABLE_IQ4, TABLE_E4M3 };

// See op.Format. Row scales always multiply.
typedef struct {
    int32_t bits, type, group, table;
    bool offsets, two_level, nibbles, zero_points, row_scales;
} Format;

typedef struct {
    Format format;
    int32_t rows, columns;
    size_t stream_bytes; // from one stream to the next
    size_t panel_bytes;  // of one panel, in each stream
    size_t header_bytes; // of one panel's headers and row scales
    size_t bytes;        // of it all
    uint8_t *data;       // the streams, then the headers
} Matrix;

static inline size_t type_size(int type) { return type == TYPE_F32 ? 4 : type >= TYPE_Q8 ? 1 : 2; }

static inline size_t scale_size(const Format *f) { return f->two_level ? 1 : type_size(f->type); }

static inline bool has_pairs(const Format *f) { return scale_size(f) == 1 && f->group < GROUP; }

// Whether a product takes its inputs as they are, and not as int8.
static inline bool takes_floats(const Format *f) { return !f->bits || f->table == TABLE_E4M3; }

static inline size_t row_scale_bytes(const Format *f) { return f->row_scales ? PANEL * sizeof(float) : 0; }

static inline size_t offset_size(const Format *f) {
    return !f->offsets || f->nibbles ? 0 : f->zero_points ? 1 : scale_size(f);
}

// The width of the integers that the kernels multiply by: the codes, or what a table makes of them.
static inline int operand_bits(int bits, int table) { return table == TABLE_E2M1 ? 5 : table == TABLE_IQ4 ? 8 : bits; }

// The size of the header of a block of `inputs`.
static inline size_t block_header_bytes(const Format *f, int inputs) {
    const size_t lower = (size_t)(inputs >> __builtin_ctz((unsigned)f->group)) * (scale_size(f) + offset_size(f));
    return PANEL * (lower + (f->two_level ? (f->offsets ? 2 : 1) * type_size(f->type) : 0));
}

static inline int panels_of(const Matrix *m) { return (m->rows + PANEL - 1) / PANEL; }

// Where a panel starts in the first stream, and where its row scales and its headers do.
static inline uint8_t *panel_data(const Matrix *m, int panel) { return m->data + panel * m->panel_bytes; }
static inline uint8_t *panel_row_scales(const Matrix *m, int panel) {
    return m->data + m->format.bits * m->stream_bytes + panel * m->header_bytes;
}
static inline uint8_t *panel_headers(const Matrix *m, int panel) {
    return panel_row_scales(m, panel) + row_scale_bytes(&m->format);
}

// Returns the layout of a matrix, without its data.
Matrix exoc_lay_out(Format format, int32_t rows, int32_t columns);

// Writes one panel, whose memory holds zeros, from the arrays of an op.Slab of up to PANEL rows.
void exoc_pack(Matrix matrix, int32_t panel, int32_t rows, const uint8_t *codes, const uint8_t *scales,
               const uint8_t *offsets, const uint8_t *block_scales, const uint8_t *block_offsets,
               const uint8_t *row_scales);
