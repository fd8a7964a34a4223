//! How the property tests of edits are run: with the same cases each time.

use proptest::test_runner::{Config, RngSeed};

pub fn config() -> Config {
    Config {
        cases: 5000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}
