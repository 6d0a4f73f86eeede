// Three ranks, as threads so that the thread sanitizer sees them all, on both kinds of link.
#define _POSIX_C_SOURCE 200809L
#include "collective.h"
#include "expect.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

enum { RANKS = 3, PATIENT_MS = 60000 };

// Terms of unlike sizes, so that the order of addition shows in the bits.
static float term(int rank, size_t i) { return (float)(i % 97 + 1) / (float)(3 + 1000 * ((rank + i) % RANKS)); }

static float *terms(int rank, size_t n) {
    float *data = malloc(n * sizeof *data);
    for (size_t i = 0; i < n; i++) data[i] = term(rank, i);
    return data;
}

static void test_sum(const Group *group, bool ring, int first, size_t rows, size_t width) {
    const int count = RANKS - first;
    float *data = terms(group->rank, rows * width), *scratch = malloc(count * rows * width * sizeof *scratch);
    const Outcome outcome = (ring ? exoc_sum_ring : exoc_sum_one_shot)(group, first, count, data, rows, width, scratch);
    EXPECT(!outcome.error, "sum: %s", strerror(outcome.error));
    for (size_t i = 0; i < rows * width; i++) {
        int slice = 0;
        while (i % width >= width * (slice + 1) / count) slice++;
        float want = 0;
        for (int r = 1; r <= count; r++) want += term(first + (slice + r) % count, i);
        EXPECT(data[i] == want, "ring %d, %zu x %zu: [%zu] is %a, want %a", ring, rows, width, i, data[i], want);
    }
    free(data), free(scratch);
}

static void test_gather(const Group *group, size_t n) {
    float *part = terms(group->rank, n), *all = malloc(RANKS * n * sizeof *all);
    EXPECT(!exoc_gather(group, 0, RANKS, part, all, n * sizeof *all).error, "gather failed");
    for (size_t i = 0; i < RANKS * n; i++) EXPECT(all[i] == term((int)(i / n), i % n), "gather: [%zu] is wrong", i);
    free(part), free(all);
}

// Rank 1 is first silent, then late enough to need to wake rank 0, then gone.
static void test_waits(Group *group) {
    char byte = 'x';
    if (group->rank == 0) {
        group->timeout_ms = 20;
        const Outcome silent = exoc_receive(group, 1, &byte, 1);
        EXPECT(silent.error == ETIMEDOUT && silent.peer == 1, "a silent rank gave error %d", silent.error);
        group->timeout_ms = PATIENT_MS;
        EXPECT(!exoc_send(group, 1, "?", 1).error && !exoc_await(group, 1).error, "the late rank was lost");
        EXPECT(!exoc_receive(group, 1, &byte, 1).error && byte == '?', "the last words of a rank were lost");
        const Outcome gone = exoc_receive(group, 1, &byte, 1);
        EXPECT(gone.error == EPIPE && gone.peer == 1, "a rank that left gave error %d", gone.error);
    } else if (group->rank == 1) {
        EXPECT(!exoc_receive(group, 0, &byte, 1).error, "receive failed");
        nanosleep(&(struct timespec){.tv_nsec = 30000000}, NULL);
        EXPECT(!exoc_send(group, 0, &byte, 1).error, "send failed");
        shutdown(group->links[0].socket, SHUT_RDWR);
    }
}

static void *run_rank(void *argument) {
    Group *group = argument;
    static const size_t shapes[][2] = {{1, 1}, {1, 2}, {5, 7}, {3, 1031}, {2, RING_BYTES / 2 + 1}};
    for (size_t i = 0; i < COUNT(shapes); i++) {
        for (int first = 0; first <= 1 && first <= group->rank; first++)
            for (int ring = 0; ring <= 1; ring++) test_sum(group, ring, first, shapes[i][0], shapes[i][1]);
        test_gather(group, shapes[i][1]);
    }
    test_waits(group);
    return NULL;
}

static void test_links(bool shared) {
    fprintf(stderr, "%s\n", shared ? "shared memory" : "sockets");
    Group groups[RANKS];
    for (int a = 0; a < RANKS; a++) {
        groups[a] = (Group){.rank = a, .timeout_ms = PATIENT_MS};
        for (int b = 0; b < a; b++) {
            int sockets[2];
            EXPECT(!socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), "socketpair: %s", strerror(errno));
            void *memory = shared ? memset(aligned_alloc(4096, SHARED_BYTES), 0, SHARED_BYTES) : NULL;
            groups[a].links[b] = (Link){.socket = sockets[0], .shared = memory};
            groups[b].links[a] = (Link){.socket = sockets[1], .shared = memory};
            EXPECT(!exoc_link_open(&groups[a].links[b]) && !exoc_link_open(&groups[b].links[a]), "open failed");
        }
    }
    pthread_t threads[RANKS];
    for (int r = 0; r < RANKS; r++) EXPECT(!pthread_create(&threads[r], NULL, run_rank, &groups[r]), "no thread");
    for (int r = 0; r < RANKS; r++) pthread_join(threads[r], NULL);
    for (int a = 0; a < RANKS; a++)
        for (int b = 0; b < a; b++)
            close(groups[a].links[b].socket), close(groups[b].links[a].socket), free(groups[a].links[b].shared);
}

int main(void) {
    test_links(true);
    test_links(false);
}
