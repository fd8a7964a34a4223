//! `qedrctl env`: the variables that switch one job, under any libibverbs and with no root.

use crate::files::bytes;
use crate::library::{Library, Provider, with_suffix};
use crate::open_mpi::{self, EXCLUDED_PROVIDERS};
use crate::output::{Exit, Report};
use crate::site::Site;
use crate::tree::Tree;
use crate::ucx;
use anyhow::{Context, Result, ensure};
use qedr_verbs::sys::private::GENERATIONS;
use serde::Serialize;
use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// What parts the names in `RDMAV_DRIVERS`.
const DRIVER_SEPARATORS: [char; 2] = [':', ';'];
/// Old releases of UCX, such as 1.13, would warn in every process that they have no fence mode.
const QUIET_UCX: (&str, &str) = ("UCX_WARN_UNUSED_ENV_VARS", "n");

/// The variables to export.
#[derive(Debug, Serialize)]
pub struct Environment {
    variables: BTreeMap<&'static str, String>,
}

/// The variable that libibverbs follows before its files, and its value.
pub fn drivers() -> Option<(&'static str, String)> {
    let variable = |name| Some((name, env::var(name).ok()?));
    ["RDMAV_DRIVERS", "IBV_DRIVERS"].into_iter().find_map(variable)
}

/// The FastLinQ provider that the environment has libibverbs load first, and its name there.
pub fn first_provider(drivers: &str) -> Option<(Provider, &[u8])> {
    let mut names = drivers.split(DRIVER_SEPARATORS).map(str::as_bytes);
    names.find_map(|name| Some((Provider::named(name)?, name)))
}

/// Works them out, from this process's own environment.
pub fn for_a_job() -> Result<Environment> {
    let site = Site::new(None, None)?;
    let stem = our_stem(&site.tree)?;
    let ours = stem.to_str().filter(|stem| !stem.contains(DRIVER_SEPARATORS));
    let ours = ours.with_context(|| format!("RDMAV_DRIVERS can't hold the path {stem:?}"))?;
    let before = drivers().map(|(_, value)| value).unwrap_or_default();
    let is_other =
        |name: &&str| !name.is_empty() && Provider::named(name.as_bytes()) != Some(Provider::Ours);
    let drivers = [ours].into_iter().chain(before.split(DRIVER_SEPARATORS).filter(is_other));
    let mut variables = BTreeMap::from([("RDMAV_DRIVERS", drivers.collect::<Vec<_>>().join(":"))]);

    // The job's UCX may be one that does not read the system's file, so our lines there don't
    // count. A file that this user can't read is not read by their UCX either.
    let own = ucx::read(&site).map(|file| ucx::edit::remove(&file).content().map(Vec::from));
    let own = own.unwrap_or_default();
    for setting in &ucx::SETTINGS {
        let is_exported = env::var_os(setting.name).is_some_and(|value| value == setting.value);
        if is_exported || !(setting.is_in_environment() || setting.is_in_file(bytes(&own))) {
            variables.insert(setting.name, setting.value.into());
        }
    }
    let (quiet, value) = QUIET_UCX;
    variables.insert(quiet, env::var(quiet).unwrap_or(value.into()));

    let is_users = |name: &&str| env::var_os(name).is_some_and(|list| list != EXCLUDED_PROVIDERS);
    if !open_mpi::VARIABLES.iter().any(is_users) {
        variables.insert(open_mpi::VARIABLES[0], EXCLUDED_PROVIDERS.into());
    }
    Ok(Environment { variables })
}

/// The name under which any libibverbs can load our library.
fn our_stem(tree: &Tree) -> Result<PathBuf> {
    if let Some(installed) = Library::own(tree) {
        return Ok(installed.stem());
    }
    let library = env::current_exe()?.with_file_name("libqedr_rs.so");
    if library.exists() {
        return link_in_cache(&library);
    }
    let installed = Library::find(tree, Provider::Ours);
    Ok(installed.context("the provider, libqedr_rs.so, is not installed")?.stem())
}

/// Gives a library that was built but not installed the names that libibverbs looks for.
fn link_in_cache(library: &Path) -> Result<PathBuf> {
    let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")));
    let cache = cache.context("qedr-rs is not installed, and there is no HOME to keep links in")?;
    let mut hasher = DefaultHasher::new();
    library.hash(&mut hasher);
    let directory = cache.join(format!("qedr-rs/{:016x}", hasher.finish()));
    let making = || format!("making links in {}", directory.display());
    fs::create_dir_all(&directory).with_context(making)?;

    let stem = directory.join("libqedr_rs");
    for link in GENERATIONS.iter().map(|generation| with_suffix(&stem, generation.abi)) {
        match symlink(library, &link) {
            // An earlier run made it, or another rank of the same job.
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                let is_ours = fs::read_link(&link).is_ok_and(|target| target == library);
                ensure!(is_ours, "{} is in the way; delete it", link.display());
            }
            other => other.with_context(making)?,
        }
    }
    Ok(stem)
}

impl Display for Environment {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.variables.iter().try_for_each(|(name, value)| {
            // Only a NUL can't be quoted, and no path or variable has one.
            writeln!(f, "export {name}={}", shlex::try_quote(value).map_err(|_| fmt::Error)?)
        })
    }
}

impl Report for Environment {
    fn exit(&self) -> Exit {
        Exit::Success
    }
}
