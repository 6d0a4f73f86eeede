// What the tiles of all products share: their shapes, and prefetching.
#pragma once

// The address is not a pointer, since it may pass the end of an allocation.
INLINE void prefetch_line(uintptr_t at) { __builtin_prefetch((const void *)at); }

// The same, only as far as the second cache, for more than the first can hold.
INLINE void prefetch_far(uintptr_t at) { __builtin_prefetch((const void *)at, 0, 2); }

// Claims the lines of an object that will soon be written, from the threads that last read them.
INLINE void prefetch_to_write(void *at, const size_t bytes) {
    UNROLLED (line, (int)(bytes / CACHE_LINE)) __builtin_prefetch((char *)at + line * CACHE_LINE, 1);
}

// The narrowest tile, in vectors. Narrower ones would load an input for every multiply-add.
enum { NARROWEST = LANES == 4 && FLOAT_TILE >= 16 ? 4 : 2 };

// The widest tile, in vectors, whose rows fit the accumulators.
INLINE int tile_vectors(int accumulators, int rows) {
    int vectors = rows == 1 ? PANEL_VECTORS : MIN(PANEL_VECTORS, 4); // wider, and the weights no longer fit beside them
    while (vectors > 1 && rows * vectors > accumulators) vectors /= 2;
    return vectors;
}

// The height of the next tile when `rows` remain: as tall as can be, without leaving a stump.
INLINE int next_height(int rows, int tallest) {
    return rows <= tallest ? rows : rows < 2 * tallest ? (rows + 1) / 2 : tallest;
}

// Runs a statement in which `height` is a constant equal to `rows`, which is from 1 to `tallest`.
// clang-format off
#define FOR_HEIGHT(rows, tallest, statement) \
    switch (rows) { \
        HEIGHT(1, tallest, statement) HEIGHT(2, tallest, statement) HEIGHT(3, tallest, statement) \
        HEIGHT(4, tallest, statement) HEIGHT(5, tallest, statement) HEIGHT(6, tallest, statement) \
        HEIGHT(7, tallest, statement) HEIGHT(8, tallest, statement) \
    }
#define HEIGHT(n, tallest, statement) \
    case n: if (n <= (tallest)) { const int height = MIN(n, tallest); statement; } break;
// clang-format on
_Static_assert(FLOAT_TILE / NARROWEST <= 8 && CODE_TILE / NARROWEST <= 8, "FOR_HEIGHT has every height");
