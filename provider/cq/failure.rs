//! Reports a failed completion, to the log and to `qedrctl ps`.

use crate::hw::cqe;
use crate::io::records::Fields;
use crate::log::log;
use crate::telemetry::set;
use rdma_core_sys::*;
use std::fmt;
use std::net::Ipv6Addr;
use std::sync::atomic::Ordering::Relaxed;

/// `record` is that of the completion's QP, or of its XRC SRQ.
#[cold]
#[inline(never)]
pub fn report(device: &str, record: &Fields, wc: &ibv_wc) {
    let ibv_wc { qp_num, wr_id, status, opcode, .. } = *wc;
    let is_flush = status == IBV_WC_WR_FLUSH_ERR;
    if !is_flush || record.error_status.load(Relaxed) == 0 {
        set(&record.error_wr_id, wr_id);
        set(&record.error_opcode, opcode);
        set(&record.error_status, status);
    }

    let raw = u8::try_from(wc.vendor_err).unwrap_or(u8::MAX);
    let (request, meaning) = match opcode {
        IBV_WC_RECV => ("receive", cqe::responder_error(raw)),
        IBV_WC_SEND => ("send", cqe::requester_error(raw)),
        IBV_WC_RDMA_WRITE => ("write", cqe::requester_error(raw)),
        IBV_WC_RDMA_READ => ("read", cqe::requester_error(raw)),
        _ => ("atomic", cqe::requester_error(raw)),
    };
    log!(
        if is_flush { Debug } else { Error },
        "{device}: QP {qp_num} ({qp_num:#x}){}: {request} with wr_id {wr_id} ({wr_id:#x}) failed \
         with vendor_err {raw}: {}",
        Peer(record),
        meaning.text,
    );
}

/// The other end of a QP, where the provider knows it.
struct Peer<'a>(&'a Fields);

impl fmt::Display for Peer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let gid: [u8; 16] =
            zerocopy::transmute!(self.0.peer_gid.each_ref().map(|it| it.load(Relaxed)));
        let (address, number) = (Ipv6Addr::from(gid), self.0.peer_qp_number.load(Relaxed));
        match address.is_unspecified() {
            true => Ok(()),
            false => write!(f, " to QP {number:#x} at {}", address.to_canonical()),
        }
    }
}
