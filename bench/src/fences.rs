//! Counts what a traced run did, and checks the fences around each doorbell.

use crate::step::{Effect, Executed};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

const WINDOW_BYTES: u64 = 1024;
/// The part of a window that takes a burst.
const BURST_BYTES: u64 = 320;
const WRITE_COMBINING_BYTES: u64 = 64;

/// What the provider did, per request.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Counts {
    pub instructions: f64,
    pub doorbell_stores: f64,
    /// Store fences that have a doorbell store to push out.
    pub flushes: f64,
    pub fences: f64,
    /// The address of each store fence that ran.
    pub fence_addresses: BTreeSet<u64>,
    /// Each broken rule, with the address of the doorbell store.
    pub unfenced: BTreeSet<String>,
}

impl Counts {
    pub fn new(run: &[Executed], requests: usize) -> Self {
        let each = |wanted: fn(Effect) -> bool| {
            run.iter().filter(|step| wanted(step.effect)).count() as f64 / requests as f64
        };
        let fences = run.iter().filter(|step| step.effect == Effect::StoreFence);
        let is_doorbell = |step: &Executed| matches!(step.effect, Effect::Doorbell(_));
        let between_fences = run.split(|step| step.effect == Effect::StoreFence);
        let flushes = between_fences.filter(|steps| steps.iter().any(is_doorbell));
        Self {
            instructions: each(|_| true),
            doorbell_stores: each(|effect| matches!(effect, Effect::Doorbell(_))),
            flushes: flushes.count() as f64 / requests as f64,
            fences: each(|effect| matches!(effect, Effect::StoreFence | Effect::LoadFence)),
            fence_addresses: fences.map(|step| step.address).collect(),
            unfenced: run.chunk_by(|_, next| !next.is_entry).flat_map(unfenced).collect(),
        }
    }
}

/// Within one verb, among stores and store fences: a doorbell has a fence directly on each side,
/// except that the words of a burst follow each other for up to 64 bytes.
fn unfenced(verb: &[Executed]) -> Vec<String> {
    let is_ordered = |step: &&Executed| !matches!(step.effect, Effect::None | Effect::LoadFence);
    let steps: Vec<_> = verb.iter().filter(is_ordered).collect();
    let is_in_order = |earlier: Option<Effect>, later: Option<Effect>| match (earlier, later) {
        (Some(Effect::StoreFence), _) | (_, Some(Effect::StoreFence)) => true,
        (Some(Effect::Doorbell(earlier)), Some(Effect::Doorbell(later))) => {
            later == earlier + 8
                && later % WINDOW_BYTES < BURST_BYTES
                && later % WRITE_COMBINING_BYTES != 0
        }
        _ => false,
    };
    let mut faults = Vec::new();
    for (index, step) in steps.iter().enumerate() {
        let Effect::Doorbell(offset) = step.effect else { continue };
        let effect = |index: Option<usize>| Some(steps.get(index?)?.effect);
        let before = is_in_order(effect(index.checked_sub(1)), Some(step.effect));
        let after = is_in_order(Some(step.effect), effect(Some(index + 1)));
        for (_, side) in [(before, "before"), (after, "after")].iter().filter(|(ok, _)| !ok) {
            faults.push(format!("no fence {side} the store to {offset:#x} at {:#x}", step.address));
        }
    }
    faults
}
