//! Tests of everything that is shipped.
//!
//! One build serves them all: the README's own command, run with the oldest Rust in a clone of
//! this repository's last commit. That build is offline, from the tarball, through CMake and
//! against the oldest glibc.

mod architectures;
mod cmake;
mod contents;
mod cycle;
pub mod dkms;
mod readme;
mod root;

use super::{Dirs, TOOLS, glibc};
use crate::suite::Run;
use crate::{apt, conda, workspace};
use anyhow::{Context, Result, ensure};
use readme::Readme;
use root::Root;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Instant;
use xshell::{Cmd, Shell, cmd};

const TEST_TOOLS: &[&str] = &[
    "debootstrap",
    "debian-archive-keyring",
    "gcc-aarch64-linux-gnu",
    "iproute2",
    "libc6-dev-arm64-cross",
    "lintian",
    "qemu-user",
    "rpmlint",
];

/// The oldest Rust that the workspace claims to build with.
const OLDEST_RUST: &str = concat!(env!("CARGO_PKG_RUST_VERSION"), ".0");

/// The packages under test, and what it takes to build more from the same tree.
struct Build {
    /// The tests' own directory.
    dir: PathBuf,
    /// The oldest Rust's prefix.
    rust: PathBuf,
    /// The oldest glibc.
    sysroot: PathBuf,
    dirs: Dirs,
    readme: Readme,
    /// The packages of the clone's one commit: revision 1.
    first: PathBuf,
    /// The packages of a commit on top of that, to upgrade to.
    second: PathBuf,
}

/// Runs all the tests of packaging. They need root or sudo, and micromamba.
pub fn run(sh: &Shell, run: &Run) -> Result<()> {
    let what = format!("the packages, with Rust {OLDEST_RUST} and glibc {}", glibc::OLDEST);
    if !run.has_micromamba(sh, &what) {
        return Ok(());
    }
    apt::ensure(sh, &[workspace::BUILD_PACKAGES, TOOLS, TEST_TOOLS].concat())?;
    let dir = workspace::target().join("package-test");
    sh.create_dir(&dir)?;

    let (build, root) = both(
        || step("build the packages", |sh| Build::new(sh, &dir)),
        || step("debootstrap", |sh| Root::bootstrap(sh, &dir)),
    )?;
    // This waits for cargo's lock, which the cross-build would hold for long.
    let trees = step("install with CMake", |sh| cmake::install(sh, &build))?;
    both(
        || step("other architectures", |_| architectures::test(&build)),
        || {
            step("lint and contents", |sh| contents::test(sh, &build))?;
            step("cycle of the debs", |sh| cycle::debs(sh, &build, &root))?;
            step("cycle of CMake's files", |sh| cycle::cmake(sh, &build, &root, &trees))?;
            step("cycle of the rpms", |sh| cycle::rpms(sh, &build, &root))
        },
    )?;
    root.remove(sh)
}

impl Build {
    fn new(sh: &Shell, dir: &Path) -> Result<Self> {
        let std_of = |target| format!("rust-std-{target}={OLDEST_RUST}");
        let mut specs = vec![format!("rust={OLDEST_RUST}")];
        specs.extend(architectures::TARGETS.map(std_of));
        let rust = conda::unpack(sh, &workspace::target(), "rust", &specs)?;

        let clone = dir.join("clone");
        let url = format!("file://{}", workspace::root().display());
        sh.remove_path(&clone)?;
        cmd!(sh, "git -c advice.detachedHead=false clone --quiet --depth=1 {url} {clone}").run()?;
        let readme = Readme::read(&clone.join("README.md"))?;

        // The clone's target directory outlives it, as a cache.
        let target = dir.join("target");
        let dirs = Dirs::under(&target);
        let user = shell_with_rust(&rust, &clone)?;
        user.set_var("CARGO_TARGET_DIR", &target);
        let (first, second) = (dir.join("first"), dir.join("second"));
        let package = |into: &Path| -> Result<()> {
            output(user.cmd("sh").arg("-ec").arg(readme.block("Build")?))?;
            sh.remove_path(into)?;
            Ok(std::fs::rename(&dirs.packages, into)?)
        };
        package(&first)?;
        let identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"];
        output(cmd!(user, "git {identity...} commit --no-gpg-sign --allow-empty --message Next"))?;
        package(&second)?;
        let sysroot = glibc::conda_sysroot(sh, &target)?;
        Ok(Self { dir: dir.to_owned(), rust, sysroot, dirs, readme, first, second })
    }

    /// A shell in the unpacked tarball, set up as for the packages' own build.
    fn shell(&self, sysroot: Option<&Path>) -> Result<Shell> {
        let sh = shell_with_rust(&self.rust, &self.dirs.tree)?;
        self.dirs
            .environment(sysroot)
            .into_iter()
            .for_each(|(name, value)| sh.set_var(name, value));
        Ok(sh)
    }

    /// An empty directory.
    fn scratch(&self, sh: &Shell, name: &str) -> Result<PathBuf> {
        let dir = self.dir.join("scratch").join(name);
        sh.remove_path(&dir)?;
        Ok(sh.create_dir(dir)?)
    }
}

/// A shell in `dir` whose cargo and rustc are those in the prefix `rust`.
fn shell_with_rust(rust: &Path, dir: &Path) -> Result<Shell> {
    let sh = Shell::new()?;
    sh.change_dir(dir);
    sh.set_var("PATH", format!("{}/bin:{}", rust.display(), sh.var("PATH")?));
    Ok(sh)
}

/// The codename of this machine's Debian release.
fn suite(sh: &Shell) -> Result<String> {
    Ok(cmd!(sh, "sh -c '. /etc/os-release && echo $VERSION_CODENAME'").read()?)
}

/// Runs a named step in a shell of its own, and reports its time.
fn step<T>(name: &str, body: impl FnOnce(&Shell) -> Result<T>) -> Result<T> {
    let start = Instant::now();
    let value = body(&workspace::shell()?).with_context(|| format!("packages: {name}"))?;
    eprintln!("packages: {name}: ok in {} s", start.elapsed().as_secs());
    Ok(value)
}

/// Runs two jobs at once.
fn both<A: Send, B>(
    a: impl FnOnce() -> Result<A> + Send,
    b: impl FnOnce() -> Result<B>,
) -> Result<(A, B)> {
    thread::scope(|scope| {
        let a = scope.spawn(a);
        let b = b();
        match (a.join().expect("the job does not panic"), b) {
            (Err(a), Err(b)) => Err(a.context(format!("{b:#}"))),
            (a, b) => Ok((a?, b?)),
        }
    })
}

/// Whether `command` succeeded, and all that it printed.
fn attempt(command: Cmd) -> Result<(bool, String)> {
    let output = command.quiet().ignore_status().output()?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    Ok((output.status.success(), text))
}

/// All that `command` prints, which is shown if it fails.
fn output(command: Cmd) -> Result<String> {
    let shown = command.to_string();
    let (succeeded, text) = attempt(command)?;
    ensure!(succeeded, "`{shown}` failed:\n{text}");
    Ok(text)
}

/// Fails unless `command` does, with `message` in what it prints.
fn refused(command: Cmd, message: &str) -> Result<()> {
    let shown = command.to_string();
    let (succeeded, text) = attempt(command)?;
    ensure!(!succeeded && text.contains(message), "`{shown}` must fail with {message:?}:\n{text}");
    Ok(())
}
