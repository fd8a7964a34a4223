//! UD, which the provider carries over UDP, through the public API.

mod addresses;
mod events;
mod hostile;
mod lossless;
mod multicast;
mod process;
mod programs;
mod regions;
mod rig;
mod states;
mod transfers;

#[path = "../programs/run.rs"]
#[allow(dead_code, reason = "these tests need only part of it")]
mod run;
