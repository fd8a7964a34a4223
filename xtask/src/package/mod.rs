//! `cargo xtask package`: a source tarball, and the debs and rpms that are built from it.
//!
//! debhelper and rpmbuild each run CMake on the unpacked tarball, offline. They share cargo's
//! directory and settings, so the code is compiled once and both hold the same binaries.

mod credits;
mod dkms;
mod glibc;
mod source;
mod test;

pub use test::dkms::run as test_dkms;
pub use test::run as test;

use crate::{apt, conda, workspace};
use anyhow::{Context, Result};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use xshell::{Cmd, Shell, cmd};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The Debian packages that packaging takes, beyond those that any build does.
const TOOLS: &[&str] = &["cmake", "debhelper", "git", "make", "rpm", "rsync"];

#[derive(clap::Args)]
pub struct Options {
    /// The number after the packages' version [default: the number of commits]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    revision: Option<u32>,
    /// Link against the C library in DIR [default: conda-forge's glibc 2.28, by micromamba]
    #[arg(long, value_name = "DIR")]
    sysroot: Option<PathBuf>,
}

/// Where packaging works, within cargo's target directory.
struct Dirs {
    /// The finished packages.
    packages: PathBuf,
    /// Everything else.
    work: PathBuf,
    /// The unpacked tarball.
    tree: PathBuf,
    /// Cargo's target directory for `tree`.
    cargo: PathBuf,
}

impl Dirs {
    fn under(target: &Path) -> Self {
        let work = target.join("packaging");
        Self {
            packages: target.join("packages"),
            tree: work.join(format!("qedr-rs-{VERSION}")),
            cargo: work.join("cargo"),
            work,
        }
    }

    /// The environment of every build of `tree`. With an empty CARGO_HOME and no network, only
    /// the tarball's crates can be used, and none of the user's tuning reaches a package.
    fn environment(&self, sysroot: Option<&Path>) -> Vec<(&'static str, OsString)> {
        let mut flags = vec![format!("--remap-path-prefix={}/=", self.tree.display())];
        flags.extend(sysroot.into_iter().flat_map(glibc::link_flags));
        vec![
            ("CARGO_HOME", self.work.join("cargo-home").into()),
            ("CARGO_NET_OFFLINE", "true".into()),
            ("CARGO_TARGET_DIR", self.cargo.clone().into()),
            ("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f").into()),
        ]
    }
}

/// Replaces `target/packages` with packages of the tracked files as they now are.
pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    let sysroot = match &options.sysroot {
        Some(dir) => Some(glibc::given_sysroot(dir)?),
        None if conda::available(sh) => Some(glibc::conda_sysroot(sh, &workspace::target())?),
        None => None,
    };
    apt::ensure(sh, &[workspace::BUILD_PACKAGES, TOOLS].concat())?;

    let dirs = Dirs::under(&workspace::target());
    let finished = dirs.work.join("finished");
    sh.remove_path(&finished)?;
    sh.create_dir(&finished)?;
    let revision = options.revision.map_or_else(|| source::default_revision(sh), Ok)?;
    let tarball = source::write_tarball(sh, &dirs, revision, &finished)?;
    source::unpack(sh, &tarball, &dirs)?;

    let builder = Shell::new()?;
    builder.change_dir(&dirs.tree);
    for (name, value) in dirs.environment(sysroot.as_deref()) {
        builder.set_var(name, value);
    }
    build_debs(&builder, &dirs, &finished)?;
    if sysroot.is_some() {
        build_rpms(&builder, &dirs, &finished)?;
    }
    // It has a directory of its own, so that no pattern for the others installs kernel modules.
    dkms::build(sh, &dirs.tree, revision, &dirs.work.join("dkms"), &finished.join("dkms"))?;

    sh.remove_path(&dirs.packages)?;
    std::fs::rename(&finished, &dirs.packages)?;
    let made = [sh.read_dir(&dirs.packages)?, sh.read_dir(dirs.packages.join("dkms"))?].concat();
    for package in made.iter().filter(|path| path.is_file()) {
        println!("{}", package.display());
    }
    if sysroot.is_none() {
        eprintln!(
            "Wrote no rpms of the provider, and the debs need a glibc as new as this machine's. To link against \
             glibc {}, put micromamba on PATH or pass --sysroot DIR.",
            glibc::OLDEST
        );
    }
    Ok(())
}

fn build_debs(sh: &Shell, dirs: &Dirs, finished: &Path) -> Result<()> {
    files_of_kind(sh, &dirs.work, "deb")?.iter().try_for_each(|stale| sh.remove_path(stale))?;
    // Rust need not come from a Debian package.
    cmd!(sh, "dpkg-buildpackage --build=binary --no-sign --no-check-builddeps")
        .ignore_stdout()
        .run()?;
    for deb in files_of_kind(sh, &dirs.work, "deb")? {
        let name = deb.file_name().context("a deb has a name")?;
        std::fs::rename(&deb, finished.join(name))?;
    }
    Ok(())
}

fn build_rpms(sh: &Shell, dirs: &Dirs, finished: &Path) -> Result<()> {
    rpmbuild(sh, "-bb", &dirs.work.join("rpm"), finished)
        .args(["--build-in-place", "qedr-rs.spec"])
        .run()?;
    files_of_kind(sh, finished, "rpm")?.iter().try_for_each(|rpm| glibc::check_rpm(sh, rpm))
}

/// `rpmbuild` up to `stage`, with all its state in `work` and its packages in `out`.
fn rpmbuild<'a>(sh: &'a Shell, stage: &str, work: &Path, out: &Path) -> Cmd<'a> {
    let macros = [
        format!("_topdir {}", work.display()),
        format!("_dbpath {}", work.join("database").display()),
        format!("_rpmdir {}", out.display()),
        "_build_name_fmt %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm".to_owned(),
        "_buildhost localhost".to_owned(),
    ];
    let macros = macros.iter().flat_map(|definition| ["--define", definition]);
    // Here the build's dependencies are Debian packages, of which rpm knows nothing.
    cmd!(sh, "rpmbuild {stage} --quiet --nodeps {macros...}").quiet()
}

/// The files in `dir` that have this extension.
fn files_of_kind(sh: &Shell, dir: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let mut files = sh.read_dir(dir)?;
    files.retain(|file| file.extension().is_some_and(|found| found == extension));
    Ok(files)
}
