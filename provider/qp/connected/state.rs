//! What each change of a QP's state means for its queues.

use super::{Receiver, Sender};
use crate::context::{Context, Protocol};
use crate::cq::{Attachment, Fate};
use crate::error::Result;
use crate::qp::Modification;
use crate::queue::rq::ReceiveQueue;
use crate::queue::sq::SendQueue;
use rdma_core_sys::*;

/// Has the kernel change its QP, and follows it.
pub fn modify<'a>(
    sender: &Sender<'a>,
    receiver: Option<&Receiver<'a>>,
    change: &impl Modification,
) -> Result<()> {
    let (qp, is_reset) = (Halves(sender, receiver), change.state() == Some(IBV_QPS_RESET));
    // A forked child or a signal handler may be tearing the QP down. The queues then belong to the
    // parent, or to the call that was interrupted.
    let mut state = match (!sender.attachment.is_inherited()).then(|| sender.state.lock()) {
        Some(Ok(state)) => state,
        Some(Err(error)) if is_reset => return Err(error),
        _ => {
            sender.flush();
            return change.command();
        }
    };
    let (old, new) = (*state, change.state().unwrap_or(*state));
    if old == IBV_QPS_RESET {
        qp.attachments().try_for_each(Attachment::finish_purge)?;
    }
    // No other thread's doorbell may reach the adapter after it has started over.
    let meanwhile = if is_reset { new } else { old };
    qp.open_queues(old, meanwhile)
        .inspect(|()| sender.flush())
        .and_then(|()| change.command())
        .inspect_err(|_| _ = qp.open_queues(meanwhile, old))?;
    *state = new;

    if let Some(is_loopback) = change.is_loopback() {
        qp.on_sq(|sq| sq.set_loopback(is_loopback))?;
    }
    match (sender.context.protocol, old, new) {
        (Protocol::Roce, IBV_QPS_INIT, IBV_QPS_RTR) => qp.on_rq(|rq| rq.ring_again())?,
        (Protocol::Roce, ..) if is_reset => {
            qp.attachments().try_for_each(|attachment| attachment.purge(Fate::Rewind))?;
            qp.on_sq(SendQueue::rewind)?;
            qp.on_rq(|rq| rq.work.rewind())?;
        }
        // iWARP's firmware keeps its place in the rings for the life of the QP.
        (Protocol::Iwarp, ..) if is_reset => {
            qp.attachments().try_for_each(|attachment| attachment.purge(Fate::Keep))?;
        }
        _ => {}
    }
    qp.open_queues(meanwhile, new)
}

/// Whether a QP in `state` takes sends, and receives. On iWARP the kernel moves the QP without
/// telling us, so it takes both in any state.
pub(super) fn takes_work(context: &Context, state: ibv_qp_state) -> (bool, bool) {
    let is_unknown = context.protocol == Protocol::Iwarp;
    let sends = matches!(state, IBV_QPS_RTS | IBV_QPS_SQD | IBV_QPS_ERR);
    (is_unknown || sends, is_unknown || state != IBV_QPS_RESET)
}

struct Halves<'q, 'a>(&'q Sender<'a>, Option<&'q Receiver<'a>>);

impl<'a> Halves<'_, 'a> {
    fn attachments(&self) -> impl Iterator<Item = &Attachment<'a>> {
        [&self.0.attachment].into_iter().chain(self.1.map(|receiver| &receiver.attachment))
    }

    /// It takes only the locks of queues that change: a signal handler that has interrupted a post
    /// must be able to move the QP to ERR.
    fn open_queues(&self, old: ibv_qp_state, new: ibv_qp_state) -> Result<()> {
        let [(took_sends, took_receives), (sends, receives)] =
            [old, new].map(|state| takes_work(self.0.context, state));
        if sends != took_sends {
            self.on_sq(|sq| sq.work.ring.set_open(sends))?;
        }
        if receives != took_receives {
            self.on_rq(|rq| rq.work.ring.set_open(receives))?;
        }
        Ok(())
    }

    fn on_sq(&self, change: impl FnOnce(&mut SendQueue<'a>)) -> Result<()> {
        self.0.sq.lock().map(|mut sq| change(&mut sq.queue))
    }

    fn on_rq(&self, change: impl FnOnce(&mut ReceiveQueue)) -> Result<()> {
        let rq = self.1.and_then(|receiver| receiver.rq.as_ref());
        rq.map_or(Ok(()), |rq| rq.lock().map(|mut rq| change(&mut rq)))
    }
}
