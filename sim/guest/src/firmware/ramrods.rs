//! The layouts of firmware's commands, which qed calls ramrods.
//!
//! The fields have the names of `qed_hsi.h`, and only those that the model or a test uses are here.

use crate::memory::{Memory, PHYSICAL};
use anyhow::{Result, anyhow, bail};
use qedr_guest::Message;
use qedr_model::Protocol;

/// A little-endian field: its name, its first byte, its first bit from there, and its width in bits.
type Field = (&'static str, u64, u32, u32);

/// The first notification queue's parameters.
const FUNC_INIT: &[Field] =
    &[("sb_index", 42, 0, 8), ("num_pbl_pages", 43, 0, 8), ("pbl_base_addr", 48, 0, 64)];

const REGISTER_MR: &[Field] = &[
    ("page_size_log", 0, 0, 5),
    ("two_level_pbl", 0, 5, 1),
    ("rdma_rd_en", 1, 0, 1),
    ("rdma_wr_en", 1, 1, 1),
    ("atomic_en", 1, 2, 1),
    ("local_write", 1, 3, 1),
    ("pbl_page_size_log", 2, 0, 5),
    ("dma_mr", 3, 0, 1),
    ("key", 4, 0, 8),
    ("length_hi", 5, 0, 8),
    ("pd", 8, 0, 16),
    ("length_lo", 12, 0, 32),
    ("itid", 16, 0, 32),
    ("va", 24, 0, 64),
    ("pbl_base", 32, 0, 64),
];
const DEREGISTER_MR: &[Field] = &[("itid", 0, 0, 32)];

const CREATE_CQ: &[Field] = &[
    ("cq_handle", 0, 0, 64),
    ("pbl_addr", 8, 0, 64),
    ("max_cqes", 16, 0, 32),
    ("pbl_num_pages", 20, 0, 16),
    ("dpi", 22, 0, 16),
];
/// All that the ramrods which query a QP or destroy a QP or CQ have.
const WITH_OUTPUT: &[Field] = &[("output_params_addr", 0, 0, 64)];

const CREATE_SRQ: &[Field] = &[
    ("xrc_flag", 0, 0, 1),
    ("xrc_domain", 2, 0, 16),
    ("xrc_srq_cq_cid", 4, 0, 16),
    ("pbl_base_addr", 8, 0, 64),
    ("pages_in_srq_pbl", 16, 0, 16),
    ("pd_id", 18, 0, 16),
    ("srq_idx", 20, 0, 16),
    ("page_size", 24, 0, 16),
    ("producers_addr", 32, 0, 64),
];
const MODIFY_SRQ: &[Field] = &[("srq_idx", 0, 0, 16), ("wqe_limit", 4, 0, 32)];
const DESTROY_SRQ: &[Field] = &[("srq_idx", 0, 0, 16)];

const CREATE_RESPONDER: &[Field] = &[
    ("rdma_rd_en", 0, 2, 1),
    ("rdma_wr_en", 0, 3, 1),
    ("atomic_en", 0, 4, 1),
    ("srq_flg", 0, 5, 1),
    ("min_rnr_nak_timer", 1, 3, 5),
    ("xrc_flag", 2, 0, 1),
    ("xrc_domain", 4, 0, 16),
    ("dst_qp_id", 16, 0, 32),
    ("mtu", 22, 0, 16),
    ("initial_psn", 24, 0, 32),
    ("pd", 28, 0, 16),
    ("rq_num_pages", 30, 0, 16),
    ("srq_idx", 32, 0, 16),
    ("rq_pbl_addr", 36, 0, 64),
    ("vlan_id", 64, 0, 16),
    ("udp_src_port", 66, 0, 16),
    ("src_gid", 68, 0, 128),
    ("dst_gid", 84, 0, 128),
    ("qp_handle_for_cqe", 100, 0, 64),
    ("qp_handle_for_async", 108, 0, 64),
    ("cq_cid", 120, 0, 16),
    ("dpi", 126, 0, 16),
];
const CREATE_REQUESTER: &[Field] = &[
    ("xrc_flag", 0, 7, 1),
    ("err_retry_cnt", 1, 0, 4),
    ("rnr_nak_cnt", 1, 4, 4),
    ("dst_qp_id", 12, 0, 32),
    ("ack_timeout_val", 16, 0, 32),
    ("initial_psn", 20, 0, 32),
    ("mtu", 24, 0, 16),
    ("pd", 26, 0, 16),
    ("sq_num_pages", 28, 0, 16),
    ("sq_pbl_addr", 32, 0, 64),
    ("vlan_id", 60, 0, 16),
    ("udp_src_port", 62, 0, 16),
    ("src_gid", 64, 0, 128),
    ("dst_gid", 80, 0, 128),
    ("cq_cid", 96, 0, 16),
    ("qp_handle_for_cqe", 100, 0, 64),
    ("qp_handle_for_async", 108, 0, 64),
    ("stats_counter_id", 116, 0, 8),
    ("edpm_mode", 119, 0, 1),
    ("dpi", 126, 0, 16),
];
const MODIFY_RESPONDER: &[Field] = &[
    ("move_to_err_flg", 0, 0, 1),
    ("rdma_rd_en", 0, 1, 1),
    ("rdma_wr_en", 0, 2, 1),
    ("atomic_en", 0, 3, 1),
    ("address_vector_flg", 0, 5, 1),
    ("min_rnr_nak_timer_flg", 1, 0, 1),
    ("rdma_ops_en_flg", 1, 1, 1),
    ("min_rnr_nak_timer", 2, 3, 5),
    ("mtu", 12, 0, 16),
    ("src_gid", 24, 0, 128),
    ("dst_gid", 40, 0, 128),
];
const MODIFY_REQUESTER: &[Field] = &[
    ("move_to_err_flg", 0, 0, 1),
    ("move_to_sqd_flg", 0, 1, 1),
    ("en_sqd_async_notify", 0, 2, 1),
    ("address_vector_flg", 0, 4, 1),
    ("rnr_nak_cnt_flg", 0, 6, 1),
    ("err_retry_cnt_flg", 0, 7, 1),
    ("ack_timeout_flg", 1, 0, 1),
    ("err_retry_cnt", 2, 0, 4),
    ("rnr_nak_cnt", 2, 4, 4),
    ("ack_timeout_val", 12, 0, 32),
    ("mtu", 16, 0, 16),
    ("src_gid", 32, 0, 128),
    ("dst_gid", 48, 0, 128),
];

const IWARP_CREATE_QP: &[Field] = &[
    ("srq_flg", 0, 5, 1),
    ("pd", 2, 0, 16),
    ("sq_num_pages", 4, 0, 16),
    ("rq_num_pages", 6, 0, 16),
    ("qp_handle_for_cqe", 16, 0, 64),
    ("srq_idx", 24, 0, 16),
    ("cq_cid_for_sq", 28, 0, 16),
    ("cq_cid_for_rq", 32, 0, 16),
    ("dpi", 36, 0, 16),
];
const IWARP_MODIFY_QP: &[Field] = &[("transition_to_state", 0, 0, 16)];
const TCP_OFFLOAD: &[Field] = &[
    ("local_mac_addr", 0, 0, 48),
    ("remote_mac_addr", 6, 0, 48),
    ("ip_version", 16, 0, 8),
    ("remote_ip", 20, 0, 128),
    ("local_ip", 36, 0, 128),
    ("remote_port", 58, 0, 16),
    ("local_port", 60, 0, 16),
    ("connect_mode", 65, 0, 8),
    ("incoming_ulp_buffer", 160, 0, 64),
    ("async_eqe_output_buf", 176, 0, 64),
    ("handle_for_async", 184, 0, 64),
];
const MPA_OFFLOAD: &[Field] = &[
    ("reject", 1, 0, 8),
    ("outgoing_ulp_buffer", 16, 0, 64),
    ("outgoing_ulp_len", 24, 0, 16),
    ("tcp_cid", 32, 0, 16),
    ("mode", 36, 0, 8),
];

/// A command's name and layout. A RoCE QP's requester has the odd one of its two cids.
fn layout(protocol: Protocol, command: u8, cid: u16) -> Result<(&'static str, &'static [Field])> {
    use Protocol::{Iwarp, Roce};
    Ok(match (protocol, command, cid % 2 == 1) {
        (_, 1, _) => ("func_init", FUNC_INIT),
        (_, 2, _) => ("func_close", &[]),
        (_, 3, _) => ("register_mr", REGISTER_MR),
        (_, 4, _) => ("deregister_mr", DEREGISTER_MR),
        (_, 5, _) => ("create_cq", CREATE_CQ),
        (_, 7, _) => ("destroy_cq", WITH_OUTPUT),
        (_, 8, _) => ("create_srq", CREATE_SRQ),
        (_, 9, _) => ("modify_srq", MODIFY_SRQ),
        (_, 10, _) => ("destroy_srq", DESTROY_SRQ),
        (Roce, 13, false) => ("create_responder", CREATE_RESPONDER),
        (Roce, 13, true) => ("create_requester", CREATE_REQUESTER),
        (Roce, 14, false) => ("modify_responder", MODIFY_RESPONDER),
        (Roce, 14, true) => ("modify_requester", MODIFY_REQUESTER),
        (Roce, 15, _) => ("query_qp", WITH_OUTPUT),
        (Roce, 16, _) => ("destroy_qp", WITH_OUTPUT),
        (Iwarp, 13, _) => ("tcp_offload", TCP_OFFLOAD),
        (Iwarp, 14, _) => ("mpa_offload", MPA_OFFLOAD),
        (Iwarp, 15, _) => ("send_rtr", &[]),
        (Iwarp, 16, _) => ("create_qp", IWARP_CREATE_QP),
        (Iwarp, 18, _) => ("modify_qp", IWARP_MODIFY_QP),
        (Iwarp, 19, _) => ("destroy_qp", &[]),
        _ => bail!("there is no {protocol:?} ramrod {command}"),
    })
}

/// Reads the ramrod that the stand-in's `call` points to, as `NAME cid=N FIELD=N ...`.
pub fn decode(memory: &Memory, protocol: Protocol, call: &Message) -> Result<Message> {
    let (cid, data): (u16, u64) = (call.get("cid")?, call.get("data")?);
    let (name, fields) = layout(protocol, call.get("command")?, cid)?;
    let mut text = format!("{name} cid={cid}");
    for &(field, byte, bit, width) in fields {
        let mut bytes = [0; 16];
        memory.read(PHYSICAL, data + byte, &mut bytes).map_err(|_| anyhow!("it is not in RAM"))?;
        let value = u128::from_le_bytes(bytes) >> bit & u128::MAX >> (u128::BITS - width);
        text += &format!(" {field}={value}");
    }
    Ok(Message(text))
}
