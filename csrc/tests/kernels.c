// Runs every kernel on each instruction set that this processor has, or on the one that is named.
#define _POSIX_C_SOURCE 200809L
#include "kernels.h"

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

static void *allocations[4096];
static size_t allocation_count;
static bool kernels_run[KERNEL_COUNT];
static uint64_t seed;

void *allocate(size_t bytes) {
    void **slot = &allocations[allocation_count];
    EXPECT(++allocation_count <= COUNT(allocations) && !posix_memalign(slot, 128, bytes), "out of memory");
    return memset(*slot, 0, bytes);
}

void free_all(void) {
    while (allocation_count) free(allocations[--allocation_count]);
}

int random_below(int limit) {
    seed = seed * 6364136223846793005u + 1442695040888963407u;
    return (int)((seed >> 32) * limit >> 32);
}

float *random_floats(size_t count) {
    float *values = NEW(float, count);
    for (size_t i = 0; i < count; i++) values[i] = (float)random_below(1 << 24) * 0x1p-23f - 1;
    return values;
}

void run(const Device *device, KernelName kernel, const Step *step, const void *op) {
    kernels_run[kernel] = true;
    exoc_pool_run(device->pool, &(Call){device->isa->kernels[kernel], op}, 1, step);
}

// These have no result, so only a sanitizer can fault them.
static void run_probes(const Device *device) {
    enum { BYTES = 100003 };
    for (int streams = 1; streams <= 8; streams *= 2)
        run(device, KERNEL_READ, NULL, &(ReadOp){.data = allocate(BYTES), .bytes = BYTES, .streams = streams});
    run(device, KERNEL_SPIN_INT8, NULL, NULL);
    run(device, KERNEL_SPIN_FLOAT, NULL, NULL);
    free_all();
}

static void test_device(const ISA *isa, int threads) {
    Device device = {.isa = isa, .threads = threads, .scratch = calloc(threads, sizeof(Scratch))};
    EXPECT(device.scratch && (device.pool = exoc_pool_new(threads)), "cannot start the threads");
    exoc_pool_equip(device.pool, device.scratch);
    seed = threads;
    test_products(&device);
    test_attention(&device);
    test_sparse(&device);
    test_stacks(&device);
    test_mixers(&device);
    test_elements(&device);
    test_pictures(&device);
    test_sampling(&device);
    if (threads == 1) run_probes(&device);
    exoc_pool_free(device.pool);
    free(device.scratch);
}

int main(int argc, char **argv) {
    const struct {
        const char *name;
        const ISA *isa;
        bool present;
    } sets[] = {
        {"portable", &exoc_portable, true},
#if defined(__x86_64__)
        {"avx2", &exoc_avx2, __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")},
        {"avx512", &exoc_avx512, __builtin_cpu_supports("avx512vnni")},
#elif defined(__aarch64__) && defined(__linux__)
        {"neon", &exoc_neon, getauxval(AT_HWCAP) & HWCAP_ASIMDDP},
#elif defined(__aarch64__)
        {"neon", &exoc_neon, true},
#endif
    };
    for (size_t i = 0; i < COUNT(sets); i++) {
        if (argc > 1 && strcmp(argv[1], sets[i].name)) continue;
        if (!sets[i].present) fprintf(stderr, "%s: not on this processor\n", sets[i].name);
        for (int threads = 1; sets[i].present && threads <= 3; threads += 2) {
            fprintf(stderr, "%s, threads: %d\n", sets[i].name, threads);
            test_device(sets[i].isa, threads);
        }
    }
    for (int kernel = 0; kernel < KERNEL_COUNT; kernel++) EXPECT(kernels_run[kernel], "kernel %d never ran", kernel);
}
