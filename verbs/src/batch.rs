//! The `ibv_wr_*` calls.

use std::{marker::PhantomData, mem::ManuallyDrop, ptr};

use crate::{Op, Qp, Result, SendWr, Sge, error::code, sys::*};

/// The requests between `ibv_wr_start` and `ibv_wr_complete`. Dropping it is `ibv_wr_abort`.
pub struct Batch<'qp> {
    qp: *mut ibv_qp_ex,
    _qp: PhantomData<&'qp Qp>,
}

/// Calls one of the QP's `wr_*` functions. It panics if the QP was made without it.
macro_rules! wr {
    ($batch:expr, $op:ident $(, $arg:expr)*) => {
        // SAFETY: the QP is live, a batch is open, and pointer arguments come from references.
        unsafe { (*$batch.qp).$op.expect(stringify!($op))($batch.qp $(, $arg)*) }
    };
}

impl Qp {
    /// `ibv_qp_to_qp_ex`: null unless the QP was made with send operations.
    pub fn raw_ex(&self) -> *mut ibv_qp_ex {
        // SAFETY: the QP is live.
        unsafe { ibv_qp_to_qp_ex(self.raw()) }
    }

    /// `ibv_wr_start`.
    ///
    /// # Panics
    /// If the QP was made without send operations.
    pub fn batch(&self) -> Batch<'_> {
        let qp = self.raw_ex();
        assert!(!qp.is_null(), "this QP has no ibv_wr_* interface");
        // SAFETY: the batch borrows the QP.
        unsafe { Batch::start(qp) }
    }

    /// Posts `requests` as one batch.
    pub fn post_batch(&self, requests: &[SendWr<'_>]) -> Result<()> {
        let mut batch = self.batch();
        requests.iter().for_each(|request| batch.push(request));
        batch.complete()
    }
}

impl Batch<'_> {
    /// `ibv_wr_start`, for callers that keep the result of [`Qp::raw_ex`].
    ///
    /// # Safety
    /// `qp` must outlive the batch.
    #[inline(always)]
    pub unsafe fn start(qp: *mut ibv_qp_ex) -> Self {
        let batch = Self { qp, _qp: PhantomData };
        wr!(batch, wr_start);
        batch
    }

    /// Adds a whole request, with the data call that a C program would choose for it.
    pub fn push(&mut self, request: &SendWr<'_>) {
        self.begin(request.id, request.flags, request.op);
        if let Some(srqn) = request.srqn {
            self.set_xrc_srqn(srqn);
        }
        if let Some(to) = request.destination {
            wr!(self, wr_set_ud_addr, to.ah, to.qp_num, to.qkey);
        }
        let fetches = matches!(request.op, Op::Read(_) | Op::CompareSwap(..) | Op::FetchAdd(..));
        match (request.flags & IBV_SEND_INLINE != 0 && !fetches, request.sges.as_slice()) {
            (true, &[piece]) => self.set_inline_data(piece),
            (true, pieces) => {
                let pieces: Vec<_> = pieces.iter().map(data_buf).collect();
                // SAFETY: an `Sge`'s bytes are readable.
                unsafe { self.set_inline_data_list(&pieces) };
            }
            (false, &[sge]) => self.set_sge(sge),
            (false, sges) => self.set_sge_list(sges),
        }
    }

    /// Sets `wr_id` and `wr_flags`, and makes the call that `op` names.
    ///
    /// # Panics
    /// On [`Op::Other`], and on an operation that the QP was made without.
    #[inline(always)]
    pub fn begin(&mut self, id: u64, flags: u32, op: Op) {
        // SAFETY: the QP is live, and these fields belong to whoever has the batch open.
        unsafe { ((*self.qp).wr_id, (*self.qp).wr_flags) = (id, flags) };
        match op {
            Op::Send => wr!(self, wr_send),
            Op::SendImm(imm) => wr!(self, wr_send_imm, imm.to_be()),
            Op::SendInv(rkey) => wr!(self, wr_send_inv, rkey),
            Op::Write(to) => wr!(self, wr_rdma_write, to.rkey, to.addr),
            Op::WriteImm(to, imm) => wr!(self, wr_rdma_write_imm, to.rkey, to.addr, imm.to_be()),
            Op::Read(from) => wr!(self, wr_rdma_read, from.rkey, from.addr),
            Op::CompareSwap(at, old, new) => {
                wr!(self, wr_atomic_cmp_swp, at.rkey, at.addr, old, new)
            }
            Op::FetchAdd(at, add) => wr!(self, wr_atomic_fetch_add, at.rkey, at.addr, add),
            Op::Other(opcode) => panic!("opcode {opcode} has no ibv_wr_* call here"),
        }
    }

    /// `ibv_wr_set_xrc_srqn`.
    #[inline(always)]
    pub fn set_xrc_srqn(&mut self, srqn: u32) {
        wr!(self, wr_set_xrc_srqn, srqn);
    }

    /// `ibv_wr_set_sge`.
    #[inline(always)]
    pub fn set_sge(&mut self, sge: Sge<'_>) {
        wr!(self, wr_set_sge, sge.0.lkey, sge.0.addr, sge.0.length);
    }

    /// `ibv_wr_set_sge_list`.
    #[inline(always)]
    pub fn set_sge_list(&mut self, sges: &[Sge<'_>]) {
        wr!(self, wr_set_sge_list, sges.len(), sges.as_ptr().cast());
    }

    /// `ibv_wr_set_inline_data`.
    #[inline(always)]
    pub fn set_inline_data(&mut self, data: Sge<'_>) {
        let data = data_buf(&data);
        wr!(self, wr_set_inline_data, data.addr, data.length);
    }

    /// `ibv_wr_set_inline_data_list`.
    ///
    /// # Safety
    /// If the pieces add up to no more than the inline limit, they must be readable.
    #[inline(always)]
    pub unsafe fn set_inline_data_list(&mut self, pieces: &[ibv_data_buf]) {
        wr!(self, wr_set_inline_data_list, pieces.len(), pieces.as_ptr());
    }

    /// `ibv_wr_complete`.
    #[inline(always)]
    pub fn complete(self) -> Result<()> {
        let batch = ManuallyDrop::new(self);
        let result = wr!(batch, wr_complete);
        code("ibv_wr_complete", result)
    }

    /// `ibv_wr_abort`.
    #[inline(always)]
    pub fn abort(self) {}
}

impl Drop for Batch<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        wr!(self, wr_abort);
    }
}

#[inline(always)]
#[allow(clippy::cast_possible_truncation, reason = "the address came from a pointer")]
fn data_buf(sge: &Sge<'_>) -> ibv_data_buf {
    let addr = ptr::with_exposed_provenance_mut(sge.0.addr as usize);
    ibv_data_buf { addr, length: sge.0.length as usize }
}
