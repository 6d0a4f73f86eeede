// Moves bytes over links. A rank that waits does its chore and spins, then yields, then sleeps in poll.
#define _GNU_SOURCE
#define _DARWIN_C_SOURCE
#include "collective.h"

#include "../csrc/clock.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <string.h>

// On Linux nothing else tells a blocked sender that its peer has shut its socket down.
#ifndef POLLRDHUP
#define POLLRDHUP 0
#endif

enum { SPINS = 16, MS_NS = 1000000, SPIN_NS = 50000, AWAKE_NS = 3 * MS_NS, NAP_MS = 500 };

typedef struct {
    Group *group;
    Transfer *transfers;
    int count, timeout_ms, interrupt;
    bool sleepy;
    Outcome outcome;
} Job;

static size_t backlog_of(const Link *link) { return link->backlog.end - link->backlog.start; }

static uint64_t bit(int peer) { return (uint64_t)1 << peer; }

static bool writes(const Transfer *t) { return t->duty == SEND || t->duty == FLUSH; }

// Each mover returns how many bytes it moved, or minus an errno.

static ptrdiff_t queue(Group *group, const Transfer *t) {
    if (!exoc_link_queue(&group->links[t->peer], t->data, t->bytes)) return -ENOMEM;
    group->behind |= bit(t->peer);
    return t->bytes;
}

static ptrdiff_t move_backlog(Group *group, int peer) {
    Link *link = &group->links[peer];
    const ptrdiff_t n = exoc_link_write(link, link->backlog.data + link->backlog.start, backlog_of(link));
    if (n > 0) link->backlog.start += n;
    if (!backlog_of(link)) link->backlog.start = link->backlog.end = 0, group->behind &= ~bit(peer);
    return n;
}

// A link may stop within a float, whose first bytes then wait in `split`.
static size_t add_floats(Link *link, const Transfer *t, const uint8_t *restrict data, size_t bytes) {
    const size_t held = -t->bytes % sizeof(float);
    float *restrict sums = (float *)(t->data - held);
    if (held || bytes < sizeof(float)) {
        bytes = smaller(bytes, sizeof(float) - held);
        memcpy((uint8_t *)&link->split + held, data, bytes);
        if (held + bytes == sizeof(float)) *sums += link->split;
        return bytes;
    }
    for (size_t i = 0; i < bytes / sizeof(float); i++) {
        float term;
        memcpy(&term, data + i * sizeof term, sizeof term);
        sums[i] += term;
    }
    return bytes - bytes % sizeof(float);
}

static ptrdiff_t move(Group *group, const Transfer *t) {
    Link *link = &group->links[t->peer];
    if (t->duty == SEND) return backlog_of(link) ? queue(group, t) : exoc_link_write(link, t->data, t->bytes);
    const uint8_t *data;
    const ptrdiff_t ready = exoc_link_peek(link, &data);
    if (ready <= 0) return ready;
    size_t n = smaller(ready, t->bytes);
    if (t->duty == ADD) n = add_floats(link, t, data, n);
    if (t->duty == RECEIVE) memcpy(t->data, data, n);
    if (t->duty != AWAIT) exoc_link_consume(link, n);
    return n;
}

static bool failed(Job *job, ptrdiff_t result, int peer) {
    if (result < 0) job->outcome = (Outcome){(int32_t)-result, peer};
    return result < 0;
}

// Gives each backlog and each transfer one turn, drops those that are done, and returns whether anything happened.
static bool advance(Job *job) {
    Group *group = job->group;
    bool moved = false;
    for (uint64_t rest = group->behind; rest; rest &= rest - 1) {
        const ptrdiff_t n = move_backlog(group, __builtin_ctzll(rest));
        if (failed(job, n, __builtin_ctzll(rest))) return true;
        moved |= n > 0;
    }
    int kept = 0;
    for (int i = 0; i < job->count; i++) {
        Transfer t = job->transfers[i];
        Link *link = &group->links[t.peer];
        const ptrdiff_t n = t.bytes && t.duty != FLUSH ? move(group, &t) : 0;
        if (failed(job, n, t.peer)) return true;
        if (n) moved = true, t.bytes -= n, t.data += n;
        if (t.duty == FLUSH ? backlog_of(link) > t.bytes : t.bytes > 0)
            job->transfers[kept++] = t;
        else if (!writes(&t))
            atomic_store_explicit(&link->waiting, false, memory_order_relaxed);
    }
    job->count = kept;
    return moved || !kept;
}

// What a sleeper waits for.
typedef struct {
    struct pollfd sockets[3 * MAX_RANKS + 1];
    Transfer reasons[3 * MAX_RANKS];
    int count, ms;
} Bed;

static void lie_down(Bed *bed, Group *group, Transfer reason) {
    Link *link = &group->links[reason.peer];
    Stream *stream = link->stream;
    const int ms = stream->doze ? stream->doze(stream, writes(&reason)) : FOR_EVER;
    if (ms != FOR_EVER && (bed->ms == FOR_EVER || ms < bed->ms)) bed->ms = ms;
    if (!writes(&reason)) atomic_store_explicit(&link->waiting, true, memory_order_relaxed);
    bed->sockets[bed->count] =
        (struct pollfd){stream->socket, writes(&reason) && !stream->doze ? POLLOUT | POLLRDHUP : POLLIN, 0};
    bed->reasons[bed->count++] = reason;
}

// Looks at why a socket woke us. What a peer wrote before it left is still good.
static void get_up(Job *job, const struct pollfd *socket, const Transfer *reason) {
    Link *link = &job->group->links[reason->peer];
    uint8_t wake_ups[64];
    const uint8_t *data;
    ptrdiff_t news = socket->revents & POLLRDHUP ? -EPIPE : 0;
    if (link->stream->doze) news = exoc_socket_result(recv(socket->fd, wake_ups, sizeof wake_ups, MSG_DONTWAIT));
    if (news < 0 && (writes(reason) || !exoc_link_peek(link, &data))) failed(job, news, reason->peer);
}

// Sleeps until something may move, a signal comes or the time runs out. Returns whether it moved or was woken.
static bool nap(Job *job, int ms) {
    Bed bed = {.ms = ms};
    for (int i = 0; i < job->count; i++)
        if (job->transfers[i].duty != FLUSH) lie_down(&bed, job->group, job->transfers[i]);
    for (uint64_t rest = job->group->behind; rest; rest &= rest - 1)
        lie_down(&bed, job->group, (Transfer){.peer = __builtin_ctzll(rest), .duty = FLUSH});
    if (advance(job)) return true;

    bed.sockets[bed.count] = (struct pollfd){job->interrupt, POLLIN, 0};
    const int woken = poll(bed.sockets, bed.count + 1, bed.ms);
    if (woken < 0 && errno != EINTR && errno != EAGAIN) failed(job, -errno, job->transfers->peer);
    for (int i = 0; i < bed.count && woken > 0; i++)
        if (bed.sockets[i].revents) get_up(job, &bed.sockets[i], &bed.reasons[i]);
    if (bed.sockets[bed.count].revents) job->count = 0;
    return woken > 0;
}

// A nap counts towards the deadline for no more than its planned length, so a process that was itself
// suspended blames nobody.
static Outcome finish(Job job) {
    Group *group = job.group;
    int64_t since = 0, slept = 0;
    bool chores = !job.sleepy && !group->crowded && group->chore;
    for (int spins = 0; job.count && !job.outcome.error;) {
        if (advance(&job)) {
            spins = 0, since = slept = 0;
            continue;
        }
        if (chores && (chores = group->chore(group->chore_state))) continue;
        if (!group->crowded && !job.sleepy && ++spins % SPINS) continue;
        const int64_t now = now_ns();
        if (!since) since = now;
        if (!job.sleepy && now - since < AWAKE_NS) {
            if (group->crowded || now - since > SPIN_NS) sched_yield();
        } else if (job.timeout_ms == FOR_EVER) {
            if (nap(&job, FOR_EVER)) since = 0;
        } else if (slept / MS_NS >= job.timeout_ms) {
            failed(&job, -ETIMEDOUT, job.transfers->peer);
        } else {
            const int64_t ms = smaller(job.timeout_ms - slept / MS_NS, NAP_MS);
            if (nap(&job, ms))
                since = slept = 0;
            else
                slept += smaller(now_ns() - now, ms * MS_NS);
        }
    }
    return job.outcome;
}

Outcome exoc_transfer(Group *group, Transfer *transfers, int count) {
    return finish((Job){group, transfers, count, group->timeout_ms, -1, group->sleepy, {0}});
}

Outcome exoc_send(Group *group, int32_t peer, const void *data, size_t bytes) {
    Job job = {0};
    if (group->behind) job.outcome = exoc_transfer(group, &(Transfer){peer, FLUSH, NULL, MOST_BACKLOG}, 1);
    for (Transfer t = {peer, SEND, (uint8_t *)data, bytes}; t.bytes && !job.outcome.error;) {
        ptrdiff_t n = move(group, &t);
        if (!n) n = queue(group, &t);
        if (!failed(&job, n, peer)) t.data += n, t.bytes -= n;
    }
    return job.outcome;
}

Outcome exoc_receive(Group *group, int32_t peer, void *data, size_t bytes) {
    return exoc_transfer(group, &(Transfer){peer, RECEIVE, data, bytes}, 1);
}

Outcome exoc_await(Group *group, int32_t peer) {
    return finish((Job){group, &(Transfer){peer, AWAIT, &(uint8_t){0}, 1}, 1, FOR_EVER, -1, group->sleepy, {0}});
}

Outcome exoc_flush(Group *group, int interrupt, int timeout_ms) {
    Transfer transfers[MAX_RANKS];
    int count = 0;
    for (uint64_t rest = group->behind; rest; rest &= rest - 1)
        transfers[count++] = (Transfer){.peer = __builtin_ctzll(rest), .duty = FLUSH};
    return finish((Job){group, transfers, count, timeout_ms, interrupt, true, {0}});
}
