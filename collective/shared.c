// The stream of two rings in shared memory.
//
// A sleeper stores its flag and then loads the counts; a mover stores a count and then loads the flag.
// All four are sequentially consistent, so one of the two sees the other. Acquire and release would not do.
#define _GNU_SOURCE
#define _DARWIN_C_SOURCE
#include "link.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

enum { LINE = 128, MOST_AT_ONCE = RING_BYTES / 4 };

// One direction. The counts only grow.
typedef struct {
    alignas(LINE) _Atomic uint64_t written;
    alignas(LINE) _Atomic uint64_t read;
    alignas(LINE) _Atomic bool writer_asleep; // the rank that writes here, whichever way it waits
    alignas(LINE) uint8_t data[RING_BYTES];
} Ring;
_Static_assert(2 * sizeof(Ring) <= SHARED_BYTES, "both directions fit");

typedef struct {
    Stream stream;
    Ring *out, *in;
    uint64_t written, read, known_read; // copies of the counts, which save cache misses
} SharedStream;

static void publish(SharedStream *s, _Atomic uint64_t *count, uint64_t value) {
    atomic_store(count, value);
    if (atomic_load(&s->in->writer_asleep) && atomic_exchange(&s->in->writer_asleep, false)) wake_peer(&s->stream);
}

static size_t in_one_piece(uint64_t at, size_t bytes) {
    return smaller(bytes, smaller(RING_BYTES - at % RING_BYTES, MOST_AT_ONCE));
}

static ptrdiff_t write_shared(Stream *stream, const uint8_t *data, size_t bytes) {
    SharedStream *s = (SharedStream *)stream;
    if (s->written - s->known_read + bytes > RING_BYTES) s->known_read = atomic_load(&s->out->read);
    const size_t n = in_one_piece(s->written, smaller(bytes, RING_BYTES - (s->written - s->known_read)));
    if (!n) return 0;
    memcpy(s->out->data + s->written % RING_BYTES, data, n);
    publish(s, &s->out->written, s->written += n);
    return n;
}

static ptrdiff_t peek_shared(Stream *stream, const uint8_t **data) {
    SharedStream *s = (SharedStream *)stream;
    *data = s->in->data + s->read % RING_BYTES;
    return in_one_piece(s->read, atomic_load(&s->in->written) - s->read);
}

static void consume_shared(Stream *stream, size_t bytes) {
    SharedStream *s = (SharedStream *)stream;
    publish(s, &s->in->read, s->read += bytes);
}

static int doze_shared(Stream *stream, bool writing) {
    (void)writing;
    atomic_store(&((SharedStream *)stream)->out->writer_asleep, true);
    return FOR_EVER;
}

Stream *exoc_shared_stream(int socket, void *shared, bool first) {
    SharedStream *s = malloc(sizeof *s);
    if (s)
        *s = (SharedStream){.stream = {write_shared, peek_shared, consume_shared, doze_shared, socket},
                            .out = (Ring *)shared + first,
                            .in = (Ring *)shared + !first};
    return (Stream *)s;
}
