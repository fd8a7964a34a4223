//! An adapter's table of GIDs, its addresses on RoCE.

use crate::sysfs::{self, read};
use serde::Serialize;
use std::net::Ipv6Addr;
use std::path::PathBuf;

/// An entry of the GID table that is in use.
#[derive(Debug, Serialize)]
pub struct Gid {
    pub index: u16,
    pub gid: Ipv6Addr,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub interface: Option<String>,
}

/// Those of `adapter`, in order.
pub fn table(adapter: &str) -> Vec<Gid> {
    let port = sysfs::device(adapter).join("ports/1");
    let entry = |file: PathBuf| {
        let name = file.file_name()?.to_str()?;
        let gid = read(&file)?.parse().ok().filter(|gid: &Ipv6Addr| !gid.is_unspecified())?;
        let attribute = |kind| read(&port.join("gid_attrs").join(kind).join(name));
        let (kind, interface) = (attribute("types"), attribute("ndevs"));
        Some(Gid { index: name.parse().ok()?, gid, kind, interface })
    };
    let mut gids: Vec<_> = sysfs::entries(&port.join("gids")).filter_map(entry).collect();
    gids.sort_by_key(|gid| gid.index);
    gids
}
