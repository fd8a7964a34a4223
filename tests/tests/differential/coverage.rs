//! What a run has exercised, judged from what the adapter saw rather than from the generator.

use std::collections::{BTreeMap, BTreeSet};

use qedr_sim_control::model::{Queue, TraceEvent};
use qedr_tests::{Interface, Transport};
use serde::{Deserialize, Serialize};

use crate::compare::Departure;
use crate::generate::Shape;
use crate::reserved::{self, req_type};
use crate::script::Observer;
use crate::step::{Call, Step};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Seen {
    /// A `req_type` with its signaled, fence and solicited flags.
    Flags(u8, u8),
    /// A `req_type` with a number of SGEs.
    Sges(u8, usize),
    /// A `req_type` on XRC.
    Xrc(u8),
    /// A `req_type` in a legacy burst.
    Legacy(u8),
    /// An InfiniBand opcode in an enhanced burst.
    Enhanced(u8),
    Inline(usize),
    /// A number of inline bytes in an enhanced burst.
    EnhancedInline(usize),
    /// More SGEs or inline bytes than the QP asked for.
    BeyondCaps,
    RqSges(usize),
    SrqSges(usize),
    List,
    Batch,
    Loopback,
    Event,
    SqIndexWrap,
    RqIndexWrap,
    /// A send queue has gone twice round even the largest ring that it can have been given.
    RingWrap,
    /// A work completion's status.
    Status(u32),
    Departure(Departure),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Coverage {
    pub sends: u64,
    pub receives: u64,
    pub bursts: u64,
    pub completions: u64,
    pub seen: BTreeSet<Seen>,
    /// For each queue, the latest WQE's index and the bytes of all its WQEs.
    #[serde(skip)]
    positions: BTreeMap<Queue, (u32, usize)>,
}

impl Observer for Coverage {
    fn observe(&mut self, shape: &Shape, _: &Step, step: &Step, departures: &[Departure]) {
        self.seen.extend(departures.iter().copied().map(Seen::Departure));
        self.seen.extend(step.completions.iter().map(|completion| Seen::Status(completion.status)));
        self.completions += step.completions.len() as u64;
        match step.call {
            Call::Send(2..) if shape.setup.interface == Interface::Extended => {
                self.seen.insert(Seen::Batch)
            }
            Call::Send(2..) => self.seen.insert(Seen::List),
            Call::Send(1) if shape.setup.loopback => self.seen.insert(Seen::Loopback),
            Call::Events(1..) => self.seen.insert(Seen::Event),
            _ => false,
        };
        for event in &step.trace {
            match event {
                TraceEvent::Wqe { queue, index, bytes } => {
                    self.add_wqe(*queue, *index, bytes, shape)
                }
                TraceEvent::Burst { bytes, .. } => {
                    self.bursts += 1;
                    self.seen.extend(step.trace.iter().filter_map(|event| match event {
                        TraceEvent::Wqe { bytes, .. } => {
                            reserved::inline_length(bytes).map(Seen::EnhancedInline)
                        }
                        _ => None,
                    }));
                    self.seen.insert(match reserved::is_enhanced(bytes) {
                        true => Seen::Enhanced(bytes[5]),
                        false => Seen::Legacy(reserved::legacy_wqe(bytes)[12]),
                    });
                }
                _ => {}
            }
        }
    }
}

impl Coverage {
    fn add_wqe(&mut self, queue: Queue, index: u32, wqe: &[u8], shape: &Shape) {
        let (latest, bytes) = self.positions.entry(queue).or_default();
        let wrapped = std::mem::replace(latest, index) == 0xffff && index == 0;
        *bytes = wqe.len() + if index == 0 { 0 } else { *bytes };
        let roomiest = (shape.setup.cap.max_send_wr as usize * 18 * 16).next_multiple_of(4096);
        let lapped = *bytes > 2 * roomiest;
        let elements = wqe.len() / 16;
        let seen = match queue {
            Queue::Sq(_) => {
                self.sends += 1;
                let kind = wqe[12];
                let header = if kind >= req_type::COMPARE_SWAP { 3 } else { 2 };
                let data = reserved::inline_length(wqe).map(Seen::Inline);
                let cap = shape.setup.cap;
                let asked = 2 + cap.max_send_sge.max(cap.max_inline_data.div_ceil(16)).max(2);
                self.seen.extend((elements > asked as usize).then_some(Seen::BeyondCaps));
                [
                    Some(Seen::Flags(kind, wqe[13] & 0x0f)),
                    data.or(Some(Seen::Sges(kind, elements - header))),
                    (shape.setup.transport == Transport::Xrc).then_some(Seen::Xrc(kind)),
                    wrapped.then_some(Seen::SqIndexWrap).or(lapped.then_some(Seen::RingWrap)),
                ]
            }
            Queue::Rq(_) => {
                [Some(Seen::RqSges(elements)), wrapped.then_some(Seen::RqIndexWrap), None, None]
            }
            _ => [Some(Seen::SrqSges(elements - 1)), None, None, None],
        };
        self.receives += u64::from(!matches!(queue, Queue::Sq(_)));
        self.seen.extend(seen.into_iter().flatten());
    }

    pub fn merge(&mut self, other: Self) {
        self.sends += other.sends;
        self.receives += other.receives;
        self.bursts += other.bursts;
        self.completions += other.completions;
        self.seen.extend(other.seen);
    }

    #[track_caller]
    pub fn require(&self, wanted: impl IntoIterator<Item = Seen>) {
        let missing: Vec<_> = wanted.into_iter().filter(|seen| !self.seen.contains(seen)).collect();
        assert!(missing.is_empty(), "never exercised: {missing:?}");
    }
}
