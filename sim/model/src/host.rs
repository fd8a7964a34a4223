//! The seam between the model and whatever hosts it: memory on one side, interrupts on the other.

use serde::{Deserialize, Serialize};

use crate::{CqId, Object, QpId, TraceEvent, Violation};

/// An address space, numbered as the front end likes: a process id, or 0 for a guest's RAM.
pub type Space = u64;

/// Memory that could not be read, because it is unmapped or its owner has died.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unreachable;

/// What the adapter is plugged into.
pub trait Host {
    /// Fills `buffer` from `address`.
    fn read(&mut self, space: Space, address: u64, buffer: &mut [u8]) -> Result<(), Unreachable>;

    /// Writes each piece to its address, so that each is visible before the next.
    ///
    /// There are at most [`MAX_PIECES`]. One that can't be written is skipped: a real adapter
    /// would have put it in pinned pages that nobody looks at any more.
    fn write(&mut self, space: Space, pieces: &[(u64, &[u8])]);

    /// Takes an event. All memory writes that led to it have been made.
    fn event(&mut self, event: Event);
}

/// The most pieces in one [`Host::write`], which is also Linux's `IOV_MAX`.
pub const MAX_PIECES: usize = 1024;

/// Pinned memory: a ring, a memory region, a producer pair or a recovery record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Region {
    /// The address space that holds it.
    pub space: Space,
    /// Its length in bytes.
    pub len: u64,
    /// Where its bytes are.
    pub layout: Layout,
}

/// Where a [`Region`]'s bytes are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Layout {
    /// One run, from this address.
    Contiguous(u64),
    /// A page list.
    Pages {
        /// The size of each page in bytes.
        page_size: u64,
        /// Where the region starts in its first page.
        first_offset: u64,
        /// The address of each page.
        pages: Vec<u64>,
    },
}

impl Region {
    /// `len` bytes from `address`.
    pub fn contiguous(space: Space, address: u64, len: u64) -> Self {
        Self { space, len, layout: Layout::Contiguous(address) }
    }

    /// `len` bytes that start `first_offset` bytes into the first of `pages`.
    pub fn paged(
        space: Space,
        pages: Vec<u64>,
        page_size: u64,
        first_offset: u64,
        len: u64,
    ) -> Self {
        Self { space, len, layout: Layout::Pages { page_size, first_offset, pages } }
    }

    /// The address of the first byte.
    pub fn address(&self) -> u64 {
        self.locate(0).0
    }

    /// Whether the layout holds all `len` bytes.
    pub(crate) fn is_backed(&self) -> bool {
        match &self.layout {
            Layout::Contiguous(address) => address.checked_add(self.len).is_some(),
            Layout::Pages { page_size, first_offset, pages } => {
                let held = page_size.saturating_mul(pages.len() as u64);
                first_offset < page_size && first_offset.saturating_add(self.len) <= held
            }
        }
    }

    /// The address of the byte at `offset`, and how many bytes are contiguous from there.
    pub(crate) fn locate(&self, offset: u64) -> (u64, u64) {
        match &self.layout {
            Layout::Contiguous(address) => (address + offset, self.len - offset),
            Layout::Pages { page_size, first_offset, pages } => {
                let position = first_offset + offset;
                let within = position % page_size;
                let page = usize::try_from(position / page_size).ok().and_then(|at| pages.get(at));
                (page.map_or(0, |page| page + within), page_size - within)
            }
        }
    }
}

/// Something that the adapter tells its host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// An armed CQ fired.
    Completion {
        /// The CQ.
        cq: CqId,
        /// Its [`CqParams::handle`](crate::CqParams::handle).
        handle: u64,
    },
    /// An asynchronous event, as firmware raises it. The kernel driver drops some kinds.
    Async {
        /// What happened.
        kind: AsyncKind,
        /// What it happened to.
        object: Object,
        /// The CQ's handle, the QP's `async_handle`, or the SRQ's id.
        handle: u64,
    },
    /// An iWARP connection ended, and the QP is now in the error state. Each end gets one.
    Disconnected {
        /// This end.
        qp: QpId,
        /// Whether this end brought it about.
        initiator: bool,
        /// An orderly close rather than a reset.
        graceful: bool,
    },
    /// A rule was broken. It also stays in [`Fabric::violations`](crate::Fabric::violations).
    Violation(Violation),
    /// A trace event, if [`Config::echo_trace`](crate::Config::echo_trace) is set.
    Trace(TraceEvent),
}

/// The kinds of asynchronous event, with the values of firmware's `roce_async_events_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[repr(u8)]
pub enum AsyncKind {
    /// A QP in RTR received its first request.
    CommunicationEstablished = 1,
    /// A QP in SQD has no request under way.
    SqDrained = 2,
    /// An SRQ fell below its limit.
    SrqLimit = 3,
    /// A QP in the error state will take nothing more from its SRQ. No driver handles it, so
    /// firmware may never raise it, and the model doesn't.
    LastWqeReached = 4,
    /// The responder got a request that it does not allow.
    InvalidRequest = 6,
    /// The responder got a request with a bad key, range or right.
    AccessError = 8,
    /// A QP can't go on, because its CQ has overflowed.
    QpCatastrophic = 9,
    /// A CQ had no room for a completion.
    CqOverflow = 10,
    /// An iWARP message found the SRQ empty.
    SrqEmpty = 11,
    /// An XRC request named an SRQ in another domain.
    XrcDomainError = 13,
    /// An XRC request named no XRC SRQ.
    InvalidXrcSrq = 14,
}
