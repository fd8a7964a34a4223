//! What programs get away with under stock libqedr, and so must get away with under ours.
//!
//! Each test runs on stock too, as the control, unless it says that stock can't do it.

mod attributes;
mod calls;
mod cancellation;
mod fork;
mod real_time;
mod signals;
mod stack;

use qedr_tests::*;

/// Both protocols with each provider, and ours coalescing. Nothing here takes long, unless it hangs.
fn sims() -> impl Iterator<Item = Sim> {
    let both = |sim: Sim| [sim.clone().stock(), sim];
    Sim::protocols()
        .into_iter()
        .flat_map(both)
        .chain([Sim::new().coalescing()])
        .map(|sim| sim.timeout(120))
}

/// The transports that a simulator's protocol has, through the calls that stock has.
fn setups(sim: &Sim) -> impl Iterator<Item = Setup> + use<> {
    let transports = [Transport::Rc, Transport::Srq, Transport::Xrc];
    let setup = |transport| Setup { transport, ..Setup::default() };
    transports.into_iter().take(if sim.iwarp { 2 } else { 3 }).map(setup)
}
