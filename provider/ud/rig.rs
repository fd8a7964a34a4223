//! A QP's receive path with no socket and no adapter, for the model that fuzzes it.

use super::completions::{CompletionQueue, Inbox};
use super::queues::{Queues, Side};
use super::receive::LEAD;
use super::{Engine, Listing, Region, Tables};
use crate::hw::doorbell::Arm;
use crate::io::records::Record;
use crate::io::registered::Registered;
use crate::telemetry::Telemetry;
use rdma_core_sys::{IBV_QPS_RTS, ibv_sge, ibv_wc};
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use triomphe::Arc;

pub const QKEY: u32 = 0x1122_3344;
const DEPTH: u32 = 8;

/// One that has no channel, and that no poll reads.
impl CompletionQueue for Inbox {
    fn inbox(&self) -> &Inbox {
        self
    }

    fn set_attached(&self, _: bool) {}

    fn armed_for(&self) -> Arm {
        Arm::Nothing
    }

    fn raise_event(&self) {}
}

static CQ: LazyLock<Inbox> = LazyLock::new(Inbox::default);

pub struct Rig {
    engine: Arc<Engine>,
    memory: Vec<AtomicU8>,
}

impl Rig {
    pub fn new(memory: usize, mtu: usize) -> Self {
        let engine = Engine::new("model").unwrap();
        let listing = Telemetry::new("model", Default::default()).record().unwrap();
        let side = || Side { cq: CQ.key(), depth: DEPTH, outstanding: 0 };
        let mut qp = Queues::new(0, 0, side(), side(), Record::clone(&listing));
        (qp.attributes.state, qp.attributes.qkey, qp.mtu) = (IBV_QPS_RTS, QKEY, mtu);
        let mut tables = engine.tables.lock().unwrap();
        tables.cqs.attach(&*CQ, DEPTH).unwrap();
        tables.qps.insert(0, qp);
        drop(tables);
        Self { engine, memory: (0..memory).map(|_| AtomicU8::new(0)).collect() }
    }

    pub fn register(&self, lkey: u32, iova: u64, part: Range<usize>) -> Listing<'_> {
        let part = &self.memory[part];
        // SAFETY: the listing borrows the memory's owner, and atomics may be written at any time.
        #[allow(unsafe_code)]
        let memory = unsafe { Registered::new(part.as_ptr().expose_provenance(), part.len()) };
        self.engine.list_region(lkey, Region { pd: 0, iova, is_writable: true, memory }).unwrap()
    }

    pub fn memory(&self) -> Vec<u8> {
        self.memory.iter().map(|byte| byte.load(Relaxed)).collect()
    }

    pub fn post_receive(&self, sges: &[ibv_sge]) {
        let Tables { qps, cqs, .. } = &mut *self.engine.tables.lock().unwrap();
        qps.get_mut(&0).unwrap().post_receive(cqs, 0, sges).unwrap();
    }

    /// Returns the completions that it causes, and leaves the QP in RTS whatever they are.
    pub fn deliver(&self, from: SocketAddr, datagram: &[u8]) -> Vec<ibv_wc> {
        let (mut tables, mut completions) = (self.engine.tables.lock().unwrap(), Vec::new());
        _ = tables.accept(0, from, from.ip(), &mut [&[0; LEAD], datagram].concat());
        tables.take_completions(CQ.key(), usize::MAX, |wc| completions.push(wc));
        tables.qps.get_mut(&0).unwrap().attributes.state = IBV_QPS_RTS;
        completions
    }
}
