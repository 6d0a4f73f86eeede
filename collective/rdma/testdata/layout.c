// Compiles only if ../verbs.h agrees with the installed header.
#include "../verbs.h"

#include <infiniband/verbs.h>
#include <stddef.h>

#define SIZE(type, field) sizeof(((type *)0)->field)
#define SAME(ours, field, theirs, their_field)                                                                         \
    (offsetof(ours, field) == offsetof(struct theirs, their_field) &&                                                  \
     SIZE(ours, field) == SIZE(struct theirs, their_field))
#define CHECK(...) _Static_assert(__VA_ARGS__, #__VA_ARGS__)
#define FIELD(ours, theirs, field) SAME(ours, field, theirs, field)
#define VALUE(name) ((int)name == IBV_##name)

#define F(field) FIELD(Sge, ibv_sge, field)
CHECK(sizeof(Sge) == sizeof(struct ibv_sge) && F(addr) && F(length) && F(lkey));
#undef F
#define F(field) FIELD(RecvWr, ibv_recv_wr, field)
CHECK(sizeof(RecvWr) == sizeof(struct ibv_recv_wr) && F(wr_id) && F(next) && F(sg_list) && F(num_sge));
#undef F
#define F(field) FIELD(SendWr, ibv_send_wr, field)
CHECK(sizeof(SendWr) == sizeof(struct ibv_send_wr) && F(wr_id) && F(next) && F(sg_list) && F(num_sge) && F(opcode) &&
      F(send_flags));
#undef F
#define F(field) FIELD(Wc, ibv_wc, field)
CHECK(sizeof(Wc) == sizeof(struct ibv_wc) && F(wr_id) && F(status) && F(opcode) && F(byte_len));
#undef F
#define F(field) FIELD(Cq, ibv_cq, field)
CHECK(F(context));
#undef F
#define F(field) FIELD(Qp, ibv_qp, field)
CHECK(F(context) && F(qp_num));
#undef F
#define F(field) FIELD(Mr, ibv_mr, field)
CHECK(F(lkey));
#undef F
#define F(field) FIELD(QpCap, ibv_qp_cap, field)
CHECK(sizeof(QpCap) == sizeof(struct ibv_qp_cap) && F(max_send_wr) && F(max_recv_wr) && F(max_send_sge) &&
      F(max_recv_sge) && F(max_inline_data));
#undef F
#define F(field) FIELD(QpInitAttr, ibv_qp_init_attr, field)
CHECK(sizeof(QpInitAttr) == sizeof(struct ibv_qp_init_attr) && F(send_cq) && F(recv_cq) && F(srq) && F(cap) &&
      F(qp_type) && F(sq_sig_all));
#undef F
#define F(field) FIELD(GlobalRoute, ibv_global_route, field)
CHECK(sizeof(GlobalRoute) == sizeof(struct ibv_global_route) && F(dgid) && F(sgid_index) && F(hop_limit));
#undef F
#define F(field) FIELD(AhAttr, ibv_ah_attr, field)
CHECK(sizeof(AhAttr) == sizeof(struct ibv_ah_attr) && F(grh) && F(dlid) && F(is_global) && F(port_num));
#undef F
#define F(field) FIELD(QpAttr, ibv_qp_attr, field)
CHECK(sizeof(QpAttr) == sizeof(struct ibv_qp_attr) && F(qp_state) && F(path_mtu) && F(rq_psn) && F(sq_psn) &&
      F(dest_qp_num) && F(qp_access_flags) && F(cap) && F(ah_attr) && F(max_rd_atomic) && F(max_dest_rd_atomic) &&
      F(min_rnr_timer) && F(port_num) && F(timeout) && F(retry_cnt) && F(rnr_retry));
#undef F
#define F(field) FIELD(PortAttr, ibv_port_attr, field)
CHECK(sizeof(PortAttr) >= sizeof(struct ibv_port_attr) && F(state) && F(active_mtu) && F(gid_tbl_len) && F(lid) &&
      F(link_layer));
#undef F
#define F(field) FIELD(DeviceAttr, ibv_device_attr, field)
CHECK(sizeof(DeviceAttr) == sizeof(struct ibv_device_attr) && F(max_mr_size) && F(max_qp) && F(max_qp_wr) &&
      F(max_cqe) && F(phys_port_cnt));
#undef F
#define F(field) FIELD(GidEntry, ibv_gid_entry, field)
CHECK(sizeof(GidEntry) == sizeof(struct ibv_gid_entry) && F(gid) && F(gid_type));
#undef F
#define F(field) SAME(Context, field, ibv_context, ops.field)
CHECK(F(poll_cq) && F(post_send) && F(post_recv));

CHECK(VALUE(QPT_RC) && VALUE(QPT_UC) && VALUE(QPS_INIT) && VALUE(QPS_RTR) && VALUE(QPS_RTS) && VALUE(PORT_DOWN) &&
      VALUE(PORT_ACTIVE) && VALUE(MTU_4096) && VALUE(WR_SEND) && VALUE(SEND_SIGNALED) && VALUE(ACCESS_LOCAL_WRITE) &&
      VALUE(ACCESS_REMOTE_WRITE) && VALUE(ACCESS_REMOTE_READ) && VALUE(WC_SUCCESS) && VALUE(WC_LOC_LEN_ERR) &&
      VALUE(WC_RETRY_EXC_ERR) && VALUE(GID_TYPE_ROCE_V1) && VALUE(LINK_LAYER_INFINIBAND) &&
      VALUE(LINK_LAYER_ETHERNET) && VALUE(QP_CAP));
CHECK(TO_INIT == (IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
CHECK(TO_RTR == (IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN));
CHECK(TO_RTS == (IBV_QP_STATE | IBV_QP_SQ_PSN));
CHECK(RC_TO_RTR == (IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
CHECK(RC_TO_RTS == (IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY));
