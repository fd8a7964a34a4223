//! One of Debian's kernels, in the version that its archive offers, unpacked but not installed.

use super::series::{self, Version};
use super::{cache, tree};
use crate::archive::Archive;
use crate::{apt, workspace};
use anyhow::{Context, Result, bail};
use std::fs;
use std::path::{Path, PathBuf};
use xshell::{Cmd, Shell, cmd};

const CHECKPATCH: [&str; 3] =
    ["scripts/checkpatch.pl", "scripts/spelling.txt", "scripts/const_structs.checkpatch"];
/// What building a module takes, besides what the headers depend on.
const BUILD_TOOLS: [&str; 10] = [
    "base-files",
    "bash",
    "coreutils",
    "dash",
    "diffutils",
    "findutils",
    "grep",
    "make",
    "mawk",
    "sed",
];

/// The kernels that the series is kept for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Line {
    /// Debian 12's
    #[value(name = "6.1")]
    Linux6_1,
    /// Debian 13's, which Debian 12 offers too
    #[value(name = "6.12")]
    Linux6_12,
    /// The newest in Debian unstable
    Sid,
}

impl Line {
    /// Its directory under `target/kernel`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Linux6_1 => "6.1",
            Self::Linux6_12 => "6.12",
            Self::Sid => "sid",
        }
    }

    /// The release whose usual kernel it is.
    fn suite(self) -> &'static str {
        match self {
            Self::Linux6_1 => "bookworm",
            Self::Linux6_12 => "trixie",
            Self::Sid => "sid",
        }
    }

    /// The package of its current headers, if `archive` has it.
    fn headers(self, sh: &Shell, archive: &Archive) -> Option<String> {
        let prefix = match self {
            Self::Sid => "linux-headers-".into(),
            _ => format!("linux-headers-{}.", self.name()),
        };
        [format!("linux-headers-{}-amd64", self.name()), "linux-headers-amd64".into()]
            .iter()
            .filter_map(|metapackage| archive.dependencies(sh, metapackage).ok())
            .flatten()
            .find(|name| name.starts_with(&prefix))
    }
}

/// The unpacked packages.
pub struct Kernel {
    /// Which one it is.
    pub line: Line,
    /// What `uname -r` says in the guest.
    pub release: String,
    /// How that begins.
    pub version: Version,
    root: PathBuf,
    /// It is from another release than this machine's, so its compiler is in `root` too.
    pub is_foreign: bool,
}

impl Kernel {
    /// Downloads and unpacks the packages, unless that version is already under `target`.
    pub fn fetch(sh: &Shell, line: Line) -> Result<Self> {
        let own = Archive::open_own(sh)?;
        let is_foreign = line == Line::Sid || line.headers(sh, &own).is_none();
        let archive = if is_foreign { Archive::open(sh, line.suite())? } else { own };
        let headers = line.headers(sh, &archive).context("Debian has no such kernel for amd64")?;
        let release = headers.trim_start_matches("linux-headers-").to_owned();
        let version @ (major, minor) = series::version(&release)?;
        let (image, source) =
            (format!("linux-image-{release}"), format!("linux-source-{major}.{minor}"));

        let is_part = |name: &String| name.ends_with(&release) || name.ends_with("-common");
        let mut needed = archive.dependencies(sh, &headers)?;
        let mut packages = archive.dependencies(sh, &image)?;
        packages.retain(is_part);
        if is_foreign {
            apt::ensure(sh, &["bubblewrap"])?;
            packages
                .extend(archive.with_dependencies(sh, &[&BUILD_TOOLS[..], &[&headers]].concat())?);
        } else {
            needed.retain(|name| !name.starts_with("linux-image"));
            let (parts, tools): (Vec<_>, Vec<_>) =
                needed.into_iter().partition(|name| is_part(name) || name.contains("-kbuild-"));
            let compilers = tools.iter().map(String::as_str).filter(|name| name.contains("gcc-"));
            apt::ensure(sh, &compilers.collect::<Vec<_>>())?;
            packages.extend(parts.into_iter().chain([headers.clone()]));
        }
        packages.extend([image, source.clone(), "busybox-static".into()]);

        let inputs = (&packages, archive.field(sh, &headers, "Version")?, tree::PARTS);
        let root = cache::directory(&format!("{}/debian", line.name()), inputs, |root| {
            eprintln!("Fetching Debian's kernel {release}");
            archive.unpack(sh, &packages, root)?;
            let tarball = root.join(format!("usr/src/{source}.tar.xz"));
            tree::extract(sh, &tarball, &root.join("source"), &CHECKPATCH)?;
            fs::remove_file(tarball)?;
            let makefile = root.join(format!("usr/src/linux-headers-{release}/Makefile"));
            let moved = format!("{}/usr/src/", root.display());
            Ok(sh.write_file(&makefile, sh.read_file(&makefile)?.replace("/usr/src/", &moved))?)
        })?;
        Ok(Self { line, release, version, root, is_foreign })
    }

    /// `make`, where it finds this kernel's compiler and libraries.
    pub fn make<'a>(&self, sh: &'a Shell) -> Cmd<'a> {
        if !self.is_foreign {
            return sh.cmd("make");
        }
        let (root, work) = (&self.root, workspace::target().join("kernel"));
        // No package's scripts have run, so nothing is called awk.
        cmd!(sh, "bwrap --bind {root} / --dev /dev --proc /proc --tmpfs /tmp --bind {work} {work}")
            .args(["make", "AWK=mawk"])
    }

    /// The bootable image.
    pub fn image(&self) -> Result<PathBuf> {
        let release = &self.release;
        self.find(&format!("boot/vmlinuz-{release}"))
            .or_else(|_| self.find(&format!("lib/modules/{release}/vmlinuz")))
    }

    /// The directory that modules are built against.
    pub fn headers(&self) -> PathBuf {
        self.root.join(format!("usr/src/linux-headers-{}", self.release))
    }

    /// The source, of which only [`tree::PARTS`] and checkpatch are there.
    pub fn source(&self) -> PathBuf {
        self.root.join("source")
    }

    /// A statically linked busybox.
    pub fn busybox(&self) -> Result<PathBuf> {
        self.find("bin/busybox")
    }

    /// Debian's build of the module `name`, decompressed, which is slow in an emulated guest.
    pub fn module(&self, sh: &Shell, name: &str) -> Result<PathBuf> {
        let file = format!("{name}.ko");
        let place = format!("{}/debian/modules/{name}", self.line.name());
        let dir = cache::directory(&place, (), |dir| {
            let order = self.find(&format!("lib/modules/{}/modules.order", self.release))?;
            let wanted = format!("/{file}").replace('-', "_");
            let listed = sh.read_file(&order)?;
            let Some(path) = listed.lines().find(|l| l.replace('-', "_").ends_with(&wanted)) else {
                bail!("Debian's kernel {} has no module {name}", self.release);
            };
            // 6.1's modules are not compressed, and xz then passes them through.
            let files = [path.to_owned(), format!("{path}.xz")].map(|f| order.with_file_name(f));
            let packed = files.into_iter().find(|file| file.exists()).context("it is not there")?;
            let module = cmd!(sh, "xz --decompress --force --stdout {packed}").quiet().output()?;
            Ok(sh.write_file(dir.join(&file), module.stdout)?)
        })?;
        Ok(dir.join(file))
    }

    /// Debian 13 has under `/usr` what Debian 12 has in `/bin` and `/lib`.
    fn find(&self, path: &str) -> Result<PathBuf> {
        [Path::new(path).to_owned(), Path::new("usr").join(path)]
            .into_iter()
            .map(|path| self.root.join(path))
            .find(|path| path.exists())
            .with_context(|| format!("the packages in {} have no {path}", self.root.display()))
    }
}
