//! Runs the contestants against each other, in many short alternating runs.

use crate::cases::{Case, Threads, Work};
use crate::fences::Counts;
use crate::pool::Worker;
use crate::worker::{Abilities, Order};
use anyhow::Result;
use std::path::Path;

/// Stock, stock again as the control, ours, and ours in a thread domain.
const CONTESTANTS: [(&str, Abilities); 4] = [
    ("stock", Abilities::Classic),
    ("stock", Abilities::Classic),
    ("rs", Abilities::Modern),
    ("rs", Abilities::ThreadDomain),
];

/// Enough requests for a deferred CQ doorbell to come due.
const COUNT: Order = Order::Count(128);

/// How much to measure.
#[derive(Debug, Clone, Copy)]
pub struct Effort {
    /// Sets of fresh processes. Each has its memory in other places, which changes its times.
    pub processes: usize,
    /// Runs of each case in each process.
    pub runs: usize,
    /// Whether to count instructions as well, which takes longer than the timing.
    pub count: bool,
}

/// One case's results. Times are medians, in nanoseconds per request.
#[derive(Debug, Clone)]
pub struct Row {
    pub case: Case,
    pub stock: f64,
    pub control: f64,
    pub ours: f64,
    pub in_domain: Option<f64>,
    /// Stock's and ours.
    pub counts: Option<[Counts; 2]>,
}

impl Row {
    pub fn speedup(&self) -> f64 {
        self.stock / self.ours
    }

    pub fn is_data_path(&self) -> bool {
        matches!(self.case.work, Work::Data(_))
    }
}

pub struct Results {
    pub rows: Vec<Row>,
    /// Stock's and ours.
    pub pinned_bytes: [u64; 2],
}

pub fn run(bench: &Path, cases: &[Case], effort: Effort) -> Result<Results> {
    let mut times = vec![[const { Vec::new() }; CONTESTANTS.len()]; cases.len()];
    let mut counts = vec![None; cases.len()];
    let mut pinned_bytes = [0; 2];
    for process in 0..effort.processes {
        eprintln!("Measuring {} cases: pass {} of {}", cases.len(), process + 1, effort.processes);
        for iwarp in [false, true] {
            let start = |(provider, _)| Worker::start(bench, provider, iwarp);
            let mut workers = CONTESTANTS.map(start).into_iter().collect::<Result<Vec<_>>>()?;
            if !iwarp {
                pinned_bytes = [workers[0].ask(&Order::Pinned)?, workers[2].ask(&Order::Pinned)?];
            }
            for (index, case) in cases.iter().enumerate().filter(|(_, case)| case.iwarp == iwarp) {
                time(&mut workers, &case.work, effort.runs, &mut times[index])?;
                if effort.count && process == 0 && matches!(case.work, Work::Data(_)) {
                    counts[index] = Some([workers[0].ask(&COUNT)?, workers[2].ask(&COUNT)?]);
                }
            }
        }
    }
    let row = |((case, times), counts): ((&Case, [Vec<f64>; 4]), _)| {
        let [stock, control, ours, in_domain] = times.map(median);
        Some(Row {
            case: case.clone(),
            stock: stock?,
            control: control?,
            ours: ours?,
            in_domain,
            counts,
        })
    };
    Ok(Results {
        rows: cases.iter().zip(times).zip(counts).filter_map(row).collect(),
        pinned_bytes,
    })
}

fn time(workers: &mut [Worker], work: &Work, runs: usize, times: &mut [Vec<f64>]) -> Result<()> {
    // A thread domain is for one thread, and changes nothing on the control path.
    let in_domain = matches!(work, Work::Data(traffic) if traffic.threads != Threads::Split);
    let workers = &mut workers[..CONTESTANTS.len() - usize::from(!in_domain)];
    for (worker, (_, abilities)) in workers.iter_mut().zip(CONTESTANTS) {
        worker.ask::<()>(&Order::Prepare(*work, abilities))?;
    }
    for run in 0..runs {
        for turn in 0..workers.len() {
            let index = (run + turn) % workers.len();
            times[index].push(workers[index].ask(&Order::Time)?);
        }
    }
    Ok(())
}

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

/// `None` if there are no ratios.
pub fn geometric_mean(ratios: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) =
        ratios.fold((0.0, 0.0), |(sum, count), ratio| (sum + ratio.ln(), count + 1.0));
    (count > 0.0).then(|| f64::exp(sum / count))
}
