//! `qedr-rs-dkms`: the kernel patches, and the scripts that build them on the user's machine.
//!
//! Nothing in it is compiled, so its deb and rpm are packed straight from one staged tree.

use super::{VERSION, rpmbuild, source};
use anyhow::Result;
use std::path::Path;
use xshell::{Shell, cmd};

const NAME: &str = "qedr-rs-dkms";
/// The DKMS modules: qedr.ko alone, and with qed.ko.
const MODULES: [&str; 2] = ["qedr-rs", "qedr-rs-qed"];

/// Packs the source tree `top` into a deb and an rpm in `out`. It works in `work`.
pub fn build(sh: &Shell, top: &Path, revision: u32, work: &Path, out: &Path) -> Result<()> {
    let (recipes, staged) = (top.join("pkg/dkms"), work.join("staged"));
    let values = source::values(sh, revision)?;
    let fill =
        |template: &Path| -> Result<_> { Ok(source::fill(sh.read_file(template)?, &values)) };
    sh.remove_path(work)?;
    sh.create_dir(out)?;

    let share = sh.create_dir(staged.join("usr/share").join(NAME))?;
    cmd!(sh, "cp -r {recipes}/build {recipes}/source {top}/kernel/patches {share}")
        .quiet()
        .run()?;
    let program = staged.join("usr/sbin").join(NAME);
    sh.write_file(&program, fill(&recipes.join("qedr-rs-dkms.in"))?)?;
    for module in MODULES {
        let directory = staged.join(format!("usr/src/{module}-{VERSION}"));
        let configuration = fill(&recipes.join("dkms.conf.in"))?.replace("@NAME@", module);
        sh.write_file(directory.join("dkms.conf"), configuration)?;
        sh.copy_file(recipes.join("README"), directory)?;
    }
    let doc = sh.create_dir(staged.join("usr/share/doc").join(NAME))?;
    sh.copy_file(top.join("docs/dkms.md"), &doc)?;
    sh.copy_file(recipes.join("copyright"), &doc)?;
    cmd!(sh, "chmod +x {program}").quiet().run()?;
    let normalise = || cmd!(sh, "chmod -R u+w,go=rX {staged}").quiet().run();
    normalise()?;

    let spec = work.join("qedr-rs-dkms.spec");
    sh.write_file(&spec, fill(&recipes.join("qedr-rs-dkms.spec.in"))?)?;
    let define = format!("staged {}", staged.display());
    rpmbuild(sh, "-bb", &work.join("rpm"), out).args(["--define", &define]).arg(spec).run()?;

    let (control, changelog) = (staged.join("DEBIAN"), doc.join("changelog.Debian"));
    sh.write_file(control.join("control"), fill(&recipes.join("deb/control.in"))?)?;
    for file in ["postinst", "prerm", "triggers"] {
        sh.copy_file(recipes.join("deb").join(file), &control)?;
    }
    let entry = fill(&top.join("pkg/debian/changelog.in"))?;
    sh.write_file(&changelog, entry.replace("qedr-rs", NAME))?;
    cmd!(sh, "gzip -9n {changelog}").quiet().run()?;
    normalise()?;
    Ok(cmd!(sh, "dpkg-deb --build --root-owner-group {staged} {out}")
        .quiet()
        .ignore_stdout()
        .run()?)
}
