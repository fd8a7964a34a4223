//! Turns CQEs into work completions: the one decoder behind both polling interfaces.
//!
//! A CQE is believed only as far as the ledger agrees. It can complete nothing that is not
//! outstanding, and only a status of 0 with sensible fields is a success.

use super::output::Output;
use super::table::{Queue, Table};
use crate::hw::cqe::{self, Arrival, Cqe, Kind};
use crate::hw::send::{Opcode, flag};
use crate::queue::work::Details;
use crate::sync::ledger::{Cursor, Retirer};
use crate::way::Way;
use rdma_core_sys::*;

/// Decodes `cqe` as far as `out` has room, and then the plain successes of the same queue that
/// follow it. `None` if `cqe` is for nothing that is outstanding or, the quick way, is no success.
#[inline(always)]
pub fn run(table: &Table, cqe: Cqe, out: &mut impl Output) -> Option<()> {
    if out.way() == Way::Quick && cqe.status() != 0 {
        return None;
    }
    let queue = |kind| {
        let entry = table.find_as(kind, &cqe)?;
        Some((&entry.queue, ibv_wc { qp_num: entry.qp_num, ..ibv_wc::default() }))
    };
    let is_shared = || matches!(queue(Kind::Receive), Some((Queue::Shared(_), _)));
    let kind = match cqe.kind() {
        // Older firmware gives an SRQ's error CQE the type of an RQ's.
        Kind::Receive if cqe.status() != 0 && is_shared() => Kind::SharedReceive,
        kind => kind,
    };
    match kind {
        kind @ Kind::Send => {
            let (Queue::Send(retirer), blank) = queue(kind)? else { return None };
            let (mut cursor, end) = retirer.outstanding();
            let run = each(
                kind,
                cqe,
                out,
                #[inline(always)]
                |cqe, out| send(retirer, &mut cursor, end, cqe, blank, out),
            );
            retirer.retire_to(cursor);
            run
        }
        kind @ Kind::Receive => {
            let (Queue::Receive(retirer), blank) = queue(kind)? else { return None };
            let (mut cursor, end) = retirer.outstanding();
            let run = each(
                kind,
                cqe,
                out,
                #[inline(always)]
                |cqe, out| receive(retirer, &mut cursor, end, cqe, blank, out),
            );
            retirer.retire_to(cursor);
            run
        }
        kind @ (Kind::SharedReceive | Kind::XrcReceive) => {
            let (completer, blank) = match (kind, queue(kind)?) {
                (Kind::SharedReceive, (Queue::Shared(completer), blank)) => (completer, blank),
                (Kind::XrcReceive, (Queue::Xrc(completer, srq), blank)) => {
                    (completer, ibv_wc { qp_num: cqe.xrc_qp_num(), src_qp: (*srq).into(), ..blank })
                }
                _ => return None,
            };
            let (outstanding, mut count) = (completer.outstanding(), 0);
            let run = each(
                kind,
                cqe,
                out,
                #[inline(always)]
                |cqe, out| {
                    let wc = arrived(
                        out.way(),
                        ibv_wc { wr_id: cqe.shared_wr_id(), ..blank },
                        cqe,
                        u32::MAX,
                    )?;
                    (count < outstanding).then(|| out.deliver(wc))?;
                    count += 1;
                    Some(true)
                },
            );
            completer.complete(count);
            run
        }
    }
}

/// Has `step` look at each CQE of a run. It says whether the CQE is finished, or `None` if it can't
/// be used. A CQE that is left over from a run starts the next one.
#[inline(always)]
fn each<O: Output>(
    kind: Kind,
    first: Cqe,
    out: &mut O,
    mut step: impl FnMut(&Cqe, &mut O) -> Option<bool>,
) -> Option<()> {
    let mut is_finished = step(&first, out)?;
    while is_finished {
        let Some(next) = out.next_like(kind, &first) else { break };
        is_finished = step(&next, out).unwrap_or(false);
    }
    Some(())
}

/// Retires requests up to the next one that has a completion, and delivers that.
#[inline(always)]
fn send(
    retirer: &Retirer,
    cursor: &mut Cursor,
    end: Cursor,
    cqe: &Cqe,
    blank: ibv_wc,
    out: &mut impl Output,
) -> Option<bool> {
    let last = cqe.sends_finished();
    covers(*cursor, last, end)?;
    loop {
        let (at, details) = (*cursor, Details(retirer.details(*cursor)));
        *cursor = at.after(details.control().elements());
        let is_last = cursor.requests() == last;
        // A flush fails all that it covers. Any other error is the last request's alone.
        let fails = cqe.status() != 0 && (is_last || cqe.status() == Cqe::SEND_FLUSHED);
        if details.control().has(flag::COMPLETION) || fails {
            let opcode = COMPLETED_AS[details.control().opcode() as usize];
            let wc =
                ibv_wc { wr_id: retirer.wr_id(at), opcode, byte_len: details.length(), ..blank };
            out.deliver(if fails { failed(wc, cqe, cqe::send_error) } else { wc });
            return Some(is_last);
        }
        if is_last {
            return Some(true);
        }
    }
}

/// Checks that a CQE's count is after `start`, and not after `end`.
#[inline(always)]
fn covers(start: Cursor, count: u16, end: Cursor) -> Option<()> {
    (end.requests().wrapping_sub(count) < end.since(start).requests()).then_some(())
}

/// The completion's opcode for each of a WQE's.
static COMPLETED_AS: [ibv_wc_opcode; 8] = {
    let mut table = [IBV_WC_SEND; 8];
    table[Opcode::Write as usize] = IBV_WC_RDMA_WRITE;
    table[Opcode::WriteImm as usize] = IBV_WC_RDMA_WRITE;
    table[Opcode::Read as usize] = IBV_WC_RDMA_READ;
    table[Opcode::CompareSwap as usize] = IBV_WC_COMP_SWAP;
    table[Opcode::FetchAdd as usize] = IBV_WC_FETCH_ADD;
    table
};

/// Retires the oldest receive, and delivers its completion.
#[inline(always)]
fn receive(
    retirer: &Retirer,
    cursor: &mut Cursor,
    end: Cursor,
    cqe: &Cqe,
    blank: ibv_wc,
    out: &mut impl Output,
) -> Option<bool> {
    let is_flush = cqe.status() == Cqe::RECEIVE_FLUSHED;
    if is_flush {
        covers(*cursor, cqe.receives_finished(), end)?
    } else {
        (*cursor != end).then_some(())?
    }
    let details = Details(retirer.details(*cursor));
    let wc = ibv_wc { wr_id: retirer.wr_id(*cursor), ..blank };
    out.deliver(arrived(out.way(), wc, cqe, details.length())?);
    *cursor = cursor.after(details.control().elements());
    Some(!is_flush || cursor.requests() == cqe.receives_finished())
}

/// Completes a receive whose buffers hold `room` bytes.
#[inline(always)]
fn arrived(way: Way, blank: ibv_wc, cqe: &Cqe, room: u32) -> Option<ibv_wc> {
    let blank = ibv_wc { opcode: IBV_WC_RECV, ..blank };
    let fits = cqe.length() <= room;
    let (opcode, wc_flags, imm_data) = match cqe.arrival().filter(|_| cqe.status() == 0) {
        Some(Arrival::Send) if fits => (IBV_WC_RECV, 0, 0),
        Some(Arrival::SendImm) if fits => (IBV_WC_RECV, IBV_WC_WITH_IMM, cqe.tag().to_be()),
        Some(Arrival::SendInvalidate) if fits => (IBV_WC_RECV, IBV_WC_WITH_INV, cqe.tag()),
        Some(Arrival::WriteImm) => (IBV_WC_RECV_RDMA_WITH_IMM, IBV_WC_WITH_IMM, cqe.tag().to_be()),
        _ => return (way == Way::Full).then(|| failed(blank, cqe, cqe::receive_error)),
    };
    let tag = ibv_wc__bindgen_ty_1 { imm_data };
    Some(ibv_wc { opcode, wc_flags, byte_len: cqe.length(), __bindgen_anon_1: tag, ..blank })
}

#[inline(always)]
fn failed(wc: ibv_wc, cqe: &Cqe, meaning: fn(u8) -> cqe::Meaning) -> ibv_wc {
    ibv_wc { status: meaning(cqe.status()).status, vendor_err: cqe.status().into(), ..wc }
}
