// Three ranks, as threads so that the thread sanitizer sees them all, on each kind of link.
#define _POSIX_C_SOURCE 200809L
#include "collective.h"
#include "expect.h"

#include <errno.h>
#include <math.h>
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

static void test_sum(Group *group, Team team, size_t rows, size_t width, bool halves) {
    const int n = team.count;
    float *data = terms(group->rank, rows * width), *scratch = malloc((n + 1) * rows * width * sizeof *scratch);
    const Outcome outcome = exoc_sum(group, team, data, rows, width, halves, scratch);
    EXPECT(!outcome.error, "sum: %s", strerror(outcome.error));
    for (size_t i = 0; i < rows * width; i++) {
        int strand = 0;
        while (i % width >= width * (strand + 1) / (2 * n)) strand++;
        float want = 0;
        for (int r = 1; r <= n; r++) want += term(team.first + (strand / 2 + (strand % 2 ? n - r : r)) % n, i);
        EXPECT(fabsf(data[i] - want) <= (halves ? want * n * 0x1p-8f : 0),
               "algorithm %d, %zu x %zu: [%zu] is %a, want %a", team.algorithm, rows, width, i, data[i], want);
    }
    free(data), free(scratch);
}

static void test_gather(Group *group, Algorithm algorithm, size_t n) {
    float *part = terms(group->rank, n), *all = malloc(RANKS * n * sizeof *all);
    EXPECT(!exoc_gather(group, (Team){0, RANKS, algorithm}, part, all, n * sizeof *all).error, "gather failed");
    for (size_t i = 0; i < RANKS * n; i++) EXPECT(all[i] == term((int)(i / n), i % n), "gather: [%zu] is wrong", i);
    free(part), free(all);
}

// Each rank sends the next more than a link holds, in parts, before it receives.
static void test_backlog(Group *group) {
    enum { PARTS = 3, PART = RING_BYTES };
    const int next = (group->rank + 1) % RANKS, previous = (group->rank + RANKS - 1) % RANKS;
    float *data = terms(group->rank, PARTS * PART);
    for (int i = 0; i < PARTS; i++)
        EXPECT(!exoc_send(group, next, data + i * PART, PART * sizeof *data).error, "send failed");
    EXPECT(!exoc_receive(group, previous, data, PARTS * PART * sizeof *data).error, "receive failed");
    EXPECT(!exoc_flush(group, -1, PATIENT_MS).error && !group->behind, "flush failed");
    for (size_t i = 0; i < PARTS * PART; i++) EXPECT(data[i] == term(previous, i), "backlog: [%zu] is wrong", i);
    free(data);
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
        shutdown(group->links[0].stream->socket, SHUT_RDWR);
    }
}

static void *run_rank(void *argument) {
    Group *group = argument;
    static const size_t shapes[][2] = {{1, 1}, {1, 2}, {5, 7}, {3, 1031}, {2, RING_BYTES / 2 + 1}};
    for (size_t i = 0; i < COUNT(shapes); i++)
        for (Algorithm a = ONE_SHOT; a <= RING; a++) {
            for (int first = 0; first <= 1 && first <= group->rank; first++)
                test_sum(group, (Team){first, RANKS - first, a}, shapes[i][0], shapes[i][1], (i + a) % 2);
            test_gather(group, a, shapes[i][1]);
        }
    test_backlog(group);
    test_waits(group);
    return NULL;
}

// These stand for a cipher, so that the sanitizers see the records.
static void scramble(void *cipher, uint8_t *to, uint8_t *from, size_t bytes) {
    (void)cipher;
    for (size_t i = 0; i < bytes + RECORD_TAG; i++) to[i] = i < bytes ? ~from[i] : 7;
}

static bool unscramble(void *cipher, uint8_t *record, size_t bytes) {
    const bool tagged = record[bytes + RECORD_TAG - 1] == 7;
    scramble(cipher, record, record, bytes);
    return tagged;
}

static void open_link(Link *link, int socket, void *memory, bool first, bool sealed) {
    EXPECT(!exoc_socket_prepare(socket), "open failed");
    link->stream = memory ? exoc_shared_stream(socket, memory, first) : exoc_socket_stream(socket);
    if (!sealed) return;
    link->seal = calloc(1, sizeof(Seal));
    link->seal->encrypt = scramble, link->seal->decrypt = unscramble;
}

static void test_links(bool shared, bool sealed) {
    fprintf(stderr, "%s%s\n", sealed ? "sealed " : "", shared ? "shared memory" : "sockets");
    Group groups[RANKS];
    void *memories[RANKS][RANKS] = {0};
    for (int a = 0; a < RANKS; a++) {
        groups[a] = (Group){.rank = a, .timeout_ms = PATIENT_MS, .crowded = true};
        for (int b = 0; b < a; b++) {
            int sockets[2];
            EXPECT(!socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), "socketpair: %s", strerror(errno));
            if (shared) memories[a][b] = memset(aligned_alloc(4096, SHARED_BYTES), 0, SHARED_BYTES);
            open_link(&groups[a].links[b], sockets[0], memories[a][b], false, sealed);
            open_link(&groups[b].links[a], sockets[1], memories[a][b], true, sealed);
        }
    }
    pthread_t threads[RANKS];
    for (int r = 0; r < RANKS; r++) EXPECT(!pthread_create(&threads[r], NULL, run_rank, &groups[r]), "no thread");
    for (int r = 0; r < RANKS; r++) pthread_join(threads[r], NULL);
    for (int a = 0; a < RANKS; a++)
        for (int b = 0; b < RANKS; b++) {
            Link *link = &groups[a].links[b];
            if (link->stream) close(link->stream->socket);
            free(link->stream), free(link->seal), free(link->backlog.data), free(memories[a][b]);
        }
}

int main(void) {
    test_links(true, false);
    test_links(false, false);
    test_links(false, true);
}
