#include "link.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

// Only one thread adds, so this needs no locked instruction.
static void count(_Atomic uint64_t *total, ptrdiff_t bytes) {
    if (bytes > 0)
        atomic_store_explicit(total, atomic_load_explicit(total, memory_order_relaxed) + bytes, memory_order_relaxed);
}

static ptrdiff_t carry(Link *link, const uint8_t *data, size_t bytes) {
    const ptrdiff_t n = link->stream->write(link->stream, data, bytes);
    count(&link->sent, n);
    return n;
}

static void take(Link *link, size_t bytes) {
    link->stream->consume(link->stream, bytes);
    count(&link->received, bytes);
}

// Bytes count as written only once their whole record has gone.
ptrdiff_t exoc_link_write(Link *link, const uint8_t *data, size_t bytes) {
    Seal *s = link->seal;
    if (!s) return carry(link, data, bytes);
    if (!s->sealed) {
        s->sealed = smaller(bytes, RECORD_BYTES), s->written = 0;
        memcpy(s->out, (uint16_t[]){s->sealed, ~s->sealed}, RECORD_HEAD);
        s->encrypt(s->cipher, s->out + RECORD_HEAD, (uint8_t *)data, s->sealed);
    }
    const size_t sealed = s->sealed, whole = RECORD_HEAD + sealed + RECORD_TAG;
    for (ptrdiff_t n; s->written < whole; s->written += n)
        if ((n = carry(link, s->out + s->written, whole - s->written)) <= 0) return n;
    s->sealed = 0;
    return sealed;
}

// Gathers a record up to some size. Returns 1 once it has that much, and otherwise what the stream said.
static ptrdiff_t fill(Link *link, size_t size) {
    for (Seal *s = link->seal; s->filled < size;) {
        const uint8_t *data;
        const ptrdiff_t ready = link->stream->peek(link->stream, &data);
        if (ready <= 0) return ready;
        const size_t n = smaller(ready, size - s->filled);
        memcpy(s->in + s->filled, data, n);
        take(link, n);
        s->filled += n;
    }
    return 1;
}

ptrdiff_t exoc_link_peek(Link *link, const uint8_t **data) {
    Seal *s = link->seal;
    if (!s) return link->stream->peek(link->stream, data);
    if (s->read == s->plain) {
        ptrdiff_t state = fill(link, RECORD_HEAD);
        if (state <= 0) return state;
        uint16_t head[2];
        memcpy(head, s->in, RECORD_HEAD);
        if ((head[0] ^ head[1]) != UINT16_MAX || !head[0] || head[0] > RECORD_BYTES) return -EBADMSG;
        if ((state = fill(link, RECORD_HEAD + head[0] + RECORD_TAG)) <= 0) return state;
        if (!s->decrypt(s->cipher, s->in + RECORD_HEAD, head[0])) return -EBADMSG;
        s->filled = s->read = 0, s->plain = head[0];
    }
    *data = s->in + RECORD_HEAD + s->read;
    return s->plain - s->read;
}

void exoc_link_consume(Link *link, size_t bytes) {
    if (link->seal)
        link->seal->read += bytes;
    else
        take(link, bytes);
}

bool exoc_link_queue(Link *link, const uint8_t *data, size_t bytes) {
    Backlog *b = &link->backlog;
    if (b->end + bytes > b->size) {
        const size_t held = b->end - b->start, size = 2 * held + bytes;
        uint8_t *larger = size > b->size ? realloc(b->data, size) : b->data;
        if (!larger) return false;
        memmove(larger, larger + b->start, held);
        *b = (Backlog){larger, 0, held, size > b->size ? size : b->size};
    }
    memcpy(b->data + b->end, data, bytes);
    b->end += bytes;
    return true;
}

Progress exoc_link_progress(Link *link) { return (Progress){link->sent, link->received, link->waiting}; }
