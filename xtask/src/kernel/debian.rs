//! Debian's 6.12 kernel, in the version that apt offers, unpacked but not installed.

use super::{cache, tree};
use crate::apt;
use crate::archive::Archive;
use anyhow::{Context, Result, bail};
use std::fs;
use std::path::{Path, PathBuf};
use xshell::{Shell, cmd};

const SOURCE: &str = "linux-source-6.12";
/// The packages that lead to the current headers, on Debian 12 and on Debian 13.
const HEADER_METAPACKAGES: [&str; 2] = ["linux-headers-6.12-amd64", "linux-headers-amd64"];
const CHECKPATCH: [&str; 3] =
    ["scripts/checkpatch.pl", "scripts/spelling.txt", "scripts/const_structs.checkpatch"];

/// The unpacked packages.
pub struct Kernel {
    /// What `uname -r` says in the guest.
    pub release: String,
    root: PathBuf,
}

impl Kernel {
    /// Downloads and unpacks the packages, unless that version is already under `target`.
    pub fn fetch(sh: &Shell) -> Result<Self> {
        let archive = Archive::open_own(sh)?;
        let headers = HEADER_METAPACKAGES
            .iter()
            .filter_map(|name| archive.dependencies(sh, name).ok())
            .flatten()
            .find(|name| name.starts_with("linux-headers-6.12"))
            .context("apt offers no Linux 6.12 for amd64, which takes Debian 12 or 13")?;
        let release = headers.trim_start_matches("linux-headers-").to_owned();
        let version = archive.field(sh, &headers, "Version")?;
        let needed = archive.dependencies(sh, &headers)?;
        let starting = |prefixes: &'static [&str]| {
            needed.iter().filter(move |name| prefixes.iter().any(|p| name.starts_with(p)))
        };
        apt::ensure(sh, &starting(&["gcc-"]).map(String::as_str).collect::<Vec<_>>())?;

        let mut packages = vec![headers, format!("linux-image-{release}"), SOURCE.into()];
        packages.extend(starting(&["linux-headers-", "linux-kbuild-"]).cloned());
        let root = cache::directory("debian", (&packages, &version, tree::PARTS), |root| {
            eprintln!("Fetching Debian's kernel {version}");
            let pinned = packages.iter().map(|name| format!("{name}={version}"));
            archive.unpack(
                sh,
                &pinned.chain(["busybox-static".into()]).collect::<Vec<_>>(),
                root,
            )?;
            extract_source(sh, root)?;
            let makefile = root.join(format!("usr/src/linux-headers-{release}/Makefile"));
            let moved = format!("{}/usr/src/", root.display());
            Ok(sh.write_file(&makefile, sh.read_file(&makefile)?.replace("/usr/src/", &moved))?)
        })?;
        Ok(Self { release, root })
    }

    /// The bootable image.
    pub fn image(&self) -> PathBuf {
        self.root.join(format!("boot/vmlinuz-{}", self.release))
    }

    /// The directory that modules are built against.
    pub fn headers(&self) -> PathBuf {
        self.root.join(format!("usr/src/linux-headers-{}", self.release))
    }

    /// The source, of which only [`tree::PARTS`] and checkpatch are there.
    pub fn source(&self) -> PathBuf {
        self.root.join(SOURCE)
    }

    /// A statically linked busybox.
    pub fn busybox(&self) -> Result<PathBuf> {
        self.in_root_or_usr("bin/busybox")
    }

    /// Debian's build of the module `name`, decompressed, which is slow in an emulated guest.
    pub fn module(&self, sh: &Shell, name: &str) -> Result<PathBuf> {
        let file = format!("{name}.ko");
        let dir = cache::directory(&format!("debian/modules/{name}"), (), |dir| {
            let order =
                self.in_root_or_usr(&format!("lib/modules/{}/modules.order", self.release))?;
            let wanted = format!("/{file}").replace('-', "_");
            let listed = sh.read_file(&order)?;
            let Some(path) = listed.lines().find(|l| l.replace('-', "_").ends_with(&wanted)) else {
                bail!("Debian's kernel {} has no module {name}", self.release);
            };
            let packed = order.with_file_name(format!("{path}.xz"));
            let module = cmd!(sh, "xz --decompress --stdout {packed}").quiet().output()?.stdout;
            Ok(sh.write_file(dir.join(&file), module)?)
        })?;
        Ok(dir.join(file))
    }

    /// Debian 13 has under `/usr` what Debian 12 has in `/bin` and `/lib`.
    fn in_root_or_usr(&self, path: &str) -> Result<PathBuf> {
        [self.root.join(path), self.root.join("usr").join(path)]
            .into_iter()
            .find(|path| path.exists())
            .with_context(|| format!("the packages in {} have no {path}", self.root.display()))
    }
}

/// Replaces the source's tarball in `root` with the parts that are used.
fn extract_source(sh: &Shell, root: &Path) -> Result<()> {
    let tarball = root.join(format!("usr/src/{SOURCE}.tar.xz"));
    tree::extract(sh, &tarball, &root.join(SOURCE), &CHECKPATCH)?;
    Ok(fs::remove_file(tarball)?)
}
