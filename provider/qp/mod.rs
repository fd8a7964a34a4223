//! Queue pairs. Each is one of its transports, and each transport has a file of its own.

pub mod connected;
pub mod datagram;

use crate::error::Result;
use crate::queue::batch::Builder;
use crate::queue::rq::ReceiveQueue;
use crate::sync::lock::Lock;
use crate::telemetry::{Listing, set};
use crate::ud;
use connected::{Receiver, Sender};
use qedr_telemetry::kind;
use rdma_core_sys::*;

/// The tag has a cache line to itself, and a send queue is at the same place in each variant.
#[repr(u8)]
#[expect(clippy::large_enum_variant, reason = "a box would cost each post a dependent load")]
pub enum Qp<'a> {
    Rc(Sender<'a>, Receiver<'a>),
    /// XRC's sending end.
    XrcSend(Sender<'a>),
    /// XRC's receiving end, which lives in the kernel. Its receives are an SRQ's.
    XrcRecv(Listing),
    Ud(datagram::Datagram),
}

/// One call of `ibv_modify_qp`.
pub trait Modification {
    /// The state that it asks for, if any.
    fn state(&self) -> Option<ibv_qp_state>;
    /// The peer's GID and its QP's number, where it sets them.
    fn peer(&self) -> (Option<[u8; 16]>, Option<u32>);
    /// Whether its new address is our own port's, if it has one.
    fn is_loopback(&self) -> Option<bool>;
    /// Has the kernel change its QP, or else UD.
    fn command(&self) -> Result<()>;
}

impl<'a> Qp<'a> {
    #[inline(always)]
    fn sender(&self) -> Option<&Sender<'a>> {
        match self {
            Self::Rc(sender, _) | Self::XrcSend(sender) => Some(sender),
            Self::XrcRecv(_) | Self::Ud(_) => None,
        }
    }

    /// The adapter's send queue.
    #[inline(always)]
    pub fn sq(&self) -> Option<&Lock<Builder<'a>>> {
        self.sender().map(|sender| &sender.sq)
    }

    /// The adapter's receive queue.
    #[inline(always)]
    pub fn rq(&self) -> Option<&Lock<ReceiveQueue>> {
        match self {
            Self::Rc(_, receiver) => receiver.rq.as_ref(),
            Self::XrcSend(_) | Self::XrcRecv(_) | Self::Ud(_) => None,
        }
    }

    #[inline(always)]
    pub fn ud(&self) -> Option<&ud::Qp> {
        if let Self::Ud(datagram) = self { Some(&datagram.qp) } else { None }
    }

    /// Fills in the caps of the queues that it has. Programs reuse the others for their next QP.
    pub fn report(&self, cap: &mut ibv_qp_cap) {
        if let Some(qp) = self.ud() {
            *cap = qp.cap;
        }
        let Some(&Sender { cap: granted, .. }) = self.sender() else { return };
        let ibv_qp_cap { max_recv_wr, max_recv_sge, .. } =
            if self.rq().is_some() { granted } else { *cap };
        *cap = ibv_qp_cap { max_recv_wr, max_recv_sge, ..granted };
    }

    pub fn signals_all(&self) -> bool {
        matches!(self, Self::Ud(datagram) if datagram.signal_all)
            || self.sender().is_some_and(|sender| sender.signal_all)
    }

    fn record(&self) -> &Listing {
        match self {
            Self::Rc(sender, _) | Self::XrcSend(sender) => &sender.record,
            Self::XrcRecv(record) => record,
            Self::Ud(datagram) => &datagram.record,
        }
    }

    /// The last destination that the program gave it.
    pub fn peer_gid(&self) -> Option<[u8; 16]> {
        let halves = self
            .record()
            .peer_gid
            .each_ref()
            .map(|half| half.load(std::sync::atomic::Ordering::Relaxed));
        (halves != [0; 2]).then(|| zerocopy::transmute!(halves))
    }

    /// Lets `qedrctl ps` see it.
    pub fn show(&self, transport: ibv_qp_type, number: u32) {
        set(&self.record().transport, transport);
        set(&self.record().number, number);
        self.record().show(kind::QP);
    }

    /// Hands the adapter any requests that are being held back.
    pub fn flush(&self) {
        self.sender().inspect(|sender| sender.flush());
    }

    pub fn modify(&self, change: &impl Modification) -> Result<()> {
        match self {
            Self::Rc(sender, receiver) => connected::modify(sender, Some(receiver), change),
            Self::XrcSend(sender) => connected::modify(sender, None, change),
            Self::XrcRecv(_) | Self::Ud(_) => change.command(),
        }?;
        let (record, (gid, number)) = (self.record(), change.peer());
        change.state().inspect(|&state| set(&record.state, state));
        if change.state() == Some(IBV_QPS_RESET) {
            set(&record.error_status, IBV_WC_SUCCESS);
        }
        number.inspect(|&number| set(&record.peer_qp_number, number));
        if let Some(gid) = gid {
            let halves: [u64; 2] = zerocopy::transmute!(gid);
            record.peer_gid.iter().zip(halves).for_each(|(field, half)| set(field, half));
        }
        Ok(())
    }
}
