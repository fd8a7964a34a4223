//! `qedrctl enable` and `qedrctl disable`.

use crate::cli::SwitchOptions;
use crate::config::{self, edit, syntax};
use crate::files::store::{Change, Lock};
use crate::files::{Content, File, bytes};
use crate::library::{Library, Provider};
use crate::output::{Exit, Report};
use crate::site::Site;
use crate::system::System;
use crate::{adapter, open_mpi, ucx};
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
    /// The provider was switched, but UCX's or Open MPI's file could not be changed.
    #[serde(skip)]
    is_partial: bool,
}

/// Has libibverbs load our provider ahead of stock, and gives UCX and Open MPI their settings.
pub fn enable(options: &SwitchOptions) -> Result<Switched> {
    let site = Site::new(options.root.as_deref(), options.prefix.as_deref())?;
    let mut report = Switched { enabled: true, ..Switched::default() };
    let Some(lock) = lock(&site, &site.verbs_directory()).map_err(explain)? else {
        if site.prefix.is_some() && !open_mpi::files(&site).is_empty() {
            if let Some(lock) = lock_without_verbs(&site)? {
                let note = "that prefix has no rdma-core of its own, so only its Open MPI is set \
                            up; enable the rdma-core that it uses too";
                report.warnings.push(note.into());
                report.edit_open_mpi(&site, &lock, open_mpi::add);
                return Ok(report);
            }
        }
        let cure = match site.prefix {
            Some(_) => "that prefix has no rdma-core of its own, so its programs use another",
            None => "install rdma-core's providers (ibverbs-providers or libibverbs) first",
        };
        bail!("there is no {}: {cure}", site.tree.outside(&site.verbs_directory()).display());
    };
    let driver = driver_name(&site, &mut report.warnings)?;
    if site.tree.is_live() && site.prefix.is_none() {
        let declined = System::examine().rdma_core.refusal();
        report.warnings.extend(declined.map(|why| format!("stock will serve, because {why}")));
    }
    report.edit_drivers(&site, &lock, |files| edit::enable(files, &driver)).map_err(explain)?;

    let census = adapter::census();
    if !census.others.is_empty() {
        report.edit_ucx(&site, &lock, ucx::edit::remove);
        let mixed = census.has_fastlinq.then(|| ucx::left_to_jobs(&census.others));
        report.warnings.extend(mixed);
    } else if census.has_fastlinq {
        report.edit_ucx(&site, &lock, ucx::edit::add);
    } else {
        // The driver may just not be loaded yet, so settings that are there stay.
        report.edit_ucx(&site, &lock, |file| Change::to(file.content.clone()));
    }
    // Whatever the adapters are, since rxd hangs over any transport.
    report.edit_open_mpi(&site, &lock, open_mpi::add);
    Ok(report)
}

/// Undoes [`enable`].
pub fn disable(options: &SwitchOptions) -> Result<Switched> {
    let site = Site::new(options.root.as_deref(), options.prefix.as_deref())?;
    let mut report = Switched::default();
    let mut held = lock(&site, &site.verbs_directory()).map_err(explain)?;
    if let Some(lock) = &held {
        report.edit_drivers(&site, lock, edit::disable).map_err(explain)?;
    } else {
        let directory = site.tree.outside(&site.verbs_directory());
        report.warnings.push(format!("there is no {}", directory.display()));
        held = lock_without_verbs(&site)?;
    }
    if let Some(lock) = &held {
        report.edit_ucx(&site, lock, ucx::edit::remove);
        report.edit_open_mpi(&site, lock, open_mpi::remove);
    }
    Ok(report)
}

/// Locks the first of UCX's and Open MPI's directories that there is.
fn lock_without_verbs(site: &Site) -> Result<Option<Lock>> {
    let (ucx, files) = (site.ucx_directory(), open_mpi::files(site));
    let mut directories =
        [ucx.as_path()].into_iter().chain(files.iter().filter_map(|f| f.parent()));
    directories.find_map(|name| lock(site, name).transpose()).transpose().map_err(explain)
}

/// Locks the directory `name`, if there is one and we may write to it.
fn lock(site: &Site, name: &Path) -> Result<Option<Lock>> {
    let locked = site.tree.resolve(name).and_then(|directory| {
        accessat(CWD, &directory, Access::WRITE_OK, AtFlags::empty())?;
        Lock::take(&directory)
    });
    match locked {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some).with_context(|| site.tree.outside(name).display().to_string()),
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
fn driver_name(site: &Site, warnings: &mut Vec<String>) -> Result<Vec<u8>> {
    let tree = &site.tree;
    let ours = Library::find(tree, Provider::Ours);
    let stock = site.stock();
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
    fn edit_drivers(
        &mut self,
        site: &Site,
        lock: &Lock,
        edit: impl Fn(&[Content]) -> Vec<Content>,
    ) -> Result<()> {
        let files = config::read(site)?;
        let edited = edit(&config::contents(&files));
        self.changed = lock.replace(files.iter().zip(edited.iter().cloned().map(Change::to)))?;

        self.warnings.extend(flaws(&files[0], &edited[0]));
        if !edit::any_names(&edited, Provider::Stock) {
            let path = files[0].path.display();
            self.warnings
                .push(format!("no provider is configured: {path} needs the line \"driver qedr\""));
        }
        Ok(())
    }

    fn edit_ucx(&mut self, site: &Site, lock: &Lock, edit: impl Fn(&File) -> Change) {
        self.edit_settings("UCX", ucx::read(site), lock, edit);
    }

    fn edit_open_mpi(&mut self, site: &Site, lock: &Lock, edit: fn(&File) -> Change) {
        for name in open_mpi::files(site) {
            self.edit_settings("Open MPI", File::read(&site.tree, &name), lock, edit);
        }
    }

    /// A failure here is no error, because the provider has been switched and that must be said.
    fn edit_settings(
        &mut self,
        owner: &str,
        file: Result<File>,
        lock: &Lock,
        edit: impl Fn(&File) -> Change,
    ) {
        match file.and_then(|file| lock.replace([(&file, edit(&file))])) {
            Ok(changed) => self.changed.extend(changed),
            Err(error) => {
                self.is_partial = true;
                self.warnings.push(format!("{owner}'s settings were left as they are: {error:#}"));
            }
        }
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
        if self.is_partial { Exit::Failure } else { Exit::Success }
    }
}
