//! Turns CQEs into work completions: the one decoder behind both polling interfaces.
//!
//! A CQE is believed only as far as the ledger agrees. It can complete nothing that is not
//! outstanding, and only a status of 0 with sensible fields is a success.

use super::table::{Entry, Queue, Table};
use crate::context::Context;
use crate::hw::cqe::{self, Arrival, Cqe, Kind};
use crate::hw::send::{Opcode, flag};
use crate::io::ledger::Retirer;
use crate::log::log;
use crate::queue::credits::Completer;
use crate::queue::work::Details;
use rdma_core_sys::*;
use std::mem::MaybeUninit;

/// What came of looking at a CQE once. One that covers several completions is looked at again.
#[derive(Debug, Clone, Copy)]
pub struct Step {
    pub wrote: bool,
    pub finished: bool,
}

/// Retires requests up to the next one that has a completion, and writes that to `out`.
/// `None` if the CQE is for nothing that is outstanding.
#[inline(always)]
pub fn step(
    context: &Context,
    table: &Table,
    cqe: Cqe,
    out: &mut MaybeUninit<ibv_wc>,
) -> Option<Step> {
    let (wc, finished) = decode(table.find(&cqe)?.1, &cqe)?;
    let wrote = wc.is_some();
    if let Some(wc) = wc {
        let wc = out.write(wc);
        if wc.status != IBV_WC_SUCCESS {
            explain(context, wc);
        }
    }
    Some(Step { wrote, finished })
}

/// Retires all that a CQE covers, with no completion.
pub fn discard(entry: &Entry, cqe: &Cqe) {
    while let Some((_, false)) = decode(entry, cqe) {}
}

/// The next completion if there is one, and whether the CQE is finished. `None` if it is false.
#[inline(always)]
fn decode(entry: &Entry, cqe: &Cqe) -> Option<(Option<ibv_wc>, bool)> {
    let blank = ibv_wc { qp_num: entry.qp_num, ..ibv_wc::default() };
    let (wc, finished) = match (cqe.kind(), &entry.queue) {
        (Kind::Send, Queue::Send(retirer)) => return send(retirer, cqe, blank),
        (Kind::Receive, Queue::Receive(retirer)) => receive(retirer, cqe, blank)?,
        (Kind::SharedReceive, Queue::Shared(completer)) => (shared(completer, cqe, blank)?, true),
        (Kind::XrcReceive, Queue::Xrc(completer, srq)) => {
            let blank = ibv_wc { qp_num: cqe.xrc_qp_num(), src_qp: (*srq).into(), ..blank };
            (shared(completer, cqe, blank)?, true)
        }
        _ => return None,
    };
    Some((Some(wc), finished))
}

#[inline(always)]
fn send(retirer: &Retirer, cqe: &Cqe, blank: ibv_wc) -> Option<(Option<ibv_wc>, bool)> {
    let (mut cursor, outstanding) = retirer.outstanding();
    let mut left = cqe.sends_finished().wrapping_sub(cursor.requests());
    if left.wrapping_sub(1) >= outstanding {
        return None;
    }
    // A flush fails all that it covers. Any other error is the last request's alone.
    let failing = match cqe.status() {
        0 => 0,
        Cqe::SEND_FLUSHED => left,
        _ => 1,
    };
    let wc = loop {
        let record = retirer.record(cursor);
        let details = Details(record.details);
        let control = details.control();
        (cursor, left) = (cursor.after(control.elements()), left - 1);
        if control.has(flag::COMPLETION) || left < failing {
            let opcode = match control.opcode() {
                Opcode::Send | Opcode::SendImm | Opcode::SendInvalidate => IBV_WC_SEND,
                Opcode::Write | Opcode::WriteImm => IBV_WC_RDMA_WRITE,
                Opcode::Read => IBV_WC_RDMA_READ,
                Opcode::CompareSwap => IBV_WC_COMP_SWAP,
                Opcode::FetchAdd => IBV_WC_FETCH_ADD,
            };
            let wc = ibv_wc { wr_id: record.wr_id, opcode, byte_len: details.length(), ..blank };
            break Some(if left < failing { failed(wc, cqe, cqe::send_error) } else { wc });
        }
        if left == 0 {
            break None;
        }
    };
    retirer.retire_to(cursor);
    Some((wc, left == 0))
}

#[inline(always)]
fn receive(retirer: &Retirer, cqe: &Cqe, blank: ibv_wc) -> Option<(ibv_wc, bool)> {
    let (cursor, outstanding) = retirer.outstanding();
    let left = match cqe.status() {
        Cqe::RECEIVE_FLUSHED => cqe.receives_finished().wrapping_sub(cursor.requests()),
        _ => 1,
    };
    if left.wrapping_sub(1) >= outstanding {
        return None;
    }
    let record = retirer.record(cursor);
    let details = Details(record.details);
    retirer.retire_to(cursor.after(details.control().elements()));
    Some((arrived(ibv_wc { wr_id: record.wr_id, ..blank }, cqe, details.length()), left == 1))
}

#[inline(always)]
fn shared(completer: &Completer, cqe: &Cqe, blank: ibv_wc) -> Option<ibv_wc> {
    let blank = ibv_wc { wr_id: cqe.shared_wr_id(), ..blank };
    completer.complete_one().then(|| arrived(blank, cqe, u32::MAX))
}

/// Completes a receive whose buffers hold `room` bytes.
#[inline(always)]
fn arrived(blank: ibv_wc, cqe: &Cqe, room: u32) -> ibv_wc {
    let blank = ibv_wc { opcode: IBV_WC_RECV, ..blank };
    let fits = cqe.length() <= room;
    let (opcode, wc_flags, imm_data) = match cqe.arrival().filter(|_| cqe.status() == 0) {
        Some(Arrival::Send) if fits => (IBV_WC_RECV, 0, 0),
        Some(Arrival::SendImm) if fits => (IBV_WC_RECV, IBV_WC_WITH_IMM, cqe.tag().to_be()),
        Some(Arrival::SendInvalidate) if fits => (IBV_WC_RECV, IBV_WC_WITH_INV, cqe.tag()),
        Some(Arrival::WriteImm) => (IBV_WC_RECV_RDMA_WITH_IMM, IBV_WC_WITH_IMM, cqe.tag().to_be()),
        _ => return failed(blank, cqe, cqe::receive_error),
    };
    let tag = ibv_wc__bindgen_ty_1 { imm_data };
    ibv_wc { opcode, wc_flags, byte_len: cqe.length(), __bindgen_anon_1: tag, ..blank }
}

#[inline(always)]
fn failed(wc: ibv_wc, cqe: &Cqe, meaning: fn(u8) -> (ibv_wc_status, &'static str)) -> ibv_wc {
    ibv_wc { status: meaning(cqe.status()).0, vendor_err: cqe.status().into(), ..wc }
}

#[cold]
#[inline(never)]
fn explain(context: &Context, wc: &ibv_wc) {
    let raw = u8::try_from(wc.vendor_err).unwrap_or(u8::MAX);
    let (request, (_, cause)) = match wc.opcode {
        IBV_WC_RECV => ("receive", cqe::receive_error(raw)),
        IBV_WC_SEND => ("send", cqe::send_error(raw)),
        IBV_WC_RDMA_WRITE => ("write", cqe::send_error(raw)),
        IBV_WC_RDMA_READ => ("read", cqe::send_error(raw)),
        _ => ("atomic", cqe::send_error(raw)),
    };
    let ibv_wc { qp_num, wr_id, status, .. } = *wc;
    log!(
        if status == IBV_WC_WR_FLUSH_ERR { Debug } else { Error },
        "{}: QP {qp_num} ({qp_num:#x}): {request} with wr_id {wr_id} ({wr_id:#x}) failed with \
         status {status}, vendor_err {raw}. Likely cause: {cause}",
        context.name,
    );
}
