#define _POSIX_C_SOURCE 200809L
#include "cpu.h"

#include "../clock.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
    LINE = 128,         // keeps what different threads write apart, on Apple's cores too
    SPINS = 256,        // a few microseconds; after that a waiter lets others have its core
    AWAKE_NS = 3000000, // long enough to bridge two steps
    MOST_TAKEN = 16,    // tasks at a time, so that a thread that loses its core holds up little
    STACK_BYTES = 1 << 20,
};

typedef struct {
    // Tasks taken from the front (low half) and back (high half) of this thread's share.
    // Phases use the two in turn, so one is cleared while the other is in use.
    alignas(LINE) _Atomic uint64_t taken[2];
    alignas(LINE) Worker worker;
    pthread_t thread;
} Seat;

struct Pool {
    alignas(LINE) _Atomic uint32_t arrivals; // only grows: a barrier opens at each multiple of `threads`
    _Atomic int32_t sleepers;
    alignas(LINE) pthread_mutex_t lock;
    pthread_cond_t opened;
    int32_t threads, started;
    const Call *calls; // NULL tells the threads to end
    int32_t call_count;
    const Step *step;
    const ProductOp *expected;
    const Scratch *scratch;
    Seat seats[];
};

static inline void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static inline bool is_open(Pool *pool, uint32_t goal) { return (int32_t)(atomic_load(&pool->arrivals) - goal) >= 0; }

static void wait_until_open(Worker *worker, uint32_t goal) {
    Pool *pool = worker->pool;
    while (worker->expected && !is_open(pool, goal) && exoc_warm(worker)) {
    }
    for (int i = 0; i < SPINS; i++, relax())
        if (is_open(pool, goal)) return;
    for (int64_t bedtime = now_ns() + AWAKE_NS; now_ns() < bedtime; sched_yield())
        if (is_open(pool, goal)) return;
    pthread_mutex_lock(&pool->lock);
    atomic_fetch_add(&pool->sleepers, 1);
    while (!is_open(pool, goal)) pthread_cond_wait(&pool->opened, &pool->lock);
    atomic_fetch_sub(&pool->sleepers, 1);
    pthread_mutex_unlock(&pool->lock);
}

void exoc_barrier(Worker *worker) {
    Pool *pool = worker->pool;
    const uint32_t goal = ++worker->phase * (uint32_t)worker->count;
    worker->victim = 0, worker->unclaimed = -1;
    atomic_store_explicit(&pool->seats[worker->index].taken[worker->phase % 2], 0, memory_order_relaxed);
    if (atomic_fetch_add(&pool->arrivals, 1) + 1 != goal) {
        wait_until_open(worker, goal);
    } else if (atomic_load(&pool->sleepers)) {
        pthread_mutex_lock(&pool->lock);
        pthread_cond_broadcast(&pool->opened);
        pthread_mutex_unlock(&pool->lock);
    }
}

// An atomic step stalls the reads in flight, so each takes a third of what seems to be left.
bool exoc_take_tasks(Worker *worker, int32_t count) {
    for (; worker->victim < worker->count; worker->victim++, worker->unclaimed = -1) {
        const int32_t owner = (worker->index + worker->victim) % worker->count;
        const int32_t first = share_start(worker, owner, count), size = share_start(worker, owner + 1, count) - first;
        if (!size || !worker->unclaimed) continue;
        const int32_t seen = worker->unclaimed > 0 ? worker->unclaimed : worker->victim ? 1 : size;
        const int32_t wanted = (seen + 2) / 3 < MOST_TAKEN ? (seen + 2) / 3 : MOST_TAKEN;
        _Atomic uint64_t *taken = &worker->pool->seats[owner].taken[worker->phase % 2];
        const uint64_t before =
            atomic_fetch_add_explicit(taken, (uint64_t)wanted << (worker->victim ? 32 : 0), memory_order_relaxed);
        const int32_t front = (int32_t)(uint32_t)before, back = (int32_t)(before >> 32), left = size - front - back;
        if (left <= 0) continue;
        const int32_t got = wanted < left ? wanted : left;
        worker->next = first + (worker->victim ? size - back - got : front);
        worker->end = worker->next + got, worker->unclaimed = left - got;
        return true;
    }
    return false;
}

// Waits for a job and runs it. The caller of exoc_pool_run may post the next one as soon as
// the last barrier opens, so the job is copied first.
static bool work(Worker *worker) {
    exoc_barrier(worker);
    const Call *calls = worker->pool->calls;
    if (!calls) return false;
    const int32_t count = worker->pool->call_count;
    const Step *step = worker->pool->step;
    const ProductOp *expected = worker->pool->expected;
    worker->expected = NULL, worker->warmed = 0;
    if (worker->pool->scratch) worker->scratch = worker->pool->scratch + worker->index;
    for (int32_t i = 0; i < count; i++) {
        calls[i].kernel(worker, step, calls[i].op);
        exoc_barrier(worker);
    }
    worker->expected = expected;
    return true;
}

static void *serve(void *worker) {
    while (work(worker)) {
    }
    return NULL;
}

void exoc_pool_run(Pool *pool, const Call *calls, int32_t count, const Step *step) {
    pool->calls = calls, pool->call_count = count, pool->step = step;
    exoc_pool_caller(pool)->expected = NULL;
    work(exoc_pool_caller(pool));
}

void exoc_pool_expect(Pool *pool, const ProductOp *product) { pool->expected = product; }

static void rest(Worker *worker, const Step *step, const void *op) { (void)worker, (void)step, (void)op; }

void exoc_pool_forget(Pool *pool) {
    pool->expected = NULL, pool->scratch = NULL;
    exoc_pool_run(pool, &(Call){rest, NULL}, 1, NULL);
}

Worker *exoc_pool_caller(Pool *pool) { return &pool->seats[0].worker; }

void exoc_pool_equip(Pool *pool, const Scratch *scratch) { pool->scratch = scratch; }

Pool *exoc_pool_new(int32_t threads) {
    const size_t bytes = sizeof(Pool) + threads * sizeof(Seat);
    Pool *pool = aligned_alloc(LINE, bytes);
    if (!pool) return NULL;
    memset(pool, 0, bytes);
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->opened, NULL);
    pool->threads = threads;
    for (int32_t i = 0; i < threads; i++) pool->seats[i].worker = (Worker){.pool = pool, .index = i, .count = threads};

    // Signals belong to Go's threads. A new thread inherits its maker's mask.
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    for (pool->started = 1; pool->started < threads; pool->started++) {
        Seat *seat = &pool->seats[pool->started];
        if (pthread_create(&seat->thread, &attributes, serve, &seat->worker)) break;
    }
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (pool->started == threads) return pool;
    exoc_pool_free(pool);
    return NULL;
}

void exoc_pool_free(Pool *pool) {
    atomic_fetch_add(&pool->arrivals, (uint32_t)(pool->threads - pool->started)); // for those that never started
    exoc_pool_run(pool, NULL, 0, NULL);
    for (int32_t i = 1; i < pool->started; i++) pthread_join(pool->seats[i].thread, NULL);
    pthread_cond_destroy(&pool->opened);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}
