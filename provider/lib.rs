//! A verbs provider for QLogic/Marvell FastLinQ adapters, RoCE and iWARP.
//!
//! A request travels one way: [`ffi`] turns C's pointers into Rust's types, a [`queue`] checks it
//! and makes room, [`hw`] encodes it, and [`io`] stores it where the adapter sees it. Completions
//! come back through [`cq`]. UD is software, in [`ud`]. Only `ffi`, `io` and `sync` hold unsafe code.
//!
//! The modules stand in layers, and each imports only from the layers above it in this file.
#![deny(unsafe_code)]

mod error;
mod hw;
mod path;

#[allow(unsafe_code)]
mod io;
mod patches;

mod log;

mod settings;
#[allow(unsafe_code)]
mod sync;

mod telemetry;

mod ud;

mod coalesce;
mod domain;
mod windows;

mod context;

mod queue;

mod cq;

mod srq;

mod qp;

#[allow(unsafe_code)]
mod ffi;
#[cfg(any(test, feature = "models"))]
pub mod models;
