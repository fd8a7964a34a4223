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
        let own = own_libdir(tree).filter(|_| provider == Provider::Ours);
        let system = ["/usr", "/usr/local"].map(|prefix| libdirs(tree, Path::new(prefix)));
        Self::first(tree, provider, own.into_iter().chain(system.concat()))
    }

    /// The installation of `provider` under `prefix`.
    pub fn under(tree: &Tree, provider: Provider, prefix: &Path) -> Option<Self> {
        Self::first(tree, provider, libdirs(tree, prefix))
    }

    /// The installation of our provider that belongs to this program.
    pub fn own(tree: &Tree) -> Option<Self> {
        Self::first(tree, Provider::Ours, own_libdir(tree))
    }

    fn first(
        tree: &Tree,
        provider: Provider,
        libdirs: impl IntoIterator<Item = PathBuf>,
    ) -> Option<Self> {
        libdirs.into_iter().map(|libdir| libdir.join("libibverbs")).find_map(|directory| {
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

/// `LIBDIR`, for this program at `LIBDIR/qedr-rs/qedrctl` under any prefix.
fn own_libdir(tree: &Tree) -> Option<PathBuf> {
    let program = tree.inside(&std::env::current_exe().ok()?)?;
    Some(program.parent()?.parent()?.to_owned())
}

/// Where libraries may be under `prefix`, by the customs of Debian, of RHEL and of plain builds.
pub fn libdirs(tree: &Tree, prefix: &Path) -> Vec<PathBuf> {
    // The tree may be another architecture's, but our own comes first.
    let mut libdirs = vec![prefix.join(format!("lib/{}-linux-gnu", std::env::consts::ARCH))];
    let entries = tree.list(&prefix.join("lib")).unwrap_or_default().into_iter();
    libdirs.extend(entries.filter(|path| path.to_string_lossy().ends_with("-linux-gnu")));
    libdirs.extend([prefix.join("lib64"), prefix.join("lib")]);
    libdirs
}
