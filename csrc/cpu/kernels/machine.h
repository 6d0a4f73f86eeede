// The machine's two limits, which every benchmark is held against.
#pragma once

// Each thread reads its share of the bytes as several prefetched streams.
static void read_memory(Worker *worker, const Step *step, const void *arguments) {
    (void)step;
    const ReadOp *op = arguments;
    const size_t each =
        ((op->bytes / worker->count / op->streams / CACHE_LINE - 1) | 1) * CACHE_LINE; // odd, to spread over the cache
    const uint8_t *share = op->data + worker->index * op->streams * each;
    const size_t ahead = op->ahead;
    vu seen = {0};
    for (size_t i = 0; i < each; i += CACHE_LINE)
        for (const uint8_t *line = share + i; line < share + op->streams * each; line += each) {
            prefetch_line((uintptr_t)line + ahead);
            UNROLLED (v, CACHE_LINE / (int)sizeof seen) seen ^= (vu)load(line + v * sizeof seen);
        }
    volatile vu kept = seen;
    (void)kept;
}

// Each thread runs SPIN_ROUNDS * SPIN_CHAINS multiply-add instructions.
static void spin_int8(Worker *worker, const Step *step, const void *arguments) {
    (void)step, (void)arguments;
    vi sums[SPIN_CHAINS] = {0};
    for (int i = 0; i < SPIN_ROUNDS; i++)
        UNROLLED (c, SPIN_CHAINS) sums[c] = spin_dot(sums[c], splat_int(worker->count));
    UNROLLED (c, SPIN_CHAINS) {
        volatile vi kept = sums[c];
        (void)kept;
    }
}

static void spin_float(Worker *worker, const Step *step, const void *arguments) {
    (void)step, (void)arguments;
    vf sums[SPIN_CHAINS];
    const vf half = splat(0.5f / (float)worker->count);
    UNROLLED (c, SPIN_CHAINS) sums[c] = splat((float)c);
    for (int i = 0; i < SPIN_ROUNDS; i++)
        UNROLLED (c, SPIN_CHAINS) sums[c] = madd(sums[c], half, half);
    UNROLLED (c, SPIN_CHAINS) {
        volatile vf kept = sums[c];
        (void)kept;
    }
}
