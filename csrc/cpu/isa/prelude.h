// What comes before an instruction set's vector operations. Its source file defines LANES and
// includes this, then supplies the following, then includes kernels/all.h.
//
//   madd(a, b, c)             a*b + c
//   accumulate(sum, a, b)     the same, in a tile's inner loop
//   settled(sum)              if need be: the sum after that loop, so that what follows cannot make it spill there
//   vmax, vmin                lane by lane; the result for a NaN is unspecified
//   fold_add, fold_max        down to 4 lanes, keeping each lane's index modulo 4
//   any(mask)                 whether any lane is set
//   nearest(v)                rounds to integers, ties to even
//   beyond_nearest(v)         if one instruction does it: v - nearest(v)
//   load_f16, load_bf16, load_i8, store_f16, store_i8
//   look_up(table, codes)     replaces each byte, which is below 16, by that entry of the table
//   pace_strip(chain)         if it helps: adds to a chain of idle work the time in which memory brings a STRIP
//   low_times_128(words)      if one instruction does it: the low byte of each word, as an int8, times 128
//
//   dot(sum, codes, x, quad)  adds to each lane its 4 codes times x[4*quad ...], which are int8
//   dot_total(sum)            the lanes of such a sum as int32
//   dot_start(even, odd)      4 lanes that hold even + odd, the parts due to inputs 0, 1 and 2, 3 of the quads
//   dot_twice(sum)            twice such a sum
//   dot_eighth(sum)           an eighth of one whose parts are multiples of 8
//   spin_dot(sum, x)          the multiply-add instruction alone, to measure its peak rate
//   BYTE_CODES                how dot takes 8-bit codes: UNSIGNED, SIGNED, or not at all, so they widen to WORDS
//   dot_pairs(sum, a, b)      with WORDS: adds to each lane its 2 int16 of a times those of b
//   dot_words(sum, codes, x)  with WORDS: adds to each lane its 2 codes times x[0] and x[1], which are int16
//   dot_times(sum, factors)   with FOLDED_TILE: dot_total times dot_factors(small), which are int8, at no more cost
//   load_pairs(p)             with FOLDED_TILE: two int8 for each lane, as int16; dot_times multiplies such pairs too
//   pair_factors(pairs, i)    with FOLDED_TILE: the dot_factors of one of the two
//
//   FLOAT_TILE, CODE_TILE     how many vector accumulators each kind of tile may use
//   FOLDED_TILE               the same for tiles that use dot_times, or as few registers; a macro, undefined without it
//   SUMS_IN_REGISTERS         whether an integer tile also has room for its float sums
//   UNPACK_ROWS               from how many rows it pays to unpack codes once for all tiles
//   TABLE_ROWS                from how many rows it pays to use table_tile.h, or 0; dot must sum in int32
//   PREFETCH_AHEAD            how far ahead of its use each of four streams is fetched, in bytes
//   PREFETCH_INPUTS           whether such tiles fetch the next one's inputs, which outgrow the second cache
#pragma once

#include "../cpu.h"

#include <float.h>
#include <math.h>
#include <stdalign.h>
#include <string.h>

#define PRAGMA(text) _Pragma(#text)

// cgo gives every file the same flags, so each one turns on its own instruction set.
#ifdef __clang__
#pragma STDC FP_CONTRACT OFF // a row's bits must not depend on which copy of a loop it meets; gcc's -std=c11 does this
#define TARGET_BEGIN(features) PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define TARGET_END PRAGMA(clang attribute pop)
#define UNROLLED(i, count) PRAGMA(clang loop unroll(full)) for (int i = 0; i < (count); i++)
#pragma clang diagnostic ignored "-Wpass-failed" // counts become constants only after inlining
#else
#define TARGET_BEGIN(features) PRAGMA(GCC push_options) PRAGMA(GCC target(features))
#define TARGET_END PRAGMA(GCC pop_options)
#define UNROLLED(i, count) PRAGMA(GCC unroll 16) for (int i = 0; i < (count); i++)
#endif

#define INLINE static inline __attribute__((always_inline))
#define NOINLINE static __attribute__((noinline))
// Hides where a pointer came from. Compilers otherwise give each address in an unrolled loop its own
// counter, or keep copies of what it points to, and run out of registers.
#define OPAQUE(pointer) __asm__("" : "+r"(pointer))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define CEIL_DIV(n, size) (((n) + (size)-1) / (size))

typedef float vf __attribute__((vector_size(4 * LANES)));
typedef int32_t vi __attribute__((vector_size(4 * LANES)));
typedef uint32_t vu __attribute__((vector_size(4 * LANES)));
typedef uint16_t vu16 __attribute__((vector_size(4 * LANES)));
typedef float vf4 __attribute__((vector_size(16)));
typedef int32_t vi4 __attribute__((vector_size(16)));
typedef uint32_t vu4 __attribute__((vector_size(16)));
typedef int16_t vi16 __attribute__((vector_size(4 * LANES)));
typedef uint8_t Table __attribute__((vector_size(16)));

enum { UNSIGNED, SIGNED, WORDS };
