//! Reading sysfs, from where libibverbs takes it to be.

use std::path::{Path, PathBuf};
use std::{env, fs};

/// The place of `name`, which is relative to the top of sysfs.
pub fn path(name: impl AsRef<Path>) -> PathBuf {
    PathBuf::from(env::var_os("SYSFS_PATH").unwrap_or("/sys".into())).join(name)
}

/// The directories of the RDMA devices of every make.
pub fn devices() -> impl Iterator<Item = PathBuf> {
    entries(&path("class/infiniband"))
}

/// The directory of the RDMA device `name`.
pub fn device(name: &str) -> PathBuf {
    path("class/infiniband").join(name)
}

/// What `directory` holds, if it can be read.
pub fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The value of an attribute, if it has one.
pub fn read(attribute: &Path) -> Option<String> {
    Some(fs::read_to_string(attribute).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}
