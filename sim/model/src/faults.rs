//! Seeded faults: things that a real adapter or fabric may do at any time.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// How often each fault strikes, as a chance from 0 to 1. The default is never.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Faults {
    /// Seeds every choice.
    pub seed: u64,
    /// Per burst: it is aborted, and the WQE is taken from the ring.
    pub abort_burst: f64,
    /// Per doorbell or burst: the doorbell queue overflows. This one and all that follow are
    /// dropped until the recovery records are replayed, at most `max_delay` later.
    pub drop_doorbells: f64,
    /// Per request: it waits for up to `max_delay`, and so does any completion held back.
    pub delay: f64,
    /// Per signaled request: its CQE is held back, so that the next one may cover both.
    pub merge_completions: f64,
    /// Per request: the responder's QP fails just before it arrives.
    pub kill_peer: f64,
    /// Per request with data: one bit of the data is flipped on the way.
    pub corrupt_payload: f64,
    /// The longest that a fault holds anything up.
    pub max_delay: Duration,
}

/// The faults in force, with their random numbers.
#[derive(Debug)]
pub(crate) struct Dice {
    pub faults: Faults,
    rng: fastrand::Rng,
}

impl Dice {
    pub fn new(faults: Faults) -> Self {
        Self { faults, rng: fastrand::Rng::with_seed(faults.seed) }
    }

    /// Whether the fault that `chance` selects strikes now.
    pub fn strikes(&mut self, chance: impl Fn(&Faults) -> f64) -> bool {
        let chance = chance(&self.faults);
        chance > 0.0 && self.rng.f64() < chance
    }

    /// A delay of up to `max_delay`.
    pub fn delay(&mut self) -> Duration {
        self.faults.max_delay.mul_f64(self.rng.f64())
    }

    /// Flips one bit of `data`, which must not be empty.
    pub fn flip_bit(&mut self, data: &mut [u8]) {
        data[self.rng.usize(..data.len())] ^= 1 << self.rng.u8(..8);
    }
}
