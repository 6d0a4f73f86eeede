// Queue pairs. Each has an inbox, a file that its peer maps too. A send is copied there when it is posted, and from
// there to its receive when that is polled.
#include "standin.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

enum { RING = MAX_FRAMES + 1 };

// Counts only grow, and index their arrays modulo RING.
typedef struct {
    pid_t owner;
    uint32_t psn, depth;
    _Atomic bool closed, claimed;
    _Atomic uint64_t offered, filled;
    struct {
        uint32_t room, bytes, status;
    } receives[RING];
    uint8_t frames[MAX_FRAMES][FRAME]; // a ring of `depth`
} Inbox;

typedef struct {
    uint64_t id, checksum;
    uint8_t *data;
    uint32_t bytes;
} Request;

typedef struct {
    uint32_t depth, frames;
    uint64_t posted, polled, frames_copied;
    Request requests[RING];
} Queue;

typedef struct Pair {
    Qp qp;
    Completions *completions;
    uint32_t state, psn;
    Inbox *inbox, *peer;
    Queue sends, receives;
    uint64_t sends_done;
    bool mute, has_lost;
} Pair;

static uint32_t smaller(uint32_t a, uint32_t b) { return a < b ? a : b; }
static uint32_t frames_of(uint32_t bytes) { return (bytes + FRAME - 1) / FRAME; }
static Device *device_of(const Pair *pair) { return (Device *)pair->qp.context; }

typedef struct {
    char text[1024];
} Path;

static Path path_of(uint32_t number) {
    Path path;
    snprintf(path.text, sizeof path.text, "%s/exoc-inbox-%06x", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp", number);
    return path;
}

static Inbox *map_inbox(uint32_t number, int flags) {
    const int file = open(path_of(number).text, O_RDWR | O_CLOEXEC | flags, 0600);
    if (file < 0) return NULL;
    REQUIRE(!ftruncate(file, sizeof(Inbox)), "there is no room for an inbox");
    Inbox *inbox = mmap(NULL, sizeof *inbox, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    REQUIRE(inbox != MAP_FAILED, "an inbox cannot be mapped");
    close(file);
    return inbox;
}

Qp *ibv_create_qp(Domain *domain, QpInitAttr *wish) {
    static _Atomic uint32_t made;
    const QpCap *cap = &wish->cap;
    if (wish->qp_type != QPT_UC) return refuse(APPLE_EOPNOTSUPP);
    if (cap->max_send_wr > MAX_FRAMES || cap->max_recv_wr > MAX_FRAMES || cap->max_send_sge != 1 ||
        cap->max_recv_sge != 1 || cap->max_inline_data || wish->srq)
        return refuse(EINVAL);
    if (!take_one(&domain->device->qps, settings.macos27 ? 2 : 10)) return refuse(EBUSY);

    Pair *pair = calloc(1, sizeof *pair);
    pair->qp = (Qp){&domain->device->context, .qp_num = getpid() * 4099u};
    pair->completions = (Completions *)wish->send_cq;
    REQUIRE(wish->recv_cq == wish->send_cq && !pair->completions->pair, "only one completion queue each is modelled");
    pair->completions->pair = pair;
    pair->sends.depth = smaller(cap->max_send_wr, settings.depth);
    pair->receives.depth = smaller(cap->max_recv_wr, settings.depth);
    const uint32_t ordinal = made++;
    pair->mute = ordinal < (uint32_t)settings.mute;
    for (pair->qp.qp_num += ordinal + (uintptr_t)&made / FRAME; !pair->inbox;) {
        pair->qp.qp_num = (pair->qp.qp_num + 1) % (1 << 24);
        pair->inbox = map_inbox(pair->qp.qp_num, O_CREAT | O_EXCL);
        REQUIRE(pair->inbox || errno == EEXIST, "an inbox cannot be made in TMPDIR");
    }
    pair->inbox->owner = getpid();
    pair->inbox->depth = pair->receives.depth;
    return &pair->qp;
}

int ibv_query_qp(Qp *qp, QpAttr *attributes, int mask, QpInitAttr *initial) {
    const Pair *pair = (Pair *)qp;
    if (mask & QP_CAP) attributes->cap = initial->cap = (QpCap){pair->sends.depth, pair->receives.depth, 1, 1, 0};
    return 0;
}

static int aim(Pair *pair, const QpAttr *attributes) {
    const AhAttr *address = &attributes->ah_attr;
    if (settings.rtr_errno) return settings.rtr_errno;
    if (!address->is_global || address->port_num != 1 || address->grh.sgid_index != settings.gid_index ||
        address->grh.hop_limit != 1 || !attributes->path_mtu || attributes->path_mtu > MTU_4096)
        return EINVAL;
    if (memcmp(address->grh.dgid, (uint8_t[]){[10] = 0xff, 0xff, 192, 0, 2}, 15)) return APPLE_ETIMEDOUT;
    pair->inbox->psn = attributes->rq_psn;
    if ((pair->peer = map_inbox(attributes->dest_qp_num, 0))) {
        pair->peer->claimed = true;
        unlink(path_of(attributes->dest_qp_num).text);
    }
    return 0;
}

int ibv_modify_qp(Qp *qp, QpAttr *attributes, int mask) {
    static const int masks[] = {TO_INIT, TO_RTR, TO_RTS};
    Pair *pair = (Pair *)qp;
    REQUIRE(attributes->qp_state != QPS_ERR, "a queue pair is moved to ERR, which breaks deregistration");
    if (pair->state == QPS_RTS || attributes->qp_state != pair->state + 1 || mask != masks[pair->state]) return EINVAL;
    const int error = attributes->qp_state == QPS_RTR ? aim(pair, attributes) : 0;
    if (!error) pair->state++, pair->psn = attributes->sq_psn;
    return error;
}

int ibv_destroy_qp(Qp *qp) {
    Pair *pair = (Pair *)qp;
    pair->inbox->closed = true;
    if (!pair->inbox->claimed) unlink(path_of(qp->qp_num).text);
    if (settings.hang) usleep(settings.hang * 1000);
    munmap(pair->inbox, sizeof(Inbox));
    if (pair->peer) munmap(pair->peer, sizeof(Inbox));
    pair->completions->pair = NULL;
    device_of(pair)->qps--;
    free(pair);
    return 0;
}

static Request *enqueue(Pair *pair, Queue *queue, uint64_t id, const Sge *sge, int sges) {
    REQUIRE(pair->state == QPS_RTS, "a request is posted before RTS");
    REQUIRE(sges == 1 && sge->length, "a request is empty, and would be lost, or has several parts");
    Region *region = sge->lkey < MAX_MR ? device_of(pair)->regions[sge->lkey] : NULL;
    REQUIRE(region && sge->addr >= region->start && sge->addr + sge->length <= region->start + region->bytes,
            "a request lies outside its region");
    region->user = pair->completions, pair->completions->region = region;
    REQUIRE((queue->frames += frames_of(sge->length)) <= queue->depth, "more frames are posted than the depth");
    Request *request = &queue->requests[queue->posted++ % RING];
    *request = (Request){id, 0, (uint8_t *)(uintptr_t)sge->addr, sge->length};
    REQUIRE(pair->sends.posted - pair->sends.polled + pair->receives.posted - pair->receives.polled <=
                (uint64_t)pair->completions->room,
            "more requests are posted than the completion queue holds");
    return request;
}

static const Request *dequeue(Queue *queue) {
    const Request *request = &queue->requests[queue->polled++ % RING];
    queue->frames -= frames_of(request->bytes);
    return request;
}

static uint64_t checksum(const Request *request) {
    uint64_t sum = 0;
    for (uint32_t i = 0; i < request->bytes / 8; i++) {
        uint64_t word;
        memcpy(&word, request->data + 8 * i, 8);
        sum += word;
    }
    return sum;
}

// The first receives are taken by an old group's messages, and the peer never sees them.
int post_recv(Qp *qp, RecvWr *chain, RecvWr **refused) {
    (void)refused;
    Pair *pair = (Pair *)qp;
    for (; chain; chain = chain->next) {
        const Request *request = enqueue(pair, &pair->receives, chain->wr_id, chain->sg_list, chain->num_sge);
        if (pair->receives.posted <= (uint64_t)settings.stale) continue;
        pair->inbox->receives[pair->inbox->offered % RING].room = request->bytes;
        pair->inbox->offered++;
    }
    return 0;
}

static void deliver(Pair *pair, const Request *send) {
    Inbox *to = pair->peer;
    const uint64_t at = to->filled, ordinal = pair->sends.posted;
    REQUIRE(at < to->offered, "a send precedes its receive");
    REQUIRE(to->psn == pair->psn, "the ends differ on the first packet's number");
    if (pair->mute || ordinal == (uint64_t)settings.lose ||
        (settings.lose_over && send->bytes > (uint32_t)settings.lose_over)) {
        pair->has_lost = true;
        return;
    }
    const bool fits = frames_of(to->receives[at % RING].room) == frames_of(send->bytes) &&
                      to->receives[at % RING].room >= send->bytes;
    REQUIRE(fits || pair->has_lost, "a send and its receive differ in frames");
    const uint32_t bytes = !fits ? 0 : ordinal == (uint64_t)settings.cut ? send->bytes - FRAME / 2 : send->bytes;
    for (uint32_t done = 0; done < bytes; done += FRAME) {
        uint8_t *frame = to->frames[pair->sends.frames_copied++ % to->depth];
        memcpy(frame, send->data + done, smaller(FRAME, bytes - done));
        if (!done && ordinal == (uint64_t)settings.garble) frame[settings.garble_at] ^= 0x80;
    }
    to->receives[at % RING].bytes = bytes;
    to->receives[at % RING].status = fits && ordinal != (uint64_t)settings.spoil ? WC_SUCCESS : WC_LOC_LEN_ERR;
    to->filled++;
}

// A send to a peer that has gone never completes.
int post_send(Qp *qp, SendWr *chain, SendWr **refused) {
    (void)refused;
    Pair *pair = (Pair *)qp;
    const bool alive = pair->peer && !pair->peer->closed && !kill(pair->peer->owner, 0);
    for (; chain; chain = chain->next) {
        REQUIRE(chain->opcode == WR_SEND, "only SEND ever runs");
        REQUIRE(chain->send_flags == SEND_SIGNALED, "a send is inline, or not signalled");
        Request *request = enqueue(pair, &pair->sends, chain->wr_id, chain->sg_list, chain->num_sge);
        request->checksum = checksum(request);
        if (alive) deliver(pair, request), pair->sends_done++;
    }
    return 0;
}

// Every other one was too long for its receive. The rest look like the first message of a stream.
static Wc stale_message(Pair *pair) {
    const Request *receive = dequeue(&pair->receives);
    const uint64_t header[] = {0x01d, 0, 0, 1 | (uint64_t)FRAME << 32};
    memcpy(receive->data, header, smaller(sizeof header, receive->bytes));
    return (Wc){receive->id, pair->receives.polled % 2 ? WC_SUCCESS : WC_LOC_LEN_ERR, WC_RECV,
                .byte_len = receive->bytes};
}

static Wc next_message(Pair *pair) {
    const Inbox *inbox = pair->inbox;
    const uint64_t at = (pair->receives.polled - settings.stale) % RING;
    const Request *receive = dequeue(&pair->receives);
    const uint32_t bytes = inbox->receives[at].bytes;
    for (uint32_t done = 0; done < bytes; done += FRAME)
        memcpy(receive->data + done, inbox->frames[pair->receives.frames_copied++ % inbox->depth],
               smaller(FRAME, bytes - done));
    return (Wc){receive->id, inbox->receives[at].status, WC_RECV, .byte_len = bytes};
}

int poll_cq(Cq *cq, int most, Wc *done) {
    Pair *pair = ((Completions *)cq)->pair;
    int n = 0;
    while (n < most && pair->receives.polled < pair->receives.posted &&
           pair->receives.polled < settings.stale + pair->inbox->filled)
        done[n++] = pair->receives.polled < (uint64_t)settings.stale ? stale_message(pair) : next_message(pair);
    while (n < most && pair->sends.polled < pair->sends_done) {
        const Request *send = dequeue(&pair->sends);
        REQUIRE(checksum(send) == send->checksum, "a send's bytes change before it completes");
        done[n++] = (Wc){.wr_id = send->id};
    }
    return n;
}
