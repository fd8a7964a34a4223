//! A QP's receive queue, and shared receive queues.

use std::collections::VecDeque;

use super::Ring;
use crate::format::recv::{self, Receive};
use crate::format::{ELEMENT, MAX_SGES};
use crate::log::Log;
use crate::violation::require;
use crate::{
    AsyncKind, CqId, Host, Object, Queue, Region, SrqId, SrqParams, TraceEvent, Violation, dma,
};

/// A receive that has been fetched but not used.
#[derive(Clone, Copy)]
pub struct Posted {
    /// `None` if the WQE was malformed.
    pub receive: Option<Receive>,
    elements: u64,
}

impl Posted {
    fn new(log: &mut Log, queue: Queue, index: u32, wqe: &[u8]) -> Self {
        log.counters.recv_wqes += 1;
        log.trace(|| TraceEvent::Wqe { queue, index, bytes: wqe.to_vec() });
        let shared = matches!(queue, Queue::Srq(_));
        let receive = if shared { Receive::decode_shared(wqe) } else { Receive::decode(wqe) };
        let receive = receive.map_err(|why| log.violate(format_args!("{queue} WQE {index}"), why));
        Self { receive: receive.ok(), elements: (wqe.len() / ELEMENT) as u64 }
    }
}

pub struct RecvQueue {
    pub ring: Ring,
    /// The latest doorbell's index, which firmware may not have acted on.
    pub rung: u16,
    /// The count of WQEs fetched.
    pub producer: u16,
    /// The count of WQEs that a CQE has covered.
    pub consumer: u16,
    /// On iWARP, a first doorbell has been stored and its second has not.
    pub awaits_second: bool,
    pub posted: VecDeque<Posted>,
}

impl RecvQueue {
    pub fn new(memory: Region) -> Self {
        let ring = Ring::new(memory);
        Self {
            ring,
            rung: 0,
            producer: 0,
            consumer: 0,
            awaits_second: false,
            posted: VecDeque::new(),
        }
    }

    /// Fetches and checks the WQEs up to the latest doorbell.
    pub fn fetch(
        &mut self,
        host: &mut dyn Host,
        log: &mut Log,
        queue: Queue,
    ) -> Result<(), Violation> {
        let count = self.rung.wrapping_sub(self.producer).into();
        self.ring.check_advance(count).inspect_err(|_| self.rung = self.producer)?;
        self.ring.fetch(host, count, recv::size, MAX_SGES, |wqe| {
            self.posted.push_back(Posted::new(log, queue, self.producer.into(), wqe));
            self.producer = self.producer.wrapping_add(1);
        });
        self.ring.check_room()
    }

    /// Uses up the first receive, and returns the consumer index for its CQE.
    pub fn consume(&mut self) -> u16 {
        if let Some(posted) = self.posted.pop_front() {
            self.ring.release(posted.elements);
            self.consumer = self.consumer.wrapping_add(1);
        }
        self.consumer
    }

    /// Uses up every receive, and returns the consumer index for the flush if there were any.
    pub fn flush(&mut self) -> Option<u16> {
        self.posted.front()?;
        self.posted.clear();
        self.ring.release_all();
        self.consumer = self.producer;
        Some(self.consumer)
    }
}

/// A shared receive queue. It has no doorbell: firmware reads its producer pair when it runs short.
pub struct Srq {
    pub id: SrqId,
    pub pd: u16,
    pub xrc: Option<(u16, CqId)>,
    pub ring: Ring,
    pub producers: Region,
    pub producer: u32,
    pub consumer: u32,
    pub limit: u32,
    /// The count of elements fetched.
    elements: u32,
    /// The WQE count last seen in the producer pair.
    seen: u32,
    posted: VecDeque<Posted>,
}

impl Srq {
    pub fn new(id: SrqId, params: SrqParams) -> Self {
        Self {
            id,
            pd: params.pd,
            xrc: params.xrc,
            ring: Ring::new(params.ring),
            producers: params.producers,
            producer: 0,
            consumer: 0,
            limit: 0,
            elements: 0,
            seen: 0,
            posted: VecDeque::new(),
        }
    }

    /// The next receive.
    pub fn peek(&mut self, host: &mut dyn Host, log: &mut Log) -> Option<Posted> {
        if self.posted.is_empty() {
            self.refresh(host, log);
        }
        self.posted.front().copied()
    }

    /// Uses up the next receive, and raises the limit event if too few are left.
    pub fn consume(&mut self, host: &mut dyn Host, log: &mut Log) {
        let Some(posted) = self.posted.pop_front() else { return };
        self.ring.release(posted.elements);
        self.consumer = self.consumer.wrapping_add(1);
        if self.is_below_limit() {
            self.refresh(host, log);
        }
        if self.is_below_limit() {
            self.limit = 0;
            log.raise(AsyncKind::SrqLimit, Object::Srq(self.id), self.id.id.into());
        }
    }

    fn is_below_limit(&self) -> bool {
        self.posted.len() < self.limit as usize
    }

    /// Fetches whatever the producer pair has announced since the last look.
    pub fn refresh(&mut self, host: &mut dyn Host, log: &mut Log) {
        if let Err(violation) = self.fetch(host, log) {
            log.violate(Queue::Srq(self.id), violation);
        }
    }

    fn fetch(&mut self, host: &mut dyn Host, log: &mut Log) -> Result<(), Violation> {
        let Some((mut elements, wqes)) = self.read_pair(host) else { return Ok(()) };
        if std::mem::replace(&mut self.seen, wqes) == wqes {
            return Ok(());
        }
        log.trace(|| TraceEvent::SrqProducers { srq: self.id, elements, wqes });
        let count = wqes.wrapping_sub(self.producer);
        self.ring.check_advance(count)?;
        self.ring.fetch(host, count, recv::shared_size, MAX_SGES + 1, |wqe| {
            let posted = Posted::new(log, Queue::Srq(self.id), self.producer, wqe);
            self.posted.push_back(posted);
            self.producer = self.producer.wrapping_add(1);
            self.elements = self.elements.wrapping_add(recv::shared_size(wqe).into());
        });
        self.ring.check_room()?;

        // The element count is stored first, so it may be ahead. It can seem behind only if our
        // read fell between the two stores, and then a second read shows it.
        let (fetched, room) = (self.elements, self.ring.elements());
        let agrees = |elements: u32| u64::from(elements.wrapping_sub(fetched)) <= room;
        if !agrees(elements) {
            elements = self.read_pair(host).map_or(fetched, |(elements, _)| elements);
        }
        require!(
            agrees(elements),
            ProducerIndex,
            "sge_prod is {elements} after {fetched} elements"
        );
        Ok(())
    }

    fn read_pair(&self, host: &mut dyn Host) -> Option<(u32, u32)> {
        let mut pair = [0; 8];
        dma::read(host, &self.producers, 0, &mut pair).ok()?;
        let pair = u64::from_le_bytes(pair);
        Some(((pair & 0xffff_ffff) as u32, (pair >> 32) as u32))
    }
}
