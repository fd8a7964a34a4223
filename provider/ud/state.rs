//! A UD QP's attributes, and which changes to them the InfiniBand rules allow.

use crate::error::{Errno, Result};
use rdma_core_sys::*;

/// The adapter has one port, and one P_Key.
pub const PORT: u8 = 1;

#[derive(Debug, Clone, Copy, Default)]
pub struct Attributes {
    pub state: ibv_qp_state,
    pub qkey: u32,
    pub sq_psn: u32,
}

/// The attributes that a transition must set, and those that it may.
fn masks(from: ibv_qp_state, to: ibv_qp_state) -> Option<(u32, u32)> {
    const KEYS: u32 = IBV_QP_PKEY_INDEX | IBV_QP_QKEY;
    const RUNNING: u32 = IBV_QP_CUR_STATE | IBV_QP_QKEY;
    Some(match (from, to) {
        (IBV_QPS_RESET, IBV_QPS_ERR) => return None,
        (_, IBV_QPS_RESET | IBV_QPS_ERR) => (0, 0),
        (IBV_QPS_RESET, IBV_QPS_INIT) => (KEYS | IBV_QP_PORT, 0),
        (IBV_QPS_INIT, IBV_QPS_INIT) => (0, KEYS | IBV_QP_PORT),
        (IBV_QPS_INIT, IBV_QPS_RTR) | (IBV_QPS_SQD, IBV_QPS_SQD) => (0, KEYS),
        (IBV_QPS_RTR, IBV_QPS_RTS) => (IBV_QP_SQ_PSN, RUNNING),
        (IBV_QPS_RTS | IBV_QPS_SQD | IBV_QPS_SQE, IBV_QPS_RTS) => (0, RUNNING),
        (IBV_QPS_RTS, IBV_QPS_SQD) => (0, IBV_QP_EN_SQD_ASYNC_NOTIFY),
        _ => return None,
    })
}

impl Attributes {
    /// What `ibv_modify_qp` makes of them.
    pub fn modified(self, attr: &ibv_qp_attr, mask: u32) -> Result<Self> {
        let has = |bit| mask & bit != 0;
        let pick = |bit, new, old| if has(bit) { new } else { old };
        let state = pick(IBV_QP_STATE, attr.qp_state, self.state);
        let (required, optional) = masks(self.state, state).ok_or(Errno::INVALID)?;
        Errno::INVALID.unless(
            mask & !(optional | IBV_QP_STATE) == required
                && (!has(IBV_QP_PORT) || attr.port_num == PORT)
                && (!has(IBV_QP_PKEY_INDEX) || attr.pkey_index == 0),
        )?;
        // Only the kernel can raise an asynchronous event.
        Errno::UNSUPPORTED
            .unless(!has(IBV_QP_EN_SQD_ASYNC_NOTIFY) || attr.en_sqd_async_notify == 0)?;
        Ok(match state {
            IBV_QPS_RESET => Self::default(),
            _ => Self {
                state,
                qkey: pick(IBV_QP_QKEY, attr.qkey, self.qkey),
                sq_psn: pick(IBV_QP_SQ_PSN, attr.sq_psn & 0xff_ffff, self.sq_psn),
            },
        })
    }

    pub fn receives(&self) -> bool {
        matches!(self.state, IBV_QPS_RTR | IBV_QPS_RTS | IBV_QPS_SQD | IBV_QPS_SQE)
    }

    pub fn takes_sends(&self) -> bool {
        matches!(self.state, IBV_QPS_RTS | IBV_QPS_SQD | IBV_QPS_SQE | IBV_QPS_ERR)
    }
}
