// A strict stand-in for Apple's librdma, for tests with no Mac. Each copy that is loaded is one machine, and any two on
// this host can connect. What the hardware is known to refuse, it refuses with the same errno. What would stall or
// corrupt there is a breach: it is printed, and the process aborts.
//
//   cc -O2 -shared -fPIC -o librdma.so devices.c queues.c
//   EXOC_RDMA_LIBRARY=$PWD/librdma.so EXOC_STANDIN=stale=3,depth=64 exoc run MODEL --shards 2 --transport rdma
#pragma once
#define _GNU_SOURCE
#define _DARWIN_C_SOURCE

#include "../verbs.h"

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FRAME = 4096, PAGE = 16384, MAX_FRAMES = 4095, MAX_CQE = 4096, MAX_MR = 100, MAX_MR_BYTES = 16384000 };
enum { QPS_ERR = 6, WC_RECV = 128, ALL_ACCESS = 7, APPLE_ETIMEDOUT = 60, APPLE_EOPNOTSUPP = 102 };

// EXOC_STANDIN sets these when the library is loaded, as name=number or a name alone for 1.
#define SETTINGS(X)                                                                                                    \
    X(devices, 128)      /* rdma_en1 and on, with the addresses 192.0.2.1 and on */                                    \
    X(gid_index, 1)      /* of the IPv4 address; -1 for none */                                                        \
    X(macos27, 0)        /* max_qp reads 3, of which 2 work */                                                         \
    X(depth, MAX_FRAMES) /* the most that is granted */                                                                \
    X(down, 0)           /* so many ports, from the first */                                                           \
    X(wedged, 0)         /* no protection domain is given */                                                           \
    X(rtr_errno, 0)      /* connecting fails with it */                                                                \
    X(mute, 0)           /* so many queue pairs, from the first, send into nothing */                                  \
    X(stale, 0)          /* so many messages of an old group reach each queue pair */                                  \
    X(lose_over, 0)      /* longer messages are lost */                                                                \
    X(lose, 0)           /* this message of each queue pair, from 1, is lost */                                        \
    X(garble, 0)         /* this one has a wrong byte, at garble_at */                                                 \
    X(garble_at, 0)                                                                                                    \
    X(cut, 0)   /* this one arrives short */                                                                           \
    X(spoil, 0) /* this one arrives with an error status */                                                            \
    X(hang, 0)  /* destroying a queue pair takes so many milliseconds */

#define FIELD(name, usual) int name;
typedef struct {
    SETTINGS(FIELD)
} Settings;
extern __attribute__((visibility("hidden"))) Settings settings;

#define REQUIRE(rule, breach) ((rule) ? (void)0 : (fprintf(stderr, "RDMA stand-in: breach: %s\n", breach), abort()))

typedef struct {
    Context context;
    int index;
    char name[24];
    _Atomic int opened, pds, cqs, qps;
    struct Region *_Atomic regions[MAX_MR];
} Device;

typedef struct {
    Device *device;
} Domain;

typedef struct Region {
    Mr mr;
    Device *device;
    uint64_t start, bytes;
    struct Completions *user; // of the queue pair that has posted from it
} Region;

// It serves one queue pair.
typedef struct Completions {
    Cq cq;
    int room;
    struct Pair *pair;
    Region *region;
} Completions;

// Sets errno and returns NULL.
static inline void *refuse(int error) { return errno = error, NULL; }

#pragma GCC visibility push(hidden)
// Counts one more of something, unless that passes its limit.
bool take_one(_Atomic int *count, int limit);
int poll_cq(Cq *, int most, Wc *);
int post_send(Qp *, SendWr *, SendWr **refused);
int post_recv(Qp *, RecvWr *, RecvWr **refused);
#pragma GCC visibility pop

Device **ibv_get_device_list(int *count);
Device *ibv_open_device(Device *);
Domain *ibv_alloc_pd(Device *);
Region *ibv_reg_mr(Domain *, void *start, size_t bytes, int access);
int ibv_dereg_mr(Region *);
Completions *ibv_create_cq(Device *, int room, void *, void *, int);
int ibv_destroy_cq(Completions *);
int ibv_query_gid(Device *, uint8_t port, int index, uint8_t gid[16]);
Qp *ibv_create_qp(Domain *, QpInitAttr *);
int ibv_modify_qp(Qp *, QpAttr *, int mask);
int ibv_destroy_qp(Qp *);
