//! Whose configuration is meant: the system's, or that of a copy of rdma-core under a prefix.

use crate::library::{Library, Provider};
use crate::tree::Tree;
use anyhow::{Context, Result};
use std::path::{self, Path, PathBuf};

/// One installation of rdma-core, and of the UCX and Open MPI that go with it.
#[derive(Debug)]
pub struct Site {
    pub tree: Tree,
    /// An absolute path in the tree, or `None` for the distribution's own.
    pub prefix: Option<PathBuf>,
}

impl Site {
    /// The one that `--root` and `--prefix` name.
    pub fn new(root: Option<&Path>, prefix: Option<&Path>) -> Result<Self> {
        let tree = Tree::new(root)?;
        let existing = |prefix: &Path| {
            let start = if root.is_some() { "/" } else { "." };
            let absolute = path::absolute(Path::new(start).join(prefix));
            let found = absolute.and_then(|path| tree.resolve(&path).and(Ok(path)));
            found.with_context(|| format!("--prefix {}", prefix.display()))
        };
        Ok(Self { prefix: prefix.map(existing).transpose()?, tree })
    }

    /// libibverbs reads every regular file in here, whatever its name.
    pub fn verbs_directory(&self) -> PathBuf {
        self.etc().join("libibverbs.d")
    }

    /// Where UCX looks for its configuration.
    pub fn ucx_directory(&self) -> PathBuf {
        self.etc().join("ucx")
    }

    /// Its stock libqedr.
    pub fn stock(&self) -> Option<Library> {
        match &self.prefix {
            Some(prefix) => Library::under(&self.tree, Provider::Stock, prefix),
            None => Library::find(&self.tree, Provider::Stock),
        }
    }

    /// The advice to switch it on.
    pub fn how_to_enable(&self) -> String {
        match self.prefix.as_ref().map(|prefix| prefix.to_string_lossy()) {
            None => "run \"qedrctl enable\" as root".to_owned(),
            Some(prefix) => {
                let quoted = shlex::try_quote(&prefix).unwrap_or_default();
                format!("run \"qedrctl enable --prefix {quoted}\"")
            }
        }
    }

    /// Where its configuration is.
    pub fn etc(&self) -> PathBuf {
        self.prefix.as_deref().unwrap_or(Path::new("/")).join("etc")
    }
}
