//! Changes files so that a reader, or a crash, sees each one either old or new.

use super::File;
use super::edit::Content;
use anyhow::{Context, Result, ensure};
use rustix::fs::{FlockOperation, flock};
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

/// The right to change a directory's files, held by one `qedrctl` at a time.
pub struct Lock {
    _directory: fs::File,
}

impl Lock {
    /// Waits for it.
    pub fn take(directory: &Path) -> io::Result<Self> {
        let directory = fs::File::open(directory)?;
        flock(&directory, FlockOperation::LockExclusive)?;
        Ok(Self { _directory: directory })
    }

    /// Gives each file its new content. None changes until all are written and on disk.
    pub fn replace(&self, changes: &[(&File, &Content)]) -> Result<()> {
        let writing = |file: &File| format!("writing {}", file.path.display());
        let mut drafts = Vec::new();
        for &(file, content) in changes {
            let draft = content.as_ref().map(|text| Draft::write(file, text)).transpose();
            drafts.push(draft.with_context(|| writing(file))?);
        }
        for (&(file, _), draft) in changes.iter().zip(drafts) {
            commit(&file.real_path, draft).with_context(|| writing(file))?;
        }
        Ok(())
    }
}

fn commit(path: &Path, draft: Option<Draft>) -> io::Result<()> {
    match draft {
        Some(draft) => fs::rename(draft.path(), path)?,
        None => fs::remove_file(path)?,
    }
    path.parent().map_or(Ok(()), |parent| fs::File::open(parent)?.sync_all())
}

/// A file's next version. It waits in a directory of its own, because libibverbs would read it
/// if it lay beside the file, and would go on doing so after a crash.
struct Draft {
    directory: PathBuf,
}

impl Draft {
    fn write(file: &File, text: &[u8]) -> Result<Self> {
        let mut directory = file.real_path.clone().into_os_string();
        directory.push(".qedrctl-draft");
        // Clears away the draft of a run that was killed.
        drop(Self { directory: directory.clone().into() });
        fs::DirBuilder::new().mode(0o700).create(&directory)?;
        let draft = Self { directory: directory.into() };

        let mut new = fs::File::create_new(draft.path())?;
        new.write_all(text)?;
        if file.content.is_some() {
            copy_attributes(&file.real_path, &new, &draft.path())?;
        } else {
            let is_vacant = fs::symlink_metadata(&file.real_path).is_err();
            ensure!(is_vacant, "it is neither a file nor a link to one; remove it first");
            // Every user's programs read it, whatever root's umask is.
            new.set_permissions(Permissions::from_mode(0o644))?;
        }
        new.sync_all()?;
        Ok(draft)
    }

    fn path(&self) -> PathBuf {
        self.directory.join("draft")
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.directory);
    }
}

/// Copies the owner, the mode, and the extended attributes that hold ACLs and SELinux labels.
fn copy_attributes(old: &Path, new: &fs::File, new_path: &Path) -> io::Result<()> {
    let metadata = fs::metadata(old)?;
    fchown(new, Some(metadata.uid()), Some(metadata.gid()))?;
    // A file system that can't list them has none.
    for name in xattr::list(old).into_iter().flatten() {
        let is_checksum = name == "security.ima" || name == "security.evm";
        if let Some(value) = xattr::get(old, &name)?.filter(|_| !is_checksum) {
            xattr::set(new_path, &name, &value)?;
        }
    }
    new.set_permissions(metadata.permissions())
}
