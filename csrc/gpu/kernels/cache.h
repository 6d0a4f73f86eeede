// A layer's keys and values, of KV_TYPE, with heads padded to SIZE channels:
//
//     [page][head] { keys [SIZE / HEAD_UNIT][PAGE][HEAD_UNIT], values [PAGE][SIZE] }
//
// So threads that score neighbouring positions, or weigh neighbouring channels, read neighbouring bytes.
//
// With TYPE_I8 those are codes plus 128, and each head's part ends with float scales [2][PAGE], the keys' first.
//
// Values that were written are finite, so a weight of zero hides them, even in a tile. Where the model's
// was not, the key is NaN instead, which spoils just the rows that see it.
//
// That is KIND_HEADS. In the others a page has only the keys of one head, and then scales [LATENT_GROUPS][PAGE].
// The first SIZE channels of a latent are also its value, and ROPE more may follow. An index has one scale.
// KIND_SCATTERED is latents that are read one by one, so each lies together: [PAGE][KEY_SIZE], [PAGE][LATENT_GROUPS].
// With no ROPE, a latent that was not finite is all NaN, so it may share no tile with a row that does not see it.
//
// DEALT_AMONG and RATIO are those of an op.Deal. The cache numbers the positions that it keeps from 0, and all that
// reads it goes by those numbers.

enum {
    KV_EACH = KV_TYPE == TYPE_F32   ? 1
              : KV_TYPE == TYPE_F16 ? 2
                                    : 4, // numbers in a word
    KV_SCALED = KV_TYPE == TYPE_I8,
    LATENT = KIND != KIND_HEADS,
    SCATTERED = KIND == KIND_SCATTERED,
    DEALT = DEALT_AMONG > 0,
    APART = (DEALT_AMONG + !DEALT) * RATIO, // from one kept position to the next
    KEY_SIZE = SIZE + ROPE,
    SCALE_GROUP = KIND == KIND_INDEX ? SIZE : LATENT_GROUP,
    LATENT_GROUPS = (KEY_SIZE + SCALE_GROUP - 1) / SCALE_GROUP,
};

INLINE bool keeps(constant Heads &h, uint position) { return APART == 1 || position % APART == h.first; }

// How many positions are kept before one.
INLINE uint kept_before(constant Heads &h, uint end) { return APART == 1 ? end : (end + APART - 1 - h.first) / APART; }

// The kept positions of a block, up to a row's own.
INLINE Range kept_in(constant Heads &h, uint block, uint size, uint position) {
    const Range r = {kept_before(h, block * size), kept_before(h, least((block + 1) * size, position + 1))};
    return r;
}

// Where a kept position is.
INLINE uint slot_of(constant Heads &h, device const uint *pages, uint kept) {
    const uint position = APART == 1 ? kept : kept * APART + h.first;
    return (pages[position / PAGE] * PAGE + position % PAGE) / APART;
}

// The page that holds it, with its neighbours in order, unless the cache is SCATTERED.
INLINE uint page_of(device const uint *pages, uint position) { return pages[position / PAGE * APART] / APART; }

// These count numbers.
INLINE ulong head_at(constant Heads &h, uint page, uint head) {
    if (LATENT) return ulong(page) * PAGE * (KEY_SIZE + 4 * LATENT_GROUPS * KV_SCALED);
    return (ulong(page) * h.heads + head) * 2 * PAGE * (SIZE + 4 * KV_SCALED);
}
INLINE uint key_at(uint position, uint channel) {
    if (SCATTERED) return position % PAGE * KEY_SIZE + channel;
    if (KIND == KIND_LATENTS) position += channel / HEAD_UNIT; // so that one position's channels are in different banks
    return (channel / HEAD_UNIT * PAGE + position % PAGE) * HEAD_UNIT + channel % HEAD_UNIT;
}
INLINE uint value_at(uint position, uint channel) {
    return LATENT ? key_at(position, channel) : (PAGE + position % PAGE) * SIZE + channel;
}

// These count words from the start of a head.
INLINE uint key_scale_at(uint position) { return 2 * PAGE * SIZE / 4 + position % PAGE; }
INLINE uint value_scale_at(uint position) { return key_scale_at(position) + PAGE; }
INLINE uint latent_scale_at(uint position, uint channel) {
    const uint group = channel / SCALE_GROUP, slot = position % PAGE;
    return PAGE * KEY_SIZE / 4 + (SCATTERED ? slot * LATENT_GROUPS + group : group * PAGE + slot);
}

// A group may hold both values and turned channels, and its NaN must spoil only the latter.
INLINE float latent_scale(device const uint *head, uint position, uint channel) {
    const float scale = as_float(head[latent_scale_at(position, channel)]);
    return ROPE && channel < SIZE ? fmax(scale, 0.0f) : scale;
}

// Finite numbers stay finite in the cache.
INLINE float storable(float x) {
    const float limit = KV_EACH == 1 ? HIGHEST : 65504.0f;
    return fmin(fmax(x, -limit), limit);
}

// The byte for a number among some whose largest size is `peak`.
INLINE uint code_of(float x, float peak) {
    const float inverse = 127.0f / fmax(peak, 7.88860905e-31f), rounder = 12582912.0f + 128.0f; // 2^-100; 1.5 * 2^23
    return as_uint(x * inverse + rounder) & 0xff;
}

// The four codes of a word. A byte under the exponent of 1024 is a half, which costs less than converting an integer.
INLINE void spread_codes(thread float *to, uint word) {
    const uint even = masked_or(word, 0x00ff00ffu, 0x64006400u), odd = masked_or(word >> 8, 0x00ff00ffu, 0x64006400u);
    to[0] = low_half(even) - 1152.0f, to[2] = high_half(even) - 1152.0f;
    to[1] = low_half(odd) - 1152.0f, to[3] = high_half(odd) - 1152.0f;
}

// N numbers of the cache, which is 4 or 8. Codes come without their scale.
template <uint N> INLINE void load_cached(thread float *to, device const uint *head, uint at) {
    head += at / KV_EACH;
    if (KV_EACH == 1) {
        UNROLL
        for (uint i = 0; i < N; i += 4) spread(to + i, *(device const float4 *)(head + i));
    } else if (KV_SCALED && N == 4) {
        spread_codes(to, *head);
    } else if (KV_SCALED) {
        const uint2 v = *(device const uint2 *)head;
        spread_codes(to, v.x), spread_codes(to + N - 4, v.y);
    } else if (N == 4) {
        const uint2 v = *(device const uint2 *)head;
        to[0] = low_half(v.x), to[1] = high_half(v.x), to[2] = low_half(v.y), to[3] = high_half(v.y);
    } else {
        const uint4 v = *(device const uint4 *)head;
        const uint pairs[4] = {v.x, v.y, v.z, v.w};
        UNROLL
        for (uint i = 0; i < N; i++) to[i] = i % 2 ? high_half(pairs[i / 2]) : low_half(pairs[i / 2]);
    }
}

INLINE ulong turned_at(constant Turned &t, uint row, uint head) {
    return ulong(row) * t.stride + head * t.head + t.first;
}
