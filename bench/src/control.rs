//! The control-path cases. Their times include the simulated kernel's.

use crate::adapter::{self, CqWriter, Kind};
use crate::cases::Control;
use crate::device::{Abilities, Device, NAME};
use crate::fences::Counts;
use crate::step;
use anyhow::Result;
use qedr_verbs::pair::cap;
use qedr_verbs::{AnyCq, Context, Link, Qp, QpSpec, RecvWr};
use std::time::{Duration, Instant};

/// Room in a shared CQ for the completions of destroyed QPs, which stock leaves in it.
const LEFTOVERS: usize = 20_000;

pub struct Population {
    qps: Vec<Option<Qp>>,
    cqs: Vec<AnyCq>,
    /// For a shared CQ.
    writer: Option<CqWriter>,
    rng: fastrand::Rng,
    device: Device,
}

impl Population {
    pub fn new(control: Control) -> Result<Self> {
        let device = Device::open(Abilities::Classic)?;
        let (standing, cqs, entries) = match control {
            Control::Open => (0, 0, 0),
            Control::Qps { standing, shared_cq: false } => (standing, standing, 32),
            Control::Qps { standing, shared_cq: true } => (standing, 1, standing + LEFTOVERS),
        };
        let cqs = (0..cqs).map(|_| device.cq(entries)).collect::<Result<Vec<_>>>()?;
        let writer = (cqs.len() == 1).then(|| CqWriter::new(&device, &cqs[0])).transpose()?;
        let rng = fastrand::Rng::with_seed(1);
        let mut this = Self { qps: vec![None; standing], cqs, writer, rng, device };
        for index in 0..standing {
            this.replace(index)?;
        }
        Ok(this)
    }

    /// The time that `count` operations take.
    pub fn run(&mut self, count: usize) -> Result<Duration> {
        let operation = |_| {
            if self.qps.is_empty() {
                let start = Instant::now();
                drop(Context::open(NAME)?);
                return Ok(start.elapsed());
            }
            let index = self.rng.usize(..self.qps.len());
            self.replace(index)
        };
        (0..count).map(operation).sum()
    }

    /// Times the destruction of one QP and the creation of another in its place.
    fn replace(&mut self, index: usize) -> Result<Duration> {
        let spec = QpSpec::rc(&self.device.pd, &self.cqs[index % self.cqs.len()], cap(16, 1, 0));
        let start = Instant::now();
        self.qps[index] = None;
        let qp = self.qps[index].insert(spec.create()?.0);
        let time = start.elapsed();
        if let Some(writer) = &mut self.writer {
            qp.to_init(1, &Link::default())?;
            qp.post_recv(&[RecvWr::new(1, [self.device.buffer.sge(0..8)])])?;
            writer.write(Kind::Receive, 0, adapter::handle(&self.device, qp)?, 0);
        }
        Ok(time)
    }
}

/// Traces the creation and connection of a QP.
pub fn count_connection() -> Result<Counts> {
    let device = Device::open(Abilities::Classic)?;
    let cq = device.cq(1)?;
    let mut qp = None;
    let spec = QpSpec::rc(&device.pd, &cq, cap(1, 1, 0));
    let run = step::trace(&device.doorbells, || qp = Some(device.ready_qp(&spec)))?;
    qp.transpose()?;
    Ok(Counts::new(&run, 1))
}
