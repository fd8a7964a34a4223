//! libibverbs' configuration: the files of `/etc/libibverbs.d`.

pub mod edit;
pub mod store;
pub mod syntax;

use crate::library::Provider;
use crate::tree::Tree;
use anyhow::{Context, Result, ensure};
use edit::Content;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

/// libibverbs reads every regular file in here, whatever its name.
pub const DIRECTORY: &str = "/etc/libibverbs.d";
/// Stock's file, which belongs to the package of stock's library.
pub const MAIN_FILE: &str = "/etc/libibverbs.d/qedr.driver";
/// A real file has a line or two.
const MAX_SIZE: u64 = 16 << 20;

/// One file of the configuration.
#[derive(Debug)]
pub struct File {
    /// Its name in the directory, as the user knows it.
    pub path: PathBuf,
    /// Where it is, with links followed.
    pub real_path: PathBuf,
    pub content: Content,
}

/// Reads the configuration. `qedr.driver` comes first, even if it is missing.
pub fn read(tree: &Tree) -> Result<Vec<File>> {
    let directory = Path::new(DIRECTORY);
    let reading = |path: &Path| format!("reading {}", tree.outside(path).display());
    let entries = tree.list(directory).with_context(|| reading(directory))?;
    let mut files = vec![main_file(tree)?];
    for entry in entries {
        // libibverbs passes over dangling links and whatever is not a file.
        let Some(real_path) = tree.resolve(&entry).ok().filter(|path| path.is_file()) else {
            continue;
        };
        let content = Some(read_bounded(&real_path).with_context(|| reading(&entry))?);
        match files.iter_mut().find(|file| file.real_path == real_path) {
            Some(known) => known.content = content,
            None => files.push(File { path: tree.outside(&entry), real_path, content }),
        }
    }
    Ok(files)
}

/// The contents of `files`, in order.
pub fn contents(files: &[File]) -> Vec<Content> {
    files.iter().map(|file| file.content.clone()).collect()
}

/// Whether any of `files` names our provider.
pub fn is_enabled(files: &[File]) -> bool {
    edit::any_names(&contents(files), Provider::Ours)
}

/// Where `qedr.driver` is or would be, still unread.
fn main_file(tree: &Tree) -> Result<File> {
    let name = Path::new(MAIN_FILE);
    let real_path = match tree.resolve(name) {
        Ok(real_path) if real_path.is_file() => real_path,
        _ => tree.resolve(Path::new(DIRECTORY))?.join("qedr.driver"),
    };
    Ok(File { path: tree.outside(name), real_path, content: None })
}

fn read_bounded(path: &Path) -> Result<Vec<u8>> {
    let mut file = fs::File::open(path)?;
    let size = file.metadata()?.len();
    ensure!(size <= MAX_SIZE, "{size} bytes are too many for a list of providers; move it away");
    let mut content = Vec::new();
    file.read_to_end(&mut content)?;
    Ok(content)
}
