// A pool of threads that run a list of kernels in lock step, with a barrier after each.
// Waiting threads spin briefly, then yield, then sleep: an idle pool uses no CPU.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct Pool Pool;
typedef struct Step Step;
typedef struct Scratch Scratch;
typedef struct ProductOp ProductOp;

typedef struct {
    Pool *pool;
    const Scratch *scratch;
    int32_t index, count;      // this thread, and how many there are
    int32_t victim;            // how many threads along lies the share that it is taking tasks from
    int32_t next, end;         // tasks that it has taken and not yet begun
    int32_t unclaimed;         // tasks that were left in that share when it last looked, or -1
    uint32_t phase;            // barriers passed
    const ProductOp *expected; // NULL, or what it will multiply by soon after this job
    int32_t warmed;            // calls of exoc_warm since then
} Worker;

// Every thread calls a kernel with the same step and op.
typedef void Kernel(Worker *worker, const Step *step, const void *op);

typedef struct {
    Kernel *kernel;
    const void *op;
} Call;

// Starts threads - 1 threads, or returns NULL.
Pool *exoc_pool_new(int32_t threads);
// Gives each thread its entry, for the jobs that follow.
void exoc_pool_equip(Pool *pool, const Scratch *scratch);
void exoc_pool_free(Pool *pool);

// Runs count > 0 calls, with the caller as thread 0.
void exoc_pool_run(Pool *pool, const Call *calls, int32_t count, const Step *step);

// Says what product follows the next job, or NULL. Until it starts, threads that wait call exoc_warm.
void exoc_pool_expect(Pool *pool, const ProductOp *product);
// Returns once no thread reads what was expected.
void exoc_pool_forget(Pool *pool);
Worker *exoc_pool_caller(Pool *pool);

// Fetches a little more of a worker's share of that product, and returns whether any is left that is worth it.
bool exoc_warm(void *worker);

// Waits for all threads. Kernels with several phases call it between them.
void exoc_barrier(Worker *worker);

// Takes some more of `count` tasks, or returns false. A thread goes through its own share in order, so that
// its reads stay sequential, then takes from the ends of the others'.
bool exoc_take_tasks(Worker *worker, int32_t count);

// The first task of a thread's own share.
static inline int32_t share_start(const Worker *worker, int32_t thread, int32_t count) {
    return (int32_t)((int64_t)count * thread / worker->count);
}

// Loops over this thread's part of `count` tasks. One such loop fits between two barriers.
#define TASKS(task, worker, count)                                                                                     \
    for (int32_t task; (worker->next < worker->end || exoc_take_tasks(worker, count)) && (task = worker->next++, true);)
