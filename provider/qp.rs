//! Queue pairs: their creation, and what each change of state means for their queues.

use crate::context::{Context, Protocol};
use crate::cq::{Attachment, Cq, Fate, Handle, Queue};
use crate::domain::{Domain, Use};
use crate::error::{Errno, Result};
use crate::io::memory::Purpose;
use crate::queue::batch::Builder;
use crate::queue::receive::ReceiveQueue;
use crate::queue::send::{Options, SendQueue};
use crate::queue::shared::Srq;
use crate::queue::sizing::{self, Size};
use crate::queue::work::{Storage, WorkQueue};
use crate::sync::lock::Lock;
use kernel_abi::{CreateQpRequest, CreateQpResponse};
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
    state: Lock<ibv_qp_state>,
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
            state: Lock::new(IBV_QPS_RESET),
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
        let finish = || {
            let send_bell = region.doorbell(answer.sq_db_offset, answer.sq_db_rec_addr)?;
            let receive_bells = receive.is_some().then(map_receive).transpose()?;
            send_place.fill(Queue::Send(retirer), handle, answer.qp_id)?;
            if let Some((place, queue)) = receive_place.as_mut().zip(receiving) {
                place.fill(queue, handle, answer.qp_id)?;
            }
            Ok::<_, Errno>((send_bell, receive_bells))
        };
        let (send_bell, receive_bells) = finish().inspect_err(|_| undo())?;

        let cap = sizing::guaranteed(context, Some(send.size), receive.as_ref().map(|q| q.size));
        let options = Options {
            signal_all,
            atomics: answer.atomic_supported != 0,
            imm: context.protocol == Protocol::Roce,
            xrc: receives.is_none(),
        };
        let mut send =
            SendQueue::new(context, WorkQueue::new(send, send_bell, answer.sq_icid), options);
        let mut receive = receive.zip(receive_bells).map(|(storage, (bell, nudge))| ReceiveQueue {
            nudge,
            work: WorkQueue::new(storage, bell, answer.rq_icid),
        });
        let (sends, receives) = takes_work(context, IBV_QPS_RESET);
        send.work.ring.set_open(sends);
        receive.iter_mut().for_each(|queue| queue.work.ring.set_open(receives));
        Ok(Self {
            send: Aligned(Some(domain.threads.lock(Builder::new(send)))),
            receive: Aligned(receive.map(|queue| domain.threads.lock(queue))),
            cap,
            signal_all,
            state: Lock::new(IBV_QPS_RESET),
            attachments: [Some(send_place), receive_place],
            context,
            _domain: Some(domain.users.add()),
        })
    }

    /// Fills in the caps of the queues that it has. Programs reuse the others for their next QP.
    pub fn report(&self, cap: &mut ibv_qp_cap) {
        let ibv_qp_cap { max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data } =
            self.cap;
        if self.send.0.is_some() {
            *cap = ibv_qp_cap { max_send_wr, max_send_sge, max_inline_data, ..*cap };
        }
        if self.receive.0.is_some() {
            *cap = ibv_qp_cap { max_recv_wr, max_recv_sge, ..*cap };
        }
    }

    /// Has `command` change the kernel's QP, and follows it. `loopback` comes with a new address.
    pub fn modify(
        &self,
        new: Option<ibv_qp_state>,
        loopback: impl FnOnce() -> Option<bool>,
        command: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        // A signal handler or a forked child is tearing the QP down. The queues belong to the call
        // that was interrupted, or to the parent.
        let is_child = self.attachments[0].as_ref().is_some_and(Attachment::is_inherited);
        let mut state = match (!is_child).then(|| self.state.lock()) {
            Some(Ok(state)) => state,
            Some(Err(error)) if new == Some(IBV_QPS_RESET) => return Err(error),
            _ => return command(),
        };
        let (old, is_reset, new) = (*state, new == Some(IBV_QPS_RESET), new.unwrap_or(*state));
        let attachments = || self.attachments.iter().flatten();
        if old == IBV_QPS_RESET {
            attachments().try_for_each(Attachment::finish_purge)?;
        }
        // No other thread's doorbell may reach the adapter after it has started over.
        let meanwhile = if new == IBV_QPS_RESET { new } else { old };
        self.open_queues(old, meanwhile)
            .and_then(|()| command())
            .inspect_err(|_| _ = self.open_queues(meanwhile, old))?;
        *state = new;

        if let Some(loopback) = loopback() {
            self.on_send(|queue| queue.set_loopback(loopback))?;
        }
        match (self.context.protocol, old, new) {
            (Protocol::Roce, IBV_QPS_INIT, IBV_QPS_RTR) => {
                self.on_receive(|q| q.announce_again())?
            }
            (Protocol::Roce, _, _) if is_reset => {
                attachments().try_for_each(|attachment| attachment.purge(Fate::Rewind))?;
                self.on_send(SendQueue::rewind)?;
                self.on_receive(|queue| queue.work.rewind())?;
            }
            // iWARP's firmware keeps its place in the rings for the life of the QP.
            (Protocol::Iwarp, _, _) if is_reset => {
                attachments().try_for_each(|attachment| attachment.purge(Fate::Keep))?;
            }
            _ => {}
        }
        self.open_queues(meanwhile, new)
    }

    /// Opens or closes the queues. It takes no lock that it can do without, since a signal handler
    /// may have interrupted a post to move the QP to ERR.
    fn open_queues(&self, old: ibv_qp_state, new: ibv_qp_state) -> Result<()> {
        let (old, (sends, receives)) =
            (takes_work(self.context, old), takes_work(self.context, new));
        if sends != old.0 {
            self.on_send(|queue| queue.work.ring.set_open(sends))?;
        }
        if receives != old.1 {
            self.on_receive(|queue| queue.work.ring.set_open(receives))?;
        }
        Ok(())
    }

    fn on_send(&self, change: impl FnOnce(&mut SendQueue<'a>)) -> Result<()> {
        self.send.0.as_ref().map_or(Ok(()), |sq| sq.lock().map(|mut sq| change(&mut sq.queue)))
    }

    fn on_receive(&self, change: impl FnOnce(&mut ReceiveQueue<'a>)) -> Result<()> {
        self.receive.0.as_ref().map_or(Ok(()), |rq| rq.lock().map(|mut rq| change(&mut rq)))
    }
}

/// Whether a QP in `state` takes sends, and receives. On iWARP the kernel moves the QP without
/// telling us, so it takes both in any state.
fn takes_work(context: &Context, state: ibv_qp_state) -> (bool, bool) {
    let is_unknown = context.protocol == Protocol::Iwarp;
    let sends = matches!(state, IBV_QPS_RTS | IBV_QPS_SQD | IBV_QPS_ERR);
    (is_unknown || sends, is_unknown || state != IBV_QPS_RESET)
}
