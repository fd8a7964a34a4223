//! Queue pairs: their creation, and what each change of state means for their queues.

use crate::context::{Context, Protocol};
use crate::cq::{Attachment, Cq, Handle, Queue};
use crate::domain::{Domain, Use};
use crate::error::Result;
use crate::io::lock::Lock;
use crate::io::memory::Purpose;
use crate::queue::batch::Builder;
use crate::queue::receive::ReceiveQueue;
use crate::queue::send::{Options, SendQueue};
use crate::queue::shared::Srq;
use crate::queue::sizing::{self, Size};
use crate::queue::work::{Storage, WorkQueue};
use kernel_abi::{CreateQpRequest, CreateQpResponse};
use parking_lot::Mutex;
use rdma_core_sys::*;

/// What a QP that sends is made of: an RC QP, or XRC's sending end.
pub struct Blueprint<'a> {
    pub domain: &'a Domain<'a>,
    pub cap: ibv_qp_cap,
    pub signal_all: bool,
    pub send_cq: &'a Cq<'a>,
    /// An RC QP's receive CQ, and its SRQ if it has no receive queue of its own.
    pub receives: Option<(&'a Cq<'a>, Option<&'a Srq<'a>>)>,
}

/// Starts a cache line, so that a sender and a receiver on two CPUs share none.
#[repr(align(64))]
pub struct Aligned<T>(pub T);

/// XRC's receiving end lives in the kernel, and has no queue here.
#[repr(C)]
pub struct Qp<'a> {
    pub send: Aligned<Option<Lock<Builder<'a>>>>,
    pub receive: Aligned<Option<Lock<ReceiveQueue<'a>>>>,
    /// What the queues guarantee at full depth.
    pub cap: ibv_qp_cap,
    pub signal_all: bool,
    /// The last state that the application set. Holding it orders changes.
    state: Mutex<ibv_qp_state>,
    attachments: [Option<Attachment<'a>>; 2],
    context: &'a Context<'a>,
    _domain: Option<Use<'a>>,
}

impl<'a> Qp<'a> {
    pub fn without_queues(context: &'a Context) -> Self {
        Self {
            send: Aligned(None),
            receive: Aligned(None),
            cap: ibv_qp_cap::default(),
            signal_all: false,
            state: Mutex::new(IBV_QPS_RESET),
            attachments: [None, None],
            context,
            _domain: None,
        }
    }

    /// `create` makes the kernel's object, and `undo` destroys it if a later step fails.
    pub fn new(
        context: &'a Context,
        blueprint: &Blueprint<'a>,
        create: impl FnOnce(CreateQpRequest) -> Result<CreateQpResponse>,
        undo: impl FnOnce(),
    ) -> Result<Self> {
        let &Blueprint { domain, ref cap, signal_all, send_cq, receives } = blueprint;
        let send_size = Size::send(context, cap)?;
        let memory = context.memory(domain.allocator);
        let (receive, receiving) = match receives {
            Some((_, None)) => {
                let size = Size::receive(context, cap)?;
                let (storage, retirer) = Storage::new(size, &memory, Purpose::ReceiveRing)?;
                (Some(storage), Some(Queue::Receive(retirer)))
            }
            Some((cq, Some(srq))) => (None, Some(Queue::Shared(cq.completer(&srq.credits)))),
            None => (None, None),
        };
        let (send, retirer) = Storage::new(send_size, &memory, Purpose::SendRing)?;
        let mut send_place = send_cq.attach()?;
        let mut receive_place = receives.map(|(cq, _)| cq.attach()).transpose()?;

        let handle = Handle::new(&send_place, receive_place.as_ref(), context.next_serial());
        let (qp_handle_lo, qp_handle_hi) = handle.halves();
        let (sq_addr, sq_len) = send.ring.extent();
        let (rq_addr, rq_len) = receive.as_ref().map_or((0, 0), |queue| queue.ring.extent());
        let answer = create(CreateQpRequest {
            qp_handle_hi,
            qp_handle_lo,
            sq_addr,
            sq_len,
            rq_addr,
            rq_len,
        })?;

        let region = &context.doorbells;
        let map_receive = || -> Result<_> {
            let is_iwarp = context.protocol == Protocol::Iwarp;
            let nudge = is_iwarp.then(|| region.register(answer.rq_db2_offset)).transpose()?;
            Ok((region.doorbell(answer.rq_db_offset, answer.rq_db_rec_addr)?, nudge))
        };
        let (send_bell, receive_bells) = region
            .doorbell(answer.sq_db_offset, answer.sq_db_rec_addr)
            .and_then(|bell| Ok((bell, receive.is_some().then(map_receive).transpose()?)))
            .inspect_err(|_| undo())?;

        send_place.fill(Queue::Send(retirer), handle, answer.qp_id);
        if let Some((place, queue)) = receive_place.as_mut().zip(receiving) {
            place.fill(queue, handle, answer.qp_id);
        }
        let cap = sizing::guaranteed(context, Some(send.size), receive.as_ref().map(|q| q.size));
        let options =
            Options { signal_all, atomics: answer.atomic_supported != 0, xrc: receives.is_none() };
        let send =
            SendQueue::new(context, WorkQueue::new(send, send_bell, answer.sq_icid), options);
        let receive = receive.zip(receive_bells).map(|(storage, (bell, nudge))| ReceiveQueue {
            nudge,
            work: WorkQueue::new(storage, bell, answer.rq_icid),
        });
        let qp = Self {
            send: Aligned(Some(domain.threads.lock(Builder::new(send)))),
            receive: Aligned(receive.map(|queue| domain.threads.lock(queue))),
            cap,
            signal_all,
            state: Mutex::new(IBV_QPS_RESET),
            attachments: [Some(send_place), receive_place],
            context,
            _domain: Some(domain.users.add()),
        };
        qp.admit_for(IBV_QPS_RESET);
        Ok(qp)
    }

    /// Has `command` change the kernel's QP, and follows it. `loopback` comes with a new address.
    pub fn modify(
        &self,
        new: Option<ibv_qp_state>,
        loopback: impl FnOnce() -> Option<bool>,
        command: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let mut state = self.state.lock();
        if new == Some(IBV_QPS_RESET) {
            // No other thread's doorbell may reach the adapter after it has started over.
            self.admit_for(IBV_QPS_RESET);
        }
        command().inspect_err(|_| self.admit_for(*state))?;

        if let Some(loopback) = loopback() {
            self.on_send(|queue| queue.set_loopback(loopback));
        }
        let Some(new) = new else { return Ok(()) };
        match (self.context.protocol, *state, new) {
            (Protocol::Roce, IBV_QPS_INIT, IBV_QPS_RTR) => self.on_receive(|q| q.announce_again()),
            (Protocol::Roce, _, IBV_QPS_RESET) => {
                self.attachments.iter().flatten().for_each(Attachment::rewind);
                self.on_send(SendQueue::rewind);
                self.on_receive(|queue| queue.work.rewind());
            }
            // iWARP's firmware keeps its place in the rings for the life of the QP.
            (Protocol::Iwarp, _, IBV_QPS_RESET) => {
                self.attachments.iter().flatten().for_each(Attachment::discard_completions);
            }
            _ => {}
        }
        self.admit_for(new);
        *state = new;
        Ok(())
    }

    /// Opens or closes the queues. On iWARP the kernel moves the QP without telling us.
    fn admit_for(&self, state: ibv_qp_state) {
        let unknown = self.context.protocol == Protocol::Iwarp;
        let sends = matches!(state, IBV_QPS_RTS | IBV_QPS_SQD | IBV_QPS_ERR);
        self.on_send(|queue| queue.work.ring.set_open(unknown || sends));
        self.on_receive(|queue| queue.work.ring.set_open(unknown || state != IBV_QPS_RESET));
    }

    fn on_send(&self, change: impl FnOnce(&mut SendQueue<'a>)) {
        if let Some(builder) = &self.send.0 {
            change(&mut builder.lock().queue);
        }
    }

    fn on_receive(&self, change: impl FnOnce(&mut ReceiveQueue<'a>)) {
        if let Some(queue) = &self.receive.0 {
            change(&mut queue.lock());
        }
    }
}
