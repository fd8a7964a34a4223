//! A strict software model of FastLinQ adapters, their firmware and the fabric between them.
//!
//! A front end plays the kernel. It makes the control calls that qedr would make to qed, passes on
//! each doorbell store with [`Fabric::store`], and calls [`Fabric::run`] after either and whenever
//! the deadline that `run` returned has come. The model does no I/O and reads no clock: memory and
//! interrupts go through [`Host`], and the time is an argument.
//!
//! It shares no layout with the provider, so that a mistake can't pass on both sides.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod adapter;
mod control;
mod counters;
mod dma;
mod doorbell;
mod engine;
mod fabric;
mod faults;
mod format;
mod host;
mod ids;
mod inspect;
mod log;
mod offload;
mod params;
mod probe;
mod queue;
mod quirks;
pub mod register;
mod table;
#[cfg(test)]
mod tests;
mod timers;
mod trace;
mod violation;

pub use counters::Counters;
pub use fabric::Fabric;
pub use faults::Faults;
pub use host::{AsyncKind, Event, Host, Layout, MAX_PIECES, Region, Space, Unreachable};
pub use ids::{AdapterId, CqId, Object, QpId, Queue, SrqId, UserId};
pub use inspect::{CqInfo, Inventory, QpInfo, RingInfo, SrqInfo};
pub use offload::Numbered;
pub use params::{
    Access, AdapterConfig, Config, CqParams, Error, Gid, MrParams, Protocol, QpChanges, QpKind,
    QpParams, QpState, SrqParams,
};
pub use probe::{Probe, Reply};
pub use quirks::Quirks;
pub use trace::TraceEvent;
pub use violation::{Rule, Violation};
