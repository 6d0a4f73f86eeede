// The part of the verbs ABI that exoc uses, which Apple's librdma and Linux's libibverbs share.
// Fields keep their names there, and testdata/layout.c checks each against <infiniband/verbs.h>.
#pragma once

#include <stdint.h>

enum { QPT_RC = 2, QPT_UC = 3, QPS_INIT = 1, QPS_RTR = 2, QPS_RTS = 3, PORT_DOWN = 1, PORT_ACTIVE = 4, MTU_4096 = 5 };
enum { WR_SEND = 2, SEND_SIGNALED = 2, ACCESS_LOCAL_WRITE = 1, ACCESS_REMOTE_WRITE = 2, ACCESS_REMOTE_READ = 4 };
enum { WC_SUCCESS = 0, WC_LOC_LEN_ERR = 1, WC_RETRY_EXC_ERR = 12, GID_TYPE_ROCE_V1 = 1 };
enum { LINK_LAYER_INFINIBAND = 1, LINK_LAYER_ETHERNET = 2, LINK_LAYER_THUNDERBOLT = 100 };

// The attributes that each change of state takes, and those that RC adds.
enum { TO_INIT = 0x39, TO_RTR = 0x101181, TO_RTS = 0x10001, RC_TO_RTR = 0x28000, RC_TO_RTS = 0x2e00, QP_CAP = 0x80000 };

typedef struct {
    uint64_t addr;
    uint32_t length, lkey;
} Sge;

typedef struct RecvWr {
    uint64_t wr_id;
    struct RecvWr *next;
    Sge *sg_list;
    int32_t num_sge;
} RecvWr;

typedef struct SendWr {
    uint64_t wr_id;
    struct SendWr *next;
    Sge *sg_list;
    int32_t num_sge;
    uint32_t opcode, send_flags;
    uint8_t unused[92];
} SendWr;

typedef struct {
    uint64_t wr_id;
    uint32_t status, opcode, vendor_err, byte_len;
    uint8_t unused[24];
} Wc;

// The library allocates the next four, and they are longer than this. What follows differs between systems.

typedef struct Context Context;

typedef struct {
    Context *context;
} Cq;

typedef struct {
    Context *context;
    uint8_t unused[44];
    uint32_t qp_num;
} Qp;

typedef struct {
    uint8_t unused[36];
    uint32_t lkey;
} Mr;

struct Context {
    void *unused1[12];
    int (*poll_cq)(Cq *, int most, Wc *);
    void *unused2[13];
    int (*post_send)(Qp *, SendWr *, SendWr **refused);
    int (*post_recv)(Qp *, RecvWr *, RecvWr **refused);
};

typedef struct {
    uint32_t max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data;
} QpCap;

typedef struct {
    void *qp_context;
    Cq *send_cq, *recv_cq;
    void *srq;
    QpCap cap;
    uint32_t qp_type, sq_sig_all;
} QpInitAttr;

typedef struct {
    _Alignas(8) uint8_t dgid[16];
    uint32_t flow_label;
    uint8_t sgid_index, hop_limit, traffic_class;
} GlobalRoute;

typedef struct {
    GlobalRoute grh;
    uint16_t dlid;
    uint8_t sl, src_path_bits, static_rate, is_global, port_num;
} AhAttr;

typedef struct {
    uint32_t qp_state, cur_qp_state, path_mtu, path_mig_state, qkey, rq_psn, sq_psn, dest_qp_num, qp_access_flags;
    QpCap cap;
    AhAttr ah_attr, alt_ah_attr;
    uint8_t unused1[6], max_rd_atomic, max_dest_rd_atomic, min_rnr_timer, port_num, timeout, retry_cnt, rnr_retry;
    uint8_t unused2[11];
} QpAttr;

typedef struct {
    uint32_t state, max_mtu, active_mtu;
    int32_t gid_tbl_len;
    uint8_t unused1[18];
    uint16_t lid;
    uint8_t unused2[10], link_layer, unused3[17];
} PortAttr;

typedef struct {
    uint8_t unused1[80];
    uint64_t max_mr_size;
    uint8_t unused2[20];
    int32_t max_qp, max_qp_wr;
    uint8_t unused3[16];
    int32_t max_cqe;
    uint8_t unused4[91], phys_port_cnt;
} DeviceAttr;

typedef struct {
    uint8_t gid[16];
    uint32_t gid_index, port_num, gid_type, ndev_ifindex;
} GidEntry;
