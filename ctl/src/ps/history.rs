//! What only two looks can tell: rates, and how long a queue has stood still.

use super::process::Process;
use super::queues::{Id, Queue};
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// What an object can be waiting for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Wait {
    /// A send queue, for the completion of a signaled send.
    Completion,
    /// A receive queue or an SRQ, for a receive to be posted.
    Receive,
    /// A CQ, for a poll.
    Poll,
}

struct Trace {
    /// The count whose rate is shown.
    count: u64,
    /// If it waits: the count that has to move, and since when that has had this value.
    waits: Option<(u64, Instant)>,
    seen: Instant,
}

/// Each object as it was last seen.
#[derive(Default)]
pub struct History(HashMap<(Id, Wait), Trace>);

impl History {
    /// Takes in the look that was had `now`, and fills in its rates.
    pub fn advance(&mut self, processes: &mut [Process], now: Instant) {
        let before = std::mem::take(&mut self.0);
        let mut note = |key, count: u64, progress: Option<u64>| {
            let last = before.get(&key);
            let unmoved = last.and_then(|last| last.waits).filter(|w| Some(w.0) == progress);
            let waits = unmoved.or(progress.map(|progress| (progress, now)));
            self.0.insert(key, Trace { count, waits, seen: now });
            let (last, micros) = last.map(|last| (last, (now - last.seen).as_micros()))?;
            let rate = (u128::from(count.checked_sub(last.count)?) * 1_000_000).checked_div(micros);
            rate?.try_into().ok()
        };
        let when_empty = |queue: &Queue| (queue.outstanding == 0).then_some(queue.posted);
        for context in processes.iter_mut().flat_map(|process| &mut process.contexts) {
            for qp in &mut context.qps {
                if let Some(send) = &mut qp.send {
                    let progress = send.awaits_completion.then(|| send.completed());
                    send.rate = note((qp.id, Wait::Completion), send.posted, progress);
                }
                if let Some(queue) = &mut qp.receive {
                    queue.rate = note((qp.id, Wait::Receive), queue.posted, when_empty(queue));
                }
            }
            for srq in &mut context.srqs {
                let queue = &mut srq.queue;
                queue.rate = note((srq.id, Wait::Receive), queue.posted, when_empty(queue));
            }
            for cq in &mut context.cqs {
                let progress = (cq.unpolled == Some(true)).then_some(cq.polled);
                cq.rate = note((cq.id, Wait::Poll), cq.polled, progress);
            }
        }
    }

    /// How long the object has been seen to wait, if in more than one look.
    pub fn waited(&self, id: Id, wait: Wait) -> Option<Duration> {
        let trace = self.0.get(&(id, wait))?;
        Some(trace.seen - trace.waits?.1).filter(|time| !time.is_zero())
    }
}
