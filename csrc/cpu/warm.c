// A thread that waits for other ranks fetches the start of its share of the next product.
#include "cpu.h"

enum { LINE = 64, STRIDE = 8 * LINE, MOST_STRIDES = 512 };

static void fetch(const uint8_t *from, size_t bytes) {
    for (size_t i = 0; i < bytes; i += LINE) __builtin_prefetch(from + i, 0, 2);
}

bool exoc_warm(void *state) {
    Worker *worker = state;
    const ProductOp *op = worker->expected;
    const int tasks = op ? tasks_of(op) : 0, first = share_start(worker, worker->index, tasks);
    if (first == share_start(worker, worker->index + 1, tasks)) return false;
    const Place place = place_of(op, first);
    const int matrices = op->finish == FINISH_GATED ? 2 : 1;
    const Matrix *m = &op->matrices[place.linear];
    const size_t at = (size_t)worker->warmed++ * STRIDE;
    if (worker->warmed * matrices > MOST_STRIDES) return false;
    for (const Matrix *end = m + matrices; m < end; m++) {
        if (at + STRIDE > (panels_of(m) - place.panel) * m->panel_bytes) return false;
        for (int s = 0; s < (m->format.bits ? m->format.bits : FLOAT_STREAMS); s++)
            fetch(panel_data(m, place.panel) + s * m->stream_bytes + at, STRIDE);
        if (m->format.bits)
            fetch(panel_row_scales(m, place.panel) + at * m->header_bytes / m->panel_bytes,
                  STRIDE * m->header_bytes / m->panel_bytes);
    }
    return true;
}
