// NEON with the dot product extension. See isa/prelude.h.
#include <arm_neon.h>

#define LANES 4
#include "isa/prelude.h"

#ifdef __clang__
TARGET_BEGIN("dotprod")
#else
TARGET_BEGIN("arch=armv8.2-a+dotprod")
// Scheduling hoists a tile's loads until they spill. The pragma may reset other flags, so one is said again.
#pragma GCC optimize("no-schedule-insns", "fp-contract=off")
#endif

enum { FLOAT_TILE = 16, CODE_TILE = 16, SUMS_IN_REGISTERS = false, UNPACK_ROWS = 9, PREFETCH_INPUTS = false };
enum { BYTE_CODES = SIGNED, PREFETCH_AHEAD = 768, TABLE_ROWS = 0 };

INLINE vf madd(vf a, vf b, vf c) { return vfmaq_f32(c, a, b); }
INLINE vf accumulate(vf sum, vf a, vf b) { return madd(a, b, sum); }
INLINE vf vmax(vf a, vf b) { return vmaxq_f32(a, b); }
INLINE vf vmin(vf a, vf b) { return vminq_f32(a, b); }
INLINE vf4 fold_add(vf v) { return v; }
INLINE vf4 fold_max(vf v) { return v; }
INLINE bool any(vi mask) { return vmaxvq_u32((uint32x4_t)mask); }
INLINE vf nearest(vf v) { return vrndnq_f32(v); }

INLINE vf load_f16(const void *p) { return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(p))); }
INLINE vf load_bf16(const void *p) { return (vf)vshll_n_u16(vld1_u16(p), 16); }
INLINE vi load_i8(const void *p) {
    uint32_t four;
    memcpy(&four, p, sizeof four);
    return vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(four))));
}
INLINE void store_f16(void *p, vf v) { vst1_u16(p, vreinterpret_u16_f16(vcvt_f16_f32(v))); }
INLINE void store_i8(void *p, vi v) {
    const int16x4_t words = vmovn_s32(v);
    const uint32_t four = vget_lane_u32(vreinterpret_u32_s8(vmovn_s16(vcombine_s16(words, words))), 0);
    memcpy(p, &four, sizeof four);
}
INLINE vu look_up(Table table, vu codes) { return (vu)vqtbl1q_u8((uint8x16_t)table, (uint8x16_t)codes); }

// One load serves four quads: the instruction picks the quad by lane.
INLINE vi dot(vi sum, vu codes, const int8_t *x, int quad) {
    const int8x16_t quads = vld1q_s8(x + quad / 4 * 16);
    switch (quad % 4) {
    case 0: return vdotq_laneq_s32(sum, (int8x16_t)codes, quads, 0);
    case 1: return vdotq_laneq_s32(sum, (int8x16_t)codes, quads, 1);
    case 2: return vdotq_laneq_s32(sum, (int8x16_t)codes, quads, 2);
    default: return vdotq_laneq_s32(sum, (int8x16_t)codes, quads, 3);
    }
}
INLINE vi dot_total(vi sum) { return sum; }
INLINE vi4 dot_start(vi4 even, vi4 odd) { return even + odd; }
INLINE vi dot_twice(vi sum) { return sum + sum; }
INLINE vi dot_eighth(vi sum) { return sum >> 3; }
INLINE vi spin_dot(vi sum, vi x) {
    sum = vdotq_s32(sum, (int8x16_t)x, (int8x16_t)x);
    __asm__ volatile("" : "+w"(sum));
    return sum;
}

#define ISA_NAME exoc_neon
#include "kernels/all.h"
TARGET_END
