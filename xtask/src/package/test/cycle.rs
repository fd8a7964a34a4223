//! An administrator's steps, from install to removal, with data moved after each.

use super::cmake::Tree;
use super::root::Root;
use super::{Build, output};
use crate::apt;
use crate::package::{files_of_kind, rpmbuild};
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
use xshell::{Shell, cmd};

/// The names and contents of libibverbs' configuration files.
const CONFIGURATION: &str =
    "find /etc/libibverbs.d -type f -printf '%p %m %u:%g\\n' -exec cat {} \\;";

/// Everything of ours, and of stock libqedr's.
const QEDR_FILES: &str = "sudo find /etc /usr /opt/qedr -name '*qedr*' 2>/dev/null | sort";

/// A package format, by the README's name for those who use it.
#[derive(Clone, Copy)]
struct Format {
    install: &'static str,
    remove: &'static str,
    /// Prints the installed version of the provider's package.
    version: &'static str,
}

const DEB: Format = Format {
    install: "Install on Debian or Ubuntu",
    remove: "Remove on Debian or Ubuntu",
    version: "dpkg-query --show --showformat '${Version}' qedr-rs",
};

const RPM: Format = Format {
    install: "Install on RHEL 8 or later",
    remove: "Remove on RHEL 8 or later",
    version: "sudo rpm --query --queryformat '%{VERSION}-%{RELEASE}' qedr-rs",
};

#[derive(Clone, Copy, Debug)]
enum Provider {
    Ours,
    Stock,
}

/// The debs' cycle, and the upgrades and mishaps that can befall an enabled provider.
pub fn debs(sh: &Shell, build: &Build, root: &Root) -> Result<()> {
    let admin = Admin::new(sh, build, root)?;
    admin.cycle(DEB)?;

    admin.install(DEB, &build.first)?;
    admin.follow("Switch on")?;
    admin.offer(&build.second)?;
    admin.run("sudo dpkg --unpack target/packages/*.deb")?;
    admin.expect(Provider::Ours, "halfway through an upgrade")?;
    admin.run("sudo dpkg --configure --pending")?;

    admin.run("sudo dpkg --install /var/cache/apt/archives/ibverbs-providers_*.deb")?;
    admin.expect(Provider::Ours, "after the stock providers' package is installed again")?;

    // That is how libibverbs finds things after it moves to an ABI number that we don't know.
    admin.run("sudo rm /usr/lib/*/libibverbs/libqedr_rs-rdmav*.so")?;
    admin.expect(Provider::Stock, "with no link for libibverbs' ABI number")?;

    let read_only = "sudo mount --bind -o ro /etc/libibverbs.d /etc/libibverbs.d";
    let said = admin.run(&format!("{read_only}; {}", build.readme.block(DEB.remove)?))?;
    ensure!(said.contains("Delete the qedr_rs line"), "the removal gave no advice:\n{said}");
    admin.expect(Provider::Stock, "after a removal that could not switch back")?;
    admin.run("sudo sed -i /qedr_rs/d /etc/libibverbs.d/qedr.driver")?;
    admin.expect_no_trace()
}

/// The rpms' cycle, under rpm itself, with their dependencies checked.
pub fn rpms(sh: &Shell, build: &Build, root: &Root) -> Result<()> {
    // As on RHEL, libibverbs' providers are then under /usr/lib64.
    let lib64 = root.path().join("usr/lib64");
    output(apt::as_root(sh)?.args(["rm", "--recursive"]).arg(&lib64))?;
    output(apt::as_root(sh)?.args(["ln", "--symbolic", "lib/x86_64-linux-gnu"]).arg(&lib64))?;
    root.copy_in(sh, &base_rpm(sh, build, root)?, "opt/base")?;
    root.run(sh, "sudo rpm --install /opt/base/base-*.rpm")?;
    Admin::new(sh, build, root)?.cycle(RPM)
}

/// The cycle of files that CMake installed where libibverbs does not look.
pub fn cmake(sh: &Shell, build: &Build, root: &Root, trees: &[Tree]) -> Result<()> {
    let admin = Admin::new(sh, build, root)?;
    for tree in trees {
        root.copy_in(sh, &tree.destdir, "")?;
        admin.follow("Switch on")?;
        admin.expect(Provider::Ours, &format!("from {}", tree.prefix))?;
        admin.follow("Switch back")?;
        admin.run(&format!("sudo rm {}", tree.manifest.join(" ")))?;
        admin.run(&format!(
            "sudo find {} -name '*qedr*' -type d -prune -exec rm -r {{}} +",
            tree.prefix
        ))?;
        admin.expect_no_trace()?;
    }
    Ok(())
}

/// Someone at the root's shell, who remembers how they found it.
struct Admin<'a> {
    sh: &'a Shell,
    build: &'a Build,
    root: &'a Root,
    configuration: String,
    files: String,
}

impl<'a> Admin<'a> {
    fn new(sh: &'a Shell, build: &'a Build, root: &'a Root) -> Result<Self> {
        let (configuration, files) = (root.run(sh, CONFIGURATION)?, root.run(sh, QEDR_FILES)?);
        ensure!(configuration.contains("driver qedr\n"), "no stock provider:\n{configuration}");
        Ok(Self { sh, build, root, configuration, files })
    }

    /// The README from top to bottom with an upgrade, and then a removal while switched on.
    fn cycle(&self, format: Format) -> Result<()> {
        self.install(format, &self.build.first)?;
        // A simulator that outlasts the packages, to show that stock works without them.
        self.run(
            "home=$(dirname \"$(readlink -f /usr/bin/qedr-sim)\"); \
             sudo install -D -t /opt/spare \"$home\"/qedr-sim \"$home\"/libqedr_sim_preload.so",
        )?;
        self.expect_configuration_as_found()?;
        self.expect(Provider::Stock, "before switching on")?;

        self.follow("Switch on")?;
        self.follow("Check")?;
        self.expect(Provider::Ours, "after switching on")?;

        let identity = "stat --format '%i %z' /etc/libibverbs.d/qedr.driver";
        let enabled = self.run(identity)?;
        self.install(format, &self.build.second)?;
        let version = self.run(format.version)?;
        ensure!(version.ends_with("-2"), "the upgrade left version {version}");
        ensure!(self.run(identity)? == enabled, "the upgrade touched qedr.driver");
        self.expect(Provider::Ours, "after the upgrade")?;

        self.follow("Switch back")?;
        self.expect_configuration_as_found()?;
        self.expect(Provider::Stock, "after switching back")?;
        self.follow(format.remove)?;
        self.expect_no_trace()?;
        self.expect(Provider::Stock, "after the removal")?;

        self.install(format, &self.build.first)?;
        self.follow("Switch on")?;
        self.follow(format.remove)?;
        self.expect_no_trace().context("after a removal while switched on")
    }

    fn run(&self, script: &str) -> Result<String> {
        self.root.run(self.sh, script)
    }

    /// Runs one of the README's blocks.
    fn follow(&self, block: &str) -> Result<String> {
        self.run(self.build.readme.block(block)?)
    }

    /// Puts `packages` where the README's first step leaves them.
    fn offer(&self, packages: &Path) -> Result<()> {
        self.run("sudo rm -rf target")?;
        self.root.copy_in(self.sh, packages, "home/admin/target/packages")
    }

    fn install(&self, format: Format, packages: &Path) -> Result<()> {
        self.offer(packages)?;
        self.follow(format.install).map(drop)
    }

    /// Runs ib_write_bw, and checks its result and who served it.
    fn expect(&self, provider: Provider, when: &str) -> Result<()> {
        let said = self.follow("Move data").with_context(|| when.to_owned())?;
        let is_result = |line: &&str| line.split_whitespace().take(2).eq(["65536", "500"]);
        ensure!(said.lines().filter(is_result).count() == 2, "no results {when}:\n{said}");
        let served: Vec<_> =
            said.lines().filter_map(|line| line.strip_prefix("qedr-sim: served by ")).collect();
        let is_expected = |by: &str| match provider {
            Provider::Ours => by.ends_with("/qedr-rs/libqedr_rs.so (qedr-rs)"),
            Provider::Stock => by.contains("/libibverbs/libqedr-rdmav"),
        };
        ensure!(
            matches!(served[..], [by] if is_expected(by)),
            "{provider:?} must serve {when}:\n{said}"
        );
        Ok(())
    }

    fn expect_configuration_as_found(&self) -> Result<()> {
        let now = self.run(CONFIGURATION)?;
        ensure!(now == self.configuration, "was:\n{}is now:\n{now}", self.configuration);
        Ok(())
    }

    fn expect_no_trace(&self) -> Result<()> {
        let now = self.run(QEDR_FILES)?;
        ensure!(now == self.files, "the files were:\n{}and are now:\n{now}", self.files);
        self.expect_configuration_as_found()
    }
}

/// A directory with an empty rpm that stands for a distribution's packages in rpm's database.
/// It provides what the oldest glibc does, and the root's libibverbs and libgcc.
fn base_rpm(sh: &Shell, build: &Build, root: &Root) -> Result<PathBuf> {
    let dir = build.scratch(sh, "base")?;
    let mut libraries = files_of_kind(sh, &build.sysroot.join("lib64"), "so")?;
    let debian = root.path().join("usr/lib/x86_64-linux-gnu");
    libraries.extend(["libibverbs.so.1", "libgcc_s.so.1"].map(|name| debian.join(name)));
    let provided = cmd!(sh, "/usr/lib/rpm/elfdeps --provides {libraries...}").read()?;

    let mut spec = "Name: base\nVersion: 1\nRelease: 1\nSummary: -\nLicense: -\n".to_owned();
    for capability in provided.lines().chain(["/bin/sh", "rtld(GNU_HASH)"]) {
        spec += &format!("Provides: {capability}\n");
    }
    sh.write_file(dir.join("base.spec"), spec + "%description\n%files\n")?;
    output(rpmbuild(sh, "-bb", &dir, &dir).arg(dir.join("base.spec")))?;
    Ok(dir)
}
