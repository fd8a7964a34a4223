//! The prefixes whose programs this user is likely to run, such as conda's and Spack's.

use crate::site::Site;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// Those of the programs on PATH, and every environment that conda has on record.
pub fn in_use() -> Vec<Site> {
    let path = env::var_os("PATH").unwrap_or_default();
    let on_path = env::split_paths(&path).filter_map(|bin| Some(bin.parent()?.to_owned()));
    let record = env::var_os("HOME").map(|home| Path::new(&home).join(".conda/environments.txt"));
    let recorded = record.and_then(|file| fs::read_to_string(file).ok()).unwrap_or_default();
    let active = env::var_os("CONDA_PREFIX").map(PathBuf::from);
    let all = on_path.chain(active).chain(recorded.lines().map(PathBuf::from));
    let real: BTreeSet<_> = all.filter_map(|prefix| prefix.canonicalize().ok()).collect();
    real.iter().filter_map(|prefix| site(prefix)).collect()
}

/// The prefix of the libibverbs at `library`, if that has a configuration of its own.
pub fn of_library(library: &Path) -> Option<Site> {
    site(library.parent()?.parent()?).filter(|site| site.verbs_directory().is_dir())
}

fn site(prefix: &Path) -> Option<Site> {
    let is_system = ["/", "/usr"].map(Path::new).contains(&prefix);
    Site::new(None, Some(prefix)).ok().filter(|_| !is_system)
}
