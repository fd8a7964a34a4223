//! Watching and steering the adapter model from a test's body.

use std::ops::Deref;

use qedr_sim_control::{
    Control,
    model::{self, Counters, CqId, QpId, Reply},
};
use qedr_verbs::Cq;

use crate::{Node, Side};

/// What reached the adapters' doorbell regions during [`Probe::count`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Ordinary SQ doorbells.
    pub sq_doorbells: u64,
    /// RQ doorbells.
    pub rq_doorbells: u64,
    /// iWARP's second RQ doorbells.
    pub second_rq_doorbells: u64,
    /// CQ doorbells.
    pub cq_doorbells: u64,
    /// Enhanced bursts that the adapter executed.
    pub enhanced_bursts: u64,
    /// Legacy bursts that the adapter executed.
    pub legacy_bursts: u64,
    /// Stores of any kind to a DPM window.
    pub window_stores: u64,
}

/// A CQE to forge. The layout is that of `rdma_cqe` in the kernel's `qedr_hsi_rdma.h`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cqe {
    /// 0 for a send, then a receive from an RQ, an SRQ and an XRC SRQ.
    pub kind: u8,
    /// A send's consumer index, or an SRQ receive's `wr_id`.
    pub first: u64,
    /// The handle that the provider gave the kernel for the QP.
    pub handle: u64,
    /// The immediate value or the invalidated key.
    pub word: u32,
    /// A receive's length.
    pub length: u32,
    /// A flushed RQ's consumer index, or an XRC SRQ's number.
    pub index: u16,
    /// A receive's flags: 1 invalidated, 2 immediate, 4 RDMA.
    pub flags: u8,
    /// The firmware's status.
    pub status: u8,
}

impl Cqe {
    /// Its bytes, but for the toggle bit.
    pub fn bytes(&self) -> [u8; 32] {
        let fields: [&[u8]; 7] = [
            &self.first.to_le_bytes(),
            &self.handle.to_le_bytes(),
            &self.word.to_le_bytes(),
            &self.length.to_le_bytes(),
            &[0; 4],
            &self.index.to_le_bytes(),
            &[self.flags << 3 | self.kind << 1, self.status],
        ];
        fields.concat().try_into().unwrap()
    }
}

/// The simulator's control client, with calls that panic on failure.
pub struct Probe(Control);

impl Deref for Probe {
    type Target = Control;

    fn deref(&self) -> &Control {
        &self.0
    }
}

impl Default for Probe {
    fn default() -> Self {
        Self::new()
    }
}

impl Probe {
    /// Connects to the simulator that this process runs on.
    pub fn new() -> Self {
        Self(Control::connect().unwrap())
    }

    /// Sends any probe.
    #[track_caller]
    pub fn ask(&self, probe: model::Probe) -> Reply {
        let reply = self.0.probe(probe).unwrap();
        assert!(!matches!(reply, Reply::Failed(_)), "{reply:?}");
        reply
    }

    /// This process's kernel objects.
    pub fn live(&self) -> qedr_sim_control::Live {
        self.0.live().unwrap()
    }

    /// The model's totals.
    pub fn counters(&self) -> Counters {
        let Reply::Counters(counters) = self.ask(model::Probe::Counters) else { unreachable!() };
        *counters
    }

    /// Counts the doorbells and bursts that `action` causes.
    pub fn count(&self, action: impl FnOnce()) -> Counts {
        let before = self.counters();
        action();
        let after = self.counters();
        let added = |counter: fn(&Counters) -> u64| counter(&after) - counter(&before);
        Counts {
            sq_doorbells: added(|c| c.sq_doorbells),
            rq_doorbells: added(|c| c.rq_doorbells),
            second_rq_doorbells: added(|c| c.rq_flag_doorbells),
            cq_doorbells: added(|c| c.cq_doorbells),
            enhanced_bursts: added(|c| c.enhanced_bursts),
            legacy_bursts: added(|c| c.legacy_bursts),
            window_stores: added(|c| c.dpm_stores),
        }
    }

    /// Runs `action` while the adapters execute nothing.
    pub fn paused<T>(&self, action: impl FnOnce() -> T) -> T {
        self.ask(model::Probe::Pause);
        let value = action();
        self.ask(model::Probe::Resume);
        value
    }

    /// Runs `action` while every doorbell is dropped, then replays the recovery records.
    pub fn losing_doorbells(&self, action: impl FnOnce()) {
        self.ask(model::Probe::DropDoorbells);
        action();
        self.ask(model::Probe::Recover);
    }

    /// The model's name for a side's QP.
    pub fn qp_id(side: &Side) -> QpId {
        QpId { adapter: u8::from(side.port.device == "qedr1"), number: side.qp.number() }
    }

    /// The model's name for a CQ of `node`.
    pub fn cq_id(&self, node: &Node, cq: &Cq) -> CqId {
        // SAFETY: both objects are live, and these fields never change.
        let (file, handle) = unsafe { ((*node.context.raw()).cmd_fd, (*cq.raw()).handle) };
        self.0.cq_id(file, handle).unwrap()
    }

    /// A successful CQE for the first receive that `side` posted, whose `wr_id` is `id`.
    pub fn receive_cqe(&self, side: &Side, id: u64) -> Cqe {
        let cqe = Cqe { first: id, handle: self.handle(side), ..Cqe::default() };
        match (&side.xrcd, &side.srq) {
            (Some(_), Some(srq)) => {
                let index = srq.number().unwrap().try_into().unwrap();
                Cqe { kind: 3, index, handle: side.qp.number().into(), ..cqe }
            }
            (_, Some(_)) => Cqe { kind: 2, ..cqe },
            _ => Cqe { kind: 1, first: 0, index: 1, ..cqe },
        }
    }

    /// A successful CQE for the first `count` sends that `side` ever posted.
    pub fn send_cqe(&self, side: &Side, count: u16) -> Cqe {
        Cqe { first: count.into(), handle: self.handle(side), ..Cqe::default() }
    }

    fn handle(&self, side: &Side) -> u64 {
        let reply = self.ask(model::Probe::DescribeQp(Self::qp_id(side)));
        let Reply::Qp(info) = reply else { unreachable!() };
        info.handle
    }

    /// Writes `cqe` as the next entry of a CQ of `node`.
    pub fn forge(&self, node: &Node, cq: &Cq, cqe: Cqe) {
        self.ask(model::Probe::WriteCqe(self.cq_id(node, cq), cqe.bytes()));
    }
}
