//! Measures what a provider costs the host per request, through the public verbs API.
//!
//! Each provider runs in a [`worker`] process under `qedr-sim --plain-doorbells`: the doorbell
//! page is ordinary memory, no adapter runs, and the worker writes the CQEs itself.

mod adapter;
pub mod cases;
pub mod chart;
pub mod contestant;
mod control;
mod device;
pub mod fences;
mod flush;
pub mod memory;
pub mod pool;
pub mod race;
mod receiver;
pub mod report;
mod rig;
mod sender;
mod step;
mod threads;
pub mod ud;
mod watch;
pub mod worker;
