// What the tests of the kernels share. They exist for the sanitizers: Go's arena rounds every
// buffer up and so hides an overrun, whereas here each has exactly the size that Go asks for.
#pragma once

#include "cpu.h"
#include "expect.h"

#include <math.h>
#include <string.h>

#define CEIL_DIV(n, size) (((n) + (size)-1) / (size))

typedef struct {
    const ISA *isa;
    int threads;
    Scratch *scratch; // one for each thread, for the test to fill
    Pool *pool;
} Device;

void run(const Device *device, KernelName kernel, const Step *step, const void *op);

// Zeroed memory, which lasts until free_all.
void *allocate(size_t bytes);
void free_all(void);
#define NEW(type, count) ((type *)allocate(sizeof(type) * (size_t)(count)))

int random_below(int limit);
float *random_floats(size_t count); // within [-1, 1]

static inline bool near(double got, double want, double tolerance) { return fabs(got - want) <= tolerance; }

void test_products(const Device *device);
void test_attention(const Device *device);
void test_sampling(const Device *device);
