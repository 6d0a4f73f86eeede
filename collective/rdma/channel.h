// A byte stream over one queue pair, by SEND alone. Bytes are copied through registered slots.
//
// Credits. At most `window` messages of data are unconsumed. Every message tells how many its sender has consumed, and
// a receipt, which has no data, is sent once a quarter of a window is untold. So at most RECEIPTS of those are unread,
// and with window + RECEIPTS receives posted no send ever precedes its receive.
//
// Frames. On Thunderbolt a send and its receive must be of one size. So each message promises the size of the one that
// will take its place in the queue: a whole slot if the write has enough bytes left to fill it, or else one frame.
#pragma once

#include "../stream.h"
#include "verbs.h"

enum { FRAME = 4096, RECEIPTS = 4, MAX_WINDOW = 256, MAX_DEPTH = MAX_WINDOW + RECEIPTS };

typedef struct {
    Stream stream;

    // The caller sets these. The memory has `depth` slots to send from, then as many to receive into.
    Qp *qp;
    Cq *cq;
    uint8_t *memory;
    uint32_t lkey, window, slot;
    bool framed;
    uint64_t epoch, peer_epoch; // a message bears that of its receiver

    uint32_t depth, least; // a message is given `least` bytes or a slot
    int failure;           // the first, for good

    // Counts only grow, and index the arrays modulo the depth.
    uint64_t sent, completed, data_sent, data_freed, promised_bytes;
    uint32_t send_size[MAX_DEPTH];

    uint64_t arrived, reposted, data_arrived, data_consumed, data_told;
    uint32_t promise[MAX_DEPTH], unread[MAX_DEPTH], offset;
    uint32_t posted_size[MAX_DEPTH]; // by slot

    int64_t last_post_ns[2]; // of a receipt, and of data
    uint64_t rings, known_traffic;
    int64_t quiet_since_ns;
} Channel;

// Posts all receives of a queue pair that is ready to send. Returns 0 or minus an errno.
int exoc_rdma_arm(Channel *);

// Returns whether the device still holds a message for a peer that has not left.
bool exoc_rdma_sending(Channel *);

// The stream's functions, which Go cannot call through their pointers.
ptrdiff_t exoc_rdma_write(Stream *, const uint8_t *data, size_t bytes);
ptrdiff_t exoc_rdma_peek(Stream *, const uint8_t **data);
void exoc_rdma_consume(Stream *, size_t bytes);
int exoc_rdma_doze(Stream *, bool writing);
