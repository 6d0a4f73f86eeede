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

// The table from the page that holds a kept position on.
INLINE const int32_t *table_from(const Cache *c, const int32_t *table, int kept) {
    return table + kept / PAGE * (c->others + 1);
}

// The keys of one head in that page.
INLINE uint8_t *keys_at(const Cache *c, const int32_t *table, int head, int kept) {
    const int32_t page = *table_from(c, table, kept);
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

INLINE uint8_t *latent_at(const Cache *c, uint8_t *page, int slot) {
    return page + slot * latent_width(c) * type_size(c->type);
}

INLINE float *latent_scales(const Cache *c, uint8_t *page, int slot) {
    return (float *)latent_at(c, page, PAGE) + slot * CEIL_DIV(c->size + c->rope, LATENT_GROUP);
}
