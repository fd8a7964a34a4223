//! What an adapter tells its driver: completion interrupts, asynchronous events, connection events.

use crate::memory::{Memory, PHYSICAL};
use qedr_model::{AsyncKind, Region, Unreachable};
use std::collections::VecDeque;

/// The values of qed's `qed_iwarp_event_type` that the device raises.
#[derive(Clone, Copy)]
pub enum Iwarp {
    MpaRequest = 0,
    PassiveComplete = 1,
    ActiveComplete = 2,
    Disconnect = 3,
    Close = 4,
    RemoteProtectionError = 8,
    CqOverflow = 9,
    QpCatastrophic = 10,
    RemoteOperationError = 13,
    SrqLimit = 15,
    SrqEmpty = 16,
}

impl Iwarp {
    /// iWARP's form of one of the model's events, if it has one.
    pub fn of(kind: AsyncKind) -> Option<Self> {
        Some(match kind {
            AsyncKind::SrqLimit => Self::SrqLimit,
            AsyncKind::SrqEmpty => Self::SrqEmpty,
            AsyncKind::CqOverflow => Self::CqOverflow,
            AsyncKind::AccessError => Self::RemoteProtectionError,
            AsyncKind::InvalidRequest => Self::RemoteOperationError,
            AsyncKind::QpCatastrophic => Self::QpCatastrophic,
            _ => return None,
        })
    }
}

/// The ring in which qedr's interrupt handler finds the CQs that have fired.
pub struct NotificationQueue {
    /// Its entries: each is a CQ's handle.
    pub ring: Region,
    /// The address of its producer index, in the status block.
    pub producer_address: u64,
    /// That index.
    pub producer: u16,
}

/// One adapter's events, as the fields of the replies that will carry them.
#[derive(Default)]
pub struct Events {
    /// Set once qedr has started the adapter.
    pub notifications: Option<NotificationQueue>,
    pending: VecDeque<String>,
}

impl Events {
    /// Takes the oldest.
    pub fn take(&mut self) -> Option<String> {
        self.pending.pop_front()
    }

    /// Notes that the CQ with `handle` has fired, and interrupts.
    pub fn completion(&mut self, memory: &Memory, handle: u64) -> Result<(), Unreachable> {
        let queue = self.notifications.as_mut().ok_or(Unreachable)?;
        let entry = handle.to_le_bytes();
        let offset = u64::from(queue.producer) * entry.len() as u64 % queue.ring.len;
        memory.write(queue.ring.space, offset, &entry)?;
        queue.producer = queue.producer.wrapping_add(1);
        memory.write(PHYSICAL, queue.producer_address, &queue.producer.to_le_bytes())?;
        self.pending.push_back("interrupt=1".into());
        Ok(())
    }

    /// An event for qedr's `affiliated_event`.
    pub fn affiliated(&mut self, code: u8, handle: u64) {
        self.pending.push_back(format!("affiliated={code} handle={handle}"));
    }

    /// An event for the listener or endpoint that qedr calls `context`.
    pub fn connection(&mut self, event: Iwarp, context: u64, errno: i32, news: News<'_>) {
        let (event, request) = (event as u8, news.request);
        let greeting = news.greeting.map(|text| format!(" greeting={text}")).unwrap_or_default();
        let fields = format!("cm={event} context={context} errno={errno} request={request}");
        self.pending.push_back(fields + &greeting);
    }
}

/// What a connection event may carry.
#[derive(Clone, Copy, Default)]
pub struct News<'a> {
    /// The number by which a request is accepted or rejected.
    pub request: u64,
    /// The peer's addresses and private data, as the stand-in wrote them.
    pub greeting: Option<&'a str>,
}
