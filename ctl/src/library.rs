//! Where the two providers' libraries are installed.

use crate::tree::Tree;
use serde::{Deserialize, Serialize};
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

/// A provider for FastLinQ adapters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Provider {
    #[serde(rename = "qedr_rs")]
    Ours,
    #[serde(rename = "qedr")]
    Stock,
}

impl Provider {
    /// Its name in a `driver` line, in its library's file name, and as it registers.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Ours => "qedr_rs",
            Self::Stock => "qedr",
        }
    }

    /// The provider that a `driver` line or `RDMAV_DRIVERS` means by `driver`: a bare name, or a
    /// library's path without its `-rdmavNN.so`.
    pub fn named(driver: &[u8]) -> Option<Self> {
        [Self::Ours, Self::Stock].into_iter().find(|provider| {
            driver.strip_suffix(provider.name().as_bytes()).is_some_and(|before| {
                before.is_empty() || (before.starts_with(b"/") && before.ends_with(b"/lib"))
            })
        })
    }
}

impl Display for Provider {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Ours => "qedr-rs",
            Self::Stock => "stock libqedr",
        })
    }
}

/// A directory's `lib<name>-rdmavNN.so` files.
#[derive(Debug, Clone)]
pub struct Library {
    provider: Provider,
    /// Its path inside the tree.
    pub directory: PathBuf,
    /// Each `NN`: the ABI numbers of libibverbs that would find it.
    pub abis: Vec<u32>,
}

impl Library {
    /// The installation of `provider` that belongs to this program, or else the system's.
    pub fn find(tree: &Tree, provider: Provider) -> Option<Self> {
        let own = own_directory(tree).filter(|_| provider == Provider::Ours);
        own.into_iter().chain(system_directories(tree)).find_map(|directory| {
            let abi = |path: &PathBuf| {
                let name = path.file_name()?.to_str()?.strip_prefix("lib")?;
                let number = name.strip_prefix(provider.name())?.strip_prefix("-rdmav")?;
                number.strip_suffix(".so")?.parse().ok().filter(|_| tree.resolve(path).is_ok())
            };
            let abis: Vec<_> = tree.list(&directory).ok()?.iter().filter_map(abi).collect();
            (!abis.is_empty()).then_some(Self { provider, directory, abis })
        })
    }

    /// The name that loads it from wherever it is: its path without the suffix.
    pub fn stem(&self) -> PathBuf {
        self.directory.join(format!("lib{}", self.provider.name()))
    }
}

/// The file that libibverbs of ABI number `abi` loads for the absolute driver name `stem`.
pub fn with_suffix(stem: &Path, abi: u32) -> PathBuf {
    let mut path = stem.as_os_str().to_owned();
    path.push(format!("-rdmav{abi}.so"));
    path.into()
}

/// `LIBDIR/libibverbs`, for this program at `LIBDIR/qedr-rs/qedrctl` under any prefix.
fn own_directory(tree: &Tree) -> Option<PathBuf> {
    let program = tree.inside(&std::env::current_exe().ok()?)?;
    Some(program.parent()?.parent()?.join("libibverbs"))
}

/// The provider directories of Debian, of RHEL, and of builds with the default prefix.
fn system_directories(tree: &Tree) -> Vec<PathBuf> {
    let mut libdirs = Vec::new();
    for prefix in ["/usr", "/usr/local"].map(Path::new) {
        // The tree may be another architecture's, but our own comes first.
        libdirs.push(prefix.join(format!("lib/{}-linux-gnu", std::env::consts::ARCH)));
        let entries = tree.list(&prefix.join("lib")).unwrap_or_default().into_iter();
        libdirs.extend(entries.filter(|path| path.to_string_lossy().ends_with("-linux-gnu")));
        libdirs.extend([prefix.join("lib64"), prefix.join("lib")]);
    }
    libdirs.into_iter().map(|libdir| libdir.join("libibverbs")).collect()
}
