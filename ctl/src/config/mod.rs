//! libibverbs' configuration: the files of `/etc/libibverbs.d`.

pub mod edit;
pub mod syntax;

use crate::files::{Content, File};
use crate::library::Provider;
use crate::site::Site;
use anyhow::{Context, Result};

/// Stock's file, which belongs to the package of stock's library.
const MAIN_FILE: &str = "qedr.driver";

/// Reads the configuration. `qedr.driver` comes first, even if it is missing.
pub fn read(site: &Site) -> Result<Vec<File>> {
    let (tree, directory) = (&site.tree, site.verbs_directory());
    let reading = || format!("reading {}", tree.outside(&directory).display());
    let entries = tree.list(&directory).with_context(reading)?;
    let mut files = vec![File::read(tree, &directory.join(MAIN_FILE))?];
    for entry in entries {
        let file = File::read(tree, &entry)?;
        if file.content.is_some() && files.iter().all(|known| known.real_path != file.real_path) {
            files.push(file);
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
