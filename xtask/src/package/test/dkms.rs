//! `qedr-rs-dkms` in a fresh Debian system, through the kernels that it meets in its life.
//!
//! No module is loaded there. Those that DKMS built are booted in the guest.

use super::root::Root;
use super::{TEST_TOOLS, output, step};
use crate::archive::Archive;
use crate::package::{TOOLS, dkms, files_of_kind, rpmbuild};
use crate::suite::Run;
use crate::{apt, kernel, workspace};
use anyhow::{Context, Result, ensure};
use std::path::Path;
use xshell::{Shell, cmd};

/// Debian 12's two lines of kernels, and the package that leads to each one's headers.
const LINES: [(&str, &str); 2] =
    [("6.1", "linux-headers-amd64"), ("6.12", "linux-headers-6.12-amd64")];
const BASE: [&str; 4] = ["dkms", "initramfs-tools", "openssl", "xz-utils"];
const INSTALL: &str =
    "sudo DEBIAN_FRONTEND=noninteractive apt-get -qq --no-install-recommends install";
const PURGE: &str = "sudo DEBIAN_FRONTEND=noninteractive apt-get -qq purge";

/// Has apt install from `/srv/debs`, and the initramfs hold only the network driver.
const SET_UP: &str = r#"
    echo 'deb [trusted=yes] file:/srv/debs ./' | sudo tee /etc/apt/sources.list
    sudo apt-get -qq update
    sudo mkdir -p /etc/initramfs-tools/conf.d /usr/share/initramfs-tools/modules.d
    printf 'MODULES=list\nCOMPRESS=gzip\n' | sudo tee /etc/initramfs-tools/conf.d/small
    echo qede | sudo tee /usr/share/initramfs-tools/modules.d/network
"#;

/// A machine with Secure Boot on, whose firmware trusts the certificates in `/srv/enrolled`.
const MOKUTIL: &str = r#"#!/bin/sh
case $1 in
--sb-state) echo SecureBoot enabled ;;
--list-enrolled) find /srv/enrolled -type f -exec openssl x509 -inform DER -text -noout -in {} \; ;;
esac"#;

/// An rpm that brings a file under `/usr/src`, as a kernel's headers do.
const HEADERS_SPEC: &str = "Name: headers\nVersion: 1\nRelease: 1\nSummary: -\nLicense: -
BuildArch: noarch\n%description\n%install\nmkdir -p %{buildroot}/usr/src/kernels/next
%files\n/usr/src/kernels/next\n";

/// One of Debian's kernels.
struct Kernel {
    line: &'static str,
    release: String,
}

/// Which of a kernel's modules are ours.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Patched {
    Neither,
    Qedr,
    Both,
}

/// Runs the whole cycle. It needs root or sudo.
pub fn run(sh: &Shell, run: &Run) -> Result<()> {
    let archive = Archive::open_own(sh)?;
    let [Some(old), Some(new)] = LINES.map(|line| Kernel::find(sh, &archive, line)) else {
        run.not_run("the cycle of qedr-rs-dkms", "it takes Debian 12, which has two kernels");
        return Ok(());
    };
    apt::ensure(sh, &[TOOLS, TEST_TOOLS].concat())?;
    let dir = sh.create_dir(workspace::target().join("dkms-test"))?;
    let root = step("DKMS: a fresh system", |sh| {
        let root = Root::bootstrap(sh, &dir)?;
        offer_debian(sh, &archive, &root, &dir, [&old, &new])?;
        offer_ours(sh, &root, &dir)?;
        Ok(root)
    })?;
    let admin = Admin { sh, root: &root };
    step("DKMS: install", |_| admin.installs(&old))?;
    step("DKMS: upgrade the kernel", |_| admin.upgrades(&old, &new))?;
    step("DKMS: boot", |_| {
        [&old, &new].into_iter().try_for_each(|k| admin.boots(k, Patched::Qedr))
    })?;
    step("DKMS: kernels that it can't serve", |_| admin.meets_unfit_kernels(&old))?;
    step("DKMS: qed.ko too", |_| admin.adds_qed(&new))?;
    step("DKMS: remove", |_| admin.removes(&new))?;
    step("DKMS: the rpm, and Secure Boot", |_| admin.uses_the_rpm(&new))?;
    root.remove(sh)
}

impl Kernel {
    fn find(sh: &Shell, archive: &Archive, (line, meta): (&'static str, &str)) -> Option<Self> {
        let needed = archive.dependencies(sh, meta).ok()?;
        let release = needed.iter().find_map(|name| name.strip_prefix("linux-headers-"))?;
        release.starts_with(&format!("{line}.")).then(|| Self { line, release: release.into() })
    }

    /// Its image and headers.
    fn packages(&self) -> String {
        format!("linux-image-{0} linux-headers-{0}", self.release)
    }

    fn source(&self) -> String {
        format!("linux-source-{}", self.line)
    }
}

/// Gives `root`, which has no network, a repository with the kernels and DKMS.
fn offer_debian(
    sh: &Shell,
    archive: &Archive,
    root: &Root,
    dir: &Path,
    kernels: [&Kernel; 2],
) -> Result<()> {
    let names =
        kernels.map(|kernel| format!("{} {}", kernel.packages(), kernel.source())).join(" ");
    let wanted: Vec<_> = names.split(' ').chain(BASE).collect();
    let repository = dir.join("repository");
    sh.remove_path(&repository)?;
    let _inside = sh.push_dir(sh.create_dir(&repository)?);
    let debs = archive.download(sh, &archive.with_dependencies(sh, &wanted)?)?;
    cmd!(sh, "ln {debs...} .").quiet().run()?;
    sh.write_file("Packages", cmd!(sh, "dpkg-scanpackages .").ignore_stderr().read()?)?;
    root.copy_in(sh, &repository, "srv/debs")?;
    root.run(sh, &format!("{SET_UP} {INSTALL} {}", BASE.join(" "))).map(drop)
}

/// Gives `root` two revisions of our packages, in `/srv/1` and `/srv/2`, once they pass lint.
fn offer_ours(sh: &Shell, root: &Root, dir: &Path) -> Result<()> {
    let (offered, work) = (dir.join("offered"), dir.join("work"));
    sh.remove_path(&offered)?;
    for revision in [1, 2] {
        dkms::build(sh, workspace::root(), revision, &work, &offered.join(revision.to_string()))?;
    }
    let [debs, rpms] = ["deb", "rpm"].map(|kind| files_of_kind(sh, &offered.join("1"), kind));
    output(cmd!(sh, "lintian --fail-on=error").args(debs?))?;
    let rpmlint = cmd!(sh, "rpmlint --rpmlintrc pkg/rpm/qedr-rs.rpmlintrc").env("HOME", &work);
    output(rpmlint.args(rpms?))?;

    let spec = work.join("headers.spec");
    sh.write_file(&spec, HEADERS_SPEC)?;
    output(rpmbuild(sh, "-bb", &work.join("rpm"), &offered).arg(spec))?;
    sh.write_file(offered.join("mokutil"), MOKUTIL)?;
    root.copy_in(sh, &offered, "srv")
}

/// Someone at the root's shell.
struct Admin<'a> {
    sh: &'a Shell,
    root: &'a Root,
}

impl Admin<'_> {
    fn installs(&self, kernel: &Kernel) -> Result<()> {
        self.run(&format!("{INSTALL} {} {}", kernel.packages(), kernel.source()))?;
        self.hears(&format!("{INSTALL} /srv/1/*.deb"), &["has the patched qedr.ko from"])?;
        self.expect(kernel, Patched::Qedr)?;
        self.hears("sudo qedr-rs-dkms install", &[])
    }

    /// The source comes last, as it does when an administrator has forgotten it.
    fn upgrades(&self, old: &Kernel, new: &Kernel) -> Result<()> {
        self.hears(&format!("{INSTALL} {}", new.packages()), &[&format!("of {}", new.source())])?;
        self.expect(new, Patched::Neither)?;
        self.hears(&format!("{INSTALL} {}", new.source()), &["has the patched qedr.ko from"])?;
        self.expect(new, Patched::Qedr)?;
        self.expect(old, Patched::Qedr)
    }

    /// Boots the qedr.ko that DKMS installed. `status` must name the patches that went into it.
    fn boots(&self, kernel: &Kernel, patched: Patched) -> Result<()> {
        let installed = self.module(kernel, "qedr")?;
        let plain = format!("xz --decompress --force --stdout {installed} > qedr.ko");
        self.run(&plain)?;
        let module = self.root.path().join("home/admin/qedr.ko");
        let script = "RDMAV_DRIVERS=qedr_rs qedrctl status --json";
        let said = kernel::boot(self.sh, kernel.line, &module, patched == Patched::Both, script)?;
        let status: serde_json::Value =
            serde_json::from_str(&said).with_context(|| said.clone())?;
        let names = &status["adapters"][0]["patches"]["qedr"];
        let names = names.as_array().with_context(|| said.clone())?;
        let contract = ["srq-page-size", "vlan-priority", "last-wqe-event", "dma-buf"];
        ensure!(contract.iter().all(|&name| names.contains(&name.into())), "{said}");
        Ok(())
    }

    /// Gives `kernel` sources that are unfit in each way, and then removes it.
    fn meets_unfit_kernels(&self, kernel: &Kernel) -> Result<()> {
        let (release, packages) = (&kernel.release, kernel.packages());
        let (source, qedr) = (format!("/usr/src/linux-{release}"), "drivers/infiniband/hw/qedr");
        self.run(&format!(
            "mkdir fit; tar -xf /usr/src/{}.tar.xz -C fit --strip-components=1 --wildcards \
             '*/{qedr}' '*/qlogic/qed' '*/include/linux/qed'",
            kernel.source()
        ))?;
        let spoil = |edit: &str| {
            format!("sudo rm -rf {source}; sudo cp -r fit {source}; (cd {source}; sudo {edit})")
        };

        // An upgrade under the same name must not leave a module made of the old source.
        let unpatchable = spoil(&format!("sed -i s/qedr_dev/qedr_device/ {qedr}/verbs.c"));
        let upgrade = format!("sudo touch /lib/modules/{release}/modules.order; {INSTALL}");
        let headers = format!("--reinstall linux-headers-{release}");
        self.hears(&format!("{unpatchable}; {upgrade} {headers}"), &["does not apply"])?;
        self.expect(kernel, Patched::Neither)?;
        self.hears(&format!("{INSTALL} {headers}"), &[])?;

        for (edit, cause) in [
            ("sed -i 1i/**/ include/linux/qed/qed_if.h".to_owned(), "is not its source"),
            (format!("sed -i '1i#error' {qedr}/main.c"), "does not compile"),
        ] {
            self.hears(&format!("{}; ! sudo qedr-rs-dkms install", spoil(&edit)), &[cause])?;
        }

        self.hears(&format!("{PURGE} {packages}"), &[])?;
        self.hears(&format!("{unpatchable}; {INSTALL} {packages}"), &["does not apply"])?;
        self.expect(kernel, Patched::Neither)?;
        self.hears(&format!("{PURGE} {packages}"), &[])
    }

    fn adds_qed(&self, kernel: &Kernel) -> Result<()> {
        let set = |text: &str| {
            format!(r"printf '{text}' | sudo tee /etc/default/qedr-rs-dkms >/dev/null")
        };
        let (typo, yes) =
            (set("QEDR_RS_DKMS_QED=yse"), set(r#"#\r\n\r\nQEDR_RS_DKMS_QED="yes"\r"#));
        self.hears(&format!("{typo}; ! sudo qedr-rs-dkms install"), &["must be yes or no"])?;
        self.expect(kernel, Patched::Qedr)?;

        let symbols = format!("/lib/modules/{}/build/Module.symvers", kernel.release);
        let other_version = r"'s/^0x[0-9a-f]*\(.qed_get_eth_ops\)/0x00000001\1/'";
        let mismatch = format!("{yes}; sudo sed -i.fit {other_version} {symbols}");
        self.hears(
            &format!("{mismatch}; ! sudo qedr-rs-dkms install"),
            &["qed_get_eth_ops differs"],
        )?;
        self.expect(kernel, Patched::Neither)?;

        let upgrade = format!("sudo mv {symbols}.fit {symbols}; {INSTALL} /srv/2/*.deb");
        self.hears(&upgrade, &["has the patched qedr.ko and qed.ko"])?;
        self.expect(kernel, Patched::Both)?;
        // depmod names each module that needs a symbol which is missing or of another version.
        let unresolved = self.run(&format!("sudo depmod -e -E {symbols} {}", kernel.release))?;
        ensure!(unresolved.is_empty(), "{unresolved}");
        self.boots(kernel, Patched::Both)
    }

    fn removes(&self, kernel: &Kernel) -> Result<()> {
        self.hears(&format!("{PURGE} qedr-rs-dkms; sudo rm /etc/default/qedr-rs-dkms"), &[])?;
        self.expect_no_trace(kernel)
    }

    /// The rpm's scripts under rpm itself, on a machine that loads only signed modules.
    fn uses_the_rpm(&self, kernel: &Kernel) -> Result<()> {
        let rpm = "sudo rpm --upgrade --nodeps";
        self.run("sudo install /srv/mokutil /usr/bin; sudo mkdir /srv/enrolled")?;
        self.hears(&format!("{rpm} /srv/1/*.rpm"), &["key is not enrolled"])?;
        self.expect(kernel, Patched::Neither)?;

        let enrol = "sudo cp /var/lib/dkms/mok.pub /srv/enrolled";
        self.hears(&format!("{enrol}; {rpm} /srv/2/*.rpm"), &["has the patched qedr.ko from"])?;
        let upgrade = format!("sudo touch /lib/modules/{}/modules.order", kernel.release);
        self.hears(&format!("{upgrade}; {rpm} /srv/headers-*.rpm"), &["has the patched qedr.ko"])?;
        self.expect(kernel, Patched::Qedr)?;
        self.hears("sudo rpm --erase qedr-rs-dkms", &[])?;
        self.expect_no_trace(kernel)
    }

    fn run(&self, script: &str) -> Result<String> {
        self.root.run(self.sh, script)
    }

    /// Runs `script`, which must succeed and give exactly one message of ours for each of `parts`.
    fn hears(&self, script: &str, parts: &[&str]) -> Result<()> {
        let said = self.run(script)?;
        let ours: Vec<_> = said.lines().filter(|line| line.starts_with("qedr-rs-dkms: ")).collect();
        let matches = std::iter::zip(&ours, parts).all(|(line, part)| line.contains(part));
        ensure!(matches && ours.len() == parts.len(), "`{script}` must say {parts:?}:\n{said}");
        Ok(())
    }

    /// The file that `modprobe name` would load.
    fn module(&self, kernel: &Kernel, name: &str) -> Result<String> {
        let path = self.run(&format!("modinfo -k {} --filename {name}", kernel.release))?;
        Ok(path.trim().to_owned())
    }

    /// Checks the modules that `kernel` would load, from its disk and from its initramfs.
    fn expect(&self, kernel: &Kernel, patched: Patched) -> Result<()> {
        let (qedr, qed) = (patched != Patched::Neither, patched == Patched::Both);
        for (name, is_ours) in [("qedr", qedr), ("qed", qed), ("qede", false)] {
            let path = self.module(kernel, name)?;
            ensure!(path.contains("/updates/dkms/") == is_ours, "{path}, with {patched:?} patched");
        }
        let early = self.run(&format!("sudo lsinitramfs /boot/initrd.img-{}", kernel.release))?;
        let path = self.module(kernel, "qed")?;
        let path = path.trim_end_matches(".xz");
        ensure!(early.contains(path), "the initramfs lacks {path}:\n{early}");
        Ok(())
    }

    fn expect_no_trace(&self, kernel: &Kernel) -> Result<()> {
        self.expect(kernel, Patched::Neither)?;
        let left = self.run(&format!(
            "sudo find /etc /usr /var/lib/dkms /var/lib/qedr* -name '*qedr-rs*' 2>/dev/null || true
             sudo dpkg --verify linux-image-{}",
            kernel.release
        ))?;
        ensure!(left.is_empty(), "these were left or changed:\n{left}");
        Ok(())
    }
}
