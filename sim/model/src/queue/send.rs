//! A QP's send queue.

use std::collections::VecDeque;
use std::time::Duration;

use super::Ring;
use crate::format::ELEMENT;
use crate::format::send::{self, Data, Op, Request};
use crate::log::Log;
use crate::violation::require;
use crate::{CqId, Host, Protocol, Queue, Region, TraceEvent, Violation};

/// A WQE that has been fetched but not carried out.
pub struct Work {
    /// `None` if the WQE was malformed.
    pub request: Option<Request>,
    elements: u64,
}

/// Why the first request has not been carried out, and until when that may last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// A fault has delayed it.
    Delayed(Duration),
    /// The peer has posted no receive.
    Receive(Option<Duration>),
    /// The peer does not answer.
    Answer(Option<Duration>),
}

pub struct SendQueue {
    pub ring: Ring,
    pub cq: CqId,
    /// The count of WQEs announced.
    pub producer: u16,
    /// The count of WQEs carried out.
    pub finished: u16,
    /// The count of WQEs that a CQE has covered.
    pub reported: u16,
    pub work: VecDeque<Work>,
    pub wait: Option<Wait>,
    /// A signaled request has finished, and its CQE is not written yet.
    pub owes_cqe: bool,
    /// The window in which this queue has a burst open.
    pub bursting: Option<u16>,
    /// A recovery record announced the latest WQE, so its own doorbell may still be on the way.
    pub replayed: bool,
    /// The size of the latest WQE, and of the one before it.
    pub latest_sizes: [u8; 2],
    finished_elements: u64,
}

impl SendQueue {
    pub fn new(memory: Region, cq: CqId) -> Self {
        Self {
            ring: Ring::new(memory),
            cq,
            producer: 0,
            finished: 0,
            reported: 0,
            work: VecDeque::new(),
            wait: None,
            owes_cqe: false,
            bursting: None,
            replayed: false,
            latest_sizes: [0; 2],
            finished_elements: 0,
        }
    }

    /// Fetches and checks the WQEs up to `producer`.
    pub fn announce(
        &mut self,
        host: &mut dyn Host,
        log: &mut Log,
        queue: Queue,
        protocol: Protocol,
        producer: u16,
    ) -> Result<(), Violation> {
        let count = producer.wrapping_sub(self.producer).into();
        self.ring.check_advance(count)?;
        self.ring.fetch(host, count, send::wqe_size, send::MAX_ELEMENTS, |wqe| {
            let index = self.producer.into();
            log.counters.send_wqes += 1;
            log.trace(|| TraceEvent::Wqe { queue, index, bytes: wqe.to_vec() });
            let request = check(wqe, protocol, self.latest_sizes[0])
                .map_err(|violation| log.violate(format_args!("{queue} WQE {index}"), violation));
            self.work
                .push_back(Work { request: request.ok(), elements: (wqe.len() / ELEMENT) as u64 });
            self.latest_sizes = [send::wqe_size(wqe), self.latest_sizes[0]];
            self.producer = self.producer.wrapping_add(1);
        });
        self.ring.check_room()
    }

    /// Counts the first request as carried out, well or not.
    pub fn finish(&mut self, work: &Work) {
        self.finished = self.finished.wrapping_add(1);
        self.finished_elements += work.elements;
        self.wait = None;
    }

    /// Counts every request as carried out.
    pub fn abandon(&mut self) {
        while let Some(work) = self.work.pop_front() {
            self.finish(&work);
        }
    }

    /// Notes that a CQE covers all that has finished, and returns its consumer index.
    pub fn report(&mut self) -> u16 {
        self.ring.release(std::mem::take(&mut self.finished_elements));
        self.owes_cqe = false;
        self.reported = self.finished;
        self.reported
    }
}

fn check(wqe: &[u8], protocol: Protocol, previous: u8) -> Result<Request, Violation> {
    let request = Request::decode(wqe)?;
    let limit = match protocol {
        Protocol::Roce => 256,
        Protocol::Iwarp => 128,
    };
    let too_long = matches!(request.data, Data::Inline(_)) && request.length > limit;
    require!(!too_long, InlineTooLong, "{} bytes, but the limit is {limit}", request.length);
    let has_imm = matches!(request.op, Op::SendWithImm | Op::WriteWithImm);
    require!(!has_imm || protocol == Protocol::Roce, ImmOnIwarp, "{:?}", request.op);
    let said = send::prev_wqe_size(wqe);
    require!(said == previous, PreviousSize, "{said}, but the WQE before had {previous} elements");
    Ok(request)
}
