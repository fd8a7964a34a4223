//! Runs the contestants against each other, in many short alternating runs.

use crate::cases::{Case, Threads, Work};
use crate::contestant::Contestant::{self, *};
use crate::fences::Counts;
use crate::pool::Worker;
use crate::worker::Order;
use anyhow::{Result, ensure};
use std::collections::BTreeMap;
use std::path::Path;

/// Enough requests for a deferred CQ doorbell to come due.
const COUNT: Order = Order::Count(128);

/// How much to measure.
#[derive(Debug, Clone, Copy)]
pub struct Effort {
    /// Sets of fresh processes. Each has its memory in other places, which changes its times.
    pub processes: usize,
    /// Runs of each case in each process.
    pub runs: usize,
    /// Whether to count instructions and flushes as well, which takes longer than the timing.
    pub count: bool,
}

/// One case's results, per request.
#[derive(Debug, Clone)]
pub struct Row {
    pub case: Case,
    /// The nanoseconds of each run.
    times: BTreeMap<Contestant, Vec<f64>>,
    pub counts: BTreeMap<Contestant, Counts>,
    /// The doorbells of a coalescing busy queue, in each process.
    watched: Vec<f64>,
    /// The nanoseconds that a flush adds to a plain doorbell, the same in every row.
    flush: f64,
}

impl Row {
    pub fn is_data_path(&self) -> bool {
        matches!(self.case.work, Work::Data(_))
    }

    /// The median, in nanoseconds, if `who` took part.
    pub fn time(&self, who: Contestant) -> Option<f64> {
        median(self.times.get(&who)?)
    }

    /// How many times as fast as `than` `who` is.
    pub fn ratio(&self, who: Contestant, than: Contestant) -> Option<f64> {
        Some(self.time(than)? / self.time(who)?)
    }

    /// Flushes of the write-combining buffers, if they were counted.
    pub fn flushes(&self, who: Contestant) -> Option<f64> {
        let watched = median(&self.watched).filter(|_| who == Coalesced);
        watched.or_else(|| Some(self.counts.get(&who)?.flushes))
    }

    /// The time with each flush charged at its measured cost.
    pub fn estimate(&self, who: Contestant) -> Option<f64> {
        Some(self.time(who)? + self.flushes(who)? * self.flush)
    }

    /// How many times as fast as stock `who` is by [`Row::estimate`].
    pub fn estimated_ratio(&self, who: Contestant) -> Option<f64> {
        Some(self.estimate(Stock)? / self.estimate(who)?)
    }
}

pub struct Results {
    pub rows: Vec<Row>,
    /// The nanoseconds that a flush adds to a plain doorbell.
    pub flush: f64,
}

/// The processes of one pass. A case of two threads has its own, so that the others keep one.
struct Workers<'a> {
    bench: &'a Path,
    other: Option<&'a Path>,
    running: BTreeMap<(Contestant, bool, bool), Worker>,
}

fn has_threads(case: &Case) -> bool {
    matches!(case.work, Work::Data(traffic) if traffic.threads != Threads::One)
}

impl Workers<'_> {
    fn get(&mut self, who: Contestant, case: &Case) -> Result<&mut Worker> {
        use std::collections::btree_map::Entry::*;
        Ok(match self.running.entry((who, case.iwarp, has_threads(case))) {
            Occupied(entry) => entry.into_mut(),
            Vacant(entry) => entry.insert(who.start(self.bench, self.other, case.iwarp)?),
        })
    }

    fn time(&mut self, Row { case, times, watched, .. }: &mut Row, runs: usize) -> Result<()> {
        let entrants = Contestant::of(case, self.other.is_some());
        for &who in &entrants {
            let worker = self.get(who, case)?;
            worker.ask::<()>(&Order::Prepare(case.work, who.abilities()))?;
            if who.is_single_threaded() && !has_threads(case) {
                ensure!(
                    worker.ask::<bool>(&Order::IsSingleThreaded)?,
                    "{who:?} has had a second thread"
                );
            }
        }
        for run in 0..runs {
            for &who in entrants.iter().cycle().skip(run).take(entrants.len()) {
                times.entry(who).or_default().push(self.get(who, case)?.ask(&Order::Time)?);
                if who == Coalesced {
                    // Its timer ticks on for a while, and would do so in the next contestant's time.
                    std::thread::sleep(std::time::Duration::from_millis(2));
                }
            }
        }
        if case.also_coalesced && case.is_busy() {
            watched.push(self.get(Coalesced, case)?.ask(&Order::Watch)?);
        }
        Ok(())
    }

    fn count(&mut self, Row { case, counts, .. }: &mut Row) -> Result<()> {
        let holds_nothing = case.also_coalesced && !case.is_busy();
        for who in [Stock, Ours].into_iter().chain(holds_nothing.then_some(Coalesced)) {
            counts.insert(who, self.get(who, case)?.ask(&COUNT)?);
        }
        Ok(())
    }
}

/// Times `cases`. `other` is the library of another build, to be timed too.
pub fn run(bench: &Path, other: Option<&Path>, cases: &[Case], effort: Effort) -> Result<Results> {
    let blank = |case: &Case| {
        let (times, counts, watched) = Default::default();
        Row { case: case.clone(), times, counts, watched, flush: 0.0 }
    };
    let mut rows: Vec<_> = cases.iter().map(blank).collect();
    let mut flushes = Vec::new();
    for pass in (1..=effort.processes).filter(|_| !cases.is_empty()) {
        eprintln!("Measuring {} cases: pass {pass} of {}", cases.len(), effort.processes);
        let mut workers = Workers { bench, other, running: BTreeMap::new() };
        for row in &mut rows {
            workers.time(row, effort.runs)?;
            flushes.push(workers.get(Stock, &row.case)?.ask(&Order::Flush)?);
            if effort.count && pass == 1 && row.is_data_path() {
                workers.count(row)?;
            }
        }
    }
    let flush = median(&flushes).unwrap_or_default();
    rows.iter_mut().for_each(|row| row.flush = flush);
    Ok(Results { rows, flush })
}

pub(crate) fn median(values: &[f64]) -> Option<f64> {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

/// `None` if there are no ratios.
pub fn geometric_mean(ratios: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) =
        ratios.fold((0.0, 0.0), |(sum, count), ratio| (sum + ratio.ln(), count + 1.0));
    (count > 0.0).then(|| f64::exp(sum / count))
}
