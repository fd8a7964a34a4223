//! The choices that a test makes about its QPs.

use qedr_verbs::{Channel, Context, Cq, Link, Pd, Result, Srq, Xrcd, sys::ibv_qp_cap};

use crate::{Node, Pair, Queue, Sim};

/// Runs `body` with each of [`Setup::all`], on RoCE and on iWARP.
#[track_caller]
pub fn everywhere(body: impl Fn(Setup)) {
    for sim in Sim::protocols() {
        sim.each_setup(&body);
    }
}

impl Sim {
    /// Runs `body` with each of [`Setup::all`].
    #[track_caller]
    pub fn each_setup(&self, body: impl Fn(Setup)) {
        self.run(|| Setup::all().into_iter().for_each(body));
    }
}

fn is_iwarp() -> bool {
    Context::open("qedr0").unwrap().is_iwarp()
}

/// The most inline data that the simulated adapters' protocol takes.
pub fn inline_limit() -> u32 {
    if is_iwarp() { 128 } else { 256 }
}

/// The same depth and SGE count for both queues.
pub fn cap(depth: u32, sges: u32, inline: u32) -> ibv_qp_cap {
    ibv_qp_cap {
        max_send_wr: depth,
        max_recv_wr: depth,
        max_send_sge: sges,
        max_recv_sge: sges,
        max_inline_data: inline,
    }
}

/// Which calls post sends and poll.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interface {
    /// `ibv_post_send` and `ibv_poll_cq`.
    Classic,
    /// `ibv_wr_*` and the extended CQ, which stock libqedr lacks.
    Extended,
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

/// How to make a [`Pair`]. Change fields of the default with `..`.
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
    /// The default, through each interface.
    pub fn interfaces() -> [Self; 2] {
        [Interface::Classic, Interface::Extended]
            .map(|interface| Self { interface, ..Self::default() })
    }

    /// The default, through each interface and on each transport that the adapter has.
    pub fn all() -> Vec<Self> {
        let iwarp = is_iwarp();
        let transports = [Transport::Rc, Transport::Srq, Transport::Xrc];
        let transports = transports.into_iter().filter(|&kind| !(iwarp && kind == Transport::Xrc));
        let setups = |transport| Self::interfaces().map(|setup| Self { transport, ..setup });
        transports.flat_map(setups).collect()
    }

    /// Makes a CQ for the interface.
    pub fn create_cq(&self, context: &Context, channel: &Channel) -> Result<Queue> {
        let (entries, channel) = (self.cq_entries, Some(channel));
        match self.interface {
            Interface::Classic => context.create_cq(entries, channel).map(Queue::Classic),
            Interface::Extended => context.create_cq_ex(entries, channel).map(Queue::Extended),
        }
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

    /// Opens both adapters, and makes everything but the QPs.
    pub fn nodes(&self) -> (Node, Node) {
        (Node::open(0, self), Node::open(u8::from(!self.loopback), self))
    }

    /// Makes the pair, and leaves its QPs in the RESET state.
    pub fn create(&self) -> Pair {
        let (a, b) = self.nodes();
        Pair::between(&a, &b)
    }

    /// Makes the pair and connects it.
    pub fn connect(&self) -> Pair {
        // A failing test's output then says which of its setups it was on.
        println!("{:?} over {:?}", self.interface, self.transport);
        self.create().connected()
    }
}
