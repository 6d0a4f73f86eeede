// sums[r][o] += dot(weights[o], x[r]) over a panel of E4M3 codes, which no int8 or int16 can hold.
//
// Codes become halves by shifts and a mask, and those widen to floats exactly, subnormals too, at no extra cost. A
// group's sum is one chain of multiply-adds, and then meets its scale, whatever the tile. The halves go through memory,
// from where they widen fastest: the first tile of a run writes each group while it multiplies the one before.
#pragma once

typedef uint16_t Halves[GROUP][PANEL];

// A run of a panel's groups, and the rows that are still to meet it.
typedef struct {
    const Matrix *m;
    const uint8_t *codes, *headers;
    const float *units;
    int first, end;
    Halves *ring;
    int slots;
    bool decodes;
    size_t ahead; // how far the streams are prefetched
    const float *x;
    float *sums;
} F8Run;

// Writes the halves of one quad, for some vectors of outputs.
INLINE void decode_f8_quad(const int vectors, uint16_t *to, const uint8_t *pairs) {
    UNROLLED (pair, 2)
        UNROLLED (v, vectors / 2) {
            const vu16 both = (vu16)load(pairs + 2 * (pair * PANEL + 2 * v * LANES));
            UNROLLED (i, 2) store(to + (2 * pair + i) * PANEL + 2 * v * LANES, (vf)f8_halves(both, i));
        }
}

NOINLINE void decode_f8_group(Halves to, const uint8_t *codes, size_t stream_bytes) {
    for (int quad = 0; quad < QUADS; quad++) decode_f8_quad(PANEL_VECTORS, to[4 * quad], codes + quad * stream_bytes);
}

// What the halves of a group are multiplied by, for the outputs from `at` on.
INLINE vf f8_scales(const Format *f, const uint8_t *headers, const float *units, int group, int at) {
    const int i = (group * GROUP >> __builtin_ctz(f->group)) * PANEL + at;
    return (f->type == TYPE_F32 ? load(headers + 4 * i) : load_e8m0(headers + i)) * load(units + at);
}

INLINE void f8_tile(const int rows, const int vectors, int output, const F8Run *t) {
    const size_t stream_bytes = t->m->stream_bytes, x_stride = t->m->columns;
    const int last = t->m->columns / GROUP - 1, lines = vectors == PANEL_VECTORS ? STRIP / CACHE_LINE : 1;
    const bool decodes = rows * 2 < FLOAT_ROWS || t->decodes; // a short tile is alone
    for (int g = t->first, slot = g % t->slots; g < t->end; g++) {
        const uint16_t *w = t->ring[slot][0] + output;
        slot = slot + 1 == t->slots ? 0 : slot + 1;
        uint16_t *next = t->ring[slot][0] + output;
        const uint8_t *codes = t->codes + MIN(g + 1, last) * STRIP + 2 * output;
        const size_t ahead = t->ahead + 2 * output;
        vf sums[FLOAT_ROWS][PANEL_VECTORS];
        start_sums(rows, vectors, sums, NULL, 0);
        PRAGMA(GCC unroll 1)
        for (const float *x = t->x + g * GROUP, *end = x + GROUP; x < end; x += 4, w += 4 * PANEL) {
            if (decodes) {
                UNROLLED (line, lines) prefetch_line((uintptr_t)codes + ahead + line * CACHE_LINE);
                decode_f8_quad(vectors, next, codes);
                next += 4 * PANEL, codes += x + 4 < end ? stream_bytes : 0;
            }
            UNROLLED (i, 4)
                float_input(TYPE_F16, rows, vectors, sums, (const uint8_t *)(w + i * PANEL), x + i, x_stride);
            OPAQUE(x);
        }
        UNROLLED (v, vectors) {
            const vf scale = f8_scales(&t->m->format, t->headers, t->units, g, output + v * LANES);
            float *to = t->sums + output + v * LANES;
            UNROLLED (r, rows) store(to + r * PANEL, madd(sums[r][v], scale, load(to + r * PANEL)));
        }
    }
}

INLINE void f8_rows(const int rows, const F8Run *t) {
    const int vectors = MAX(tile_vectors(FLOAT_TILE, rows), NARROWEST);
    for (int output = 0; output < PANEL; output += vectors * LANES) f8_tile(rows, vectors, output, t);
}

NOINLINE void f8_panel(const Matrix *m, int panel, const float *x, int rows, float *sums) {
    enum { RUN = BLOCK / GROUP };
    const int groups = m->columns / GROUP;
    const size_t header_bytes = block_header_bytes(&m->format, BLOCK);
    alignas(64) Halves ring[RUN + 1];
    alignas(64) float units[PANEL];
    F8Run t = {m,
               panel_data(m, panel),
               panel_headers(m, panel),
               units,
               .ring = ring,
               .slots = rows <= FLOAT_ROWS ? 2 : RUN + 1,
               .ahead = rows <= 2 ? PREFETCH_AHEAD / 2 : RUN * STRIP};
    read_units(m, panel, units);
    if (groups) decode_f8_group(ring[0], t.codes, m->stream_bytes);
    for (uintptr_t header = (uintptr_t)t.headers; t.first < groups; t.first += RUN, header += header_bytes) {
        for (size_t i = 0; i < header_bytes; i += CACHE_LINE) prefetch_line(header + 2 * header_bytes + i);
        t.end = MIN(t.first + RUN, groups), t.x = x, t.sums = sums, t.decodes = true;
        for (int left = rows, next; left > 0; left -= next, t.x += (size_t)next * m->columns, t.sums += next * PANEL) {
            FOR_HEIGHT(next = next_height(left, FLOAT_ROWS), FLOAT_ROWS, f8_rows(height, &t));
            t.decodes = false;
        }
    }
}

// Decodes the weights of one output.
static void read_f8_row(const Matrix *m, int panel, int output, float *out) {
    const int lane = output % LANES;
    alignas(64) Halves halves;
    alignas(64) float units[PANEL];
    read_units(m, panel, units);
    for (int g = 0; g < m->columns / GROUP; g++) {
        const vf scale = f8_scales(&m->format, panel_headers(m, panel), units, g, output - lane);
        decode_f8_group(halves, panel_data(m, panel) + g * STRIP, m->stream_bytes);
        for (int k = 0; k < GROUP; k++) *out++ = (load_f16(halves[k] + output - lane) * scale)[lane];
    }
}
