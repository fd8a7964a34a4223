//! An open device, and the objects that every case makes on it.

use anyhow::{Context as _, Result};
use qedr_sim_control::Control;
use qedr_verbs::{
    Address, AnyCq, Buffer, Context, End, FULL_ACCESS, Handshake, Interface, Link, Pd, Qp, QpSpec,
    Role,
};
use serde::{Deserialize, Serialize};
use std::net::Ipv4Addr;
use std::ops::Range;

pub const NAME: &str = "qedr0";

/// What a contestant may use.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Abilities {
    /// Stock's.
    Classic,
    Extended,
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

    /// A CQ, which is extended if the provider has that.
    pub fn cq(&self, entries: usize) -> Result<AnyCq> {
        let (context, entries) = (&self.context, entries.try_into()?);
        Ok(match self.abilities {
            Abilities::Classic => AnyCq::new(context, Interface::Classic, entries, None),
            Abilities::Extended => AnyCq::new(context, Interface::Extended, entries, None),
            // SAFETY: one thread at a time polls a CQ.
            Abilities::ThreadDomain => unsafe {
                AnyCq::single_threaded(context, &self.pd, entries, None)
            },
        }?)
    }

    /// A QP that is ready to send. No adapter runs, so its peer need not exist.
    pub fn ready_qp(&self, spec: &QpSpec) -> Result<Qp> {
        let (qp, _) = spec.create()?;
        if !self.context.is_iwarp() {
            let gid = Ipv4Addr::new(127, 0, 0, 2).to_ipv6_mapped().octets();
            let end = End::new(&self.context, &qp);
            let mut handshake = Handshake::new(end, Role::Active, &Link::default())?;
            handshake.start(Address::Roce { gid, qp_num: qp.number() })?;
            drop(handshake.finish()?);
        }
        Ok(qp)
    }
}

/// A range of this process's addresses.
pub struct Mapping {
    pub range: Range<u64>,
    is_write_only: bool,
    /// Backed by no file, and neither a stack nor malloc's main arena.
    pub is_anonymous: bool,
}

pub fn mappings() -> Result<Vec<Mapping>> {
    let parse = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let (start, end) = fields.first()?.split_once('-')?;
        Some(Mapping {
            range: u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?,
            is_write_only: fields.get(1) == Some(&"-w-s"),
            is_anonymous: fields.get(5).is_none_or(|&name| name == "/dev/zero"),
        })
    };
    Ok(std::fs::read_to_string("/proc/self/maps")?.lines().filter_map(parse).collect())
}

fn write_only_mappings() -> Result<Vec<Range<u64>>> {
    let write_only = mappings()?.into_iter().filter(|mapping| mapping.is_write_only);
    Ok(write_only.map(|mapping| mapping.range).collect())
}
