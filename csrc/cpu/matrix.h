// The layout of packed weights, which is the same for every instruction set.
//
// A matrix is cut into panels of PANEL outputs, so that each vector lane owns one output and no
// product needs a horizontal sum. A panel is one run of memory, read front to back.
//
// A float panel is [input][PANEL]. A quantized panel is a row of blocks of up to BLOCK inputs:
//
//     block scales [PANEL], block offsets [PANEL]       only with two-level scales
//     scales [group][PANEL], offsets [group][PANEL]
//     codes [inputs / GROUP][bits][PANEL][4]
//
// Codes go by quads, the 4 inputs that one dot instruction takes. With 8 bits, strip q is quad q.
// Otherwise strip s < 4 has the low nibbles of quads 2s and 2s+1, and the strips after those have
// the bits that remain, quad after quad from the bottom of each byte.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { PANEL = 32, GROUP = 32, BLOCK = 256, QUADS = GROUP / 4, STRIP = 4 * PANEL };
enum { TYPE_F32, TYPE_F16, TYPE_BF16 };

// See op.Format.
typedef struct {
    int32_t bits, type, group;
    bool offsets, two_level;
} Format;

typedef struct {
    Format format;
    int32_t rows, columns;
    size_t panel_bytes;
    uint8_t *panels;
} Matrix;

static inline size_t type_size(int type) { return type == TYPE_F32 ? 4 : 2; }

static inline size_t scale_size(const Format *f) { return f->two_level ? 1 : type_size(f->type); }

// The bytes that precede the codes in a block of `inputs`.
static inline size_t header_bytes(const Format *f, int inputs) {
    size_t each = (size_t)(inputs >> __builtin_ctz((unsigned)f->group)) * scale_size(f);
    return PANEL * (f->offsets ? 2 : 1) * (each + (f->two_level ? type_size(f->type) : 0));
}

static inline size_t block_bytes(const Format *f, int inputs) {
    return header_bytes(f, inputs) + (size_t)(inputs / GROUP * f->bits) * STRIP;
}

// Writes one panel, whose memory holds zeros, from the arrays of an op.Slab of up to PANEL rows.
void exoc_pack(Matrix matrix, int32_t panel, int32_t rows, const uint8_t *codes, const uint8_t *scales,
               const uint8_t *offsets, const uint8_t *block_scales, const uint8_t *block_offsets);
