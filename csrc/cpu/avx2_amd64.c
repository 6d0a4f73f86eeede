// AVX2 with FMA and F16C. See isa/prelude.h.
#include <immintrin.h>

#define LANES 8
#include "isa/prelude.h"

TARGET_BEGIN("avx2,fma,f16c")
#include "isa/x86.h"

enum { FLOAT_TILE = 12, CODE_TILE = 10, SUMS_IN_REGISTERS = false, UNPACK_ROWS = 11, PREFETCH_INPUTS = true };
enum { BYTE_CODES = WORDS, PREFETCH_AHEAD = 768, TABLE_ROWS = 0 };
#define FOLDED_TILE 12

INLINE vf madd(vf a, vf b, vf c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vf vmax(vf a, vf b) { return _mm256_max_ps(a, b); }
INLINE vf vmin(vf a, vf b) { return _mm256_min_ps(a, b); }
INLINE vf4 fold_add(vf v) { return fold_add_256(v); }
INLINE vf4 fold_max(vf v) { return fold_max_256(v); }
INLINE bool any(vi mask) { return _mm256_movemask_ps((__m256)mask); }
INLINE vf nearest(vf v) { return _mm256_round_ps(v, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }

INLINE vf load_f16(const void *p) { return _mm256_cvtph_ps(_mm_loadu_si128(p)); }
INLINE vf load_bf16(const void *p) { return (vf)_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128(p)), 16); }
INLINE vi load_i8(const void *p) { return (vi)_mm256_cvtepi8_epi32(_mm_loadl_epi64(p)); }
INLINE void store_f16(void *p, vf v) { _mm_storeu_si128(p, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT)); }
INLINE void store_i8(void *p, vi v) {
    __m128i words = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)v), _mm256_extracti128_si256((__m256i)v, 1));
    _mm_storel_epi64(p, _mm_packs_epi16(words, words));
}
INLINE vu look_up(Table table, vu codes) {
    return (vu)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256((__m128i)table), (__m256i)codes);
}
INLINE vu16 low_times_128(vu16 words) { return (vu16)_mm256_maddubs_epi16(_mm256_set1_epi16(128), (__m256i)words); }
#define low_times_128 low_times_128

// The compiler cannot see that an addition in assembly adds nothing.
INLINE bool is_known_zero(vi sum) { return __builtin_constant_p(sum[0]) && !sum[0]; }

// A lane sums in two int16 halves, which saves widening each product. They may wrap on the way,
// but with the codes' zero point paid at the start, a group's total fits for up to 6 bits.
// The addition is assembly because compilers reorder the additions, and then run out of registers.
INLINE vi dot(vi sum, vu codes, const int8_t *x, int quad) {
    const vi products = (vi)_mm256_maddubs_epi16((__m256i)codes, _mm256_set1_epi32(quad_at(x, quad)));
    if (is_known_zero(sum)) return products;
    __asm__ volatile("vpaddw %2, %1, %0" : "=x"(sum) : "x"(sum), "x"(products));
    return sum;
}
INLINE vi dot_pairs(vi sum, vi a, vi b) {
    const vi products = (vi)_mm256_madd_epi16((__m256i)a, (__m256i)b);
    if (is_known_zero(sum)) return products;
    __asm__ volatile("vpaddd %2, %1, %0" : "=x"(sum) : "x"(sum), "x"(products));
    return sum;
}
#define dot_pairs dot_pairs
INLINE vi dot_words(vi sum, vu codes, const int16_t *x) {
    return dot_pairs(sum, (vi)codes, (vi)_mm256_set1_epi32(quad_at((const int8_t *)x, 0)));
}
#define dot_words dot_words
INLINE vi dot_total(vi sum) { return (vi)_mm256_madd_epi16((__m256i)sum, _mm256_set1_epi16(1)); }
INLINE vi dot_factors(vi small) { return (vi)_mm256_blend_epi16((__m256i)small, (__m256i)((vu)small << 16), 0xaa); }
INLINE vi dot_times(vi sum, vi factors) {
    __asm__ volatile("vpmaddwd %2, %1, %0" : "=x"(sum) : "x"(sum), "x"(factors));
    return sum;
}
INLINE vi load_pairs(const void *p) { return (vi)_mm256_cvtepi8_epi16(_mm_loadu_si128(p)); }
INLINE vi pair_factors(vi pairs, int i) {
    const vi bytes = (vi){0, 4, 8, 12, 0, 4, 8, 12} * 0x01010101 + 0x01000100 + i * 0x02020202;
    return (vi)_mm256_shuffle_epi8((__m256i)pairs, (__m256i)bytes);
}
INLINE vi4 dot_start(vi4 even, vi4 odd) { return (vi4)(((vu4)even & 0xffff) | (vu4)odd << 16); }
INLINE vi dot_twice(vi sum) { return (vi)_mm256_add_epi16((__m256i)sum, (__m256i)sum); }
INLINE vi dot_eighth(vi sum) { return (vi)((vi16)sum >> 3); }
INLINE vi spin_dot(vi sum, vi x) {
    __asm__ volatile("vpmaddubsw %1, %1, %0" : "=x"(sum) : "x"(x));
    return sum;
}

#define ISA_NAME exoc_avx2
#include "kernels/all.h"
TARGET_END
