//! The comparison under `QEDR_RS_COALESCE=1`, where a send may be announced some steps later.

use std::collections::{BTreeMap, VecDeque};

use qedr_sim_control::model::{Queue, TraceEvent};

use crate::compare::{Departure, Item, Traffic, compare};
use crate::step::{Call, Step};

/// What stock has shown the adapter of each send queue, and we have not yet.
#[derive(Default)]
pub struct Backlog {
    wqes: BTreeMap<Queue, VecDeque<Item>>,
    doorbells: BTreeMap<Queue, VecDeque<Item>>,
}

impl Backlog {
    /// As [`compare`], for all but the send queues. Those must get stock's WQEs in stock's order,
    /// by some of stock's own doorbells and bursts, and have them all before the adapter runs.
    pub fn compare(&mut self, stock: &Step, ours: &Step) -> Result<Vec<Departure>, &'static str> {
        let [(stock_sends, stock_rest), (our_sends, our_rest)] = [stock, ours].map(split);
        let mut departures = compare(&stock_rest, &our_rest)?;
        for (items, backlog) in [
            (stock_sends.descriptors, &mut self.wqes),
            (stock_sends.doorbells, &mut self.doorbells),
        ] {
            items
                .into_iter()
                .for_each(|item| backlog.entry(item.queue).or_default().push_back(item));
        }
        for wqe in our_sends.descriptors {
            if self.wqes.entry(wqe.queue).or_default().pop_front() != Some(wqe) {
                return Err("the send WQEs differ");
            }
        }
        for ours in our_sends.doorbells {
            let rung = self.doorbells.entry(ours.queue).or_default();
            let is_same = |stock: &Item| {
                *stock == ours || (!ours.is_burst() && stock.value() == ours.value())
            };
            let skipped = rung.iter().position(is_same).ok_or("stock rang no such doorbell")?;
            // Stock's doorbell for a list that began with a burst is not one that was saved.
            if rung.drain(..=skipped).take(skipped).any(|stock| !stock.is_burst()) {
                departures.push(Departure::SharedSendDoorbell);
            }
        }
        if ours.call == Call::Run && self.wqes.values().any(|wqes| !wqes.is_empty()) {
            return Err("a send was never announced");
        }
        Ok(departures)
    }
}

/// What a step showed the adapter of the send queues, and the step without that.
fn split(step: &Step) -> (Traffic, Step) {
    let is_of_sends = |event: &TraceEvent| {
        matches!(
            event,
            TraceEvent::Burst { .. }
                | TraceEvent::Doorbell { queue: Queue::Sq(_), .. }
                | TraceEvent::Wqe { queue: Queue::Sq(_), .. }
                | TraceEvent::Record { queue: Queue::Sq(_), .. }
        )
    };
    let (sends, rest) = step.trace.iter().cloned().partition(is_of_sends);
    (Traffic::of(&Step { trace: sends, ..step.clone() }), Step { trace: rest, ..step.clone() })
}
