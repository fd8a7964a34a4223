//! Turns CQEs into work completions: the one decoder behind both polling interfaces.
//!
//! A CQE is believed only as far as the shadow ring agrees. It can complete nothing that is not
//! outstanding, and only a status of 0 with sensible fields is a success.

use super::output::Output;
use super::table::{Source, Table};
use crate::hw::cqe::{self, Arrival, Cqe, CqeType};
use crate::hw::sq::Opcode;
use crate::path::Path;
use crate::queue::sq::Kind;
use crate::sync::shadow::Outstanding;
use rdma_core_sys::*;

/// Decodes `cqe` as far as `out` has room, and then the plain successes of the same queue that
/// follow it. `None` if `cqe` is for nothing that is outstanding or, on the fast path, is no success.
#[inline(always)]
pub fn run(table: &Table, cqe: Cqe, out: &mut impl Output) -> Option<()> {
    if out.path() == Path::Fast && cqe.status() != 0 {
        return None;
    }
    let queue = |cqe_type| {
        let entry = table.find_as(cqe_type, &cqe)?;
        Some((&entry.queue, ibv_wc { qp_num: entry.qp_num, ..ibv_wc::default() }))
    };
    let is_shared = || matches!(queue(CqeType::ResponderRq), Some((Source::Srq(..), _)));
    let cqe_type = match cqe.cqe_type() {
        // Older firmware gives an SRQ's error CQE the type of an RQ's.
        CqeType::ResponderRq if cqe.status() != 0 && is_shared() => CqeType::ResponderSrq,
        cqe_type => cqe_type,
    };
    match cqe_type {
        cqe_type @ CqeType::Requester => {
            let (Source::Sq(consumer), blank) = queue(cqe_type)? else { return None };
            let mut wrs = consumer.outstanding();
            let run = each(
                cqe_type,
                cqe,
                out,
                #[inline(always)]
                |cqe, out| send(&mut wrs, cqe, blank, out),
            );
            wrs.finish();
            run
        }
        cqe_type @ CqeType::ResponderRq => {
            let (Source::Rq(consumer), blank) = queue(cqe_type)? else { return None };
            let mut wrs = consumer.outstanding();
            let run = each(
                cqe_type,
                cqe,
                out,
                #[inline(always)]
                |cqe, out| receive(&mut wrs, cqe, blank, out),
            );
            wrs.finish();
            run
        }
        cqe_type @ (CqeType::ResponderSrq | CqeType::ResponderXrcSrq) => {
            let (consumer, blank) = match (cqe_type, queue(cqe_type)?) {
                (CqeType::ResponderSrq, (Source::Srq(consumer, _), blank)) => (consumer, blank),
                (CqeType::ResponderXrcSrq, (Source::XrcSrq(consumer, srq), blank)) => {
                    (consumer, ibv_wc { qp_num: cqe.xrc_qp_num(), src_qp: (*srq).into(), ..blank })
                }
                _ => return None,
            };
            let (outstanding, mut count) = (consumer.outstanding(), 0);
            let run = each(
                cqe_type,
                cqe,
                out,
                #[inline(always)]
                |cqe, out| {
                    let wc = arrived(
                        out.path(),
                        ibv_wc { wr_id: cqe.srq_wr_id, ..blank },
                        cqe,
                        u32::MAX,
                    )?;
                    (count < outstanding).then(|| out.deliver(wc))?;
                    count += 1;
                    Some(true)
                },
            );
            consumer.complete(count.unsigned_abs());
            run
        }
    }
}

/// Has `step` look at each CQE of a run. It says whether the CQE is finished, or `None` if it can't
/// be used. A CQE that is left over from a run starts the next one.
#[inline(always)]
fn each<O: Output>(
    cqe_type: CqeType,
    first: Cqe,
    out: &mut O,
    mut step: impl FnMut(&Cqe, &mut O) -> Option<bool>,
) -> Option<()> {
    let mut is_finished = step(&first, out)?;
    while is_finished {
        let Some(next) = out.next_like(cqe_type, &first) else { break };
        is_finished = step(&next, out).unwrap_or(false);
    }
    Some(())
}

/// Retires requests up to the next one that has a completion, and delivers that.
#[inline(always)]
fn send(wrs: &mut Outstanding, cqe: &Cqe, blank: ibv_wc, out: &mut impl Output) -> Option<bool> {
    let last = cqe.sq_cons();
    covers(wrs, last)?;
    loop {
        let (wr, kind) = (wrs.oldest(), Kind(wrs.retire()));
        let is_last = wrs.start == last;
        // A flush fails all that it covers. Any other error is the last request's alone.
        let fails = cqe.status() != 0 && (is_last || cqe.status() == Cqe::REQ_FLUSHED);
        if kind.is_signaled() || fails {
            let opcode = COMPLETED_AS[kind.opcode() as usize];
            let wc = ibv_wc { wr_id: wr.wr_id(), opcode, byte_len: wr.length(), ..blank };
            out.deliver(if fails { failed(wc, cqe, cqe::requester_error) } else { wc });
            return Some(is_last);
        }
        if is_last {
            return Some(true);
        }
    }
}

/// Checks that a CQE's count ends at one of the outstanding requests.
#[inline(always)]
fn covers(&Outstanding { start, end, .. }: &Outstanding, count: u16) -> Option<()> {
    (end.wrapping_sub(count) < end.wrapping_sub(start)).then_some(())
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
fn receive(wrs: &mut Outstanding, cqe: &Cqe, blank: ibv_wc, out: &mut impl Output) -> Option<bool> {
    let is_flush = cqe.status() == Cqe::RESP_FLUSHED;
    if is_flush {
        covers(wrs, cqe.rq_cons_or_srq_id)?
    } else {
        (wrs.start != wrs.end).then_some(())?
    }
    let wr = wrs.oldest();
    out.deliver(arrived(out.path(), ibv_wc { wr_id: wr.wr_id(), ..blank }, cqe, wr.length())?);
    wrs.retire();
    Some(!is_flush || wrs.start == cqe.rq_cons_or_srq_id)
}

/// Completes a receive whose buffers hold `room` bytes.
#[inline(always)]
fn arrived(path: Path, blank: ibv_wc, cqe: &Cqe, room: u32) -> Option<ibv_wc> {
    let blank = ibv_wc { opcode: IBV_WC_RECV, ..blank };
    let (fits, word) = (cqe.length <= room, cqe.imm_data_or_inv_r_key);
    let (opcode, wc_flags, imm_data) = match cqe.arrival().filter(|_| cqe.status() == 0) {
        Some(Arrival::Send) if fits => (IBV_WC_RECV, 0, 0),
        Some(Arrival::SendImm) if fits => (IBV_WC_RECV, IBV_WC_WITH_IMM, word.to_be()),
        Some(Arrival::SendInvalidate) if fits => (IBV_WC_RECV, IBV_WC_WITH_INV, word),
        Some(Arrival::WriteImm) => (IBV_WC_RECV_RDMA_WITH_IMM, IBV_WC_WITH_IMM, word.to_be()),
        _ => return (path == Path::Slow).then(|| failed(blank, cqe, cqe::responder_error)),
    };
    let __bindgen_anon_1 = ibv_wc__bindgen_ty_1 { imm_data };
    Some(ibv_wc { opcode, wc_flags, byte_len: cqe.length, __bindgen_anon_1, ..blank })
}

#[inline(always)]
fn failed(wc: ibv_wc, cqe: &Cqe, meaning: fn(u8) -> cqe::Meaning) -> ibv_wc {
    ibv_wc { status: meaning(cqe.status()).status, vendor_err: cqe.status().into(), ..wc }
}
