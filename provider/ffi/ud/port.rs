//! What UD asks about the adapter's port.

use crate::error::{Errno, Result};
use crate::ffi::context::query_port;
use crate::ffi::library::library;
use crate::ffi::object::Live;
use crate::ud::{Gid, PORT, ip_of};
use rdma_core_sys::*;

pub fn attributes(context: Live<ibv_context>) -> Result<ibv_port_attr> {
    /// A later release's struct may be longer than the one that we were built with.
    #[derive(Default)]
    #[repr(C)]
    struct Roomy(ibv_port_attr, [u64; 8]);

    let mut attr = Roomy::default();
    // SAFETY: it has room for any release's struct.
    Errno::check(unsafe { query_port(context, PORT, (&raw mut attr).cast()) }).map(|()| attr.0)
}

/// An entry of the GID table, and its bytes. Fails with EINVAL for one that is empty.
pub fn gid(context: Live<ibv_context>, index: u8) -> Result<(Gid, ibv_gid)> {
    let (query, mut entry) = (library()?.query_gid_ex, ibv_gid_entry::default());
    // SAFETY: the context is live, and the size is the entry's.
    let code = unsafe {
        query(context.raw(), PORT.into(), index.into(), &mut entry, 0, size_of_val(&entry))
    };
    Errno::INVALID.unless(code != libc::ENODATA).and(Errno::check(code))?;
    Ok((Gid { ip: ip_of(bytes(&entry.gid)), interface: entry.ndev_ifindex }, entry.gid))
}

pub fn bytes(gid: &ibv_gid) -> [u8; 16] {
    // SAFETY: any bytes are a GID.
    unsafe { gid.raw }
}

/// The entries that are in use, with their indices. The table may have holes.
pub fn gids(
    context: Live<ibv_context>,
) -> Result<impl Iterator<Item = Result<(u8, Gid, ibv_gid)>>> {
    let indices = (0..=u8::MAX).take(attributes(context)?.gid_tbl_len.try_into().unwrap_or(0));
    let entries = indices.map(move |index| gid(context, index).map(|(gid, raw)| (index, gid, raw)));
    Ok(entries.filter(|entry| !matches!(entry, Err(Errno::INVALID))))
}
