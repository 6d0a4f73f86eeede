// Plain C, for processors that have none of the tuned instruction sets. See isa/prelude.h.
#define LANES 4
#include "isa/prelude.h"

enum { FLOAT_TILE = 4, CODE_TILE = 2, SUMS_IN_REGISTERS = false, UNPACK_ROWS = 4, PREFETCH_INPUTS = false };
enum { BYTE_CODES = UNSIGNED, PREFETCH_AHEAD = 768, TABLE_ROWS = 0 };

typedef uint16_t vu16x4 __attribute__((vector_size(8)));
typedef int8_t vi8x4 __attribute__((vector_size(4)));

INLINE vu pick(vi mask, vu yes, vu no) { return ((vu)mask & yes) | (~(vu)mask & no); }

INLINE vf madd(vf a, vf b, vf c) { return a * b + c; }
INLINE vf accumulate(vf sum, vf a, vf b) { return madd(a, b, sum); }
INLINE vf vmax(vf a, vf b) { return (vf)pick(a > b, (vu)a, (vu)b); }
INLINE vf vmin(vf a, vf b) { return (vf)pick(a < b, (vu)a, (vu)b); }
INLINE vf4 fold_add(vf v) { return v; }
INLINE vf4 fold_max(vf v) { return v; }
INLINE bool any(vi mask) { return mask[0] | mask[1] | mask[2] | mask[3]; }
INLINE vf nearest(vf v) { return v + 0x1.8p23f - 0x1.8p23f; } // exact below 2^22

INLINE vu load_u16(const void *p) {
    vu16x4 halves;
    memcpy(&halves, p, sizeof halves);
    return __builtin_convertvector(halves, vu);
}
INLINE vf load_f16(const void *p) {
    const vu h = load_u16(p), size = h & 0x7fff;
    const vu normal = ((size << 13) + (112u << 23)) | ((vu)((vi)size >= 0x7c00) & 0x7f800000);
    const vf small = __builtin_convertvector((vi)size, vf) * 0x1p-24f; // a subnormal operand would be slow
    return (vf)(pick((vi)size < 0x400, (vu)small, normal) | (h & 0x8000) << 16);
}
INLINE vf load_bf16(const void *p) { return (vf)(load_u16(p) << 16); }
INLINE vi load_i8(const void *p) {
    vi8x4 bytes;
    memcpy(&bytes, p, sizeof bytes);
    return __builtin_convertvector(bytes, vi);
}
// The caller keeps v within the range of a half.
INLINE void store_f16(void *p, vf v) {
    const vu size = (vu)v & 0x7fffffff, normal = (size - (112u << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    const vu h = pick(size < 113u << 23, (vu)((vf)size + 0.5f), normal) | ((vu)v >> 16 & 0x8000);
    const vu16x4 halves = __builtin_convertvector(h, vu16x4);
    memcpy(p, &halves, sizeof halves);
}
INLINE void store_i8(void *p, vi v) {
    const vi8x4 bytes = __builtin_convertvector(v, vi8x4);
    memcpy(p, &bytes, sizeof bytes);
}
NOINLINE vu look_up(Table table, vu codes) {
    Table bytes = (Table)codes;
    for (int i = 0; i < 16; i++) bytes[i] = table[bytes[i]];
    return (vu)bytes;
}

// A code times an int8 fits in 16 bits, and every processor multiplies those well.
static vi dot(vi sum, vu codes, const int8_t *x, int quad) {
    for (int i = 0; i < 2; i++) {
        const int16_t low = x[4 * quad + i], high = x[4 * quad + i + 2];
        const vu pairs = (vu)((vi16)(codes >> 8 * i & 0x00ff00ff) * (vi16){low, high, low, high, low, high, low, high});
        sum += ((vi)(pairs << 16) >> 16) + ((vi)pairs >> 16);
    }
    return sum;
}
INLINE vi dot_total(vi sum) { return sum; }
INLINE vi4 dot_start(vi4 even, vi4 odd) { return even + odd; }
INLINE vi dot_twice(vi sum) { return sum + sum; }
INLINE vi dot_eighth(vi sum) { return sum >> 3; }
INLINE vi spin_dot(vi sum, vi x) { return dot(sum & 0xffff, (vu)x, (const int8_t *)&x, 0); }

#define ISA_NAME exoc_portable
#include "kernels/all.h"
