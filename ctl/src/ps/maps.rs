//! What the files that a process has mapped tell of who serves it.

use super::procfs::{self, printable};
use crate::library::Provider;
use serde::Serialize;
use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{env, fs};

/// The simulator's doorbell region, which is followed by its adapter's name.
const SIMULATED_DEVICE: &str = "/memfd:qedr-sim-device ";
/// Far more than the 65,530 mappings that Linux allows by default.
const MAX_BYTES: u64 = 256 << 20;

/// Who serves a process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Server {
    #[serde(rename = "qedr_rs")]
    Ours,
    #[serde(rename = "qedr")]
    Stock,
    /// Stock is loaded, and so is a build of ours that may be too old to show itself.
    StockOrOurs,
    Other,
    Unknown,
}

impl Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Ours => Provider::Ours.fmt(f),
            Self::Stock => Provider::Stock.fmt(f),
            Self::StockOrOurs => f.write_str("stock libqedr or another build of qedr-rs"),
            Self::Other => f.write_str("another provider"),
            Self::Unknown => f.write_str("an unknown provider"),
        }
    }
}

/// The mapped files that have to do with FastLinQ adapters, and their inodes.
#[derive(Debug, Default)]
pub struct Maps(BTreeMap<String, u64>);

impl Maps {
    /// Reads those of the process in `directory`. This waits while it changes its mappings.
    pub fn read(directory: &Path) -> io::Result<Self> {
        let mut files = BTreeMap::new();
        let maps = BufReader::new(fs::File::open(directory.join("maps"))?.take(MAX_BYTES));
        for line in maps.split(b'\n') {
            let line = line?;
            let line = String::from_utf8_lossy(&line);
            let mut fields = line.splitn(6, ' ').skip(4);
            if let Some((inode, path)) = fields.next().zip(fields.next()) {
                if path.contains("qedr") {
                    files.insert(path.trim_start().to_owned(), inode.parse().unwrap_or(0));
                }
            }
        }
        Ok(Self(files))
    }

    /// The simulated adapters that it has open.
    pub fn simulated_adapters(&self) -> impl Iterator<Item = String> {
        let name = |path: &String| {
            Some(printable(path.strip_prefix(SIMULATED_DEVICE)?.split(' ').next()?))
        };
        self.0.keys().filter_map(name)
    }

    /// Whether one of our provider's tables is mapped.
    pub fn has_table(&self) -> bool {
        self.0.keys().any(|path| procfs::table_name(path).is_some())
    }

    /// Who serves it, and from which library. libibverbs loads every provider, so being loaded
    /// proves little. But ours has a table wherever it serves.
    pub fn server(&self, has_table: bool) -> (Server, Option<String>) {
        let library = |starts: &[&str]| {
            let is_it = |path: &str| starts.iter().any(|start| file_name(path).starts_with(start));
            self.0.iter().find(|(path, _)| is_it(path))
        };
        let (ours, stock) = (library(&["libqedr_rs"]), library(&["libqedr-", "libqedr."]));
        let (server, library) = match (ours, stock) {
            _ if has_table || self.has_table() => (Server::Ours, ours.or(stock)),
            (Some((_, &inode)), _) if Some(inode) != own_inode() => match stock {
                Some(_) => (Server::StockOrOurs, None),
                None => (Server::Ours, ours),
            },
            (_, Some(_)) => (Server::Stock, stock),
            (_, None) => (Server::Other, None),
        };
        (server, library.map(|(path, _)| printable(path)))
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

/// That of the provider which was built with this program.
fn own_inode() -> Option<u64> {
    Some(env::current_exe().ok()?.with_file_name("libqedr_rs.so").metadata().ok()?.ino())
}
