//! The choices to make about a pair.

use crate::{AnyCq, Channel, Context, Cq, Interface, Link, Pd, Result, Srq, Xrcd, sys::ibv_qp_cap};

/// The same depth and SGE count for both queues.
pub const fn cap(depth: u32, sges: u32, inline: u32) -> ibv_qp_cap {
    ibv_qp_cap {
        max_send_wr: depth,
        max_recv_wr: depth,
        max_send_sge: sges,
        max_recv_sge: sges,
        max_inline_data: inline,
    }
}

/// Where receives are posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// RC, each QP with its own receive queue.
    Rc,
    /// RC, each QP on an SRQ.
    Srq,
    /// XRC: `a` only sends and `b` only receives. RoCE only.
    Xrc,
}

/// How to make a [`Pair`](super::Pair). Change fields of the default with `..`.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    /// The calls to use.
    pub interface: Interface,
    /// The kind of QPs.
    pub transport: Transport,
    /// The sizes to ask for, of QPs and SRQs.
    pub cap: ibv_qp_cap,
    /// The size to ask for, of each CQ.
    pub cq_entries: u32,
    /// One CQ for both a side's sends and its receives.
    pub one_cq: bool,
    /// The size of each side's buffer.
    pub buffer: usize,
    /// `sq_sig_all`.
    pub signal_all: bool,
    /// Both sides on the first adapter.
    pub loopback: bool,
    /// The connection's settings.
    pub link: Link,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            interface: Interface::Classic,
            transport: Transport::Rc,
            cap: cap(64, 4, 128),
            cq_entries: 256,
            one_cq: false,
            buffer: 1 << 16,
            signal_all: false,
            loopback: false,
            link: Link::default(),
        }
    }
}

impl Setup {
    /// Makes a CQ for the interface.
    pub fn create_cq(&self, context: &Context, channel: &Channel) -> Result<AnyCq> {
        AnyCq::new(context, self.interface, self.cq_entries, Some(channel))
    }

    /// Makes the SRQ that the transport needs, if any. On XRC it completes into `cq`.
    pub fn create_srq(&self, pd: &Pd, xrcd: Option<&Xrcd>, cq: &Cq) -> Result<Option<Srq>> {
        let (depth, sges) = (self.cap.max_recv_wr, self.cap.max_recv_sge);
        let create = || match xrcd {
            Some(xrcd) => pd.create_xrc_srq(depth, sges, xrcd, cq),
            None => pd.create_srq(depth, sges),
        };
        (self.transport != Transport::Rc).then(|| Ok(create()?.0)).transpose()
    }
}
