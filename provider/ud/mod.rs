//! Unreliable datagrams in software, over UDP. The adapter gives programs no UD.
//!
//! A post copies its data and sends it at once ([`send`]). A datagram that arrives is copied into a
//! posted receive ([`receive`]), by a thread that polls its CQ or else by the [`service`] thread.
//!
//! What those threads share is in a context's [`Tables`], under one lock. Its holder waits for
//! nothing, so a signal handler's verb gets it, or finds that it has interrupted the holder.

mod address;
mod completions;
mod pacing;
mod qp;
mod queues;
mod receive;
mod regions;
#[cfg(any(test, feature = "models"))]
pub mod rig;
mod send;
mod service;
mod settings;
mod sockets;
mod state;
mod wire;

pub use address::{Gid, Route, ip_of};
pub use completions::{CompletionQueue, Inbox};
pub use qp::{Adapter, Blueprint, Qp};
pub use regions::{Listing, Region};
pub use send::{Sender, Target};
pub use settings::ensure_on;
pub use state::PORT;
pub use wire::Flow;

use crate::error::{Errno, Result};
use crate::io::process;
use crate::sync::lock::{Guard, Lock};
use rustc_hash::FxHashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use triomphe::Arc;

/// A context's UD. Until it has a UD QP, that is only the table of regions.
pub struct Engine {
    tables: Lock<Tables>,
    /// The process that opened the context.
    pid: u32,
    /// Whether the last wait for the tables ran out.
    is_overdue: AtomicBool,
    name: [u8; 64],
}

#[derive(Default)]
struct Tables {
    regions: regions::Regions,
    qps: FxHashMap<u32, queues::Queues>,
    cqs: completions::Cqs,
    /// Each socket that the service watches, by its descriptor.
    readers: FxHashMap<i32, Arc<receive::Reader>>,
    service: Option<Arc<service::Service>>,
}

impl Engine {
    pub fn new(device: &str) -> Result<Arc<Self>> {
        let mut name = [0; 64];
        name.iter_mut().zip(device.bytes()).for_each(|(place, byte)| *place = byte);
        let engine = Self {
            tables: Lock::new(Tables::default()),
            pid: process::id(),
            is_overdue: false.into(),
            name,
        };
        Arc::try_new(engine).map_err(|_| Errno::NO_MEMORY)
    }

    /// The device's name, for the log.
    fn name(&self) -> &str {
        std::str::from_utf8(&self.name).unwrap_or_default().trim_end_matches('\0')
    }

    /// The tables, for a control verb. Their holder may be a thread that is gone: one that was
    /// cancelled asynchronously, or the parent's in a forked child. It is waited for only once.
    fn control(&self) -> Result<Guard<'_, Tables>> {
        if let Some(tables) = self.tables.try_lock() {
            return Ok(tables);
        }
        let patience = match self.is_overdue.load(Relaxed) {
            true => Duration::from_millis(1),
            false if process::id() == self.pid => Duration::from_secs(5),
            false => pacing::PATIENCE,
        };
        let tables = self.tables.lock_within(patience);
        self.is_overdue.store(matches!(tables, Err(Errno::BUSY)), Relaxed);
        tables
    }

    #[cold]
    fn count_drops(&self, qp_num: u32, cause: queues::Dropped, count: u32) {
        if let Ok(tables) = self.tables.lock() {
            tables.qps.get(&qp_num).inspect(|qp| qp.count_drops(cause, count));
        }
    }

    /// Lets go of all that a program has left behind when it closes the context.
    pub fn shut_down(&self) {
        if let Ok(mut tables) = self.control() {
            std::mem::take(&mut *tables).service.inspect(|service| service.stop());
        }
    }
}
