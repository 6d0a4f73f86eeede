// What AVX2 and AVX-512 share.
#pragma once

INLINE int32_t quad_at(const int8_t *x, int quad) {
    int32_t four;
    memcpy(&four, x + 4 * quad, sizeof four);
    return four;
}

// This is assembly for gcc, which shuffles the sums between registers, of which a tile has none to spare.
#ifdef __clang__
#define accumulate(sum, a, b) madd(a, b, sum)
#else
INLINE vf accumulate(vf sum, vf a, vf b) {
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}
#endif

INLINE vf settled(vf sum) {
    __asm__ volatile("" : "+v"(sum));
    return sum;
}
#define settled settled

INLINE vf4 fold_add_256(__m256 v) { return _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1); }
INLINE vf4 fold_max_256(__m256 v) { return _mm_max_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1)); }
