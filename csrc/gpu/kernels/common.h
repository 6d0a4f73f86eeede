// What all kernels use. They are written in the C++14 that Metal and CUDA share, with Metal's address spaces.
//
// A vendor's prelude gives them:
//
//     KERNEL(name, most threads, Arguments, pointers...)   in its body, `a`, GROUP and THREAD
//     SHARED, INLINE, UNROLL, UNROLL_4, barrier()
//     await_previous()                     before which a kernel only calls fetch_early
//     admit_next()                         lets the next start sooner still, beside one that leaves memory idle
//     fetch_early, load_weights            a hint, and a load of what never changes
//     from_lane, from_lane_xor, lanes_where
//     count_up                             adds to a threadgroup's counter, and returns what it held
//     low_half, high_half, half_pair       halves travel in pairs, as words
//     FREE_HALVES                          whether arithmetic on floats takes a half at no cost
//     AMPLE_REGISTERS                      whether a thread may well hold two hundred
//     as_float, as_uint, masked_or, lowest_bit, words, quick_exp2
//     pick_bytes(low, high, nibbles)       a macro, only if it is one instruction: four bytes of the eight, by number
//
// Sums call fma themselves and never depend on a step's size, so a row's bits are the same in any step.

#define HIGHEST 3.402823466e38f
#define LOWEST (-HIGHEST)
#define INFINITE as_float(0x7f800000u)
#define NOT_A_NUMBER as_float(0x7fc00000u)

INLINE uint least(uint x, uint y) { return x < y ? x : y; }
INLINE uint most(uint x, uint y) { return x > y ? x : y; }
INLINE uint pieces_in(uint n, uint size) { return (n + size - 1) / size; }
INLINE bool is_finite(float x) { return fabs(x) <= HIGHEST; }
INLINE float sigmoid(float x) { return 1.0f / (1.0f + exp(-x)); }
INLINE float silu(float x) { return x / (1.0f + exp(-x)); }

// Metal has no log1p. The quotient undoes the rounding of the sum.
INLINE float softplus(float x) {
    const float small = exp(-fabs(x)), sum = 1.0f + small;
    return fmax(x, 0.0f) + (sum == 1.0f ? small : log(sum) * (small / (sum - 1.0f)));
}

struct Range {
    uint first, end;
};

INLINE bool holds(Range r, uint i) { return i >= r.first && i < r.end; }

// Every lane gets the same bits.
INLINE float lane_sum(float x) {
    UNROLL
    for (uint mask = LANES / 2; mask; mask /= 2) x += from_lane_xor(x, mask);
    return x;
}

INLINE float lane_max(float x) {
    UNROLL
    for (uint mask = LANES / 2; mask; mask /= 2) x = fmax(x, from_lane_xor(x, mask));
    return x;
}

// Adds to one of two sums that of the lane across `mask`, which keeps the other.
INLINE float trade(float first, float second, uint lane, uint mask) {
    const float given = lane & mask ? first : second;
    return (lane & mask ? second : first) + from_lane_xor(given, mask);
}

// Turns the terms of ROW_THREADS threads into the same terms for lane_sum in each SIMD group.
INLINE float pooled(float x, threadgroup float *by_simd, uint index) {
    x = lane_sum(x);
    if (index % LANES == 0) by_simd[index / LANES] = x;
    barrier();
    return index % LANES < ROW_THREADS / LANES ? by_simd[index % LANES] : 0.0f;
}

INLINE void spread(thread float *to, float4 v) { to[0] = v.x, to[1] = v.y, to[2] = v.z, to[3] = v.w; }

INLINE float4 quad_of(thread const float *x) {
    float4 v;
    v.x = x[0], v.y = x[1], v.z = x[2], v.w = x[3];
    return v;
}

// Four numbers of a row, from a multiple of 4 on.
INLINE void load_quad(thread float *to, device const float *row, uint column) {
    spread(to, *(device const float4 *)(row + column));
}

// The same, with zeros from `width` on.
INLINE void load_quad_within(thread float *to, device const float *row, uint column, uint width) {
    load_quad(to, row, column);
    UNROLL
    for (uint i = 0; i < 4; i++) to[i] = column + i < width ? to[i] : 0.0f;
}

INLINE void store_quad(device float *row, uint column, thread const float *x) {
    *(device float4 *)(row + column) = quad_of(x);
}

INLINE float quad_squares(thread const float *x) { return fma(x[0], x[0], x[1] * x[1]) + fma(x[2], x[2], x[3] * x[3]); }

// Gives NaN for squares that are not finite, so that damage reaches the logits.
INLINE float inverse_root(float squares, float epsilon) {
    return is_finite(squares) ? 1.0f / sqrt(squares + epsilon) : NOT_A_NUMBER;
}

// 1 / sqrt(mean(x * x) + epsilon) from each lane's squares.
INLINE float inverse_rms(float squares, uint width, float epsilon) {
    return inverse_root(lane_sum(squares) / float(width), epsilon);
}

// One thread's share of a row's squares.
INLINE float squares_in(device const float *row, uint width, uint index, uint threads) {
    float squares = 0.0f;
    UNROLL_4
    for (uint column = 4 * index; column < width; column += 4 * threads) {
        float x[4];
        load_quad_within(x, row, column, width);
        squares += quad_squares(x);
    }
    return squares;
}

// The same about a mean, for a width that is a multiple of 4.
INLINE float squares_about(float mean, device const float *row, uint width, uint index, uint threads) {
    float squares = 0.0f;
    UNROLL_4
    for (uint column = 4 * index; column < width; column += 4 * threads) {
        float x[4];
        load_quad(x, row, column);
        UNROLL
        for (uint i = 0; i < 4; i++) x[i] -= mean;
        squares += quad_squares(x);
    }
    return squares;
}

INLINE float row_inverse_rms(device const float *row, uint width, float epsilon, uint lane) {
    return inverse_rms(squares_in(row, width, lane, LANES), width, epsilon);
}

// How many draws there are up to the last that names one of some rows. Every lane gets it.
INLINE uint last_draw(device const Step *step, device const Draw *draws, Range rows, uint lane) {
    uint last = 0;
    for (uint i = lane; i < step->counts[COUNT_DRAWS]; i += LANES) last = holds(rows, draws[i].row) ? i + 1 : last;
    return uint(lane_max(float(last)));
}

// Where the reordering put row i of a span.
INLINE uint row_of(Span s, uint i) { return i < s.tiled_rows ? s.first_tiled + i : s.first_narrow + i - s.tiled_rows; }

// The slot for the state after row i of a span, which is a draft or the last row before them.
INLINE ulong slot_after(Span s, device const Row *rows, uint i) {
    return i + s.drafts < s.rows ? s.to : rows[row_of(s, i)].trail;
}

// Which pair a turned channel is in, and how far its other channel is.
struct Pairing {
    uint pair, gap;
    bool second;
};

INLINE Pairing pairing_of(uint channel, uint pairs, uint neighbours) {
    const bool second = neighbours ? channel % 2 == 1 : channel >= pairs;
    const Pairing p = {neighbours ? channel / 2 : channel - (second ? pairs : 0), neighbours ? 1 : pairs, second};
    return p;
}

// The row of the shelves that one of a step's stands for.
INLINE uint shelf_row(device const Step *step, device const Row *rows, uint row) {
    return step->base + rows[row].origin;
}

// Unlike fmin, this keeps a NaN.
INLINE float capped(float x, float limit) { return x > limit ? limit : x; }

INLINE float activate(constant Activation &f, float gate, float up) {
    const float g = capped(gate, f.gate_limit), within = -capped(-capped(up, f.up_limit), f.up_limit);
    return capped(g / (1.0f + exp(-g * fma(f.cubic * g, g, f.slope))), f.ceiling) * (within + f.up_bias);
}
