//! Directories under `target/kernel` that are made again only when their inputs change.

use crate::workspace;
use anyhow::{Context, Result};
use std::collections::BTreeMap;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

/// A lock for each directory, so that two threads which need it make it once.
static LOCKS: Mutex<BTreeMap<String, Arc<Mutex<()>>>> = Mutex::new(BTreeMap::new());

/// The directory `name`, filled by `make` unless it was last made from equal `inputs`.
pub fn directory(
    name: &str,
    inputs: impl Hash,
    make: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let lock = Arc::clone(
        LOCKS.lock().unwrap_or_else(PoisonError::into_inner).entry(name.into()).or_default(),
    );
    let _making = lock.lock().unwrap_or_else(PoisonError::into_inner);

    let dir = path(name);
    let stamp = dir.join(".inputs");
    let digest = format!("{:016x}", digest((&dir, inputs)));
    if fs::read_to_string(&stamp).is_ok_and(|old| old == digest) {
        return Ok(dir);
    }
    make(&empty_directory(name)?)?;
    fs::write(stamp, digest)?;
    Ok(dir)
}

/// The directory `name`, with nothing in it.
pub fn empty_directory(name: &str) -> Result<PathBuf> {
    let dir = path(name);
    if dir.exists() {
        fs::remove_dir_all(&dir).with_context(|| format!("removing {}", dir.display()))?;
    }
    fs::create_dir_all(&dir).with_context(|| format!("creating {}", dir.display()))?;
    Ok(dir)
}

/// A digest of the names and contents of all files under `dir`.
pub fn contents(dir: &Path) -> Result<u64> {
    let digests = files(dir)?
        .into_iter()
        .map(|file| Ok(digest((fs::read(dir.join(&file))?, file))))
        .collect::<Result<Vec<_>>>()?;
    Ok(digest(digests))
}

/// The files under `dir`, relative to it and sorted.
pub fn files(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(dir).with_context(|| format!("reading {}", dir.display()))? {
        let name = PathBuf::from(entry?.file_name());
        if dir.join(&name).is_dir() {
            found.extend(files(&dir.join(&name))?.iter().map(|file| name.join(file)));
        } else {
            found.push(name);
        }
    }
    found.sort();
    Ok(found)
}

fn path(name: &str) -> PathBuf {
    workspace::target().join("kernel").join(name)
}

/// A digest of `value`.
pub fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
