//! A verbs provider for QLogic/Marvell FastLinQ adapters, RoCE and iWARP.
//!
//! A request travels one way: [`ffi`] turns C's pointers into Rust's types, a [`queue`] checks it
//! and makes room, [`hw`] encodes it, and [`io`] stores it where the adapter sees it. Completions
//! come back through [`cq`]. Only `ffi`, `io` and `sync` hold unsafe code.
#![deny(unsafe_code)]

mod context;
mod cq;
mod domain;
mod error;
#[allow(unsafe_code)]
mod ffi;
mod hw;
#[allow(unsafe_code)]
mod io;
mod log;
mod patches;
mod qp;
mod queue;
#[allow(unsafe_code)]
mod sync;
mod way;

#[cfg(feature = "exercise")]
pub use ffi::exercise;
