//! The system tree being worked on: `/`, or another one under `--root`.

use anyhow::{Context, Result};
use rustix::io::Errno;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// The kernel's limit on the symbolic links in one path.
const MAX_LINKS: usize = 40;

/// A directory that stands for `/`.
#[derive(Debug)]
pub struct Tree {
    root: PathBuf,
}

impl Tree {
    /// The tree at `root`, or this machine's own.
    pub fn new(root: Option<&Path>) -> Result<Self> {
        let root = root.unwrap_or(Path::new("/"));
        let root = root.canonicalize().with_context(|| format!("--root {}", root.display()))?;
        Ok(Self { root })
    }

    /// Whether this is the running system.
    pub fn is_live(&self) -> bool {
        self.root == Path::new("/")
    }

    /// `path` of the tree as a person outside would write it, with its links unresolved.
    pub fn outside(&self, path: &Path) -> PathBuf {
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// What a program inside the tree calls `path`, if it is in the tree.
    pub fn inside(&self, path: &Path) -> Option<PathBuf> {
        Some(Path::new("/").join(path.strip_prefix(&self.root).ok()?))
    }

    /// The real place of `path`, with links followed as they would be after `chroot`: neither an
    /// absolute link nor `..` leads out of the tree.
    pub fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        let reversed = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
        let mut pending = reversed(path);
        let mut real = self.root.clone();
        let mut links = 0;
        while let Some(name) = pending.pop() {
            match name.to_str() {
                Some("/") => real.clone_from(&self.root),
                Some(".") => {}
                Some("..") if real == self.root => {}
                Some("..") => drop(real.pop()),
                _ => real.push(name),
            }
            if fs::symlink_metadata(&real)?.is_symlink() {
                links += 1;
                if links > MAX_LINKS {
                    return Err(Errno::LOOP.into());
                }
                pending.extend(reversed(&fs::read_link(&real)?));
                real.pop();
            }
        }
        Ok(real)
    }

    /// The paths, inside the tree, of the entries of `directory`, sorted.
    pub fn list(&self, directory: &Path) -> io::Result<Vec<PathBuf>> {
        let entries = fs::read_dir(self.resolve(directory)?)?;
        let mut paths = entries
            .map(|entry| Ok(directory.join(entry?.file_name())))
            .collect::<io::Result<Vec<_>>>()?;
        paths.sort();
        Ok(paths)
    }
}
