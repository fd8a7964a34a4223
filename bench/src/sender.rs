//! Posts a stream of send requests, and completes them.

use crate::adapter::{CqWriter, Kind};
use crate::cases::{Opcode, Sends};
use crate::device::Device;
use qedr_verbs::inline::ibv_post_send;
use qedr_verbs::sys::*;
use qedr_verbs::{Batch, Op, SendWr};
use std::ptr::{null_mut, with_exposed_provenance_mut};

/// The requests of one round, built once, as perftest builds its own.
pub struct Sender {
    shape: Sends,
    op: Op,
    xrc: bool,
    requests: Vec<ibv_send_wr>,
    sges: Vec<ibv_sge>,
    buffers: Vec<ibv_data_buf>,
}

// SAFETY: its pointers lead into its own vectors and the device's buffer, and are only read.
unsafe impl Sync for Sender {}
// SAFETY: as above.
unsafe impl Send for Sender {}

impl Sender {
    /// `count` requests, a multiple of the shape's list length and of its signaling interval.
    pub fn new(device: &Device, shape: Sends, xrc: bool, count: usize) -> Self {
        let remote = device.buffer.remote(4096);
        let op = match shape.opcode {
            Opcode::Write => Op::Write(remote),
            Opcode::WriteImm => Op::WriteImm(remote, 7),
            Opcode::Send => Op::Send,
            Opcode::SendImm => Op::SendImm(7),
            Opcode::SendInv => Op::SendInv(remote.rkey),
            Opcode::Read => Op::Read(remote),
            Opcode::CompareSwap => Op::CompareSwap(remote, 1, 2),
            Opcode::FetchAdd => Op::FetchAdd(remote, 1),
        };
        let bytes = shape.inline.unwrap_or(8 * shape.pieces);
        let length = |piece| bytes * (piece + 1) / shape.pieces - bytes * piece / shape.pieces;
        let piece = |index| device.buffer.sge(index * 320..index * 320 + length(index)).raw();
        let mut sges: Vec<_> = (0..shape.pieces).map(piece).collect();
        #[expect(clippy::cast_possible_truncation, reason = "usize has 64 bits")]
        let buffer = |sge: &ibv_sge| ibv_data_buf {
            addr: with_exposed_provenance_mut(sge.addr as usize),
            length: sge.length as usize,
        };
        let buffers = sges.iter().map(buffer).collect();

        let mut requests: Vec<_> = (1..=count)
            .map(|number| {
                let mut wr = SendWr::new(number as u64, op, []).to_srq(1).raw();
                (wr.sg_list, wr.num_sge) = (sges.as_mut_ptr(), sges.len().try_into().unwrap_or(0));
                wr.send_flags =
                    if number % shape.signal_every == 0 { IBV_SEND_SIGNALED } else { 0 }
                        | if shape.inline.is_some() { IBV_SEND_INLINE } else { 0 };
                wr
            })
            .collect();
        for list in requests.chunks_mut(shape.list) {
            for index in 1..list.len() {
                list[index - 1].next = &raw mut list[index];
            }
        }
        Self { shape, op, xrc, requests, sges, buffers }
    }

    pub fn requests(&self) -> usize {
        self.requests.len()
    }

    /// Posts a round with `ibv_post_send`, and calls `after` after each list.
    #[inline(always)]
    pub fn post(&self, qp: *mut ibv_qp, mut after: impl FnMut()) {
        let mut bad = null_mut();
        let mut index = 0;
        while let Some(first) = self.requests.get(index) {
            // SAFETY: the QP is alive, and providers only read the list.
            let code = unsafe { ibv_post_send(qp, std::ptr::from_ref(first).cast_mut(), &mut bad) };
            assert!(code == 0, "ibv_post_send failed");
            after();
            index += self.shape.list;
        }
    }

    /// Posts a round with `ibv_wr_*`. A real program knows its opcode and its setter when it is
    /// compiled, so the common ones get a loop each.
    pub fn build(&self, qp: *mut ibv_qp_ex, after: impl FnMut()) {
        match (self.op, self.xrc) {
            (Op::Write(remote), false) => self.build_op(qp, Op::Write(remote), false, after),
            (Op::Send, false) => self.build_op(qp, Op::Send, false, after),
            (op, xrc) => self.build_op(qp, op, xrc, after),
        }
    }

    #[inline(always)]
    fn build_op(&self, qp: *mut ibv_qp_ex, op: Op, xrc: bool, after: impl FnMut()) {
        // SAFETY: the SGEs and buffers lead into the device's buffer, and the setters are there.
        unsafe {
            let ex = &*qp;
            match (self.shape.inline, &self.sges[..], &self.buffers[..]) {
                (None, &[ibv_sge { addr, length, lkey }], _) => {
                    self.batches(qp, op, xrc, after, || {
                        ex.wr_set_sge.unwrap_unchecked()(qp, lkey, addr, length);
                    })
                }
                (None, sges, _) => self.batches(qp, op, xrc, after, || {
                    ex.wr_set_sge_list.unwrap_unchecked()(qp, sges.len(), sges.as_ptr());
                }),
                (_, _, &[ibv_data_buf { addr, length }]) => {
                    self.batches(qp, op, xrc, after, || {
                        ex.wr_set_inline_data.unwrap_unchecked()(qp, addr, length);
                    })
                }
                (_, _, list) => self.batches(qp, op, xrc, after, || {
                    ex.wr_set_inline_data_list.unwrap_unchecked()(qp, list.len(), list.as_ptr());
                }),
            }
        }
    }

    #[inline(always)]
    fn batches(
        &self,
        qp: *mut ibv_qp_ex,
        op: Op,
        xrc: bool,
        mut after: impl FnMut(),
        set_data: impl Fn(),
    ) {
        let mut rest = &self.requests[..];
        while let Some((list, later)) = rest.split_at_checked(self.shape.list) {
            // SAFETY: the QP is alive and extended.
            let mut batch = unsafe { Batch::start(qp) };
            for request in list {
                batch.begin(request.wr_id, request.send_flags, op);
                if xrc {
                    batch.set_xrc_srqn(1);
                }
                set_data();
            }
            assert!(batch.complete().is_ok(), "ibv_wr_complete failed");
            after();
            rest = later;
        }
    }

    /// Completes the oldest round, after `finished` requests, and returns how many completions.
    #[inline(always)]
    pub fn complete(&self, cq: &mut CqWriter, handle: u64, finished: &mut u64) -> usize {
        let (end, mut count) = (*finished + self.requests.len() as u64, 0);
        while *finished < end {
            *finished += self.shape.signal_every as u64;
            cq.write(Kind::Send, *finished & 0xffff, handle, 0);
            count += 1;
        }
        count
    }
}
