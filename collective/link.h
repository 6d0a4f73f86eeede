// One rank's end of its connection to another: a stream, perhaps sealed, and what is waiting to go into it.
#pragma once

#include "stream.h"

#include <stdatomic.h>

enum { RING_BYTES = 256 << 10, SHARED_BYTES = 2 * (RING_BYTES + 4096) };

// Returns 0 or an errno.
int exoc_socket_prepare(int socket);
// Turns what send or recv returned into what a stream would.
ptrdiff_t exoc_socket_result(ptrdiff_t n);

// These return a stream to free(), or NULL. `shared` is SHARED_BYTES of zeros that both ends map.
Stream *exoc_socket_stream(int socket);
Stream *exoc_shared_stream(int socket, void *shared, bool first);

// A record is its length and that length's complement, in 16 bits each, then its bytes, encrypted, and then a tag.
enum { RECORD_HEAD = 4, RECORD_BYTES = 60 << 10, RECORD_TAG = 16 };

typedef struct {
    void *cipher;
    // Each call takes the next number of its direction, so a record that is repeated, dropped or moved does not open.
    void (*encrypt)(void *cipher, uint8_t *to, uint8_t *from, size_t bytes);
    bool (*decrypt)(void *cipher, uint8_t *in_place, size_t bytes);
    size_t sealed, written;     // of the record in `out`: its bytes, and how much of it has gone
    size_t filled, plain, read; // of the one in `in`: how much has come; once it is open, its bytes and those consumed
    uint8_t out[RECORD_HEAD + RECORD_BYTES + RECORD_TAG], in[RECORD_HEAD + RECORD_BYTES + RECORD_TAG];
} Seal;

typedef struct {
    uint8_t *data;
    size_t start, end, size;
} Backlog;

typedef struct {
    Stream *stream;
    Seal *seal; // or NULL
    Backlog backlog;
    float split;                     // see add_floats
    _Atomic uint64_t sent, received; // through the stream
    _Atomic bool waiting;            // to receive, and for long enough to sleep
} Link;

// These are as in Stream.
ptrdiff_t exoc_link_write(Link *link, const uint8_t *data, size_t bytes);
ptrdiff_t exoc_link_peek(Link *link, const uint8_t **data);
void exoc_link_consume(Link *link, size_t bytes);

// Adds to the backlog, and returns false if there is no memory for that.
bool exoc_link_queue(Link *link, const uint8_t *data, size_t bytes);

typedef struct {
    uint64_t sent, received;
    bool waiting;
} Progress;

// Any thread may ask.
Progress exoc_link_progress(Link *link);

static inline size_t smaller(size_t a, size_t b) { return a < b ? a : b; }
