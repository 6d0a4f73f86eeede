// The stream of a socket. It reads as much as has come, so that several small messages take one system call.
#define _GNU_SOURCE
#define _DARWIN_C_SOURCE
#include "link.h"

#include <errno.h>
#include <stdlib.h>

typedef struct {
    Stream stream;
    size_t start, end;
    uint8_t inbox[128 << 10];
} SocketStream;

ptrdiff_t exoc_socket_result(ptrdiff_t n) {
    if (n >= 0) return n ? n : -EPIPE;
    return errno == EAGAIN || errno == EINTR ? 0 : errno == ECONNRESET ? -EPIPE : -errno;
}

static ptrdiff_t write_socket(Stream *stream, const uint8_t *data, size_t bytes) {
    return exoc_socket_result(send(stream->socket, data, bytes, SEND_FLAGS));
}

static ptrdiff_t peek_socket(Stream *stream, const uint8_t **data) {
    SocketStream *s = (SocketStream *)stream;
    if (s->start == s->end) {
        const ptrdiff_t n = exoc_socket_result(recv(stream->socket, s->inbox, sizeof s->inbox, MSG_DONTWAIT));
        if (n <= 0) return n;
        s->start = 0, s->end = n;
    }
    *data = s->inbox + s->start;
    return s->end - s->start;
}

static void consume_socket(Stream *stream, size_t bytes) { ((SocketStream *)stream)->start += bytes; }

int exoc_socket_prepare(int socket) {
#ifdef SO_NOSIGPIPE
    if (setsockopt(socket, SOL_SOCKET, SO_NOSIGPIPE, &(int){1}, sizeof(int))) return errno;
#endif
    return getsockopt(socket, SOL_SOCKET, SO_TYPE, &(int){0}, &(socklen_t){sizeof(int)}) ? errno : 0;
}

Stream *exoc_socket_stream(int socket) {
    SocketStream *s = calloc(1, sizeof *s);
    if (s) s->stream = (Stream){write_socket, peek_socket, consume_socket, NULL, socket};
    return (Stream *)s;
}
