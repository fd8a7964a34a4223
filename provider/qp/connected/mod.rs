//! The transports that the adapter runs: RC, and XRC's sending end.

mod state;

pub(super) use state::modify;

use super::Qp;
use crate::coalesce::{Coalescer, Held};
use crate::context::{Context, Protocol};
use crate::cq::{Attachment, Cq, QpHandle, Source};
use crate::domain::Domain;
use crate::error::{Errno, Result};
use crate::io::memory::Purpose;
use crate::io::records::Record;
use crate::queue::batch::Builder;
use crate::queue::rq::ReceiveQueue;
use crate::queue::sizing::{self, RingSize};
use crate::queue::sq::{Options, SendQueue};
use crate::queue::work::{Storage, WorkQueue};
use crate::settings::Departure;
use crate::srq::Srq;
use crate::sync::lock::Lock;
use crate::sync::users::Use;
use crate::telemetry::{Listing, set};
use kernel_abi::{CreateQpRequest, CreateQpResponse};
use rdma_core_sys::*;
use triomphe::Arc;

/// What such a QP is made of.
pub struct Blueprint<'a> {
    pub domain: &'a Domain<'a>,
    pub cap: ibv_qp_cap,
    pub signal_all: bool,
    pub send_cq: &'a Cq<'a>,
    pub receives: Receives<'a>,
}

/// Where the messages for a QP go.
#[derive(Clone, Copy)]
pub enum Receives<'a> {
    /// RC, into the QP's own receive queue.
    Rq(&'a Cq<'a>),
    /// RC, into an SRQ.
    Srq(&'a Cq<'a>, &'a Srq<'a>),
    /// XRC's sending end gets none.
    None,
}

/// The requester's half. It starts a cache line, so that a sender and a receiver share none.
#[repr(C, align(64))]
pub struct Sender<'a> {
    pub(super) sq: Lock<Builder<'a>>,
    /// What the QP's queues guarantee at full depth.
    pub(super) cap: ibv_qp_cap,
    pub(super) signal_all: bool,
    /// The last state that the application set. Holding it orders changes.
    state: Lock<ibv_qp_state>,
    /// With coalescing, the doorbell that the send queue may be holding back.
    held: Option<Arc<Held>>,
    attachment: Attachment<'a>,
    pub(super) record: Listing,
    context: &'a Context<'a>,
    _domain: Use<'a>,
}

/// The responder's half.
#[repr(C, align(64))]
pub struct Receiver<'a> {
    /// `None` with an SRQ.
    pub(super) rq: Option<Lock<ReceiveQueue>>,
    attachment: Attachment<'a>,
}

impl Sender<'_> {
    pub(super) fn flush(&self) {
        self.held.as_ref().filter(|_| !self.attachment.is_inherited()).inspect(|held| held.flush());
    }
}

impl<'a> Receives<'a> {
    fn cq(self) -> Option<&'a Cq<'a>> {
        match self {
            Self::Rq(cq) | Self::Srq(cq, _) => Some(cq),
            Self::None => None,
        }
    }
}

impl<'a> Blueprint<'a> {
    /// `create` makes the kernel's object, and `undo` destroys it if a later step fails.
    pub fn build(
        &self,
        context: &'a Context,
        create: impl FnOnce(CreateQpRequest) -> Result<CreateQpResponse>,
        undo: impl FnOnce(),
    ) -> Result<Qp<'a>> {
        let &Self { domain, ref cap, signal_all, send_cq, receives } = self;
        let sq_size = RingSize::send(context, cap)?;
        let (memory, record) = (context.memory(domain.allocator), context.telemetry.record()?);
        let (rq, responder) = match receives {
            Receives::Rq(cq) => {
                let size = RingSize::receive(context, cap)?;
                let (storage, consumer) =
                    Storage::new(size, &memory, Purpose::ReceiveRing, record.part(|it| &it.rq))?;
                (Some(storage), Some((cq.attach()?, Source::Rq(consumer))))
            }
            Receives::Srq(cq, srq) => {
                set(&record.srq, srq.record.id());
                let source = Source::Srq(cq.srq_consumer(&srq.counts), Record::clone(&record));
                (None, Some((cq.attach()?, source)))
            }
            Receives::None => (None, None),
        };
        let (sq, sq_consumer) =
            Storage::new(sq_size, &memory, Purpose::SendRing, record.part(|it| &it.sq))?;
        let mut attachment = send_cq.attach()?;

        let receive_slot = responder.as_ref().map(|(attachment, _)| attachment.slot());
        let handle = QpHandle::new(attachment.slot(), receive_slot, context.next_serial());
        let (qp_handle_lo, qp_handle_hi) = handle.halves();
        let (sq_addr, sq_len) = sq.ring.extent();
        let (rq_addr, rq_len) = rq.as_ref().map_or((0, 0), |rq| rq.ring.extent());
        let request =
            CreateQpRequest { qp_handle_hi, qp_handle_lo, sq_addr, sq_len, rq_addr, rq_len };
        let answer = create(request)?;

        let finish = || {
            let cap = sizing::guaranteed(context, sq.size, rq.as_ref().map(|rq| rq.size));
            set(&record.sq_depth, cap.max_send_wr);
            set(&record.rq_depth, cap.max_recv_wr);
            set(&record.send_cq, send_cq.record.id());
            set(&record.recv_cq, receives.cq().map_or(0, |cq| cq.record.id()));
            let (takes_sends, takes_receives) = state::takes_work(context, IBV_QPS_RESET);
            let doorbell =
                context.doorbells.doorbell(answer.sq_db_offset, answer.sq_db_rec_addr)?;
            let coalescer =
                context.timer.as_ref().filter(|timer| timer.is_running()).map(|timer| {
                    Coalescer::new(
                        timer,
                        doorbell.clone(),
                        send_cq.watcher(),
                        receives.cq().map(Cq::watcher),
                    )
                });
            let coalescer = coalescer.transpose()?;
            let held = coalescer.as_deref().map(Coalescer::held);
            let work = WorkQueue::new(sq, doorbell, answer.sq_icid, takes_sends);
            let options = Options {
                signal_all,
                atomics: answer.atomic_supported != 0,
                imm: context.protocol == Protocol::Roce,
                xrc: responder.is_none(),
            };
            let sq = domain
                .threads
                .lock(Builder::new(SendQueue::new(context, work, options, coalescer)));
            let rq =
                rq.map(|rq| receive_queue(context, rq, &answer, takes_receives)).transpose()?;

            attachment.fill(Source::Sq(sq_consumer), handle, answer.qp_id)?;
            let (state, _domain) = (Lock::new(IBV_QPS_RESET), domain.users.add());
            let sender =
                Sender { sq, cap, signal_all, state, held, attachment, record, context, _domain };
            let Some((mut attachment, source)) = responder else { return Ok(Qp::XrcSend(sender)) };
            attachment.fill(source, handle, answer.qp_id)?;
            let rq = rq.map(|rq| domain.threads.lock(rq));
            Ok::<_, Errno>(Qp::Rc(sender, Receiver { rq, attachment }))
        };
        finish().inspect_err(|_| undo())
    }
}

fn receive_queue(
    context: &Context,
    storage: Storage,
    answer: &CreateQpResponse,
    is_open: bool,
) -> Result<ReceiveQueue> {
    let (region, is_iwarp) = (&context.doorbells, context.protocol == Protocol::Iwarp);
    let doorbell2 = is_iwarp.then(|| region.register(answer.rq_db2_offset)).transpose()?;
    let doorbell = region.doorbell(answer.rq_db_offset, answer.rq_db_rec_addr)?;
    let work = WorkQueue::new(storage, doorbell, answer.rq_icid, is_open);
    let rings_for_each = !context.settings.allows(Departure::ReceiveLists);
    Ok(ReceiveQueue { doorbell2, work, rings_for_each })
}
