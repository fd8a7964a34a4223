//! Work requests, and the linked lists that `ibv_post_*` take.

use std::{ffi::c_int, ptr::null_mut};

use crate::{Destination, Refused, Remote, Sge, sys::*};

/// What a send-queue request does. Immediate values are in this machine's byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// A send.
    Send,
    /// A send with an immediate value.
    SendImm(u32),
    /// A send that invalidates a remote key.
    SendInv(u32),
    /// An RDMA write.
    Write(Remote),
    /// An RDMA write with an immediate value.
    WriteImm(Remote, u32),
    /// An RDMA read.
    Read(Remote),
    /// An atomic compare and swap: the place, the expected value and the new one.
    CompareSwap(Remote, u64, u64),
    /// An atomic fetch and add.
    FetchAdd(Remote, u64),
    /// Any opcode, with no operands. Only `ibv_post_send` can carry it.
    Other(ibv_wr_opcode),
}

/// A send-queue request.
#[derive(Clone, Debug)]
pub struct SendWr<'a> {
    /// `wr_id`.
    pub id: u64,
    /// The operation.
    pub op: Op,
    /// The local bytes.
    pub sges: Vec<Sge<'a>>,
    /// `IBV_SEND_*` flags.
    pub flags: u32,
    /// On XRC, the SRQ that it is for.
    pub srqn: Option<u32>,
    /// On UD, where it goes.
    pub destination: Option<Destination<'a>>,
}

impl<'a> SendWr<'a> {
    /// A signaled request.
    pub fn new(id: u64, op: Op, sges: impl IntoIterator<Item = Sge<'a>>) -> Self {
        Self {
            id,
            op,
            sges: sges.into_iter().collect(),
            flags: IBV_SEND_SIGNALED,
            srqn: None,
            destination: None,
        }
    }

    /// Adds `IBV_SEND_*` flags.
    pub fn with(self, flags: u32) -> Self {
        Self { flags: self.flags | flags, ..self }
    }

    /// Adds `IBV_SEND_INLINE`.
    pub fn inline(self) -> Self {
        self.with(IBV_SEND_INLINE)
    }

    /// Removes `IBV_SEND_SIGNALED`.
    pub fn unsignaled(self) -> Self {
        Self { flags: self.flags & !IBV_SEND_SIGNALED, ..self }
    }

    /// Addresses it to an XRC SRQ.
    pub fn to_srq(self, srqn: u32) -> Self {
        Self { srqn: Some(srqn), ..self }
    }

    /// Addresses it to a UD QP.
    pub fn to(self, destination: Destination<'a>) -> Self {
        Self { destination: Some(destination), ..self }
    }

    /// The C form, with no successor. It points into `self.sges`.
    pub fn raw(&self) -> ibv_send_wr {
        let (sg_list, num_sge) = sge_list(&self.sges);
        let mut wr = ibv_send_wr {
            wr_id: self.id,
            sg_list,
            num_sge,
            send_flags: self.flags,
            ..Default::default()
        };
        wr.qp_type.xrc.remote_srqn = self.srqn.unwrap_or(0);
        wr.opcode = match self.op {
            Op::Send => IBV_WR_SEND,
            Op::SendImm(_) => IBV_WR_SEND_WITH_IMM,
            Op::SendInv(_) => IBV_WR_SEND_WITH_INV,
            Op::Write(_) => IBV_WR_RDMA_WRITE,
            Op::WriteImm(..) => IBV_WR_RDMA_WRITE_WITH_IMM,
            Op::Read(_) => IBV_WR_RDMA_READ,
            Op::CompareSwap(..) => IBV_WR_ATOMIC_CMP_AND_SWP,
            Op::FetchAdd(..) => IBV_WR_ATOMIC_FETCH_AND_ADD,
            Op::Other(opcode) => opcode,
        };
        match self.op {
            Op::SendImm(imm) | Op::WriteImm(_, imm) => wr.__bindgen_anon_1.imm_data = imm.to_be(),
            Op::SendInv(rkey) => wr.__bindgen_anon_1.invalidate_rkey = rkey,
            _ => {}
        }
        if let Some(to) = self.destination {
            (wr.wr.ud.ah, wr.wr.ud.remote_qpn, wr.wr.ud.remote_qkey) = (to.ah, to.qp_num, to.qkey);
        }
        if let Op::Write(remote) | Op::WriteImm(remote, _) | Op::Read(remote) = self.op {
            (wr.wr.rdma.remote_addr, wr.wr.rdma.rkey) = (remote.addr, remote.rkey);
        }
        if let Op::CompareSwap(remote, operand, _) | Op::FetchAdd(remote, operand) = self.op {
            (wr.wr.atomic.remote_addr, wr.wr.atomic.rkey) = (remote.addr, remote.rkey);
            wr.wr.atomic.compare_add = operand;
        }
        if let Op::CompareSwap(_, _, swap) = self.op {
            wr.wr.atomic.swap = swap;
        }
        wr
    }
}

/// A receive request.
#[derive(Clone, Debug)]
pub struct RecvWr<'a> {
    /// `wr_id`.
    pub id: u64,
    /// Where the message goes.
    pub sges: Vec<Sge<'a>>,
}

impl<'a> RecvWr<'a> {
    /// A request to receive into `sges`.
    pub fn new(id: u64, sges: impl IntoIterator<Item = Sge<'a>>) -> Self {
        Self { id, sges: sges.into_iter().collect() }
    }

    /// The C form, with no successor. It points into `self.sges`.
    pub fn raw(&self) -> ibv_recv_wr {
        let (sg_list, num_sge) = sge_list(&self.sges);
        ibv_recv_wr { wr_id: self.id, next: null_mut(), sg_list, num_sge }
    }
}

/// An empty list is null, as C programs usually pass it.
fn sge_list(sges: &[Sge<'_>]) -> (*mut ibv_sge, c_int) {
    let first = if sges.is_empty() { null_mut() } else { sges.as_ptr().cast_mut().cast() };
    (first, sges.len().try_into().unwrap_or(c_int::MAX))
}

/// Links `requests` through the field at `next`, and gives the head and `bad_wr` to `post`.
pub(crate) fn post_list<W>(
    requests: impl Iterator<Item = W>,
    next: fn(&mut W) -> &mut *mut W,
    post: impl FnOnce(*mut W, *mut *mut W) -> c_int,
) -> Result<(), Refused> {
    let mut list: Vec<W> = requests.collect();
    let mut head = null_mut();
    for request in list.iter_mut().rev() {
        *next(request) = head;
        head = request;
    }
    let mut bad = null_mut();
    match post(head, &mut bad) {
        0 => Ok(()),
        errno => Err(Refused { errno, index: list.iter().position(|wr| std::ptr::eq(wr, bad)) }),
    }
}
