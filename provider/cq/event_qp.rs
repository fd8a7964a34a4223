//! The hidden QP through which UD raises completion events.
//!
//! Only the kernel can write to a completion channel, and it does so only for the adapter. So a CQ
//! with a channel gets an RC QP in the error state, to which UD posts an empty send. The adapter
//! flushes that with an error CQE, which raises an event however the CQ is armed.
//!
//! No poll delivers that CQE. It takes the room of the UD completion that it stands for.

use super::QpHandle;
use crate::coalesce;
use crate::context::Context;
use crate::error::Result;
use crate::hw::sq::Operation;
use crate::io::memory::Purpose;
use crate::io::records::Record;
use crate::path::Path;
use crate::queue::sizing::RingSize;
use crate::queue::sq::{Options, Request, SendQueue};
use crate::queue::work::{Storage, WorkQueue};
use crate::sync::shadow::Consumer;
use kernel_abi::{CreateQpRequest, CreateQpResponse};
use rdma_core_sys::{IBV_SEND_SIGNALED, ibv_qp_cap};

pub struct EventQp<'a> {
    sq: SendQueue<'a>,
    consumer: Consumer,
    _rq: WorkQueue,
}

impl<'a> EventQp<'a> {
    pub const CAP: ibv_qp_cap = ibv_qp_cap {
        max_send_wr: 1,
        max_recv_wr: 1,
        max_send_sge: 1,
        max_recv_sge: 1,
        max_inline_data: 0,
    };

    /// `create` makes the kernel's object, which the caller must destroy before this is dropped.
    /// `undo` destroys it if a later step fails.
    pub fn new(
        context: &'a Context,
        record: &Record,
        create: impl FnOnce(CreateQpRequest) -> Result<CreateQpResponse>,
        undo: impl FnOnce(),
    ) -> Result<Self> {
        let memory = context.memory(None);
        let (sq, consumer) = Storage::new(
            RingSize::send(context, &Self::CAP)?,
            &memory,
            Purpose::SendRing,
            record.part(|it| &it.sq),
        )?;
        let (rq, _) = Storage::new(
            RingSize::receive(context, &Self::CAP)?,
            &memory,
            Purpose::ReceiveRing,
            record.part(|it| &it.rq),
        )?;
        let (qp_handle_lo, qp_handle_hi) = QpHandle::NONE.halves();
        let ((sq_addr, sq_len), (rq_addr, rq_len)) = (sq.ring.extent(), rq.ring.extent());
        let answer = create(CreateQpRequest {
            qp_handle_hi,
            qp_handle_lo,
            sq_addr,
            sq_len,
            rq_addr,
            rq_len,
        })?;

        let doorbell = |offset, record| context.doorbells.doorbell(offset, record);
        let (sq_doorbell, rq_doorbell) = doorbell(answer.sq_db_offset, answer.sq_db_rec_addr)
            .and_then(|sq| Ok((sq, doorbell(answer.rq_db_offset, answer.rq_db_rec_addr)?)))
            .inspect_err(|_| undo())?;
        let options = Options { signal_all: false, atomics: false, imm: false, xrc: false };
        Ok(Self {
            sq: SendQueue::new(
                context,
                WorkQueue::new(sq, sq_doorbell, answer.sq_icid, true),
                options,
                None,
            ),
            consumer,
            _rq: WorkQueue::new(rq, rq_doorbell, answer.rq_icid, false),
        })
    }

    /// The sends are all alike, so each counts as done without its CQE having been polled.
    pub(super) fn flush_a_send(&mut self) {
        let mut wrs = self.consumer.outstanding();
        if wrs.start != wrs.end {
            wrs.retire();
        }
        wrs.finish();
        let request =
            Request { wr_id: 0, flags: IBV_SEND_SIGNALED, srq: 0, operation: Operation::send() };
        if self.sq.add(Path::Slow, &request, &[]).is_ok() {
            coalesce::ring(&self.sq.work.doorbell, self.sq.work.commit());
        }
    }
}
