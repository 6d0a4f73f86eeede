// What the kernels of attention share: what a row sees, its queries, and what becomes of its sums.
//
// A row sees a range of entries, which are kept positions unless the kernel GATHERS. Then, if PICKED, they are the
// slots that find_picks listed. With NEAR they come after the window of a second cache, which has the same layout.

enum {
    GATHERS = PICKED || SCATTERED,
    MAY_SEE_NOTHING = DEALT || GATHERS,
};

// The kept positions that a row sees, in a span with some end.
INLINE Range seen_from(constant AttendArguments &a, uint position, uint end) {
    const Range r = {APART == 1 && a.window && position >= a.window ? position + 1 - a.window : 0,
                     kept_before(a.heads, !LATENT && a.ahead ? end : position + 1)};
    return r;
}

INLINE uint near_entries(constant AttendArguments &a, uint position) {
    return NEAR ? least(position + 1, a.near_window) : 0;
}

INLINE device const uint *list_of(constant AttendArguments &a, device const uint *lists, uint row, uint head) {
    return lists + ulong(row * a.heads.heads + head) * a.list_words;
}

// The entries of a row that attends by itself.
INLINE Range seen_by(constant AttendArguments &a, device const Row *rows, device const uint *lists, uint row,
                     uint head) {
    Range r = seen_from(a, rows[row].position, rows[row].end);
    if (PICKED) r.end = *list_of(a, lists, row, head);
    r.end += near_entries(a, rows[row].position);
    return r;
}

// Where a row finds its entries of one KV head.
struct Sight {
    device const uint *pages, *cache, *near_pages, *near_cache, *slots;
    uint head, near_first, near_entries;
};

INLINE Sight sight_of(constant AttendArguments &a, device const Row *rows, device const uint *pages,
                      device const uint *cache, device const uint *near_pages, device const uint *near_cache,
                      device const uint *lists, uint row, uint head) {
    Sight s;
    s.pages = pages + rows[row].table, s.cache = cache, s.slots = list_of(a, lists, row, head) + 1;
    s.near_pages = near_pages + rows[row].table, s.near_cache = near_cache, s.head = head;
    s.near_entries = near_entries(a, rows[row].position), s.near_first = rows[row].position + 1 - s.near_entries;
    return s;
}

// A spot is a slot, with this bit if it is in the near cache.
#define NEAR_SPOT 0x80000000u

INLINE uint spot_of(constant AttendArguments &a, thread const Sight &s, uint entry) {
    const uint position = s.near_first + entry;
    if (entry < s.near_entries) return NEAR_SPOT | (s.near_pages[position / PAGE] * PAGE + position % PAGE);
    return PICKED ? s.slots[entry - s.near_entries] : slot_of(a.heads, s.pages, entry - s.near_entries);
}

INLINE device const uint *head_of(constant AttendArguments &a, thread const Sight &s, uint spot) {
    device const uint *cache = NEAR && spot & NEAR_SPOT ? s.near_cache : s.cache;
    return cache + head_at(a.heads, (NEAR ? spot & ~NEAR_SPOT : spot) / PAGE, s.head) / KV_EACH;
}

// The query heads that read a KV head.
INLINE Range readers_of(constant Heads &h, uint head) {
    const Range r = {most(head * h.group, h.phase) - h.phase, least((head + 1) * h.group - h.phase, h.queries)};
    return r;
}

// One channel of a query, or zero beyond its last.
INLINE float query_channel(constant AttendArguments &a, device const float *queries, device const float *turned,
                           uint row, uint head, uint channel) {
    queries += ulong(row) * a.in_stride + head * a.heads.size;
    if (!LATENT) return channel < a.heads.size ? queries[channel] : 0.0f;
    // One load, and no branch: with several, the compiler spills a tile's queries.
    device const float *at = !ROPE || channel < SIZE
                                 ? queries + (ROPE ? channel : least(channel, SIZE - 1))
                                 : turned + turned_at(a.turned, row, head) + (least(channel, KEY_SIZE - 1) - SIZE);
    return *at * (channel < KEY_SIZE ? a.scale : 0.0f);
}

// What is added to a head's score of one position, in a row at another.
INLINE float nudge_of(constant AttendArguments &a, device const float *nudges, uint head, uint seen, uint position) {
    return nudges[head * a.nudges + least(most(a.nudges / 2 + seen, position) - position, a.nudges - 1)];
}

// What a head's sink adds to its mass. If that overflows, the output is rightly zero.
INLINE float sink_mass(constant AttendArguments &a, device const float *sinks, uint head, float peak) {
    return !ROPE && a.sinks ? exp(sinks[head] - peak) : 0.0f;
}

// A head's number in op.Attend.Masses, from a mass that lacks its sink.
INLINE float log_mass(constant AttendArguments &a, device const float *sinks, uint head, float peak, float mass) {
    const float seen = mass == 0.0f ? -INFINITE : peak + log(mass);
    if (ROPE || !a.sinks) return seen;
    return fmax(seen, sinks[head]) + log(1.0f + exp(-fabs(seen - sinks[head])));
}

INLINE float gated(constant AttendArguments &a, device const float *qkv, uint row, uint head, uint channel, float x) {
    const uint column =
        (a.heads.queries + 2 * a.heads.heads) * a.heads.size + head * a.gates + (a.gates > 1 ? channel : 0);
    return !LATENT && a.gates ? x * sigmoid(qkv[ulong(row) * a.in_stride + column]) : x;
}
