//! Who is timed on each case.

use crate::cases::{Case, Threads, Work};
use crate::pool::{Launch, Worker};
use crate::worker::{Abilities, Order};
use anyhow::Result;
use std::path::Path;

/// A provider, and how its process uses it. Unless it says otherwise, the process has never had a
/// second thread, except in the cases that are about threads.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Contestant {
    Stock,
    /// Stock in a process with a second, idle thread. It locks the same, so this is the control.
    StockThreaded,
    Ours,
    /// Ours in a process with a second, idle thread.
    OursThreaded,
    /// Ours, with the QP and the CQ in a thread domain.
    InDomain,
    /// Ours with `QEDR_RS_COALESCE=1`.
    Coalesced,
    /// Ours through the classic calls, on a case that is about the extended ones.
    OursClassic,
    /// Another build of ours.
    Other,
    /// The other build in a process with a second, idle thread.
    OtherThreaded,
}

use Contestant::*;

impl Contestant {
    /// Those who take part in `case`.
    pub fn of(case: &Case, has_other: bool) -> Vec<Self> {
        let mut all = vec![Stock, StockThreaded, Ours];
        all.extend(has_other.then_some(Other));
        if let Work::Data(traffic) = case.work {
            all.push(OursThreaded);
            all.extend(has_other.then_some(OtherThreaded));
            // A thread domain is for one thread.
            all.extend((traffic.threads != Threads::Split).then_some(InDomain));
            all.extend(case.also_coalesced.then_some(Coalesced));
            all.extend(traffic.extended.then_some(OursClassic));
        }
        all
    }

    pub fn abilities(self) -> Abilities {
        match self {
            Stock | StockThreaded | OursClassic => Abilities::Classic,
            InDomain => Abilities::ThreadDomain,
            Ours | OursThreaded | Coalesced | Other | OtherThreaded => Abilities::Extended,
        }
    }

    /// Whether its process must have one thread for a case of one thread.
    pub fn is_single_threaded(self) -> bool {
        matches!(self, Stock | Ours | OursClassic | Other)
    }

    /// Starts its process. `other` is the other build's library.
    pub fn start(self, bench: &Path, other: Option<&Path>, iwarp: bool) -> Result<Worker> {
        let provider = match (self, other) {
            (Stock | StockThreaded, _) => "stock".as_ref(),
            (Other | OtherThreaded, Some(library)) => library.as_os_str(),
            _ => "rs".as_ref(),
        };
        let env: &[_] = if self == Coalesced { &[("QEDR_RS_COALESCE", "1")] } else { &[] };
        let mut worker = Launch { bench, provider, iwarp, env }.start()?;
        if matches!(self, StockThreaded | OursThreaded | OtherThreaded | InDomain) {
            worker.ask::<()>(&Order::AddThread)?;
        }
        Ok(worker)
    }
}
