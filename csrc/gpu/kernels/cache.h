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
// With ROPE the cache is of latents. A page has only the keys of one head, whose first SIZE channels are also the
// values, and then scales [LATENT_GROUPS][PAGE].
//
// With DEALT_AMONG it is an op.Deal among so many ranks. It numbers the positions that it keeps from 0, and all that
// reads it goes by those numbers.

enum {
    KV_EACH = KV_TYPE == TYPE_F32   ? 1
              : KV_TYPE == TYPE_F16 ? 2
                                    : 4, // numbers in a word
    KV_SCALED = KV_TYPE == TYPE_I8,
    LATENT = ROPE > 0,
    DEALT = DEALT_AMONG > 0,
    APART = DEALT_AMONG + !DEALT, // from one kept position to the next
    KEY_SIZE = SIZE + ROPE,
    LATENT_GROUPS = (KEY_SIZE + LATENT_GROUP - 1) / LATENT_GROUP,
};

INLINE bool keeps(constant Heads &h, uint position) { return !DEALT || position % APART == h.turn; }

// The page that holds a kept position.
INLINE uint page_of(device const uint *pages, uint position) { return pages[position / PAGE * APART] / APART; }

// These count numbers.
INLINE ulong head_at(constant Heads &h, uint page, uint head) {
    if (LATENT) return ulong(page) * PAGE * (KEY_SIZE + 4 * LATENT_GROUPS * KV_SCALED);
    return (ulong(page) * h.heads + head) * 2 * PAGE * (SIZE + 4 * KV_SCALED);
}
INLINE uint key_at(uint position, uint channel) {
    if (LATENT) position += channel / HEAD_UNIT; // so that one position's channels are in different banks
    return (channel / HEAD_UNIT * PAGE + position % PAGE) * HEAD_UNIT + channel % HEAD_UNIT;
}
INLINE uint value_at(uint position, uint channel) {
    return LATENT ? key_at(position, channel) : (PAGE + position % PAGE) * SIZE + channel;
}

// These count words from the start of a head.
INLINE uint key_scale_at(uint position) { return 2 * PAGE * SIZE / 4 + position % PAGE; }
INLINE uint value_scale_at(uint position) { return key_scale_at(position) + PAGE; }
INLINE uint latent_scale_at(uint position, uint channel) {
    return PAGE * KEY_SIZE / 4 + channel / LATENT_GROUP * PAGE + position % PAGE;
}

// A group may hold both values and turned channels, and its NaN must spoil only the latter.
INLINE float latent_scale(device const uint *head, uint position, uint channel) {
    const float scale = as_float(head[latent_scale_at(position, channel)]);
    return channel < SIZE ? fmax(scale, 0.0f) : scale;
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

struct Range {
    uint first, end;
};

// The kept positions that a row sees. In a dealt cache there may be none.
INLINE Range seen_from(constant AttendArguments &a, uint position) {
    const Range r = {!DEALT && a.window && position >= a.window ? position + 1 - a.window : 0,
                     DEALT ? (position + APART - a.heads.turn) / APART : position + 1};
    return r;
}

// The same for a narrow row, which may look ahead.
INLINE Range seen_by(constant AttendArguments &a, device const Row *row) {
    Range r = seen_from(a, row->position);
    if (a.ahead) r.end = seen_from(a, row->end - 1).end;
    return r;
}

INLINE bool holds(Range r, uint i) { return i >= r.first && i < r.end; }

// The query heads that read a KV head.
INLINE Range readers_of(constant Heads &h, uint head) {
    const Range r = {most(head * h.group, h.phase) - h.phase, least((head + 1) * h.group - h.phase, h.queries)};
    return r;
}

INLINE ulong turned_at(constant Turned &t, uint row, uint head) {
    return ulong(row) * t.stride + head * t.head + t.first;
}

// One channel of a query, or zero beyond its last.
INLINE float query_channel(constant AttendArguments &a, device const float *queries, device const float *turned,
                           uint row, uint head, uint channel) {
    queries += ulong(row) * a.in_stride + head * a.heads.size;
    if (!LATENT) return channel < a.heads.size ? queries[channel] : 0.0f;
    // One load, and no branch: with several, the compiler spills a tile's queries.
    device const float *at = channel < SIZE
                                 ? queries + channel
                                 : turned + turned_at(a.turned, row, head) + (least(channel, KEY_SIZE - 1) - SIZE);
    return *at * (channel < KEY_SIZE ? a.scale : 0.0f);
}

// What a head's sink adds to its mass. If that overflows, the output is rightly zero.
INLINE float sink_mass(constant AttendArguments &a, device const float *sinks, uint head, float peak) {
    return !LATENT && a.sinks ? exp(sinks[head] - peak) : 0.0f;
}

// A head's number in op.Attend.Masses, from a mass that lacks its sink.
INLINE float log_mass(constant AttendArguments &a, device const float *sinks, uint head, float peak, float mass) {
    const float seen = mass == 0.0f ? -INFINITE : peak + log(mass);
    if (LATENT || !a.sinks) return seen;
    return fmax(seen, sinks[head]) + log(1.0f + exp(-fabs(seen - sinks[head])));
}

INLINE float gated(constant AttendArguments &a, device const float *qkv, uint row, uint head, uint channel, float x) {
    const uint column =
        (a.heads.queries + 2 * a.heads.heads) * a.heads.size + head * a.gates + (a.gates > 1 ? channel : 0);
    return !LATENT && a.gates ? x * sigmoid(qkv[ulong(row) * a.in_stride + column]) : x;
}
