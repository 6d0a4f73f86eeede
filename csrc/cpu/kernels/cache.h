// Finds things in a KV cache. The layout is with Cache, in cpu.h.
#pragma once

_Static_assert((int)PAGE == (int)PANEL, "a page of keys is a float panel whose outputs are positions");

INLINE const int32_t *table_of(const Cache *c, const Step *step, const Row *row) {
    return (c->windowed ? step->window_pages : step->pages) + row->table;
}

// A cache numbers the positions that it keeps from 0. This is how many it has of a sequence's first.
INLINE int kept_of(const Cache *c, int positions) {
    return c->others ? (positions + c->others - c->turn) / (c->others + 1) : positions;
}

INLINE bool keeps(const Cache *c, int position) { return kept_of(c, position + 1) > kept_of(c, position); }

INLINE int position_of(const Cache *c, int kept) { return kept * (c->others + 1) + c->turn; }

// The keys of one head in the page that holds a kept position.
INLINE uint8_t *keys_at(const Cache *c, const int32_t *table, int head, int kept) {
    const int32_t page = table[kept / PAGE * (c->others + 1)];
    return c->data + (c->others ? page / (c->others + 1) : page) * c->page_bytes + head * c->head_bytes;
}

// The values, from `channel` on, of the page whose keys are given. `channel` is a multiple of PANEL.
INLINE uint8_t *values_after(const Cache *c, uint8_t *keys, int channel) {
    return keys + (size_t)(c->size + channel) * PAGE * type_size(c->type);
}

// The scales of a page of TYPE_Q8, whose keys are given: theirs, and then those of its values.
INLINE float *scales_after(const Cache *c, uint8_t *keys) { return (float *)(keys + c->head_bytes) - 2 * PAGE; }

// The first query head that reads a KV head.
INLINE int first_query(const Cache *c, int head) { return MIN(MAX(head * c->group - c->phase, 0), c->queries); }

// The numbers of a latent cache's position, with its padding.
INLINE int latent_width(const Cache *c) { return CEIL_DIV(c->size + c->rope, PANEL) * PANEL; }

// What a cache of latents, or a pool's, has of a position that it keeps.
INLINE uint8_t *latent_at(const Cache *c, const int32_t *table, int position) {
    size_t slot = (size_t)table[position / PAGE] * PAGE + position % PAGE;
    if (c->others) slot /= c->others + 1;
    return c->data + slot / PAGE * c->page_bytes + slot % PAGE * c->head_bytes;
}

// An entry of a list of picks, or -1 unless it is from 0 to `last`.
INLINE int entry_of(float number, int last) {
    return number >= 0 && number < 0x1p31f && (int)number <= last ? (int)number : -1;
}
