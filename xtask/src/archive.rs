//! Packages of any Debian suite, fetched without touching the machine's own apt state.
//!
//! The mirror and the network settings are the machine's. The package lists are kept under
//! `target/debian/`, and apt checks their signatures against Debian's keyring as usual.

use crate::{apt, workspace};
use anyhow::{Context, Result, bail};
use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use xshell::{Cmd, Shell, cmd};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// What apt says of a suite that has left the mirror, or whose keys are too old or too new for
/// this machine's keyring.
const UNPUBLISHED: [&str; 4] = ["a Release file", "NO_PUBKEY", "Missing key", "EXPKEYSIG"];

/// For each archive's directory, whether this process has fetched its lists. Holding the flag
/// keeps other threads out of the directory.
static HAS_LISTS: Mutex<BTreeMap<PathBuf, Arc<Mutex<bool>>>> = Mutex::new(BTreeMap::new());

/// The error of a suite that time has put out of reach, where nothing is wrong with the machine.
#[derive(Debug, thiserror::Error)]
#[error("the mirror has no Debian {0} that this machine's keyring can verify")]
pub struct Unpublished(String);

/// Debian's own sources in the machine's apt configuration, as an address and a suite each.
fn machine_sources(sh: &Shell, label: &str) -> Result<Vec<(String, String)>> {
    let (format, label) = ("$(REPO_URI) $(RELEASE)", format!("Label: {label}"));
    let listed = cmd!(sh, "apt-get indextargets --format {format} {label} 'Component: main'");
    let listed = listed.read()?;
    let sources = listed.lines().filter_map(|line| line.split_once(' '));
    let mut sources: Vec<_> =
        sources.map(|(uri, suite)| (uri.trim_end_matches('/').into(), suite.into())).collect();
    sources.dedup();
    Ok(sources)
}

/// The address of the Debian mirror that this machine installs from.
pub fn mirror(sh: &Shell) -> Result<String> {
    // Only a source whose lists have been fetched has a label.
    if machine_sources(sh, "Debian")?.is_empty() {
        apt::update(sh)?;
    }
    let first = machine_sources(sh, "Debian")?.into_iter().next();
    Ok(first.context("this machine's apt configuration names no Debian mirror")?.0)
}

/// The `main` component of a suite, with fresh package lists.
pub struct Archive {
    suite: String,
    dir: PathBuf,
    has_lists: Arc<Mutex<bool>>,
}

impl Archive {
    /// Fetches the lists of `suite`'s binary packages, such as `trixie`'s or `sid`'s.
    pub fn open(sh: &Shell, suite: &str) -> Result<Self> {
        Self::with_lists(sh, suite, &[(mirror(sh)?, suite.into())], "deb", None)
    }

    /// As [`Self::open`], for another of Debian's architectures, such as `arm64`.
    pub fn open_foreign(sh: &Shell, suite: &str, architecture: &str) -> Result<Self> {
        Self::with_lists(sh, suite, &[(mirror(sh)?, suite.into())], "deb", Some(architecture))
    }

    /// As [`Self::open`], for this machine's release with its updates and security updates.
    pub fn open_own(sh: &Shell) -> Result<Self> {
        mirror(sh)?;
        let sources = [machine_sources(sh, "Debian")?, machine_sources(sh, "Debian-Security")?];
        Self::with_lists(sh, "own", &sources.concat(), "deb", None)
    }

    /// Fetches the lists of `suite`'s source packages, for [`Self::upstream_tarball`].
    pub fn open_sources(sh: &Shell, suite: &str) -> Result<Self> {
        Self::with_lists(sh, suite, &[(mirror(sh)?, suite.into())], "deb-src", None)
    }

    fn with_lists(
        sh: &Shell,
        suite: &str,
        sources: &[(String, String)],
        kind: &str,
        foreign: Option<&str>,
    ) -> Result<Self> {
        apt::ensure(sh, &["debian-archive-keyring"])?;
        let dir = workspace::target().join("debian").join(suite).join(foreign.unwrap_or(kind));
        let mut all = HAS_LISTS.lock().unwrap_or_else(PoisonError::into_inner);
        let flag = Arc::clone(all.entry(dir.clone()).or_default());
        drop(all);
        let archive = Self { suite: suite.to_owned(), dir, has_lists: Arc::clone(&flag) };
        let mut has_lists = flag.lock().unwrap_or_else(PoisonError::into_inner);
        if *has_lists {
            return Ok(archive);
        }

        let dir = &archive.dir;
        for part in ["lists/partial", "cache/archives/partial", "empty", "files"] {
            sh.create_dir(dir.join(part))?;
        }
        let target = if kind == "deb" { "Packages" } else { "Sources" };
        // Nothing from here is installed, so lists that a lagging mirror has let expire will do.
        let options = format!("signed-by={KEYRING} target={target} pdiffs=no check-valid-until=no");
        let line =
            |(uri, suite): &(String, String)| format!("{kind} [{options}] {uri} {suite} main\n");
        sh.write_file(dir.join("sources.list"), sources.iter().map(line).collect::<String>())?;
        File::create(dir.join("status"))?;
        let mut settings = configuration(dir, &cmd!(sh, "id -un").read()?);
        settings.extend(foreign.map(|name| format!("APT::Architecture \"{name}\";\n")));
        sh.write_file(dir.join("apt.conf"), settings)?;
        // The first attempt fails if the mirror is halfway through its own update.
        archive.update(sh).or_else(|_| archive.update(sh))?;
        *has_lists = true;
        Ok(archive)
    }

    fn update(&self, sh: &Shell) -> Result<()> {
        let update = self.command(sh, "apt-get").args(["-qq", "--error-on=any", "update"]);
        let output = update.ignore_status().output()?;
        let said = String::from_utf8_lossy(&output.stderr);
        match UNPUBLISHED.iter().any(|sign| said.contains(sign)) {
            _ if output.status.success() => Ok(()),
            true => bail!(Unpublished(self.suite.clone())),
            false => bail!("the mirror did not serve Debian {}:\n{said}", self.suite),
        }
    }

    /// `apt-get` or `apt-cache`, set to see this suite alone and no installed package.
    pub fn command<'a>(&self, sh: &'a Shell, program: &str) -> Cmd<'a> {
        let command = sh.cmd(program).arg("--config-file").arg(self.dir.join("apt.conf"));
        command.env("LC_ALL", "C").quiet()
    }

    /// A control field, such as `Version`, of the latest version of `package`.
    pub fn field(&self, sh: &Shell, package: &str, name: &str) -> Result<String> {
        let show = self.command(sh, "apt-cache").args(["show", "--no-all-versions", package]);
        let control = show.ignore_stderr().read()?;
        let value = control.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        Ok(value.with_context(|| format!("the package {package} has no {name}"))?.into())
    }

    /// The packages that `package` depends on directly; of alternatives, the first.
    pub fn dependencies(&self, sh: &Shell, package: &str) -> Result<Vec<String>> {
        let depends = self.field(sh, package, "Depends")?;
        Ok(depends.split(',').filter_map(|d| d.split_whitespace().next()).map(Into::into).collect())
    }

    /// `packages`, and all that apt would install with them on an empty system.
    pub fn with_dependencies(&self, sh: &Shell, packages: &[&str]) -> Result<Vec<String>> {
        let install = ["-qq", "--simulate", "--no-install-recommends", "install"];
        let steps = self.command(sh, "apt-get").args(install).args(packages).read()?;
        let name = |step: &str| Some(step.strip_prefix("Inst ")?.split(' ').next()?.to_owned());
        Ok(steps.lines().filter_map(name).collect())
    }

    /// The debs of `packages`, without their dependencies. Those already here are kept.
    pub fn download(&self, sh: &Shell, packages: &[impl AsRef<str>]) -> Result<Vec<PathBuf>> {
        self.fetch(sh, &["download"], &packages.iter().map(AsRef::as_ref).collect::<Vec<_>>())
    }

    /// Unpacks the files of `packages` under `root`, and runs none of their scripts.
    pub fn unpack(&self, sh: &Shell, packages: &[impl AsRef<str>], root: &Path) -> Result<()> {
        sh.create_dir(root)?;
        for deb in self.download(sh, packages)? {
            cmd!(sh, "dpkg-deb --extract {deb} {root}").quiet().run()?;
        }
        Ok(())
    }

    /// The upstream tarball of the source package `package`, without Debian's patches.
    pub fn upstream_tarball(&self, sh: &Shell, package: &str) -> Result<PathBuf> {
        let files = self.fetch(sh, &["source", "--tar-only"], &[package])?;
        let upstream = files.into_iter().find(|file| file.to_string_lossy().contains(".orig.tar."));
        upstream.with_context(|| format!("{package} has no upstream tarball in {}", self.suite))
    }

    /// Runs an `apt-get` action that downloads to the current directory, and lists its files.
    fn fetch(&self, sh: &Shell, action: &[&str], packages: &[&str]) -> Result<Vec<PathBuf>> {
        let _turn = self.has_lists.lock();
        let apt_get = || self.command(sh, "apt-get").arg("-qq").args(action).args(packages);
        let attempt = || -> Result<Vec<PathBuf>> {
            // apt names only the files that the current directory lacks.
            let _in_empty = sh.push_dir(self.dir.join("empty"));
            let listing = apt_get().arg("--print-uris").read()?;
            let files = self.dir.join("files");
            let _in_files = sh.push_dir(&files);
            apt_get().ignore_stdout().run()?;
            let downloads = listing.lines().filter(|line| line.starts_with('\''));
            Ok(downloads.filter_map(|line| Some(files.join(line.split(' ').nth(1)?))).collect())
        };
        // A new version may have replaced the one in our lists since they were fetched.
        let files = attempt().or_else(|_| self.update(sh).and_then(|()| attempt()));
        files.with_context(|| format!("fetching {} from Debian {}", packages.join(" "), self.suite))
    }
}

/// apt's settings, read after the machine's: all state is in `dir`, and no hook runs.
fn configuration(dir: &Path, user: &str) -> String {
    let dir = dir.display();
    format!(
        r#"Dir::Etc::SourceList "{dir}/sources.list";
Dir::Etc::SourceParts "{dir}/empty";
Dir::Etc::Preferences "{dir}/empty/none";
Dir::Etc::PreferencesParts "{dir}/empty";
Dir::State "{dir}";
Dir::State::Lists "{dir}/lists";
Dir::State::Status "{dir}/status";
Dir::Cache "{dir}/cache";
Dir::Cache::PkgCache "pkgcache.bin";
Dir::Cache::SrcPkgCache "srcpkgcache.bin";
APT::Sandbox::User "{user}";
APT::Default-Release "";
Acquire::Retries "3";
#clear APT::Architectures;
#clear APT::Update;
"#
    )
}
