//! `cargo xtask test generations`: the one built provider under every rdma-core that can be had.
//!
//! This fetches them into `target/generations/`, and then runs the tests that need them:
//!
//! - `headers/NN/` has the private headers of release `NN`, from Debian's source package.
//! - `benches/NN-ORIGIN/` has a `qedrctl` that runs on that release's libraries, with our
//!   provider beside it and a link, `stock`, to the release's own. For a release newer than
//!   the table, the tests leave a `verdict` there.

mod conda;
mod debian;
mod source;

use crate::suite::Run;
use crate::{apt, workspace};
use anyhow::{Context, Result, bail};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::thread;
use xshell::{Shell, cmd};

/// The table of rdma-core's generations.
pub const TABLE: &str = "rdma-core-sys/src/private/generations.rs";

const PACKAGES: &[&str] =
    &["cmake", "libnl-3-200", "libnl-route-3-200", "make", "patchelf", "pkg-config", "python3"];

/// One rdma-core, unpacked.
struct Installation {
    release: u32,
    origin: String,
    /// The directories of its libraries and of its providers.
    library_path: Vec<PathBuf>,
    /// Whether they hold a C library too, because the machine's is too old.
    has_glibc: bool,
}

/// Fetches something into the directory given, and returns what can be run of it.
type Fetch = Box<dyn FnOnce(&Shell, &Path) -> Result<Option<Installation>> + Send>;

/// Fetches every generation, and tests with them.
pub fn run(sh: &Shell, run: &Run) -> Result<()> {
    let built = workspace::build(sh)?;
    apt::ensure(sh, PACKAGES)?;
    let directory = workspace::target().join("generations");
    sh.remove_path(directory.join("benches"))?;

    let last_known = last_known_release(sh)?;
    let mut fetches = source::fetches(last_known);
    fetches.extend(debian::fetches());
    fetches.extend(conda::fetches(sh, run, last_known)?);
    let mut installations = in_parallel(run, fetches, &directory)?;
    installations.sort_by_key(|installation| installation.release);
    for installation in &installations {
        installation.make_bench(sh, &built, &directory.join("benches"))?;
    }
    let names: Vec<_> = installations.iter().map(Installation::name).collect();
    eprintln!("Testing with rdma-core {}", names.join(", "));

    cmd!(sh, "cargo test --release --workspace --test headers --test qedrctl -- --ignored")
        .env("QEDR_GENERATIONS", &directory)
        .run()?;
    for installation in installations.iter().filter(|newer| newer.release > last_known) {
        let name = installation.name();
        let verdict = sh.read_file(directory.join("benches").join(&name).join("verdict"))?;
        run.note(format!("rdma-core {name} is newer than the table: {verdict}"));
    }
    Ok(())
}

/// The end of the table's last row. xtask can't link to the table: it must build before anything
/// that bindgen needs is installed.
pub fn last_known_release(sh: &Shell) -> Result<u32> {
    let table = sh.read_file(TABLE)?;
    let end = |line: &str| {
        line.trim().strip_prefix("releases: ")?.split_once("..=")?.1.strip_suffix(',')?.parse().ok()
    };
    table.lines().filter_map(end).max().with_context(|| format!("{TABLE} has no row"))
}

/// Runs `fetches` on every core. All are tried, so that each one that fails is named.
fn in_parallel(run: &Run, fetches: Vec<Fetch>, directory: &Path) -> Result<Vec<Installation>> {
    let queue = Mutex::new(fetches.into_iter());
    let next = || queue.lock().ok()?.next();
    let work = || {
        let results = std::iter::from_fn(next).map(|fetch| -> Result<_> {
            Ok(run.if_published(fetch(&workspace::shell()?, directory))?.flatten())
        });
        results.collect::<Vec<_>>()
    };
    let cores = thread::available_parallelism()?.get();
    let results: Vec<_> = thread::scope(|scope| {
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("no fetch panics")).collect()
    });
    let errors = results.iter().filter_map(|result| Some(format!("{:#}", result.as_ref().err()?)));
    let errors: Vec<_> = errors.collect();
    if !errors.is_empty() {
        bail!("some of rdma-core could not be had:\n{}", errors.join("\n"));
    }
    Ok(results.into_iter().flatten().flatten().collect())
}

/// The release that a version such as `44.0-2` belongs to.
pub fn release_of(version: &str) -> Result<u32> {
    let major = version.split('.').next().unwrap_or_default();
    major.parse().with_context(|| format!("{version:?} is not a version of rdma-core"))
}

impl Installation {
    fn name(&self) -> String {
        format!("{}-{}", self.release, self.origin)
    }

    /// The first of its libraries whose name begins with `start`.
    fn library(&self, sh: &Shell, start: &str) -> Result<PathBuf> {
        let mut files = self.library_path.iter().flat_map(|path| sh.read_dir(path)).flatten();
        let is_wanted = |name: &std::ffi::OsStr| name.to_string_lossy().starts_with(start);
        let found = files.find(|file| file.file_name().is_some_and(is_wanted));
        found.with_context(|| format!("rdma-core {} has no {start}*", self.name()))
    }

    /// Binds a copy of `qedrctl` to these libraries. Variables would not do: they would reach the
    /// simulator too, and can't choose the dynamic linker.
    fn make_bench(&self, sh: &Shell, built: &Path, benches: &Path) -> Result<()> {
        let bench = sh.create_dir(benches.join(self.name()))?;
        symlink(built.join("libqedr_rs.so"), bench.join("libqedr_rs.so"))?;
        symlink(self.library(sh, "libqedr-rdmav")?, bench.join("stock"))?;
        let program = bench.join("qedrctl");
        sh.copy_file(built.join("qedrctl"), &program)?;
        let library_path = std::env::join_paths(&self.library_path)?;
        cmd!(sh, "patchelf --force-rpath --set-rpath {library_path} {program}").quiet().run()?;
        if self.has_glibc {
            let linker = self.library(sh, "ld-linux")?;
            cmd!(sh, "patchelf --set-interpreter {linker} {program}").quiet().run()?;
        }
        Ok(())
    }
}
