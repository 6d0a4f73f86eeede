// A stream carries bytes between two ranks, in order and both ways. Each transport is one.
// No call blocks, and one thread makes them at a time.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>

typedef struct Stream Stream;

// Failures are minus an errno: EPIPE if the peer has left, EBADMSG for bytes that are stale, foreign or out of order.
struct Stream {
    // Takes some of the bytes, which then need no further call to arrive, and returns how many.
    // After 0 the caller offers the same ones again.
    ptrdiff_t (*write)(Stream *, const uint8_t *data, size_t bytes);
    // Points at some bytes that have come, in the stream's own memory, and returns how many.
    ptrdiff_t (*peek)(Stream *, const uint8_t **data);
    // Lets go of the first of those.
    void (*consume)(Stream *, size_t bytes);
    // Is told that the caller will try once more to write or to peek, and then sleep on the socket.
    // Returns for how many milliseconds at most, or FOR_EVER. It is NULL if the socket carries the data.
    int (*doze)(Stream *, bool writing);
    // Beside another carrier it only wakes a sleeper, with any byte, and brings the news of the peer's death.
    int socket;
};

enum { FOR_EVER = -1 };

#ifdef SO_NOSIGPIPE
enum { SEND_FLAGS = MSG_DONTWAIT };
#else
enum { SEND_FLAGS = MSG_DONTWAIT | MSG_NOSIGNAL };
#endif

static inline void wake_peer(const Stream *stream) { send(stream->socket, "", 1, SEND_FLAGS); }
