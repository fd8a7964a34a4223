//! Configuration files: where they really are, and what they hold.

pub mod marked;
pub mod store;

use crate::tree::Tree;
use anyhow::{Context, Result, ensure};
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

/// A real file has a few lines.
const MAX_SIZE: u64 = 16 << 20;

/// A file's bytes, or `None` if there is no such file.
pub type Content = Option<Vec<u8>>;

/// The bytes of a file, of which a missing one has none.
pub fn bytes(content: &Content) -> &[u8] {
    content.as_deref().unwrap_or_default()
}

/// One file, which need not exist.
#[derive(Debug)]
pub struct File {
    /// Its name, as the user knows it.
    pub path: PathBuf,
    /// Where it is or would be, with links followed.
    pub real_path: PathBuf,
    pub content: Content,
}

impl File {
    /// Reads `name` in `tree`. A dangling link, and whatever is not a file, count as missing.
    pub fn read(tree: &Tree, name: &Path) -> Result<Self> {
        let path = tree.outside(name);
        let found = match tree.resolve(name) {
            Ok(real) if real.is_file() => read_bounded(&real).map(|text| (real, Some(text))),
            _ => vacancy(tree, name).map(|real| (real, None)).map_err(Into::into),
        };
        let (real_path, content) = found.with_context(|| format!("reading {}", path.display()))?;
        Ok(Self { path, real_path, content })
    }
}

/// Where `name` would be created, with the links in the directories that exist followed.
fn vacancy(tree: &Tree, name: &Path) -> io::Result<PathBuf> {
    let (parent, last) = name.parent().zip(name.file_name()).ok_or(io::ErrorKind::NotFound)?;
    let parent = match tree.resolve(parent) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => vacancy(tree, parent)?,
        other => other?,
    };
    Ok(parent.join(last))
}

fn read_bounded(path: &Path) -> Result<Vec<u8>> {
    let mut file = fs::File::open(path)?;
    let size = file.metadata()?.len();
    ensure!(size <= MAX_SIZE, "{size} bytes are too many for a configuration file; move it away");
    let mut content = Vec::new();
    file.read_to_end(&mut content)?;
    Ok(content)
}
