//! The commands and responses of `<rdma/ib_user_verbs.h>` that qedr serves.
//!
//! A command's leading `response` address is left out: [`Command`](super::command::Command) takes
//! it. Runs of fields that are always zero are joined.

abi! {
    Header { command: u32, in_words: u16, out_words: u16 }
    ExtendedHeader { response: u64, provider_in_words: u16, provider_out_words: u16, reserved: u32 }
    Nothing {}
    Handle { handle: u32 }
    PaddedHandle { handle: u32, extra: u32 }
    AsyncEvent { element: u64, event_type: u32, reserved: u32 }
    GetContextResponse { async_fd: u32, num_comp_vectors: u32 }
    DeviceAttributes {
        fw_ver: u64, node_guid: [u8; 8], sys_image_guid: [u8; 8], max_mr_size: u64,
        page_size_cap: u64, vendor_id: u32, vendor_part_id: u32, hw_ver: u32, max_qp: u32,
        max_qp_wr: u32, device_cap_flags: u32, max_sge: u32, max_sge_rd: u32, max_cq: u32,
        max_cqe: u32, max_mr: u32, max_pd: u32, max_qp_rd_atom: u32, max_ee_rd_atom: u32,
        max_res_rd_atom: u32, max_qp_init_rd_atom: u32, max_ee_init_rd_atom: u32, atomic_cap: u32,
        windows_raw_and_multicast: [u32; 8], max_ah: u32, fmr: [u32; 2], max_srq: u32,
        max_srq_wr: u32, max_srq_sge: u32, max_pkeys: u16, local_ca_ack_delay: u8,
        phys_port_cnt: u8, reserved: u32,
    }
    ExtendedTail { comp_mask: u32, response_length: u32 }
    ExtendedDeviceAttributes {
        base: DeviceAttributes, tail: ExtendedTail, odp_and_clock: [u64; 5],
        device_cap_flags_ex: u64, offloads: [u64; 9],
    }
    QueryPort { port_num: u8, reserved: [u8; 7] }
    PortAttributes {
        port_cap_flags: u32, max_msg_sz: u32, violation_counters: [u32; 2], gid_tbl_len: u32,
        pkey_tbl_len: u16, lids: [u16; 2], state: u8, max_mtu: u8, active_mtu: u8, lmc: u8,
        max_vl_num: u8, subnet_manager: [u8; 3], active_width: u8, active_speed: u8,
        phys_state: u8, link_layer: u8, flags: u8, reserved: u8,
    }
    OpenXrcd { fd: i32, oflags: i32 }
    RegisterMr { start: u64, length: u64, hca_va: u64, pd_handle: u32, access_flags: u32 }
    RegisterMrResponse { mr_handle: u32, lkey: u32, rkey: u32 }
    CreateCq { user_handle: u64, cqe: u32, comp_vector: u32, comp_channel: i32, comp_mask: u32 }
    ExtendedCreateCq { base: CreateCq, flags: u32, reserved: u32 }
    CreateCqResponse { cq_handle: u32, cqe: u32 }
    ExtendedCreateCqResponse { base: CreateCqResponse, tail: ExtendedTail }
    DestroyCqResponse { comp_events_reported: u32, async_events_reported: u32 }
    EventsReported { count: u32 }
    AddressHandle {
        dgid: [u8; 16], flow_label: u32, sgid_index: u8, hop_limit: u8, traffic_class: u8,
        grh_reserved: u8, dlid: u16, sl: u8, src_path_bits: u8, static_rate: u8, is_global: u8,
        port_num: u8, reserved: u8,
    }
    CreateAh { user_handle: u64, pd_handle: u32, reserved: u32, attr: AddressHandle }
    Capacities {
        max_send_wr: u32, max_recv_wr: u32, max_send_sge: u32, max_recv_sge: u32,
        max_inline_data: u32,
    }
    CreateQp {
        user_handle: u64, pd_handle: u32, send_cq_handle: u32, recv_cq_handle: u32,
        srq_handle: u32, cap: Capacities, sq_sig_all: u8, qp_type: u8, is_srq: u8, reserved: u8,
    }
    ExtendedCreateQp {
        base: CreateQp, comp_mask: u32, create_flags: u32, rwq_ind_tbl_handle: u32, source_qpn: u32,
    }
    OpenQp { user_handle: u64, xrcd_handle: u32, qpn: u32, qp_type: u8, reserved: [u8; 7] }
    CreateQpResponse { qp_handle: u32, qpn: u32, cap: Capacities, reserved: u32 }
    ExtendedCreateQpResponse { base: CreateQpResponse, tail: ExtendedTail }
    Destination {
        dgid: [u8; 16], flow_label: u32, dlid: u16, reserved: u16, sgid_index: u8, hop_limit: u8,
        traffic_class: u8, sl: u8, src_path_bits: u8, static_rate: u8, is_global: u8, port_num: u8,
    }
    QpAttributes {
        qkey: u32, rq_psn: u32, sq_psn: u32, dest_qp_num: u32, qp_access_flags: u32,
        pkey_index: u16, alt_pkey_index: u16, qp_state: u8, cur_qp_state: u8, path_mtu: u8,
        path_mig_state: u8, sq_draining: u8, max_rd_atomic: u8, max_dest_rd_atomic: u8,
        min_rnr_timer: u8, port_num: u8, timeout: u8, retry_cnt: u8, rnr_retry: u8,
        alt_port_num: u8, alt_timeout: u8, reserved: [u8; 2],
    }
    QueryQpResponse {
        dest: Destination, alt_dest: Destination, cap: Capacities, attr: QpAttributes,
        reserved: u32,
    }
    ModifyQp {
        dest: Destination, alt_dest: Destination, qp_handle: u32, attr_mask: u32,
        attr: QpAttributes,
    }
    ExtendedModifyQp { base: ModifyQp, rate_limit: u32, reserved: u32 }
    CreateSrq { user_handle: u64, pd_handle: u32, max_wr: u32, max_sge: u32, srq_limit: u32 }
    CreateXsrq {
        user_handle: u64, srq_type: u32, pd_handle: u32, max_wr: u32, max_sge: u32, srq_limit: u32,
        max_num_tags: u32, xrcd_handle: u32, cq_handle: u32,
    }
    CreateSrqResponse { srq_handle: u32, max_wr: u32, max_sge: u32, srqn: u32 }
    ModifySrq { srq_handle: u32, attr_mask: u32, max_wr: u32, srq_limit: u32 }
    QuerySrqResponse { max_wr: u32, max_sge: u32, srq_limit: u32, reserved: u32 }
}

/// `enum ib_qp_type`.
pub mod qp_type {
    pub const RC: u8 = 2;
    pub const UC: u8 = 3;
    pub const UD: u8 = 4;
    pub const RAW_PACKET: u8 = 8;
    pub const XRC_SEND: u8 = 9;
    pub const XRC_RECV: u8 = 10;
    pub const DRIVER: u8 = 0xff;
}

/// `enum ib_qp_state`.
pub mod state {
    pub const RESET: u8 = 0;
    pub const INIT: u8 = 1;
    pub const RTR: u8 = 2;
    pub const RTS: u8 = 3;
    pub const SQD: u8 = 4;
    pub const SQE: u8 = 5;
    pub const ERR: u8 = 6;
}

/// `enum ib_access_flags`.
pub mod access {
    pub const LOCAL_WRITE: u32 = 1 << 0;
    pub const REMOTE_WRITE: u32 = 1 << 1;
    pub const REMOTE_READ: u32 = 1 << 2;
    pub const REMOTE_ATOMIC: u32 = 1 << 3;
    pub const ON_DEMAND: u32 = 1 << 6;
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
    pub const STATE: u32 = 1 << 0;
    pub const CUR_STATE: u32 = 1 << 1;
    pub const SQD_NOTIFY: u32 = 1 << 2;
    pub const ACCESS: u32 = 1 << 3;
    pub const PKEY: u32 = 1 << 4;
    pub const PORT: u32 = 1 << 5;
    pub const QKEY: u32 = 1 << 6;
    pub const AV: u32 = 1 << 7;
    pub const MTU: u32 = 1 << 8;
    pub const TIMEOUT: u32 = 1 << 9;
    pub const RETRY: u32 = 1 << 10;
    pub const RNR_RETRY: u32 = 1 << 11;
    pub const RQ_PSN: u32 = 1 << 12;
    pub const RD_ATOMIC: u32 = 1 << 13;
    pub const ALT_PATH: u32 = 1 << 14;
    pub const RNR_TIMER: u32 = 1 << 15;
    pub const SQ_PSN: u32 = 1 << 16;
    pub const DEST_RD_ATOMIC: u32 = 1 << 17;
    pub const MIGRATION: u32 = 1 << 18;
    pub const DEST_QPN: u32 = 1 << 20;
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
