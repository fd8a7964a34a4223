//! A context's memory regions by lkey, and the checks that an adapter makes of an SGE.

use super::Engine;
use crate::error::{Errno, Result};
use crate::io::registered::Registered;
use rdma_core_sys::ibv_sge;
use rustc_hash::FxHashMap;

pub struct Region {
    /// The kernel's handle, which a parent domain shares with its protection domain.
    pub pd: u32,
    pub iova: u64,
    pub is_writable: bool,
    pub memory: Registered,
}

/// Each region has a serial number, as the kernel may reuse an lkey before its listing is gone.
#[derive(Default)]
pub(super) struct Regions(FxHashMap<u32, (Region, u64)>, u64);

/// A region's place in the table. Once it has been dropped, nothing more is written to the region.
pub struct Listing<'a> {
    engine: &'a Engine,
    lkey: u32,
    serial: u64,
}

impl Engine {
    pub fn list_region(&self, lkey: u32, region: Region) -> Result<Listing<'_>> {
        let Regions(table, serial) = &mut self.control()?.regions;
        table.try_reserve(1)?;
        *serial += 1;
        table.insert(lkey, (region, *serial));
        Ok(Listing { engine: self, lkey, serial: *serial })
    }
}

impl Drop for Listing<'_> {
    /// If the lock can't be had, then no thread that could write can have it either.
    fn drop(&mut self) {
        let Ok(mut tables) = self.engine.control() else { return };
        if tables.regions.0.get(&self.lkey).is_some_and(|&(_, serial)| serial == self.serial) {
            tables.regions.0.remove(&self.lkey);
        }
    }
}

impl Regions {
    /// The memory that has all of `sge`, and the SGE's offset in it.
    fn find(&self, pd: u32, sge: &ibv_sge, writes: bool) -> Result<(&Registered, usize)> {
        let (region, _) = self.0.get(&sge.lkey).ok_or(Errno::FAULT)?;
        let offset = usize::try_from(sge.addr.wrapping_sub(region.iova)).unwrap_or(usize::MAX);
        let fits = region.memory.contains(offset, sge.length as usize);
        Errno::FAULT.unless(fits && region.pd == pd && (region.is_writable || !writes))?;
        Ok((&region.memory, offset))
    }

    /// Appends the SGEs' bytes to `out`, which has the capacity for them.
    pub fn gather(&self, pd: u32, sges: &[ibv_sge], out: &mut Vec<u8>) -> Result<()> {
        sges.iter().filter(|sge| sge.length != 0).try_for_each(|sge| {
            let (memory, offset) = self.find(pd, sge, false)?;
            memory.read(offset, sge.length as usize, out)
        })
    }

    /// Fills the start of the SGEs with `bytes`. With a bad key among them, it writes nothing.
    pub fn scatter<'s>(
        &self,
        pd: u32,
        sges: impl Iterator<Item = &'s ibv_sge> + Clone,
        mut bytes: &[u8],
    ) -> Result<()> {
        let mut sges = sges.filter(|sge| sge.length != 0);
        sges.clone().skip(1).try_for_each(|sge| self.find(pd, sge, true).map(drop))?;
        sges.try_for_each(|sge| {
            let (memory, offset) = self.find(pd, sge, true)?;
            let part;
            (part, bytes) = bytes.split_at(bytes.len().min(sge.length as usize));
            memory.write(offset, part)
        })
    }
}
