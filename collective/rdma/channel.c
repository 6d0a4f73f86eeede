#define _GNU_SOURCE
#define _DARWIN_C_SOURCE
#include "channel.h"

#include "../../csrc/clock.h"

#include <errno.h>
#include <string.h>

// BATCH requests are chained into one post, but no more than BATCH_BYTES are copied before the device starts on them.
enum { BATCH = 16, BATCH_BYTES = 64 << 10, SEND_ID = MAX_DEPTH, MS_NS = 1000000, LONGEST_NAP_MS = 100 };

typedef struct {
    uint64_t epoch, sequence, consumed;
    uint32_t length, promise;
} Header;

static uint8_t *send_slot(const Channel *c, uint64_t message) { return c->memory + message % c->depth * c->slot; }
static Header *received(const Channel *c, uint32_t slot) { return (Header *)(c->memory + (c->depth + slot) * c->slot); }

static void fail(Channel *c, int error) {
    if (!c->failure) c->failure = -error;
}

static void post_receive(Channel *c, uint32_t slot, uint32_t size) {
    Sge sge = {(uintptr_t)received(c, slot), size, c->lkey};
    RecvWr request = {.wr_id = slot, .sg_list = &sge, .num_sge = 1}, *refused;
    c->posted_size[slot] = size;
    if (c->qp->context->post_recv(c->qp, &request, &refused)) fail(c, EIO);
}

// A receipt gives its slot back ahead of unread data, so slots go round in any order. Sizes go in the order promised.
static void recycle(Channel *c, uint32_t slot) { post_receive(c, slot, c->promise[c->reposted++ % c->depth]); }

static bool is_sound(const Channel *c, const Header *h, uint32_t bytes, uint32_t posted) {
    return h->sequence == c->arrived && h->length <= posted - sizeof *h &&
           bytes == (c->framed ? posted : sizeof *h + h->length) && (h->promise == c->least || h->promise == c->slot) &&
           h->consumed >= c->data_freed && h->consumed <= c->data_sent;
}

static void take(Channel *c, uint32_t slot, const Wc *done) {
    const Header *h = received(c, slot);
    const bool ours = done->status == WC_SUCCESS && done->byte_len >= sizeof *h && h->epoch == c->epoch;
    if (!ours && !c->arrived) {
        post_receive(c, slot, c->least); // left over from an earlier group
    } else if (!ours || !is_sound(c, h, done->byte_len, c->posted_size[slot])) {
        fail(c, EBADMSG);
    } else {
        c->promise[c->arrived++ % c->depth] = h->promise;
        c->data_freed = h->consumed;
        if (h->length)
            c->unread[c->data_arrived++ % c->depth] = slot;
        else
            recycle(c, slot);
    }
}

static void poll_completions(Channel *c) {
    Wc batch[BATCH];
    // Stale messages may fill the receives as fast as they are posted again.
    for (int n = BATCH; !c->failure && (n == BATCH || (n && !c->arrived));) {
        if ((n = c->cq->context->poll_cq(c->cq, BATCH, batch)) < 0) fail(c, EIO);
        for (int i = 0; i < n && !c->failure; i++) {
            const Wc *done = &batch[i];
            if (done->wr_id < c->depth && done->status <= WC_LOC_LEN_ERR)
                take(c, done->wr_id, done);
            else if (done->wr_id == SEND_ID && done->status == WC_SUCCESS)
                c->completed++;
            else
                fail(c, done->status == WC_RETRY_EXC_ERR ? EHOSTUNREACH : EIO);
        }
    }
}

// Lays out the next message with as much of the data as fits, and returns how much that is.
static size_t pack(Channel *c, const uint8_t *data, size_t bytes, SendWr *request, Sge *sge) {
    uint32_t *size = &c->send_size[c->sent % c->depth];
    Header *h = (Header *)send_slot(c, c->sent);
    const size_t room = *size - sizeof *h, length = bytes < room ? bytes : room;
    *sge = (Sge){(uintptr_t)h, c->framed ? *size : sizeof *h + length, c->lkey};
    *request = (SendWr){.wr_id = SEND_ID, .sg_list = sge, .num_sge = 1, .opcode = WR_SEND, .send_flags = SEND_SIGNALED};

    c->promised_bytes -= room;
    *size = bytes - length >= c->promised_bytes + c->slot - sizeof *h ? c->slot : c->least;
    c->promised_bytes += *size - sizeof *h;

    c->data_told = c->data_consumed;
    *h = (Header){c->peer_epoch, c->sent++, c->data_told, length, *size};
    if (length) memcpy(h + 1, data, length);
    return length;
}

// A peer stays awake for some milliseconds after a message, so only one that ends a pause needs the doorbell.
static void post_sends(Channel *c, SendWr *chain, bool has_data) {
    SendWr *refused;
    if (c->qp->context->post_send(c->qp, chain, &refused)) fail(c, EIO);
    const int64_t now = now_ns();
    if (now - c->last_post_ns[has_data] > MS_NS) wake_peer(&c->stream);
    c->last_post_ns[has_data] = now;
}

static bool has_send_slot(const Channel *c) { return !c->failure && c->sent - c->completed < c->depth; }
static bool may_send_data(const Channel *c) { return has_send_slot(c) && c->data_sent - c->data_freed < c->window; }
static bool owes_receipt(const Channel *c) { return (c->data_consumed - c->data_told) * RECEIPTS >= c->window; }

static void send_receipt_if_owed(Channel *c) {
    if (!owes_receipt(c)) return;
    if (!has_send_slot(c)) poll_completions(c);
    if (!has_send_slot(c)) return;
    SendWr request;
    Sge sge;
    pack(c, NULL, 0, &request, &sge);
    post_sends(c, &request, false);
}

ptrdiff_t exoc_rdma_write(Stream *stream, const uint8_t *data, size_t bytes) {
    Channel *c = (Channel *)stream;
    if (!may_send_data(c)) poll_completions(c);
    SendWr chain[BATCH];
    Sge sges[BATCH];
    size_t taken = 0;
    for (int n = 0; n < BATCH && taken < bytes && taken < BATCH_BYTES - FRAME && may_send_data(c); n++) {
        taken += pack(c, data + taken, bytes - taken, &chain[n], &sges[n]);
        c->data_sent++;
        if (n) chain[n - 1].next = &chain[n];
    }
    if (taken)
        post_sends(c, chain, true);
    else
        send_receipt_if_owed(c);
    return c->failure ? c->failure : (ptrdiff_t)taken;
}

// What arrived before a failure is still good.
ptrdiff_t exoc_rdma_peek(Stream *stream, const uint8_t **data) {
    Channel *c = (Channel *)stream;
    if (c->data_arrived == c->data_consumed) {
        poll_completions(c);
        send_receipt_if_owed(c);
        if (c->data_arrived == c->data_consumed) return c->failure;
    }
    const Header *h = received(c, c->unread[c->data_consumed % c->depth]);
    *data = (const uint8_t *)(h + 1) + c->offset;
    return h->length - c->offset;
}

void exoc_rdma_consume(Stream *stream, size_t bytes) {
    Channel *c = (Channel *)stream;
    const uint32_t slot = c->unread[c->data_consumed % c->depth];
    if (!bytes || (c->offset += bytes) < received(c, slot)->length) return;
    c->offset = 0;
    c->data_consumed++;
    recycle(c, slot);
    send_receipt_if_owed(c);
}

// Takes the rings that came while nobody slept. Returns what recv last did, which is 0 if the peer has left.
static ptrdiff_t silence_doorbell(Channel *c) {
    uint8_t rings[4096];
    ptrdiff_t n;
    while ((n = recv(c->stream.socket, rings, sizeof rings, MSG_DONTWAIT)) > 0) c->rings += n;
    return n;
}

// A message can lag behind its ring, and a send's completion brings none. So a nap is a fraction of the quiet before
// it.
int exoc_rdma_doze(Stream *stream, bool writing) {
    (void)writing;
    Channel *c = (Channel *)stream;
    silence_doorbell(c);
    const uint64_t traffic = c->sent + c->completed + c->arrived + c->rings;
    if (traffic != c->known_traffic) c->known_traffic = traffic, c->quiet_since_ns = now_ns();
    const int64_t ms = 1 + (now_ns() - c->quiet_since_ns) / MS_NS / 4;
    return ms < LONGEST_NAP_MS ? ms : LONGEST_NAP_MS;
}

bool exoc_rdma_sending(Channel *c) {
    poll_completions(c);
    return silence_doorbell(c) && !c->failure && c->completed < c->sent;
}

int exoc_rdma_arm(Channel *c) {
    c->stream = (Stream){exoc_rdma_write, exoc_rdma_peek, exoc_rdma_consume, exoc_rdma_doze, .socket = -1};
    c->depth = c->window + RECEIPTS;
    c->least = c->framed ? FRAME : c->slot;
    c->promised_bytes = c->depth * (c->least - sizeof(Header));
    for (uint32_t slot = 0; slot < c->depth; slot++) {
        c->send_size[slot] = c->least;
        post_receive(c, slot, c->least);
    }
    poll_completions(c);
    return c->failure;
}
