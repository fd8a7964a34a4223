//! Packages of any Debian suite, fetched without touching the machine's own apt state.
//!
//! The mirror and the network settings are the machine's. The package lists are kept under
//! `target/debian/`, and apt checks their signatures against Debian's keyring as usual.

use crate::{apt, workspace};
use anyhow::{Context, Result};
use std::fs::File;
use std::path::{Path, PathBuf};
use xshell::{Cmd, Shell, cmd};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// The address of the Debian mirror that this machine installs from.
pub fn mirror(sh: &Shell) -> Result<String> {
    let format = "$(REPO_URI)";
    let listed = || -> Result<Option<String>> {
        let uris = cmd!(sh, "apt-get indextargets --format {format} 'Label: Debian'").read()?;
        Ok(uris.lines().next().map(|uri| uri.trim_end_matches('/').to_owned()))
    };
    if let Some(uri) = listed()? {
        return Ok(uri);
    }
    // Only a source whose lists have been fetched has a label.
    apt::as_root(sh)?.args(["apt-get", "-qq", "update"]).run()?;
    listed()?.context("this machine's apt configuration names no Debian mirror")
}

/// One suite's `main` component, with fresh package lists.
pub struct Archive {
    suite: String,
    dir: PathBuf,
}

impl Archive {
    /// Fetches the lists of `suite`'s binary packages, such as `trixie`'s or `sid`'s.
    pub fn open(sh: &Shell, suite: &str) -> Result<Self> {
        Self::with_lists(sh, suite, "deb", None)
    }

    /// As [`Self::open`], for another of Debian's architectures, such as `arm64`.
    pub fn open_foreign(sh: &Shell, suite: &str, architecture: &str) -> Result<Self> {
        Self::with_lists(sh, suite, "deb", Some(architecture))
    }

    /// Fetches the lists of `suite`'s source packages, for [`Self::upstream_tarball`].
    pub fn open_sources(sh: &Shell, suite: &str) -> Result<Self> {
        Self::with_lists(sh, suite, "deb-src", None)
    }

    fn with_lists(sh: &Shell, suite: &str, kind: &str, foreign: Option<&str>) -> Result<Self> {
        apt::ensure(sh, &["debian-archive-keyring"])?;
        let dir = workspace::target().join("debian").join(suite).join(foreign.unwrap_or(kind));
        let archive = Self { suite: suite.to_owned(), dir };
        let dir = &archive.dir;
        for part in ["lists/partial", "cache/archives/partial", "empty", "files"] {
            sh.create_dir(dir.join(part))?;
        }
        let target = if kind == "deb" { "Packages" } else { "Sources" };
        let options = format!("signed-by={KEYRING} target={target} pdiffs=no");
        let source = format!("{kind} [{options}] {} {suite} main\n", mirror(sh)?);
        sh.write_file(dir.join("sources.list"), source)?;
        File::create(dir.join("status"))?;
        let mut settings = configuration(dir, &cmd!(sh, "id -un").read()?);
        settings.extend(foreign.map(|name| format!("APT::Architecture \"{name}\";\n")));
        sh.write_file(dir.join("apt.conf"), settings)?;
        let update = archive.command(sh, "apt-get").args(["-qq", "--error-on=any", "update"]);
        update.run().with_context(|| format!("the mirror did not serve Debian {suite}"))?;
        Ok(archive)
    }

    /// `apt-get` or `apt-cache`, set to see this suite alone and no installed package.
    pub fn command<'a>(&self, sh: &'a Shell, program: &str) -> Cmd<'a> {
        sh.cmd(program).arg("--config-file").arg(self.dir.join("apt.conf")).quiet()
    }

    /// The debs of `packages`, without their dependencies. Those already here are kept.
    pub fn download(&self, sh: &Shell, packages: &[&str]) -> Result<Vec<PathBuf>> {
        self.fetch(sh, &["download"], packages)
    }

    /// Unpacks the files of `packages` under `root`, and runs none of their scripts.
    pub fn unpack(&self, sh: &Shell, packages: &[&str], root: &Path) -> Result<()> {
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
        let apt_get = || self.command(sh, "apt-get").arg("-qq").args(action).args(packages);
        let context = || format!("fetching {} from Debian {}", packages.join(" "), self.suite);
        // apt names only the files that the current directory lacks.
        let _in_empty = sh.push_dir(self.dir.join("empty"));
        let listing = apt_get().arg("--print-uris").read().with_context(context)?;
        let files = self.dir.join("files");
        let _in_files = sh.push_dir(&files);
        apt_get().ignore_stdout().run().with_context(context)?;
        let downloads = listing.lines().filter(|line| line.starts_with('\''));
        Ok(downloads.filter_map(|line| Some(files.join(line.split(' ').nth(1)?))).collect())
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
#clear APT::Architectures;
#clear APT::Update;
"#
    )
}
