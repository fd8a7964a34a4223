//! A connected QP's way from RESET to RTS.

use crate::{Link, Qp, Result, sys::*};

impl Qp {
    /// Moves to INIT.
    pub fn to_init(&self, port: u8, link: &Link) -> Result<()> {
        let attr = ibv_qp_attr {
            qp_state: IBV_QPS_INIT,
            port_num: port,
            qp_access_flags: link.access,
            ..Default::default()
        };
        self.modify(attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)
    }

    /// Moves a RoCE QP from INIT to RTR, facing QP `peer_qp` at `peer_gid`.
    pub fn to_rtr(
        &self,
        port: u8,
        gid_index: u8,
        peer_gid: [u8; 16],
        peer_qp: u32,
        link: &Link,
    ) -> Result<()> {
        let grh = ibv_global_route {
            dgid: ibv_gid { raw: peer_gid },
            sgid_index: gid_index,
            hop_limit: 64,
            ..Default::default()
        };
        let attr = ibv_qp_attr {
            qp_state: IBV_QPS_RTR,
            ah_attr: ibv_ah_attr { grh, is_global: 1, port_num: port, ..Default::default() },
            path_mtu: link.mtu,
            dest_qp_num: peer_qp,
            rq_psn: link.psn,
            max_dest_rd_atomic: link.reads,
            min_rnr_timer: 12,
            ..Default::default()
        };
        let path = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
        let responder = match self.kind() {
            IBV_QPT_XRC_SEND => 0,
            _ => IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
        };
        self.modify(attr, path | responder)
    }

    /// Moves a RoCE QP from RTR to RTS.
    pub fn to_rts(&self, link: &Link) -> Result<()> {
        let attr = ibv_qp_attr {
            qp_state: IBV_QPS_RTS,
            sq_psn: link.psn,
            timeout: link.timeout,
            retry_cnt: link.retry,
            rnr_retry: link.rnr_retry,
            max_rd_atomic: link.reads,
            ..Default::default()
        };
        let requester = match self.kind() {
            IBV_QPT_XRC_RECV => 0,
            _ => IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
        };
        self.modify(attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | requester)
    }
}
