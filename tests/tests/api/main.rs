//! The provider's behaviour, through the public verbs API on the simulator.

mod batches;
mod capacity;
mod coalescing;
mod domains;
mod doorbells;
mod dpm;
mod errors;
mod events;
mod extended_cq;
mod fork;
mod like_stock;
mod logging;
mod objects;
mod refusals;
mod srq;
mod states;
mod transfers;
mod xrc;
