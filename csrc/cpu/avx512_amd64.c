// AVX-512 with VNNI. See isa/prelude.h.
#include <immintrin.h>

#define LANES 16
#include "isa/prelude.h"

TARGET_BEGIN("avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,prfchw")
#include "isa/x86.h"

enum { FLOAT_TILE = 16, CODE_TILE = 12, SUMS_IN_REGISTERS = true, UNPACK_ROWS = 25, PREFETCH_INPUTS = false };
enum { BYTE_CODES = UNSIGNED, PREFETCH_AHEAD = 2048, TABLE_ROWS = 48 };

INLINE vf madd(vf a, vf b, vf c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vf vmax(vf a, vf b) { return _mm512_max_ps(a, b); }
INLINE vf vmin(vf a, vf b) { return _mm512_min_ps(a, b); }
INLINE vf4 fold_add(vf v) { return fold_add_256(_mm512_castps512_ps256(v) + _mm512_extractf32x8_ps(v, 1)); }
INLINE vf4 fold_max(vf v) {
    return fold_max_256(_mm256_max_ps(_mm512_castps512_ps256(v), _mm512_extractf32x8_ps(v, 1)));
}
INLINE bool any(vi mask) { return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask); }
INLINE vf nearest(vf v) { return _mm512_roundscale_ps(v, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
#define beyond_nearest(v) _mm512_reduce_ps(v, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)

INLINE vf load_f16(const void *p) { return _mm512_cvtph_ps(_mm256_loadu_si256(p)); }
INLINE vf load_bf16(const void *p) { return (vf)_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256(p)), 16); }
INLINE vi load_i8(const void *p) { return (vi)_mm512_cvtepi8_epi32(_mm_loadu_si128(p)); }
INLINE void store_f16(void *p, vf v) { _mm256_storeu_si256(p, _mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT)); }
INLINE void store_i8(void *p, vi v) { _mm_storeu_si128(p, _mm512_cvtepi32_epi8((__m512i)v)); }
INLINE vu look_up(Table table, vu codes) {
    return (vu)_mm512_shuffle_epi8(_mm512_broadcast_i32x4((__m128i)table), (__m512i)codes);
}

// This is assembly because gcc copies the accumulator around the intrinsic.
INLINE vi dot(vi sum, vu codes, const int8_t *x, int quad) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(codes), "v"(_mm512_set1_epi32(quad_at(x, quad))));
    return sum;
}
INLINE vi dot_total(vi sum) { return sum; }
INLINE vi4 dot_start(vi4 even, vi4 odd) { return even + odd; }
INLINE vi dot_twice(vi sum) { return sum + sum; }
INLINE vi dot_eighth(vi sum) { return sum >> 3; }
INLINE vi spin_dot(vi sum, vi x) {
    __asm__ volatile("vpdpbusd %1, %1, %0" : "+v"(sum) : "v"(x));
    return sum;
}

// A tile that outruns memory stalls, and then sends its prefetches in a burst, of which Zen 5 drops most.
// These 12 cycles keep it just ahead of the fastest memory, which makes 8-bit weights a fifth faster.
INLINE int pace_strip(int chain) {
    UNROLLED (i, 4) __asm__ volatile("imul %0, %0" : "+r"(chain));
    return chain;
}
#define pace_strip pace_strip

#define ISA_NAME exoc_avx512
#include "kernels/all.h"
TARGET_END
