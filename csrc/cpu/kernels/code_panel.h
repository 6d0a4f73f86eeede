// Takes a quantized panel block by block, through the tiles that are compiled for its format.
#pragma once

typedef void BlockKernel(int rows, const CodeBlock *b);

// What multiplies by one kind of codes. Many rows have them unpacked first, where that changes anything.
typedef struct {
    BlockKernel *packed, *unpacked;
    void (*unpack)(uint8_t *to, const CodeBlock *b, bool tabled);
} Tiles;

// Tiles that borrow the unpacked kernel of others, and tiles with their own.
#define BORROWER(name, kernel, ...)                                                                                    \
    NOINLINE void name##_packed(int rows, const CodeBlock *b) { code_tiles((Codes){__VA_ARGS__}, rows, *b); }          \
    NOINLINE void name##_unpack(uint8_t *to, const CodeBlock *b, bool tabled) {                                        \
        const Codes c = {__VA_ARGS__};                                                                                 \
        unpack_codes(c, to, b->codes, b->stream_bytes, b->groups,                                                      \
                     TABLE_ROWS > 0 && tabled ? TABLE_ZERO : zero_point(unpacked(c)));                                 \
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

// A core has only so many reads in flight, and drops the prefetches beyond them. So more streams each go less far
// ahead, and so does a tile of few rows, which is closer to that limit.
INLINE size_t bytes_ahead(int streams, int rows) {
    const int bytes = (rows <= 2 ? 4 : 6) * PREFETCH_AHEAD / MAX(streams, 4) / CACHE_LINE * CACHE_LINE;
    return rows <= 2 ? bytes : MAX(bytes, BLOCK_BYTES);
}

static void code_panel(const Matrix *m, int panel, const Inputs *x, int rows, float *sums) {
    const Format *f = &m->format;
    const Tiles *tiles = tiles_of(f);
    const size_t header_bytes = block_header_bytes(f, BLOCK);
    const bool folded = folds(f), tabled = takes_table(rows, codes_of(f).halves);
    const bool unpacks = tabled || (rows >= UNPACK_ROWS && tiles->unpacked);
    const size_t ahead = unpacks ? BLOCK_BYTES : bytes_ahead(f->bits, rows);
    const size_t header_ahead = (CEIL_DIV(ahead, BLOCK_BYTES) + 1) * header_bytes;
    const uint8_t *codes = panel_data(m, panel);
    alignas(64) uint8_t operands[2 * BLOCK * PANEL];
    Scales scales;
    CodeBlock b = {.stream_bytes = m->stream_bytes,
                   .streams = f->bits,
                   .header = panel_headers(m, panel),
                   .scales = &scales,
                   .x = x->quantized,
                   .words = x->recast,
                   .biased = x->recast,
                   .sums = sums};
    UNROLLED (v, PANEL_VECTORS) store(scales.units + v * LANES, splat(1));
    for (int left = m->columns; left > 0; left -= BLOCK, codes += BLOCK_BYTES) {
        b.codes = codes, b.groups = MIN(BLOCK, left) / GROUP, b.ahead = (uintptr_t)codes + ahead;
        for (size_t i = 0; i < header_bytes; i += CACHE_LINE) prefetch_line((uintptr_t)b.header + header_ahead + i);
        if (folded)
            fold_scales(f, b.header, &scales);
        else
            read_scales(f, b.header, b.groups * GROUP, &scales);
        if (unpacks) tiles->unpack(operands, &b, tabled), b.codes = operands;
        if (tabled)
            table_tiles(codes_of(f), rows, &b);
        else
            (unpacks ? tiles->unpacked : tiles->packed)(rows, &b);
        b.header += header_bytes, b.x += rows, b.words += rows, b.biased += rows;
    }
    for (int r = 0; folded && r < rows; r++, sums += PANEL)
        UNROLLED (v, PANEL_VECTORS) store(sums + v * LANES, load(sums + v * LANES) * load(scales.units + v * LANES));
}
