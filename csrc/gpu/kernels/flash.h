// What the kernels of attention on tiles share. The rows of their tiles are pairs of a bundle's row and a query head.
// Positions that a pair cannot see change none of its bits, so chunks may start anywhere.

// A threadgroup's pairs.
struct Pairs {
    uint first, end;
    uint row, position; // the bundle's first
    uint span_end;
    Range readers, seen;
};

// A kernel that GATHERS takes each tiled row as a bundle. There are no pairs if the step has no use for them.
INLINE Pairs pairs_of(constant AttendArguments &a, device const Step *step, device const Row *rows,
                      device const Draw *draws, device const Bundle *bundles, device const uint *lists, uint index,
                      uint head, uint group, uint size, uint lane) {
    Pairs p = {};
    Bundle bundle = {step->counts[COUNT_NARROW] + index, 1};
    if (GATHERS ? bundle.row >= step->counts[COUNT_ROWS] : index >= step->counts[COUNT_BUNDLES]) return p;
    if (!GATHERS) bundle = bundles[index];
    p.readers = readers_of(a.heads, head), p.row = bundle.row, p.position = rows[bundle.row].position;
    p.span_end = rows[bundle.row].end;
    const uint heads = p.readers.end - p.readers.first;
    p.first = group * size, p.end = least(p.first + size, bundle.rows * heads);
    const Range own = {p.row + p.first / heads, p.row + (p.end - 1) / heads + 1};
    p.seen.first = seen_from(a, p.position + p.first / heads, p.span_end).first;
    p.seen.end = GATHERS ? seen_by(a, rows, lists, p.row, head).end
                         : seen_from(a, p.position + (p.end - 1) / heads, p.span_end).end;
    if (a.only_drawn && !last_draw(step, draws, own, lane)) p.end = 0;
    return p;
}

// One of the two rows of a tile that a lane has part of.
struct Query {
    uint row, head, position;
    bool real; // or it repeats the last pair
    Range seen;
    float peak, mass;
};

INLINE void start_queries(thread Query *own, constant AttendArguments &a, Pairs p, uint tile, uint lane) {
    const uint heads = p.readers.end - p.readers.first;
    UNROLL
    for (uint i = 0; i < 2; i++) {
        const uint wanted = p.first + 16 * tile + 8 * i + tile_row(lane), pair = least(wanted, p.end - 1);
        own[i].row = p.row + pair / heads, own[i].head = p.readers.first + pair % heads, own[i].real = pair == wanted;
        own[i].position = p.position + pair / heads, own[i].seen = p.seen;
        if (!GATHERS) own[i].seen = seen_from(a, own[i].position, p.span_end);
        own[i].peak = LOWEST, own[i].mass = 0.0f;
    }
}

INLINE Tile query_tile(constant AttendArguments &a, device const float *queries, device const float *turned,
                       thread const Query *own, uint tile, uint lane) {
    Sums numbers;
    UNROLL
    for (uint i = 0; i < 8; i++)
        numbers.at[i / 4][i % 4] =
            query_channel(a, queries, turned, own[i / 4].row, own[i / 4].head, column_of(tile, i % 4, lane));
    return left_of(numbers);
}

INLINE float scale_in(device const uint *head, uint at) { return KV_SCALED ? as_float(head[at]) : 1.0f; }

// Eight numbers of a head, as halves. Only codes need the scale.
INLINE uint4 load_halves(device const uint *head, uint at, float scale) {
    if (!KV_SCALED) return *(device const uint4 *)(head + at / KV_EACH);
    const uint2 codes = *(device const uint2 *)(head + at / KV_EACH);
    float x[8];
    spread_codes(x, codes.x), spread_codes(x + 4, codes.y);
    return words(half_pair(x[0] * scale, x[1] * scale), half_pair(x[2] * scale, x[3] * scale),
                 half_pair(x[4] * scale, x[5] * scale), half_pair(x[6] * scale, x[7] * scale));
}

template <uint N>
INLINE void nudge_tiles(thread Sums *scores, constant AttendArguments &a, device const float *nudges,
                        thread const Query *own, uint start, uint lane) {
    UNROLL
    for (uint j = 0; j < 8 * N; j++)
        scores[j / 8].at[j / 4 % 2][j % 4] +=
            nudge_of(a, nudges, own[j / 4 % 2].head, start + column_of(j / 8, j % 4, lane), own[j / 4 % 2].position);
}

// Turns row i of N tiles of scores into weights, and returns how much the earlier ones fade.
template <uint N> INLINE float soften(thread Sums *scores, uint i, thread Query &q, uint start, uint lane) {
    const float log2_e = 1.44269504f;
    if (start < q.seen.first || start + 16 * N > q.seen.end) {
        UNROLL
        for (uint j = 0; j < 4 * N; j++)
            if (!holds(q.seen, start + column_of(j / 4, j % 4, lane))) scores[j / 4].at[i][j % 4] = -INFINITE;
    }
    float peak = q.peak;
    UNROLL
    for (uint j = 0; j < 4 * N; j++) peak = fmax(peak, scores[j / 4].at[i][j % 4]);
    peak = fmax(peak, from_lane_xor(peak, ROW_LANES_NEAR));
    peak = fmax(peak, from_lane_xor(peak, ROW_LANES_FAR));
    const float fade = peak == q.peak ? 1.0f : quick_exp2((q.peak - peak) * log2_e);
    q.peak = peak, q.mass *= fade;
    UNROLL
    for (uint j = 0; j < 4 * N; j++) {
        scores[j / 4].at[i][j % 4] = quick_exp2((scores[j / 4].at[i][j % 4] - peak) * log2_e);
        q.mass += scores[j / 4].at[i][j % 4];
    }
    return fade;
}

// Adds to TILES of sums the staged values of 16 * N positions.
template <uint N, uint TILES>
INLINE void weigh_tiles(thread Sums *sums, thread Sums *scores, thread Query *own, uint start,
                        threadgroup const uint *values, uint stride, uint lane) {
    UNROLL
    for (uint i = 0; i < 2; i++) {
        const float fade = soften<N>(scores, i, own[i], start, lane);
        UNROLL
        for (uint j = 0; j < 4 * TILES; j++) sums[j / 4].at[i][j % 4] *= fade;
    }
    UNROLL
    for (uint i = 0; i < N; i++) {
        const Tile left = left_of(scores[i]);
        UNROLL
        for (uint t = 0; t < TILES; t++) {
            const Tile right = load_right(values + i * 16 * stride + t * 8, stride, lane);
            multiply_add(sums[t], left, right);
        }
    }
}

template <uint TILES>
INLINE void store_outputs(constant AttendArguments &a, device const float *qkv, device const float *sinks,
                          device float *out, device float *masses, thread const Sums *sums, thread const Query *own,
                          uint first_channel, uint lane) {
    UNROLL
    for (uint i = 0; i < 2; i++) {
        const Query q = own[i];
        float mass = q.mass + from_lane_xor(q.mass, ROW_LANES_NEAR);
        mass += from_lane_xor(mass, ROW_LANES_FAR);
        if (DEALT && q.real && first_channel + tile_column(lane) == 0)
            masses[q.row * a.mass_stride + q.head] = log_mass(a, sinks, q.head, q.peak, mass);
        const float inverse =
            MAY_SEE_NOTHING && mass == 0.0f ? 0.0f : 1.0f / (mass + sink_mass(a, sinks, q.head, q.peak));
        UNROLL
        for (uint j = 0; j < 4 * TILES; j++) {
            const uint channel = first_channel + column_of(j / 4, j % 4, lane);
            if (q.real && channel < a.heads.size)
                out[ulong(q.row) * a.out_stride + q.head * a.heads.size + channel] =
                    gated(a, qkv, q.row, q.head, channel, sums[j / 4].at[i][j % 4] * inverse);
        }
    }
}
