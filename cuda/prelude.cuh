// What the kernels of csrc/gpu need of CUDA. The list is in csrc/gpu/kernels/common.h.
// NVRTC comes with no headers, so halves and hints are PTX.
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;

// Without the 1, the assembler spills to fit more threadgroups.
#define KERNEL(name, most_threads, Arguments, ...)                                                                     \
    extern "C" __global__ void __launch_bounds__(most_threads, 1) name(const __grid_constant__ Arguments a, __VA_ARGS__)
#define GROUP blockIdx
#define THREAD threadIdx.x
#define SHARED __shared__
#define INLINE static __forceinline__
#define UNROLL _Pragma("unroll")
#define UNROLL_4 _Pragma("unroll 4")
#define FREE_HALVES false
#define AMPLE_REGISTERS true

// From sm_90 on a kernel may start while the last still runs, and so fetch its first weights meanwhile.
INLINE void admit_next() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

INLINE void await_previous() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    admit_next();
}

// Earlier cards have too small a second cache to hold what all threads would fetch.
INLINE void fetch_early(const uint *at) {
#if __CUDA_ARCH__ >= 900
    asm volatile("prefetch.global.L2 [%0];" ::"l"(at));
#endif
}

// Weights are read once, so they leave the first cache to the inputs.
INLINE uint4 load_weights(const uint4 *at) {
    uint4 v;
    asm("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
        : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
        : "l"(at));
    return v;
}

#define barrier() __syncthreads()
#define from_lane(value, lane) __shfl_sync(0xffffffff, value, lane)
#define from_lane_xor(value, mask) __shfl_xor_sync(0xffffffff, value, mask)
#define lanes_where(condition) __ballot_sync(0xffffffff, condition)

INLINE uint count_up(uint *counter, uint by) { return atomicAdd(counter, by); }

// With two constants the compiler would take two instructions.
INLINE uint masked_or(uint word, uint mask, uint bits) {
    asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(word) : "r"(word), "r"(mask), "r"(bits));
    return word;
}

#define pick_bytes(low, high, nibbles) __byte_perm(low, high, nibbles)

INLINE uint lowest_bit(uint mask) { return __ffs(mask) - 1; }
INLINE float as_float(uint bits) { return __uint_as_float(bits); }
INLINE uint as_uint(float x) { return __float_as_uint(x); }

INLINE float low_half(uint pair) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(ushort(pair)));
    return x;
}
INLINE float high_half(uint pair) { return low_half(pair >> 16); }
INLINE uint half_pair(float low, float high) {
    uint pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

INLINE uint4 words(uint x, uint y, uint z, uint w) { return make_uint4(x, y, z, w); }

INLINE float quick_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x));
    return x;
}

// Pointers have no address spaces here. This spoils __device__, so the driver makes that the default.
#define device
#define threadgroup
#define thread
#define constant const
