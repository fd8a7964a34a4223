//! Changes files so that a reader, or a crash, sees each one either old or new.

use super::{Content, File};
use anyhow::{Context, Result, ensure};
use rustix::fs::{FlockOperation, flock};
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

const DRAFT_SUFFIX: &str = ".qedrctl-draft";

/// What is to become of a file.
#[derive(Debug, PartialEq, Eq)]
pub enum Change {
    /// It gets these bytes. If its directory is missing, that is made too.
    Write(Vec<u8>),
    Remove,
    /// Its directory goes with it, unless that holds anything else.
    RemoveWithDirectory,
}

impl Change {
    /// The change that leaves `content`.
    pub fn to(content: Content) -> Self {
        content.map_or(Self::Remove, Self::Write)
    }

    /// The content that it leaves.
    pub fn content(&self) -> Option<&[u8]> {
        if let Self::Write(text) = self { Some(text) } else { None }
    }
}

/// The right to change the configuration, held by one `qedrctl` at a time.
pub struct Lock {
    _directory: fs::File,
}

impl Lock {
    /// Waits for it, and clears `directory` of the drafts of runs that were killed.
    pub fn take(directory: &Path) -> io::Result<Self> {
        let held = fs::File::open(directory)?;
        flock(&held, FlockOperation::LockExclusive)?;
        for entry in fs::read_dir(directory)? {
            let directory = entry?.path();
            if directory.as_os_str().as_encoded_bytes().ends_with(DRAFT_SUFFIX.as_bytes()) {
                drop(Draft { directory });
            }
        }
        Ok(Self { _directory: held })
    }

    /// Changes the files, and lists those that differ now. None changes until all are on disk.
    pub fn replace<'a>(
        &self,
        changes: impl IntoIterator<Item = (&'a File, Change)>,
    ) -> Result<Vec<String>> {
        let writing = |file: &File| format!("writing {}", file.path.display());
        let mut prepared = Vec::new();
        for (file, change) in changes {
            // A killed run's draft may be outside the locked directory, as beside a link's target.
            file.real_path.ancestors().take(2).map(Draft::beside).for_each(drop);
            if change.content() != file.content.as_deref() {
                prepared.push((file, Step::prepare(file, &change).with_context(|| writing(file))?));
            }
        }
        let commit = |(file, step): (&File, Step)| {
            step.commit().with_context(|| writing(file))?;
            Ok(file.path.display().to_string())
        };
        prepared.into_iter().map(commit).collect()
    }
}

/// A change that one rename will complete.
struct Step {
    from: PathBuf,
    to: PathBuf,
    draft: Draft,
}

impl Step {
    fn prepare(file: &File, change: &Change) -> Result<Self> {
        let path = &file.real_path;
        let (parent, name) = path.parent().zip(path.file_name()).context("it is not a file")?;
        let with_directory = match change {
            Change::Write(_) => !parent.exists(),
            Change::Remove => false,
            Change::RemoveWithDirectory => fs::read_dir(parent)?.count() == 1,
        };
        let place = if with_directory { parent } else { path }.to_owned();
        let draft = Draft::beside(&place);
        fs::DirBuilder::new().mode(0o700).create(&draft.directory)?;
        let inside = draft.directory.join("draft");
        let Some(text) = change.content() else {
            return Ok(Self { from: place, to: inside, draft });
        };

        if file.content.is_none() {
            let is_vacant = fs::symlink_metadata(&place).is_err();
            ensure!(is_vacant, "it is neither a file nor a link to one; remove it first");
        }
        if with_directory {
            fs::create_dir(&inside)?;
            fs::set_permissions(&inside, Permissions::from_mode(0o755))?;
            write_new(&inside.join(name), text, file)?;
            fs::File::open(&inside)?.sync_all()?;
        } else {
            write_new(&inside, text, file)?;
        }
        Ok(Self { from: inside, to: place, draft })
    }

    fn commit(self) -> io::Result<()> {
        fs::rename(&self.from, &self.to)?;
        let parent = self.draft.directory.parent();
        parent.map_or(Ok(()), |parent| fs::File::open(parent)?.sync_all())
    }
}

/// A directory in which a file's next version waits, or its last one is thrown away. libibverbs
/// would read a draft that lay beside the file, and would go on doing so after a crash.
struct Draft {
    directory: PathBuf,
}

impl Draft {
    fn beside(path: &Path) -> Self {
        let mut directory = path.to_owned().into_os_string();
        directory.push(DRAFT_SUFFIX);
        Self { directory: directory.into() }
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if self.directory.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            let _ = fs::remove_dir_all(&self.directory);
        }
    }
}

/// Writes the next version of `file` to `path`.
fn write_new(path: &Path, text: &[u8], file: &File) -> io::Result<()> {
    let mut new = fs::File::create_new(path)?;
    new.write_all(text)?;
    if file.content.is_some() {
        copy_attributes(&file.real_path, &new, path)?;
    } else {
        // Every user's programs read it, whatever root's umask is.
        new.set_permissions(Permissions::from_mode(0o644))?;
    }
    new.sync_all()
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
