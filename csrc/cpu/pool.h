// A pool of threads that run a list of kernels in lock step, with a barrier after each.
// Waiting threads spin briefly, then yield, then sleep: an idle pool uses no CPU.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct Pool Pool;
typedef struct Step Step;
typedef struct Scratch Scratch;

typedef struct {
    Pool *pool;
    const Scratch *scratch;
    int32_t index, count; // this thread, and how many there are
    int32_t victim;       // how many threads along lies the share that it is taking tasks from
    uint32_t phase;       // barriers passed
} Worker;

// Every thread calls a kernel with the same step and op.
typedef void Kernel(Worker *worker, const Step *step, const void *op);

typedef struct {
    Kernel *kernel;
    const void *op;
} Call;

// Starts threads - 1 threads, or returns NULL. `scratch` has an entry for each thread, or is NULL.
Pool *exoc_pool_new(int32_t threads, const Scratch *scratch);
void exoc_pool_free(Pool *pool);

// Runs count > 0 calls, with the caller as thread 0.
void exoc_pool_run(Pool *pool, const Call *calls, int32_t count, const Step *step);

// Waits for all threads. Kernels with several phases call it between them.
void exoc_barrier(Worker *worker);

// Returns the next of `count` tasks, or -1. A thread goes through its own share in order, so that it
// reads memory as one stream, then takes from the ends of the others'. One loop fits between barriers.
int32_t exoc_next_task(Worker *worker, int32_t count);

#define TASKS(task, worker, count) for (int32_t task; (task = exoc_next_task(worker, count)) >= 0;)
