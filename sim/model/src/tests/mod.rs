//! The model against a small driver of its own, which writes descriptors byte by byte.
#![allow(clippy::cast_possible_truncation, reason = "sizes and addresses here are small")]

mod bursts;
mod completions;
mod faults;
mod requests;
mod rig;
mod rules;
mod shared;
mod wqe;
