//! The process in which one provider runs. It takes orders as lines of JSON.

use crate::cases::{Threads, Work};
use crate::control::{self, Population};
pub use crate::device::Abilities;
use crate::fences::Counts;
use crate::memory::{self, Object};
use crate::race::median;
use crate::rig::Rig;
use crate::{flush, step, threads, ud, watch};
use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::time::Instant;

/// Requests in one timed run: short, so that most runs see no interrupt.
const REQUESTS_PER_RUN: usize = 16_384;
const CONTROL_OPERATIONS_PER_RUN: usize = 16;

#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Sets a case up, in place of the one before.
    Prepare(Work, Abilities),
    /// Times one run of it: nanoseconds per request.
    Time,
    /// Traces at least this many of its requests, on one thread: [`Counts`].
    Count(usize),
    /// Traces the connecting of a QP, which rings a doorbell too: [`Counts`].
    CountConnection,
    /// Counts its doorbells per request at full speed, if it only sends on one busy queue.
    Watch,
    /// Measures the nanoseconds that a flush adds to a plain doorbell.
    Flush,
    /// Makes an object: its footprint, unless its size is refused.
    Footprint(Object, Abilities),
    /// Times a case of UD: the nanoseconds of its control, and its own.
    Ud(ud::Case),
    /// Starts a thread that does nothing.
    AddThread,
    /// Whether the process has only ever had one thread, as glibc sees it.
    IsSingleThreaded,
}

enum Prepared {
    Nothing,
    Data(Threads, Vec<Rig>),
    Control(Box<Population>),
}

impl Prepared {
    fn new(work: &Work, abilities: Abilities) -> Result<Self> {
        Ok(match work {
            Work::Control(control) => Self::Control(Box::new(Population::new(*control)?)),
            Work::Data(traffic) => {
                let new = || Rig::new(traffic, abilities);
                let mut rigs = vec![new()?];
                if traffic.threads == Threads::Two {
                    // Another thread allocates from another arena, away from the first rig's lines.
                    let second = std::thread::scope(|scope| scope.spawn(new).join());
                    rigs.push(second.expect("the second thread failed")?);
                }
                Self::Data(traffic.threads, rigs)
            }
        })
    }

    fn time(&mut self, other_cpu: usize) -> Result<f64> {
        let (time, requests) = match self {
            Self::Nothing => bail!("no case is set up"),
            Self::Control(population) => {
                (population.run(CONTROL_OPERATIONS_PER_RUN)?, CONTROL_OPERATIONS_PER_RUN)
            }
            Self::Data(threads, rigs) => {
                let each = rigs[0].requests();
                let rounds = REQUESTS_PER_RUN / each;
                // The contestant before this one has had the caches and the branch predictor.
                rigs.iter_mut().for_each(|rig| rig.run(rounds / 8));
                let time = match (threads, &mut rigs[..]) {
                    (Threads::Two, [first, second]) => {
                        threads::two(other_cpu, first, second, rounds)
                    }
                    (Threads::Split, [rig]) => threads::split(other_cpu, rig, rounds),
                    (_, rigs) => {
                        let start = Instant::now();
                        rigs[0].run(rounds);
                        start.elapsed()
                    }
                };
                (time, rounds * each)
            }
        };
        Ok(time.as_secs_f64() * 1e9 / requests as f64)
    }

    fn rig(&mut self) -> Result<&mut Rig> {
        let Self::Data(_, rigs) = self else { bail!("only the data path is counted") };
        Ok(&mut rigs[0])
    }

    fn count(&mut self, requests: usize) -> Result<Counts> {
        let rig = self.rig()?;
        let rounds = requests.div_ceil(rig.requests());
        rig.run(1);
        let run = step::trace(&rig.device.doorbells.clone(), || rig.run(rounds))?;
        Ok(Counts::new(&run, rounds * rig.requests()))
    }
}

/// Answers each order on standard input, until that ends.
pub fn serve() -> Result<()> {
    let [other_cpu, cpu] = threads::cpus();
    threads::pin(cpu);
    let mut prepared = Prepared::Nothing;
    for line in std::io::stdin().lines() {
        let answer = match serde_json::from_str(&line?)? {
            Order::Prepare(work, abilities) => {
                drop(prepared);
                prepared = Prepared::new(&work, abilities)?;
                Value::Null
            }
            Order::Time => json!(prepared.time(other_cpu)?),
            Order::Count(requests) => json!(prepared.count(requests)?),
            Order::CountConnection => json!(control::count_connection()?),
            Order::Watch => json!(watch::doorbells(prepared.rig()?)),
            Order::Flush => json!(median(&[(); 5].map(|()| flush::extra_nanoseconds()))),
            Order::Footprint(object, abilities) => json!(memory::footprint(object, abilities)?),
            Order::Ud(case) => json!(ud::measure(case, other_cpu)?),
            Order::AddThread => json!(threads::add_idle()),
            Order::IsSingleThreaded => json!(threads::is_single()),
        };
        println!("{answer}");
    }
    // The simulated kernel tears down ten thousand QPs at once far sooner than one by one.
    std::mem::forget(prepared);
    Ok(())
}
