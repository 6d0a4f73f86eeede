// Tests the stand-in: each breach must abort with its name, and each refusal must have Apple's errno.
#include "standin.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { DEPTH = 8, BYTES = 32 * FRAME };

static Device *device;
static Domain *domain;

typedef struct {
    uint8_t *memory;
    Region *region;
    Completions *cq;
    Qp *qp;
} End;
static End a, b;

static Completions *make_cq(int room) { return ibv_create_cq(device, room, NULL, NULL, 0); }

static Qp *make_qp(Completions *cq, uint32_t type, uint32_t depth) {
    return ibv_create_qp(domain, &(QpInitAttr){NULL, &cq->cq, &cq->cq, NULL, {depth, depth, 1, 1, 0}, type, 0});
}

static End make_end(int room) {
    End e = {.memory = aligned_alloc(BYTES, BYTES), .cq = make_cq(room)};
    e.region = ibv_reg_mr(domain, memset(e.memory, 0, BYTES), BYTES, ALL_ACCESS);
    e.qp = make_qp(e.cq, QPT_UC, DEPTH);
    ibv_modify_qp(e.qp, &(QpAttr){.qp_state = QPS_INIT}, TO_INIT);
    return e;
}

static int aim(End from, End to, uint8_t own_gid, int peer_gid) {
    QpAttr route = {QPS_RTR, .path_mtu = MTU_4096, .dest_qp_num = to.qp->qp_num,
                    .ah_attr = {{.sgid_index = own_gid, .hop_limit = 1}, .is_global = 1, .port_num = 1}};
    ibv_query_gid(device, 1, peer_gid, route.ah_attr.grh.dgid);
    return ibv_modify_qp(from.qp, &route, TO_RTR);
}

static void make_pair(int room, uint32_t psn) {
    a = make_end(room), b = make_end(room);
    aim(a, b, 1, 1), aim(b, a, 1, 1);
    ibv_modify_qp(a.qp, &(QpAttr){QPS_RTS, .sq_psn = psn}, TO_RTS),
        ibv_modify_qp(b.qp, &(QpAttr){.qp_state = QPS_RTS}, TO_RTS);
}

static void pair(void) { make_pair(2 * DEPTH, 0); }

static void receive(uint32_t bytes) {
    Sge sge = {(uintptr_t)b.memory, bytes, b.region->mr.lkey};
    post_recv(b.qp, &(RecvWr){.sg_list = &sge, .num_sge = 1}, NULL);
}

static void post(uint32_t bytes, uint32_t opcode, uint32_t flags) {
    Sge sge = {(uintptr_t)a.memory, bytes, a.region->mr.lkey};
    post_send(a.qp, &(SendWr){.sg_list = &sge, .num_sge = 1, .opcode = opcode, .send_flags = flags}, NULL);
}

static void send(uint32_t bytes) { post(bytes, WR_SEND, SEND_SIGNALED); }
static int completions(End e) { return poll_cq(&e.cq->cq, 4, (Wc[4]){0}); }
static void *reg(uint64_t start, size_t bytes) { return ibv_reg_mr(domain, (void *)start, bytes, ALL_ACCESS); }

// Counts how often something can be made.
#define HOW_MANY(make)                                                                                                 \
    ({                                                                                                                 \
        int n = 0;                                                                                                     \
        while (make) n++;                                                                                              \
        n;                                                                                                             \
    })

static int failures;

// Runs in a child, and must end as `breach` says: in an abort with those words, or if it is NULL with a true value.
#define TRY(breach, ...)                                                                                               \
    do {                                                                                                               \
        FILE *log = tmpfile();                                                                                         \
        if (!fork()) dup2(fileno(log), STDERR_FILENO), _exit(!(__VA_ARGS__));                                          \
        judge(log, breach, #__VA_ARGS__);                                                                              \
    } while (0)
#define BREACH(words, ...) TRY(words, __VA_ARGS__, true)
#define HOLDS(...) TRY(NULL, __VA_ARGS__)

static void judge(FILE *log, const char *breach, const char *code) {
    int status;
    char said[256] = "";
    wait(&status);
    rewind(log);
    said[fread(said, 1, sizeof said - 1, log)] = 0;
    fclose(log);
    if (breach ? WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT && strstr(said, breach) : !status) return;
    fprintf(stderr, "%s: status %d, \"%s\"; want %s\n", code, status, said, breach ? breach : "true");
    failures++;
}

static void try_breaches(void) {
    BREACH("opened twice", ibv_open_device(device));
    BREACH("start on a page", reg(FRAME, PAGE));
    BREACH("over 16 MB", reg(PAGE, MAX_MR_BYTES + 1));
    BREACH("4 GiB", reg((1ull << 32) - PAGE, PAGE + 1));
    BREACH("before RTS", b = make_end(DEPTH), receive(FRAME));
    BREACH("precedes its receive", pair(), send(FRAME));
    BREACH("differ in frames", pair(), receive(2 * FRAME), send(FRAME));
    BREACH("differ in frames", pair(), receive(FRAME), send(FRAME + 1));
    BREACH("than the depth", pair(), receive(DEPTH * FRAME), receive(1));
    BREACH("than the depth", pair(), receive(DEPTH * FRAME), send(DEPTH * FRAME), send(1));
    BREACH("than the depth", settings.depth = 2, pair(), receive(3 * FRAME));
    BREACH("completion queue holds", make_pair(1, 0), receive(1), receive(1));
    BREACH("is empty", pair(), receive(1), send(0));
    BREACH("only SEND", pair(), receive(1), post(1, 0, SEND_SIGNALED));
    BREACH("inline", pair(), receive(1), post(1, WR_SEND, SEND_SIGNALED | 8));
    BREACH("outside its region", pair(), b.memory += BYTES, receive(1));
    BREACH("first packet", make_pair(DEPTH, 7), receive(1), send(1));
    BREACH("change before", pair(), receive(FRAME), send(FRAME), a.memory[9]++, completions(a));
    BREACH("to ERR", pair(), ibv_modify_qp(a.qp, &(QpAttr){.qp_state = QPS_ERR}, 1));
    BREACH("region goes before", pair(), receive(1), ibv_dereg_mr(b.region));
    BREACH("completion queue goes before", pair(), receive(1), ibv_destroy_qp(b.qp), ibv_destroy_cq(b.cq));
}

static void try_refusals(void) {
    HOLDS(!make_qp(make_cq(1), QPT_RC, DEPTH) && errno == 102);
    HOLDS(!make_qp(make_cq(1), QPT_UC, 4096) && !make_cq(4097));
    HOLDS(HOW_MANY(make_qp(make_cq(1), QPT_UC, 1)) == 10 && errno == 16);
    HOLDS(settings.macos27 = 1, HOW_MANY(make_qp(make_cq(1), QPT_UC, 1)) == 2);
    HOLDS(settings.macos27 = 1, HOW_MANY(make_cq(1)) == 6 && 1 + HOW_MANY(ibv_alloc_pd(device)) == 6);
    HOLDS(HOW_MANY(reg(PAGE, PAGE)) == 100);
    HOLDS(!ibv_reg_mr(domain, (void *)PAGE, PAGE, ACCESS_LOCAL_WRITE));
    HOLDS(settings.down = 1, !ibv_alloc_pd(device));
    HOLDS(a = make_end(1), aim(a, a, 0, 1) == 22 && aim(a, a, 1, 0) == 60 && !aim(a, a, 1, 1));
}

static void try_faults(void) {
    HOLDS(pair(), a.memory[FRAME] = 7, receive(2 * FRAME), send(FRAME + 1),
          completions(b) == 1 && b.memory[FRAME] == 7);
    HOLDS(pair(), receive(1), ibv_destroy_qp(b.qp), send(1), !completions(a));
    HOLDS(settings.mute = 1, pair(), receive(1), send(1), completions(a) == 1 && !completions(b));
    HOLDS(settings.lose_over = 1, pair(), receive(2), send(2), completions(a) == 1 && !completions(b));
    HOLDS(settings.stale = 1, pair(), receive(FRAME), receive(FRAME), completions(b) == 1 && b.memory[0]);
}

int main(void) {
    int count;
    device = ibv_open_device(ibv_get_device_list(&count)[0]);
    domain = ibv_alloc_pd(device);
    try_breaches(), try_refusals(), try_faults();
    return failures > 0;
}
