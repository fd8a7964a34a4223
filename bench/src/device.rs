//! An open device, and the objects that every case makes on it.

use anyhow::{Context as _, Result};
use qedr_sim_control::Control;
use qedr_verbs::sys::*;
use qedr_verbs::{ALL_WC_FIELDS, Buffer, Context, Cq, CqEx, FULL_ACCESS, Link, Pd, Qp, QpSpec};
use serde::{Deserialize, Serialize};
use std::ops::Range;

pub const NAME: &str = "qedr0";

/// What a contestant may use.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Abilities {
    /// Stock's.
    Classic,
    Modern,
    /// Every QP and CQ is in a thread domain.
    ThreadDomain,
}

pub struct Device {
    pub context: Context,
    pub pd: Pd,
    pub buffer: Buffer,
    pub sim: Control,
    pub abilities: Abilities,
    /// The addresses of the doorbell region.
    pub doorbells: Range<u64>,
}

impl Device {
    pub fn open(abilities: Abilities) -> Result<Self> {
        let before = write_only_mappings()?;
        let context = Context::open(NAME)?;
        let doorbells = write_only_mappings()?.into_iter().find(|range| !before.contains(range));
        let mut pd = context.alloc_pd()?;
        if abilities == Abilities::ThreadDomain {
            // SAFETY: a case that has two threads gives each of them a device, or only a CQ.
            pd = pd.parent_domain(Some(&unsafe { context.alloc_td() }?))?;
        }
        Ok(Self {
            buffer: pd.buffer(8192, FULL_ACCESS)?,
            doorbells: doorbells.context("the provider mapped no doorbell region")?,
            sim: Control::connect()?,
            context,
            pd,
            abilities,
        })
    }

    /// A CQ, and its extended form if the provider has one.
    pub fn cq(&self, entries: usize) -> Result<(Cq, Option<CqEx>)> {
        let cqe = entries.try_into()?;
        if self.abilities == Abilities::Classic {
            return Ok((self.context.create_cq(cqe, None)?, None));
        }
        let attr =
            ibv_cq_init_attr_ex { cqe, wc_flags: ALL_WC_FIELDS.into(), ..Default::default() };
        let domain = (self.abilities == Abilities::ThreadDomain).then_some(&self.pd);
        // SAFETY: one thread at a time polls a CQ.
        let cq = unsafe { self.context.create_cq_ex_with(attr, None, domain) }?;
        Ok((cq.clone().into(), Some(cq)))
    }

    /// A QP that is ready to send. No adapter runs, so its peer need not exist.
    pub fn ready_qp(&self, spec: &QpSpec) -> Result<Qp> {
        const OTHER_ADAPTER: [u8; 16] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 127, 0, 0, 2];
        let (qp, link) = (spec.create()?.0, Link::default());
        if !self.context.is_iwarp() {
            qp.to_init(1, &link)?;
            qp.to_rtr(1, 0, OTHER_ADAPTER, qp.number(), &link)?;
            qp.to_rts(&link)?;
        }
        Ok(qp)
    }
}

fn write_only_mappings() -> Result<Vec<Range<u64>>> {
    let parse = |line: &str| {
        let (start, end) = line.split_once(" -w-s")?.0.split_once('-')?;
        Some(u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?)
    };
    Ok(std::fs::read_to_string("/proc/self/maps")?.lines().filter_map(parse).collect())
}
