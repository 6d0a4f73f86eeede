// The data path between ranks. A link is a byte stream, over shared memory or a socket.
// Algorithms see only transfers, and know nothing of what carries them.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MAX_RANKS = 64, RING_BYTES = 256 << 10, SHARED_BYTES = 2 * (RING_BYTES + 4096) };

typedef struct {
    int socket;   // carries the data, or beside shared memory only wake-ups and the news of a peer's death
    void *shared; // SHARED_BYTES of zeros that both ends map, or NULL
} Link;

typedef struct {
    int32_t rank;
    int32_t timeout_ms; // how long a transfer may make no progress
    bool crowded;       // there are more ranks than cores, so a rank that spins only delays the one that it waits for
    Link links[MAX_RANKS];
} Group;

// How a call ended: 0, ETIMEDOUT, EPIPE if the peer closed its link, or another errno.
typedef struct {
    int32_t error, peer;
} Outcome;

typedef struct {
    int32_t peer;
    bool sending;
    uint8_t *data;
    size_t bytes;
} Transfer;

// Prepares a link's socket, and returns 0 or an errno.
int exoc_link_open(const Link *link);

// Moves all transfers at once, so that no order of sends and receives can deadlock.
// There is at most one each way for a peer. The list is used up.
Outcome exoc_transfer(const Group *group, Transfer *transfers, int count);

Outcome exoc_send(const Group *group, int32_t peer, const void *data, size_t bytes);
Outcome exoc_receive(const Group *group, int32_t peer, void *data, size_t bytes);

// Waits, with no deadline, until a peer has sent something.
Outcome exoc_await(const Group *group, int32_t peer);

// The rest are for ranks [first, first + count), of which the caller is one.

// Fills `all` with every rank's part, in order.
Outcome exoc_gather(const Group *group, int32_t first, int32_t count, const void *part, void *all, size_t bytes);

// Replaces [rows][width] floats by their sum. Columns fall into `count` slices, and slice s is added up
// starting at rank s + 1 and ending at rank s, by either algorithm. `scratch` holds count * rows * width floats.
//
// One shot: 1 step, in which each rank sends all its data to every other.
// Ring: 2 * (count - 1) steps, in each of which it sends one slice to the next rank.
Outcome exoc_sum_one_shot(const Group *group, int32_t first, int32_t count, float *data, size_t rows, size_t width,
                          float *scratch);
Outcome exoc_sum_ring(const Group *group, int32_t first, int32_t count, float *data, size_t rows, size_t width,
                      float *scratch);
