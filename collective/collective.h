// The data path between ranks. Algorithms see only transfers, and know nothing of what carries them.
#pragma once

#include "link.h"

enum { MAX_RANKS = 64, MOST_BACKLOG = 64 << 20 };

typedef struct {
    int32_t rank;
    int32_t timeout_ms; // how long a transfer may make no progress, or FOR_EVER
    bool crowded;       // there are more ranks than cores, so a rank that spins only delays the one that it waits for
    // See op.Pastime.
    bool sleepy, (*chore)(void *);
    void *chore_state;
    uint64_t behind; // a bit for each link that has a backlog
    Link links[MAX_RANKS];
} Group;

// How a call ended: 0, ETIMEDOUT, or the errno of a stream.
typedef struct {
    int32_t error, peer;
} Outcome;

// ADD receives floats, and adds them to those at `data` straight from the link's memory.
typedef enum { SEND, RECEIVE, ADD, AWAIT, FLUSH } Duty;

typedef struct {
    int32_t peer;
    Duty duty;
    uint8_t *data;
    size_t bytes; // with FLUSH, how many may stay in the backlog
} Transfer;

// Moves all transfers at once, and any backlogs, so that no order of sends and receives can deadlock.
// There is at most one each way for a peer. The list is used up.
Outcome exoc_transfer(Group *group, Transfer *transfers, int count);

// Leaves in the backlog what the link does not take at once.
Outcome exoc_send(Group *group, int32_t peer, const void *data, size_t bytes);
Outcome exoc_receive(Group *group, int32_t peer, void *data, size_t bytes);

// Waits, with no deadline, until a peer has sent something.
Outcome exoc_await(Group *group, int32_t peer);

// Moves the backlogs, sleeping whenever it waits, until they are empty or `interrupt` can be read. That may be -1.
Outcome exoc_flush(Group *group, int interrupt, int timeout_ms);

// For n ranks and S bytes:
typedef enum {
    ONE_SHOT, // 1 step, in which each rank sends S to every other
    RELAY,    // n / 2 steps, in which it passes S to each neighbour
    DIRECT,   // 2 steps, in which it sends S / n to every other
    RING,     // 2 * (n - 1) steps, in which it passes S / 2n to each neighbour
} Algorithm;

// Ranks [first, first + count), of which the caller is one.
typedef struct {
    int32_t first, count;
    Algorithm algorithm;
} Team;

// Fills `all` with every rank's part, in order. With RELAY or RING only neighbours meet.
Outcome exoc_gather(Group *group, Team team, const void *part, void *all, size_t bytes);

// Replaces [rows][width] floats by their sum. With `halves` they travel as bfloat16, to which every term and every
// partial sum is rounded. `scratch` holds (count + 1) * rows * width floats.
//
// Columns fall into 2 * count strands. Every algorithm adds strand 2s in the order of the ranks s + 1, s + 2, ... s,
// and strand 2s + 1 in the order s - 1, s - 2, ... s, as they go round a ring.
Outcome exoc_sum(Group *group, Team team, float *data, size_t rows, size_t width, bool halves, float *scratch);
