//! What stock libqedr gets wrong, one module for each kind in `docs/stock-faults.md`.
//!
//! A test that calls [`fault`] gives one input to both providers. The others go through the rest
//! of its kind, on interfaces that stock may lack.

mod accounting;
mod bursts;
mod completions;
mod creation;
mod fixed_upstream;
mod lifetime;
mod noise;
mod requests;
mod states;
mod threads;

use std::fmt::Debug;

use qedr_tests::{Outcome, Sim};
use serde::{Serialize, de::DeserializeOwned};

/// `observe` returns `right` with our provider, and does not with stock, whose outcome is returned.
#[track_caller]
fn fault<T>(sim: Sim, right: T, observe: impl Fn() -> T) -> Outcome<T>
where
    T: Debug + PartialEq + Serialize + DeserializeOwned,
{
    let (ours, stock) = sim.ours_and_stock(observe);
    assert_eq!(ours, right);
    println!("stock gave {:?}, with {stock}", stock.value);
    assert_ne!(stock.value.as_ref(), Some(&right), "stock got it right");
    stock
}

/// The errno of a refusal, or 0.
fn errno(result: Result<(), qedr_verbs::Refused>) -> i32 {
    result.err().map_or(0, |refused| refused.errno)
}
