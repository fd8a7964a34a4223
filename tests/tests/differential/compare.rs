//! Decides whether our step is the same as stock's, but for the stated departures.

use qedr_sim_control::model::{Queue, TraceEvent, register};
use qedr_verbs::sys::IBV_WC_WITH_INV;
use serde::{Deserialize, Serialize};

use crate::reserved;
use crate::step::{Call, Completion, Step};

/// Each difference that is allowed. They are explained in `docs/evidence.md`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Departure {
    OneDoorbellPerReceiveList,
    DeferredCqDoorbell,
    ListHeadWithoutDpm,
    NoEdpmOnXrc,
    RecordAfterBurst,
    RecordAfterReset,
    InvalidatedKeyReported,
    SharedSendDoorbell,
}

/// Bytes that went to or from the adapter, with the reserved ones blank.
#[derive(Debug, PartialEq, Eq)]
pub struct Item {
    pub queue: Queue,
    /// A descriptor's index, or a doorbell's register. A burst has 0, whatever its window.
    place: u32,
    bytes: Vec<u8>,
}

impl Item {
    fn doorbell(queue: Queue, register: u16, value: u64) -> Self {
        Self { queue, place: register.into(), bytes: value.to_le_bytes().to_vec() }
    }

    pub fn is_burst(&self) -> bool {
        self.place == 0
    }

    /// Whether this is the CQ doorbell `exact`, but for giving back no more entries. The model
    /// checks that the index never goes backwards.
    fn lags(&self, exact: &Self) -> bool {
        (self.queue, self.place, &self.bytes[..4]) == (exact.queue, exact.place, &exact.bytes[..4])
            && self.value() <= exact.value()
    }

    /// The ordinary doorbell that says the same as this doorbell or burst.
    pub fn value(&self) -> u64 {
        let value = u64::from_le_bytes(self.bytes[..8].try_into().unwrap());
        if self.is_burst() { value & 0xffff_ffff } else { value }
    }
}

/// A step's trace, sorted by kind.
#[derive(Default)]
pub struct Traffic {
    pub descriptors: Vec<Item>,
    pub doorbells: Vec<Item>,
    records: Vec<(Queue, u64)>,
}

impl Traffic {
    pub fn of(step: &Step) -> Self {
        let mut traffic = Self::default();
        for event in &step.trace {
            match *event {
                TraceEvent::Doorbell { queue, register, value, .. } => {
                    traffic.doorbells.push(Item::doorbell(queue, register, value));
                }
                TraceEvent::Burst { qp, ref bytes, .. } => {
                    let bytes = reserved::burst(bytes, step.xrc);
                    traffic.doorbells.push(Item { queue: Queue::Sq(qp), place: 0, bytes });
                }
                TraceEvent::Wqe { queue, index, ref bytes } => {
                    traffic.describe(queue, index, reserved::wqe(queue, bytes, step.xrc));
                }
                TraceEvent::SrqProducers { srq, elements, wqes } => {
                    traffic.describe(Queue::Srq(srq), wqes, elements.to_le_bytes().to_vec());
                }
                TraceEvent::Cqe { cq, index, bytes } => {
                    traffic.describe(Queue::Cq(cq), index, reserved::cqe(bytes));
                }
                TraceEvent::Record { queue, value, .. } => traffic.records.push((queue, value)),
            }
        }
        traffic
    }

    fn describe(&mut self, queue: Queue, place: u32, bytes: Vec<u8>) {
        self.descriptors.push(Item { queue, place, bytes });
    }

    /// The doorbell or burst that a queue's recovery record should repeat.
    fn latest(&self, queue: Queue) -> Option<&Item> {
        let recorded = |item: &&Item| item.place != u32::from(register::IWARP_RQ_FLAGS);
        self.doorbells.iter().filter(recorded).rfind(|item| item.queue == queue)
    }

    fn record(&self, queue: Queue) -> Option<u64> {
        self.records.iter().find(|record| record.0 == queue).map(|record| record.1)
    }
}

/// Returns the departures that `ours` made use of, or else what differs.
pub fn compare(stock: &Step, ours: &Step) -> Result<Vec<Departure>, &'static str> {
    if stock.call != ours.call {
        return Err("the calls' results differ");
    }
    let (expected, actual) = (Traffic::of(stock), Traffic::of(ours));
    if expected.descriptors != actual.descriptors {
        return Err("the descriptors differ");
    }
    let departures = [
        doorbells(stock, &expected.doorbells, &actual.doorbells)?,
        records(stock.call, &expected, &actual)?,
        completions(stock.call, &stock.completions, &ours.completions)?,
    ];
    Ok(departures.into_iter().flatten().collect())
}

type Verdict = Result<Option<Departure>, &'static str>;

fn doorbells(step: &Step, stock: &[Item], ours: &[Item]) -> Verdict {
    if stock == ours {
        return Ok(None);
    }
    let departure = match (step.call, stock.first().zip(stock.last())) {
        (Call::Poll { .. }, Some((_, last))) if ours.iter().all(|ours| ours.lags(last)) => {
            Some(Departure::DeferredCqDoorbell)
        }
        (Call::Receive(count), _) if ours == &stock[stock.len() - stock.len() / count..] => {
            Some(Departure::OneDoorbellPerReceiveList)
        }
        (Call::Send(count), Some((first, last)))
            if first.is_burst()
                && ours == [Item::doorbell(last.queue, register::SQ, last.value())] =>
        {
            let xrc_edpm = step.xrc && reserved::is_enhanced(&first.bytes);
            let xrc_edpm = xrc_edpm.then_some(Departure::NoEdpmOnXrc);
            xrc_edpm.or((count > 1).then_some(Departure::ListHeadWithoutDpm))
        }
        _ => None,
    };
    departure.map(Some).ok_or("the doorbells or bursts differ")
}

fn records(call: Call, stock: &Traffic, ours: &Traffic) -> Verdict {
    let mut departure = None;
    for queue in ours.doorbells.iter().map(|doorbell| doorbell.queue) {
        let (theirs, record) = (stock.record(queue), ours.record(queue));
        let latest = ours.latest(queue).map(Item::value);
        // At RTR, a receive queue that has had no receive is rung, but stock's record stays as it was.
        let unused = call == Call::Modify && latest.is_some_and(|value| value >> 16 == 0);
        if record != theirs.and(latest) {
            return Err("our recovery record is not the latest doorbell");
        }
        // Where a poll's doorbells may differ, so may its record.
        if record != theirs && !matches!(call, Call::Poll { .. }) {
            let after_burst = stock.latest(queue).is_some_and(Item::is_burst);
            let reason = after_burst.then_some(Departure::RecordAfterBurst);
            let reason = reason.or(unused.then_some(Departure::RecordAfterReset));
            departure = Some(reason.ok_or("the recovery records differ")?);
        }
    }
    Ok(departure)
}

fn completions(call: Call, stock: &[Completion], ours: &[Completion]) -> Verdict {
    if stock == ours {
        return Ok(None);
    }
    let Call::Poll { doomed_key } = call else { return Err("completions without a poll") };
    let as_stock_reports = ours.iter().map(|&completion| match completion.invalidated {
        Some(key) if key == doomed_key => Completion {
            invalidated: None,
            flags: completion.flags ^ IBV_WC_WITH_INV,
            ..completion
        },
        _ => completion,
    });
    let same = as_stock_reports.eq(stock.iter().copied());
    same.then_some(Some(Departure::InvalidatedKeyReported)).ok_or("the work completions differ")
}
