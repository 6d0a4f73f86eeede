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

Matrix random_matrix(Format f, int rows, int columns, float *weights);
Inputs new_inputs(int rows, int width);
float *new_sums(int rows);
void fill_input(ProductOp *op, int rows, bool norm); // with numbers that quantize exactly
#define SILU                                                                                                           \
    { INFINITY, 1, 0, INFINITY, INFINITY, 0 }

static inline double sigmoid(double x) { return 1 / (1 + exp(-x)); }
static inline Value random_value(int rows, int width) {
    return (Value){.data = random_floats((size_t)rows * width), .width = width};
}

static inline double inner(const float *a, const float *b, int n) {
    double sum = 0;
    for (int i = 0; i < n; i++) sum += (double)a[i] * b[i];
    return sum;
}

static inline size_t latent_bytes(int type, int width) {
    return CEIL_DIV(width, PANEL) * PANEL * type_size(type) +
           (type == TYPE_Q8) * CEIL_DIV(width, LATENT_GROUP) * sizeof(float);
}

void test_sparse(const Device *device);
void test_stacks(const Device *device);
void test_mixers(const Device *device);
void test_elements(const Device *device);
void test_pictures(const Device *device);
void test_products(const Device *device);
void test_attention(const Device *device);
void test_sampling(const Device *device);
