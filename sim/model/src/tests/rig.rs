//! A host with flat memory, and two connected QPs on it.

use std::ops::Range;
use std::time::Duration;

use super::wqe::{Buffer, Wqe};
use crate::*;

pub const PAGE: u64 = 4096;
pub const BUFFER: u64 = 1 << 20;
/// The two ends.
pub const A: usize = 0;
pub const B: usize = 1;
pub const ALL: Access =
    Access { local_write: true, remote_read: true, remote_write: true, remote_atomic: true };

#[derive(Default)]
pub struct Memory {
    pub bytes: Vec<u8>,
    pub events: Vec<Event>,
    /// The place of every piece written, in order.
    pub writes: Vec<Range<u64>>,
    pub calls: usize,
}

impl Host for Memory {
    fn read(&mut self, _: Space, address: u64, buffer: &mut [u8]) -> Result<(), Unreachable> {
        self.calls += 1;
        let source = self.bytes.get(address as usize..address as usize + buffer.len());
        source.map(|source| buffer.copy_from_slice(source)).ok_or(Unreachable)
    }

    fn write(&mut self, _: Space, pieces: &[(u64, &[u8])]) {
        self.calls += 1;
        assert!(pieces.len() <= MAX_PIECES);
        for &(address, bytes) in pieces {
            self.put(address, bytes);
            self.writes.push(address..address + bytes.len() as u64);
        }
    }

    fn event(&mut self, event: Event) {
        self.events.push(event);
    }
}

impl Memory {
    pub fn allocate(&mut self, len: u64) -> Region {
        let address = self.bytes.len();
        self.bytes.resize(address + len as usize, 0);
        Region::contiguous(0, address as u64, len)
    }

    pub fn put(&mut self, address: u64, bytes: &[u8]) {
        self.bytes[address as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    pub fn get(&self, (address, length, _): Buffer) -> &[u8] {
        &self.bytes[address as usize..][..length as usize]
    }
}

/// The driver's side of a one-page ring.
#[derive(Clone, Copy, Default)]
pub struct Producer {
    pub base: u64,
    pub elements: u32,
    pub wqes: u32,
}

impl Producer {
    pub fn at(ring: &Region) -> Self {
        Self { base: ring.address(), ..Self::default() }
    }

    pub fn push(&mut self, memory: &mut Memory, wqe: &[u8]) {
        for element in wqe.chunks(16) {
            memory.put(self.base + u64::from(self.elements) * 16 % PAGE, element);
            self.elements += 1;
        }
        self.wqes += 1;
    }
}

pub struct End {
    pub params: QpParams,
    pub qp: QpId,
    pub cq: CqId,
    pub key: u32,
    pub buffer: u64,
    pub cq_ring: u64,
    pub sq: Producer,
    pub rq: Producer,
    pub previous: u8,
    pub polled: u32,
}

/// The fields of a CQE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cqe(pub [u8; 32]);

impl Cqe {
    pub fn word(&self, offset: usize) -> u32 {
        u32::from_le_bytes(self.0[offset..offset + 4].try_into().unwrap())
    }

    /// The flags without the toggle bit.
    pub fn flags(&self) -> u8 {
        self.0[30] & !1
    }

    /// The consumer index and the status.
    pub fn outcome(&self) -> (u16, u8) {
        (self.word(if self.flags() == 0 { 0 } else { 28 }) as u16, self.0[31])
    }
}

pub struct Rig {
    pub fabric: Fabric,
    pub memory: Memory,
    pub now: Duration,
    pub deadline: Option<Duration>,
    pub ends: Vec<End>,
    roce: bool,
}

impl Rig {
    pub fn roce() -> Self {
        Self::new(Protocol::Roce, true).connected()
    }

    pub fn iwarp() -> Self {
        Self::new(Protocol::Iwarp, true).connected()
    }

    pub fn new(protocol: Protocol, dpm: bool) -> Self {
        let roce = protocol == Protocol::Roce;
        let config =
            AdapterConfig { protocol, enhanced_dpm: dpm && roce, legacy_dpm: dpm, windows: 4 };
        let quirks = Quirks { invalidates_regions: true, ..Quirks::default() };
        let fabric = Fabric::new(Config { quirks, ..Config::new(vec![config; 2]) });
        let (memory, now) = (Memory::default(), Duration::ZERO);
        let mut rig = Self { fabric, memory, now, deadline: None, ends: Vec::new(), roce };
        rig.ends = vec![rig.end(0), rig.end(1)];
        rig
    }

    fn end(&mut self, adapter: AdapterId) -> End {
        let user = self.fabric.add_user(adapter).unwrap();
        let pd = self.fabric.alloc_pd(adapter).unwrap();
        let [cq_ring, sq, rq, buffer] =
            [PAGE, PAGE, PAGE, BUFFER].map(|len| self.memory.allocate(len));
        let cq = CqParams { user, handle: 0xc0, capacity: 127, ring: cq_ring.clone() };
        let cq = self.fabric.create_cq(cq).unwrap();
        let params = QpParams {
            user,
            kind: QpKind::Rc,
            pd,
            handle: 0x1122_3344_5566_7788,
            async_handle: 0xa5,
            edpm_ack_always: true,
            sq: Some((sq.clone(), cq)),
            rq: Some(rq.clone()),
            srq: None,
            recv_cq: Some(cq),
        };
        End {
            qp: self.fabric.create_qp_at(2, params.clone()).unwrap(),
            params,
            cq,
            key: self.register(adapter, pd, ALL, buffer.address(), buffer.clone()),
            buffer: buffer.address(),
            cq_ring: cq_ring.address(),
            sq: Producer::at(&sq),
            rq: Producer::at(&rq),
            previous: 0,
            polled: 0,
        }
    }

    pub fn register(
        &mut self,
        adapter: AdapterId,
        pd: u16,
        access: Access,
        iova: u64,
        memory: Region,
    ) -> u32 {
        let tid = self.fabric.alloc_tid(adapter).unwrap();
        self.fabric
            .register_tid(adapter, tid, MrParams { key: 0, pd, access, iova, memory })
            .unwrap();
        tid << 8
    }

    /// Replaces an end's QP with one made from changed parameters.
    pub fn rebuild(&mut self, end: usize, change: impl FnOnce(&mut QpParams)) {
        let end = &mut self.ends[end];
        self.fabric.destroy_qp(end.qp).unwrap();
        change(&mut end.params);
        end.qp = self.fabric.create_qp_at(2, end.params.clone()).unwrap();
    }

    pub fn connected(mut self) -> Self {
        if !self.roce {
            self.fabric.connect(self.ends[A].qp, self.ends[B].qp).unwrap();
            return self;
        }
        for (end, peer) in [(A, B), (B, A)] {
            let changes = QpChanges {
                state: Some(QpState::Rts),
                access: Some(ALL),
                path: Some(([end as u8; 16], [peer as u8; 16])),
                mtu: Some(1024),
                dest_qp: Some(self.ends[peer].qp.number),
                ack_timeout_ms: Some(10),
                retry_count: Some(2),
                rnr_retry: Some(7),
                min_rnr_timer: Some(12),
                notify_drained: false,
            };
            self.modify(end, changes);
        }
        self
    }

    pub fn modify(&mut self, end: usize, changes: QpChanges) {
        self.fabric.modify_qp(self.ends[end].qp, changes).unwrap();
        self.wait(Duration::ZERO);
    }

    pub fn move_to(&mut self, end: usize, state: QpState) {
        self.modify(end, QpChanges { state: Some(state), ..QpChanges::default() });
    }

    pub fn state(&self, end: usize) -> QpState {
        self.fabric.qp_state(self.ends[end].qp).unwrap()
    }

    pub fn wait(&mut self, time: Duration) {
        self.now += time;
        self.deadline = self.fabric.run(&mut self.memory, self.now);
    }

    /// Runs until the model asks for no more time.
    pub fn settle(&mut self) {
        while let Some(deadline) = self.deadline {
            self.wait(deadline - self.now);
        }
    }

    pub fn probe(&mut self, probe: Probe) -> Reply {
        self.fabric.probe(&mut self.memory, self.now, probe)
    }

    pub fn store(&mut self, end: usize, offset: u16, bytes: &[u8]) {
        self.fabric.store(
            &mut self.memory,
            self.now,
            self.ends[end].params.user,
            offset.into(),
            bytes,
        );
        self.wait(Duration::ZERO);
    }

    /// Stores `bytes` 8 at a time.
    pub fn burst(&mut self, end: usize, offset: u16, bytes: &[u8]) {
        (offset..).step_by(8).zip(bytes.chunks(8)).for_each(|(at, word)| self.store(end, at, word));
    }

    pub fn buffer(&self, end: usize, offset: u64, length: u32) -> Buffer {
        (self.ends[end].buffer + offset, length, self.ends[end].key)
    }

    /// Part of an end's buffer, filled with `bytes`.
    pub fn filled(&mut self, end: usize, offset: u64, bytes: &[u8]) -> Buffer {
        self.memory.put(self.ends[end].buffer + offset, bytes);
        self.buffer(end, offset, bytes.len() as u32)
    }

    /// Puts a WQE in A's ring, and returns the doorbell that announces it.
    pub fn enqueue(&mut self, wqe: &Wqe) -> u32 {
        let end = &mut self.ends[A];
        let wqe = wqe.clone().set(15, &[wqe.0[15] + end.previous]);
        end.sq.push(&mut self.memory, &wqe.0);
        end.previous = wqe.0[14];
        u32::from(end.qp.icid() + u16::from(self.roce)) | end.sq.wqes << 16
    }

    /// Posts WQEs on A with one doorbell.
    pub fn post(&mut self, wqes: &[Wqe]) {
        let doorbell = wqes.iter().fold(0, |_, wqe| self.enqueue(wqe));
        self.store(A, register::SQ, &doorbell.to_le_bytes());
    }

    /// Puts a receive in B's ring, and returns the doorbell that announces it.
    pub fn enqueue_receive(&mut self, buffers: &[Buffer]) -> u32 {
        let count = |index| if index == 0 { (buffers.len() as u32) << 26 } else { 0 };
        let sges = buffers.iter().enumerate();
        let wqe = sges.flat_map(|(index, &(address, len, key))| {
            receive_sge((address, len, key | count(index)))
        });
        let end = &mut self.ends[B];
        end.rq.push(&mut self.memory, &wqe.collect::<Vec<_>>());
        u32::from(end.qp.icid()) | end.rq.wqes << 16
    }

    /// Posts a receive on B.
    pub fn receive(&mut self, buffers: &[Buffer]) {
        let doorbell = self.enqueue_receive(buffers);
        if self.roce {
            return self.store(B, register::ROCE_RQ, &doorbell.to_le_bytes());
        }
        self.store(B, register::IWARP_RQ, &doorbell.to_le_bytes());
        self.store(B, register::IWARP_RQ_FLAGS, &(doorbell & 0xffff | 2 << 16).to_le_bytes());
    }

    /// Takes the new entries of an end's CQ, without telling the adapter.
    pub fn peek(&mut self, end: usize) -> Vec<Cqe> {
        let end = &mut self.ends[end];
        std::iter::from_fn(|| {
            let entry = self.memory.get((end.cq_ring + u64::from(end.polled % 128) * 32, 32, 0));
            let valid = u32::from(entry[30] & 1) != end.polled / 128 % 2;
            end.polled += u32::from(valid);
            valid.then(|| Cqe(entry.try_into().unwrap()))
        })
        .collect()
    }

    pub fn ring_cq(&mut self, end: usize, flags: u8) {
        let End { cq, polled, .. } = self.ends[end];
        let doorbell = [&cq.icid.to_le_bytes()[..], &[flags, 1], &polled.to_le_bytes()].concat();
        self.store(end, register::CQ, &doorbell);
    }

    /// Takes the new entries of an end's CQ, as consumer indices and statuses.
    pub fn poll(&mut self, end: usize) -> Vec<(u16, u8)> {
        let entries = self.peek(end);
        self.ring_cq(end, 0);
        entries.iter().map(Cqe::outcome).collect()
    }

    pub fn async_events(&mut self) -> Vec<AsyncKind> {
        let kind = |event| match event {
            Event::Async { kind, .. } => Some(kind),
            _ => None,
        };
        self.memory.events.drain(..).filter_map(kind).collect()
    }

    pub fn broken_rules(&mut self) -> Vec<Rule> {
        let Reply::Violations(all) = self.probe(Probe::TakeViolations) else {
            panic!("a wrong reply")
        };
        all.iter().map(|violation| violation.rule).collect()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        assert!(
            std::thread::panicking() || self.fabric.violations().is_empty(),
            "{:?}",
            self.fabric.violations()
        );
    }
}

pub fn receive_sge((address, length, key): Buffer) -> Vec<u8> {
    [&address.to_le_bytes()[..], &length.to_le_bytes(), &key.to_le_bytes()].concat()
}

pub fn noise(len: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(len as u64);
    (0..len).map(|_| random.u8(1..)).collect()
}
