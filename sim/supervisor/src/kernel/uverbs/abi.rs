//! `<rdma/ib_user_verbs.h>`, as bindgen gives it, and the values that its fields take.

pub use rdma_core_sys::*;
use std::{ptr, slice};

/// A struct of the kernel's user ABI.
///
/// # Safety
/// It has only integers, and no padding.
pub unsafe trait Plain: Default {
    /// Reads one from a caller that may know a shorter or a longer version of it.
    fn from_bytes(bytes: &[u8]) -> Self {
        let mut value = Self::default();
        let known = bytes.len().min(size_of::<Self>());
        // SAFETY: both have that many bytes, and any bytes are valid integers.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), (&raw mut value).cast(), known) };
        value
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: without padding, every byte is initialised.
        unsafe { slice::from_raw_parts(ptr::from_ref(self).cast(), size_of::<Self>()) }
    }
}

macro_rules! plain {
    ($($name:ty)*) => {$(
        // SAFETY: the kernel pads these with fields of their own, so that every ABI lays them out alike.
        unsafe impl Plain for $name {}
    )*};
}

plain! {
    () u32 u64 ib_uverbs_cmd_hdr ib_uverbs_ex_cmd_hdr ib_uverbs_async_event_desc
    ib_uverbs_get_context ib_uverbs_get_context_resp
    ib_uverbs_query_device ib_uverbs_query_device_resp
    ib_uverbs_ex_query_device ib_uverbs_ex_query_device_resp
    ib_uverbs_query_port ib_uverbs_query_port_resp
    ib_uverbs_alloc_pd ib_uverbs_alloc_pd_resp
    ib_uverbs_open_xrcd ib_uverbs_open_xrcd_resp
    ib_uverbs_reg_mr ib_uverbs_reg_mr_resp
    ib_uverbs_create_comp_channel ib_uverbs_create_comp_channel_resp
    ib_uverbs_create_cq ib_uverbs_create_cq_resp
    ib_uverbs_ex_create_cq ib_uverbs_ex_create_cq_resp
    ib_uverbs_destroy_cq ib_uverbs_destroy_cq_resp
    ib_uverbs_create_qp ib_uverbs_create_qp_resp ib_uverbs_open_qp
    ib_uverbs_ex_create_qp ib_uverbs_ex_create_qp_resp
    ib_uverbs_query_qp ib_uverbs_query_qp_resp
    ib_uverbs_modify_qp ib_uverbs_ex_modify_qp ib_uverbs_ex_modify_qp_resp
    ib_uverbs_destroy_qp ib_uverbs_destroy_qp_resp
    ib_uverbs_create_srq ib_uverbs_create_xsrq ib_uverbs_create_srq_resp
    ib_uverbs_modify_srq ib_uverbs_query_srq ib_uverbs_query_srq_resp
    ib_uverbs_destroy_srq ib_uverbs_destroy_srq_resp
}

/// Declares short names for constants, in the type of the field that holds them.
macro_rules! short {
    ($type:ty: $($name:ident = $value:ident),* $(,)?) => {$(
        #[allow(clippy::cast_possible_truncation, clippy::unnecessary_cast, reason = "they fit")]
        pub const $name: $type = rdma_core_sys::$value as $type;
    )*};
}

/// `enum ib_qp_type`.
pub mod qp_type {
    short! {
        u8: RC = IBV_QPT_RC, UC = IBV_QPT_UC, UD = IBV_QPT_UD, RAW_PACKET = IBV_QPT_RAW_PACKET,
        XRC_SEND = IBV_QPT_XRC_SEND, XRC_RECV = IBV_QPT_XRC_RECV, DRIVER = IBV_QPT_DRIVER,
    }
}

/// `enum ib_qp_state`.
pub mod state {
    short! {
        u8: RESET = IBV_QPS_RESET, INIT = IBV_QPS_INIT, RTR = IBV_QPS_RTR, RTS = IBV_QPS_RTS,
        SQD = IBV_QPS_SQD, SQE = IBV_QPS_SQE, ERR = IBV_QPS_ERR,
    }
}

/// `enum ib_access_flags`.
pub mod access {
    short! {
        u32: LOCAL_WRITE = IBV_ACCESS_LOCAL_WRITE, REMOTE_WRITE = IBV_ACCESS_REMOTE_WRITE,
        REMOTE_READ = IBV_ACCESS_REMOTE_READ, REMOTE_ATOMIC = IBV_ACCESS_REMOTE_ATOMIC,
        ON_DEMAND = IBV_ACCESS_ON_DEMAND,
    }
    /// Newer than the oldest headers that this builds with.
    pub const FLUSH: u32 = 3 << 8;
    /// The bits that the kernel knows, and those that it may ignore.
    pub const SUPPORTED: u32 = 0x3ff0_03ff;
    pub const REMOTE: u32 = REMOTE_WRITE | REMOTE_READ | REMOTE_ATOMIC;

    /// The rights that `flags` grant.
    pub fn rights(flags: u32) -> qedr_model::Access {
        qedr_model::Access {
            local_write: flags & LOCAL_WRITE != 0,
            remote_read: flags & REMOTE_READ != 0,
            remote_write: flags & REMOTE_WRITE != 0,
            remote_atomic: flags & REMOTE_ATOMIC != 0,
        }
    }
}

/// `enum ib_qp_attr_mask`.
pub mod mask {
    short! {
        u32: STATE = IBV_QP_STATE, CUR_STATE = IBV_QP_CUR_STATE,
        SQD_NOTIFY = IBV_QP_EN_SQD_ASYNC_NOTIFY, ACCESS = IBV_QP_ACCESS_FLAGS,
        PKEY = IBV_QP_PKEY_INDEX, PORT = IBV_QP_PORT, QKEY = IBV_QP_QKEY, AV = IBV_QP_AV,
        MTU = IBV_QP_PATH_MTU, TIMEOUT = IBV_QP_TIMEOUT, RETRY = IBV_QP_RETRY_CNT,
        RNR_RETRY = IBV_QP_RNR_RETRY, RQ_PSN = IBV_QP_RQ_PSN, RD_ATOMIC = IBV_QP_MAX_QP_RD_ATOMIC,
        ALT_PATH = IBV_QP_ALT_PATH, RNR_TIMER = IBV_QP_MIN_RNR_TIMER, SQ_PSN = IBV_QP_SQ_PSN,
        DEST_RD_ATOMIC = IBV_QP_MAX_DEST_RD_ATOMIC, MIGRATION = IBV_QP_PATH_MIG_STATE,
        DEST_QPN = IBV_QP_DEST_QPN,
    }
    pub const STANDARD: u32 = (1 << 21) - 1;

    /// The attributes that mean nothing to a QP of this type, which lacks one of the two sides.
    pub fn meaningless_for(qp_type: u8) -> u32 {
        match qp_type {
            super::qp_type::XRC_SEND => DEST_RD_ATOMIC | RNR_TIMER,
            super::qp_type::XRC_RECV => RD_ATOMIC | RETRY | RNR_RETRY,
            _ => 0,
        }
    }
}
