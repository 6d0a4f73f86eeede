// What the kernels of csrc/gpu need of Metal. The list is in csrc/gpu/kernels/common.h.
#include <metal_stdlib>
using namespace metal;
// Compilers differ in which of these they know, and ignore the other.
#pragma STDC FP_CONTRACT OFF
#pragma METAL fp contract(off)

// Buffers take their slots in the order of the parameters.
#define KERNEL(name, most_threads, Arguments, ...)                                                                     \
    [[max_total_threads_per_threadgroup(most_threads)]] kernel void name(constant Arguments &a, __VA_ARGS__,           \
                                                                         uint3 GROUP [[threadgroup_position_in_grid]], \
                                                                         uint THREAD [[thread_index_in_threadgroup]])
#define SHARED threadgroup
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("clang loop unroll(full)")
#define UNROLL_4 _Pragma("clang loop unroll_count(4)")
#define FREE_HALVES true
#define AMPLE_REGISTERS false

// Dispatches never overlap, and the caches take no hints.
INLINE void admit_next() {}
INLINE void await_previous() {}
INLINE void fetch_early(device const uint *) {}
INLINE uint4 load_weights(device const uint4 *at) { return *at; }

#define barrier() threadgroup_barrier(mem_flags::mem_threadgroup)
#define from_lane(value, lane) simd_shuffle(value, ushort(lane))
#define from_lane_xor(value, mask) simd_shuffle_xor(value, ushort(mask))
#define lanes_where(condition) uint(ulong(simd_vote::vote_t(simd_ballot(condition))))

INLINE uint count_up(threadgroup uint *counter, uint by) {
    return atomic_fetch_add_explicit((threadgroup atomic_uint *)counter, by, memory_order_relaxed);
}

INLINE uint masked_or(uint word, uint mask, uint bits) { return (word & mask) | bits; }
INLINE uint lowest_bit(uint mask) { return ctz(mask); }
INLINE float as_float(uint bits) { return as_type<float>(bits); }
INLINE uint as_uint(float x) { return as_type<uint>(x); }
INLINE float low_half(uint pair) { return float(as_type<half2>(pair).x); }
INLINE float high_half(uint pair) { return float(as_type<half2>(pair).y); }
INLINE uint half_pair(float low, float high) { return as_type<uint>(half2(half(low), half(high))); }
INLINE uint4 words(uint x, uint y, uint z, uint w) { return uint4(x, y, z, w); }
INLINE float quick_exp2(float x) { return fast::exp2(x); }
