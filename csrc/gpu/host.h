// What the host does in C.
#pragma once

#include <stdint.h>

#include "kernels/arguments.h"

// The arrays of an op.Slab of up to PANEL rows, with the bytes of an element of each.
typedef struct {
    uint32_t rows, columns, bits, group;
    uint32_t float_size, scale_size, offset_size;
} SlabShape;

// Writes one panel, whose memory holds zeros, in the layout of kernels/weights.h.
// Arrays that the format lacks are NULL.
void exoc_gpu_pack(uint32_t *panel, Matrix m, SlabShape s, const uint8_t *codes, const uint8_t *scales,
                   const uint8_t *offsets, const uint8_t *block_scales, const uint8_t *block_offsets,
                   const uint8_t *row_scales);

// Stores a word that a running kernel polls, after all that this thread wrote before.
static inline void exoc_gpu_signal(unsigned *word, unsigned value) {
#ifdef __aarch64__
    __asm__ volatile("dsb sy" ::: "memory"); // a release orders stores only among the CPU's cores
#endif
    __atomic_store_n(word, value, __ATOMIC_SEQ_CST);
#ifdef __aarch64__
    __asm__ volatile("dsb sy" ::: "memory");
#endif
}
