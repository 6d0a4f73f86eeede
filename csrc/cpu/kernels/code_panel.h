// Takes a quantized panel block by block, through the tiles that are compiled for its format.
#pragma once

typedef void BlockKernel(int rows, const CodeBlock *b);

// What multiplies by one kind of codes. Many rows have them unpacked first, where that changes anything.
typedef struct {
    BlockKernel *packed, *unpacked;
    void (*unpack)(uint8_t *to, const CodeBlock *b);
} Tiles;

// Tiles that borrow the unpacked kernel of others, and tiles with their own.
#define BORROWER(name, kernel, ...)                                                                                    \
    NOINLINE void name##_packed(int rows, const CodeBlock *b) { code_tiles((Codes){__VA_ARGS__}, rows, *b); }          \
    NOINLINE void name##_unpack(uint8_t *to, const CodeBlock *b) {                                                     \
        unpack_codes((Codes){__VA_ARGS__}, to, b->codes, b->stream_bytes, b->groups);                                  \
    }                                                                                                                  \
    static const Tiles name = {name##_packed, kernel, name##_unpack};
#define UNPACKED(name, ...)                                                                                            \
    NOINLINE void name##_unpacked(int rows, const CodeBlock *b) {                                                      \
        code_tiles(unpacked((Codes){__VA_ARGS__}), rows, *b);                                                          \
    }
#define TILES(name, ...) UNPACKED(name, __VA_ARGS__) BORROWER(name, name##_unpacked, __VA_ARGS__)
// clang-format off
TILES(plain_4, .bits = 4)
TILES(plain_5, .bits = 5)
TILES(plain_6, .bits = 6, .halves = true)
TILES(offset_4, .bits = 4, .offsets = true)
TILES(offset_5, .bits = 5, .offsets = true)
TILES(offset_6, .bits = 6, .halves = true, .offsets = true)
TILES(q2k, .bits = 2, .halves = true, .offsets = true, .folded = FOLDED_TILE)
TILES(q4k, .bits = 4, .offsets = true, .folded = FOLDED_TILE)
TILES(q6k, .bits = 6, .halves = true, .folded = FOLDED_TILE)
UNPACKED(plain_8, .bits = 8)
UNPACKED(offset_8, .bits = 8, .offsets = true)
BORROWER(plain_8, (int)BYTE_CODES == UNSIGNED ? NULL : plain_8_unpacked, .bits = 8)
BORROWER(offset_8, (int)BYTE_CODES == UNSIGNED ? NULL : offset_8_unpacked, .bits = 8, .offsets = true)
BORROWER(offset_2, offset_4_unpacked, .bits = 2, .offsets = true)
BORROWER(offset_3, offset_4_unpacked, .bits = 3, .offsets = true)
BORROWER(q3k, FOLDED_TILE ? q6k_unpacked : plain_6_unpacked, .bits = 3, .halves = true, .folded = FOLDED_TILE)
BORROWER(e2m1, plain_5_unpacked, .bits = 4, .table = TABLE_E2M1)
BORROWER(nvfp4, plain_6_unpacked, .bits = 4, .table = TABLE_E2M1, .halves = true)
BORROWER(iq4, plain_8_unpacked, .bits = 4, .table = TABLE_IQ4)
// clang-format on
#undef TILES
#undef UNPACKED
#undef BORROWER

INLINE const Tiles *tiles_of(const Format *f) {
    static const Tiles *const by_bits[][2] = {
        [2] = {NULL, &offset_2},     [3] = {&q3k, &offset_3},     [4] = {&plain_4, &offset_4},
        [5] = {&plain_5, &offset_5}, [6] = {&plain_6, &offset_6}, [8] = {&plain_8, &offset_8},
    };
    if (f->table) return f->table == TABLE_IQ4 ? &iq4 : f->group < GROUP ? &nvfp4 : &e2m1;
    if (f->nibbles) return &q2k;
    if (folds(f) && f->bits > 3) return f->bits == 4 ? &q4k : &q6k;
    return by_bits[f->bits][f->offsets];
}

static void code_panel(const Matrix *m, int panel, const Inputs *x, int rows, float *sums) {
    enum { BLOCK_BYTES = BLOCK / GROUP * STRIP };
    const Format *f = &m->format;
    const Tiles *tiles = tiles_of(f);
    const size_t header_bytes = block_header_bytes(f, BLOCK);
    // More streams each go less far ahead, since a core has only so many reads in flight.
    const size_t ahead = rows <= 2 ? 4 * PREFETCH_AHEAD / MAX(f->bits, 4) / CACHE_LINE * CACHE_LINE : BLOCK_BYTES;
    const bool folded = folds(f), unpacks = rows >= UNPACK_ROWS && tiles->unpacked;
    const uint8_t *codes = panel_data(m, panel);
    alignas(64) uint8_t operands[2 * BLOCK * PANEL];
    Scales scales;
    CodeBlock b = {.stream_bytes = m->stream_bytes,
                   .streams = f->bits,
                   .header = panel_headers(m, panel),
                   .scales = &scales,
                   .x = x->quantized,
                   .words = x->words,
                   .sums = sums};
    UNROLLED (v, PANEL_VECTORS) store(scales.units + v * LANES, splat(1));
    for (int left = m->columns; left > 0; left -= BLOCK, codes += BLOCK_BYTES) {
        b.codes = codes, b.groups = MIN(BLOCK, left) / GROUP, b.ahead = (uintptr_t)codes + ahead;
        for (size_t i = 0; i < header_bytes; i += CACHE_LINE) prefetch_line((uintptr_t)b.header + 2 * header_bytes + i);
        if (folded)
            fold_scales(f, b.header, &scales);
        else
            read_scales(f, b.header, b.groups * GROUP, &scales);
        if (unpacks) tiles->unpack(operands, &b), b.codes = operands;
        (unpacks ? tiles->unpacked : tiles->packed)(rows, &b);
        b.header += header_bytes, b.x += rows, b.words += rows;
    }
    for (int r = 0; folded && r < rows; r++, sums += PANEL)
        UNROLLED (v, PANEL_VECTORS) store(sums + v * LANES, load(sums + v * LANES) * load(scales.units + v * LANES));
}
