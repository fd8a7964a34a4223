//! `qedrctl enable` and `qedrctl disable`.

use crate::cli::SwitchOptions;
use crate::config::edit::{self, Content, bytes};
use crate::config::store::Lock;
use crate::config::{self, File, syntax};
use crate::library::{Library, Provider};
use crate::output::{Exit, Report};
use crate::system::System;
use crate::tree::Tree;
use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{Access, AtFlags, CWD, accessat};
use rustix::process::geteuid;
use serde::Serialize;
use std::fmt::{self, Display};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// What was done.
#[derive(Debug, Default, Serialize)]
pub struct Switched {
    enabled: bool,
    changed: Vec<String>,
    warnings: Vec<String>,
}

/// Has libibverbs load our provider ahead of stock.
pub fn enable(options: &SwitchOptions) -> Result<Switched> {
    let tree = Tree::new(options.root.as_deref())?;
    let Some(lock) = lock(&tree).map_err(explain)? else {
        bail!(
            "there is no {}: install rdma-core's providers (ibverbs-providers or libibverbs) first",
            tree.outside(Path::new(config::DIRECTORY)).display()
        );
    };
    let mut report = Switched { enabled: true, ..Switched::default() };
    let driver = driver_name(&tree, &mut report.warnings)?;
    if tree.is_live() {
        let declined = System::examine().rdma_core.refusal();
        report.warnings.extend(declined.map(|why| format!("stock will serve, because {why}")));
    }
    report.apply(&tree, &lock, |files| edit::enable(files, &driver)).map_err(explain)?;
    Ok(report)
}

/// Undoes [`enable`].
pub fn disable(options: &SwitchOptions) -> Result<Switched> {
    let tree = Tree::new(options.root.as_deref())?;
    let mut report = Switched::default();
    match lock(&tree).map_err(explain)? {
        Some(lock) => report.apply(&tree, &lock, edit::disable).map_err(explain)?,
        None => {
            let directory = tree.outside(Path::new(config::DIRECTORY));
            report.warnings.push(format!("there is no {}", directory.display()));
        }
    }
    Ok(report)
}

/// Locks the configuration directory, if there is one and we may write to it.
fn lock(tree: &Tree) -> Result<Option<Lock>> {
    let name = Path::new(config::DIRECTORY);
    let locked = tree.resolve(name).and_then(|directory| {
        accessat(CWD, &directory, Access::WRITE_OK, AtFlags::empty())?;
        Lock::take(&directory)
    });
    match locked {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some).with_context(|| format!("{}", tree.outside(name).display())),
    }
}

/// Turns a refusal by the file system into advice, where root would not be refused.
fn explain(error: anyhow::Error) -> anyhow::Error {
    let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
    if kind == Some(ErrorKind::PermissionDenied) && !geteuid().is_root() {
        Exit::NotPermitted.because(format!("this needs root, so nothing was changed ({error:#})"))
    } else {
        error
    }
}

/// What a `driver` line has to say for libibverbs to find our library.
fn driver_name(tree: &Tree, warnings: &mut Vec<String>) -> Result<Vec<u8>> {
    let ours = Library::find(tree, Provider::Ours);
    let stock = Library::find(tree, Provider::Stock);
    let obstacle = match (&ours, &stock) {
        (None, _) => Some("the provider, libqedr_rs-rdmavNN.so, is not installed".to_owned()),
        (Some(ours), Some(stock)) if !stock.abis.iter().any(|abi| ours.abis.contains(abi)) => {
            Some(format!("this qedr-rs does not know rdma-core's ABI number {}", stock.abis[0]))
        }
        _ => None,
    };
    if let Some(obstacle) = obstacle {
        // An image may get its packages later, but here every verbs program would complain.
        ensure!(!tree.is_live(), "{obstacle}, so nothing was changed");
        warnings.push(format!("{obstacle}; until that changes, stock libqedr will serve"));
    }

    let is_searched = |ours: &Library| {
        let real = |library: &Library| tree.resolve(&library.directory).ok();
        stock.as_ref().is_some_and(|stock| real(stock) == real(ours))
    };
    let Some(stem) = ours.filter(|ours| !is_searched(ours)).map(|ours| ours.stem()) else {
        return Ok(Provider::Ours.name().into());
    };
    let name = stem.clone().into_os_string().into_vec();
    let has_blank = name.iter().any(u8::is_ascii_whitespace);
    ensure!(!has_blank, "libibverbs can't be given a path with a blank in it: {stem:?}");
    Ok(name)
}

impl Switched {
    fn apply(
        &mut self,
        tree: &Tree,
        lock: &Lock,
        edit: impl Fn(&[Content]) -> Vec<Content>,
    ) -> Result<()> {
        let files = config::read(tree)?;
        let edited = edit(&config::contents(&files));
        let changes: Vec<_> =
            files.iter().zip(&edited).filter(|(file, new)| file.content != **new).collect();
        lock.replace(&changes)?;
        self.changed = changes.iter().map(|(file, _)| file.path.display().to_string()).collect();

        self.warnings.extend(flaws(&files[0], &edited[0]));
        if !edit::any_names(&edited, Provider::Stock) {
            let path = files[0].path.display();
            self.warnings
                .push(format!("no provider is configured: {path} needs the line \"driver qedr\""));
        }
        Ok(())
    }
}

/// What the administrator should mend in `file`, which now holds `content`.
fn flaws(file: &File, content: &Content) -> impl Iterator<Item = String> {
    let is_private = file.real_path.metadata().is_ok_and(|file| file.mode() & 0o004 == 0);
    let private = is_private.then(|| "other users can't read it, so get no provider".to_owned());
    let flaws = syntax::flaw(bytes(content)).into_iter().chain(private);
    flaws.map(|flaw| format!("{}: {flaw}", file.path.display()))
}

impl Display for Switched {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for warning in &self.warnings {
            writeln!(f, "Warning: {warning}")?;
        }
        for path in &self.changed {
            writeln!(f, "Changed {path}")?;
        }
        let state = if self.enabled { "enabled" } else { "disabled" };
        if self.changed.is_empty() {
            writeln!(f, "qedr-rs is already {state}.")
        } else {
            writeln!(f, "qedr-rs is {state}. Running programs keep their provider until restarted.")
        }
    }
}

impl Report for Switched {
    fn exit(&self) -> Exit {
        Exit::Success
    }
}
