//! CMake, as a packager or an administrator runs it.

use super::{Build, output, refused};
use crate::generations::TABLE;
use anyhow::{Context, Result, ensure};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use xshell::{Shell, cmd};

/// What `cmake --install` wrote.
pub struct Tree {
    pub destdir: PathBuf,
    pub prefix: &'static str,
    /// The installed paths, without `destdir`.
    pub manifest: Vec<String>,
}

/// Installs with the defaults, and with a prefix and a libdir that nothing would guess.
pub fn install(sh: &Shell, build: &Build) -> Result<[Tree; 2]> {
    a_new_table_row_gets_its_link(sh, build)?;
    let custom = ["-DCMAKE_INSTALL_PREFIX=/opt/qedr", "-DCMAKE_INSTALL_LIBDIR=own/libraries"];
    let sh = build.shell(Some(&build.sysroot))?;
    let trees = [
        build_and_install(&sh, build, &[], "/usr/local", "lib")?,
        build_and_install(&sh, build, &custom, "/opt/qedr", "own/libraries")?,
    ];
    let other = ["-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=riscv64"];
    refused(cmd!(sh, "cmake -B build-other {other...}"), "only Linux on x86-64 and aarch64")?;
    Ok(trees)
}

/// Runs CMake's three steps, and checks that the files are where `options` put them.
pub fn build_and_install(
    sh: &Shell,
    build: &Build,
    options: &[&str],
    prefix: &'static str,
    libdir: &str,
) -> Result<Tree> {
    let destdir = build.scratch(sh, &format!("destdir{}", prefix.replace('/', "-")))?;
    sh.remove_path("build")?;
    output(cmd!(sh, "cmake -B build {options...}"))?;
    output(cmd!(sh, "cmake --build build"))?;
    // The second time, it replaces files.
    for _ in 0..2 {
        output(cmd!(sh, "cmake --install build").env("DESTDIR", &destdir))?;
    }

    let manifest = sh.read_file("build/install_manifest.txt")?;
    let format = "/%P\n";
    let found = cmd!(sh, "find {destdir} ! -type d -printf {format}").read()?;
    let [listed, found] = [&manifest, &found].map(|text| text.lines().collect::<BTreeSet<_>>());
    ensure!(listed == found, "the manifest lists {listed:#?}, but there are {found:#?}");
    ensure!(found.iter().all(|path| path.starts_with(prefix)), "not all in {prefix}: {found:#?}");

    let top = destdir.join(&prefix[1..]);
    let home = top.join(libdir).join("qedr-rs");
    leads_to(&top.join("bin/qedrctl"), &home.join("qedrctl"))?;
    let links = sh.read_dir(top.join(libdir).join("libibverbs"))?;
    links.iter().try_for_each(|link| leads_to(link, &home.join("libqedr_rs.so")))?;
    let table = sh.read_file(TABLE)?;
    let numbers: BTreeSet<_> = table.lines().filter(|l| l.trim().starts_with("abi: ")).collect();
    ensure!(links.len() == numbers.len(), "the links {links:#?} are not those of {numbers:#?}");

    Ok(Tree { destdir, prefix, manifest: manifest.lines().map(str::to_owned).collect() })
}

fn leads_to(link: &Path, file: &Path) -> Result<()> {
    let target = link.canonicalize().with_context(|| link.display().to_string())?;
    ensure!(target == file.canonicalize()?, "{} leads to {}", link.display(), target.display());
    Ok(())
}

fn a_new_table_row_gets_its_link(sh: &Shell, build: &Build) -> Result<()> {
    let (dir, tree) = (build.scratch(sh, "row")?, &build.dirs.tree);
    sh.copy_file(tree.join("CMakeLists.txt"), &dir)?;
    sh.write_file(dir.join(TABLE), sh.read_file(tree.join(TABLE))? + "        abi: 999,\n")?;
    output(cmd!(sh, "cmake -S {dir} -B {dir}/build"))?;
    let script = sh.read_file(dir.join("build/cmake_install.cmake"))?;
    ensure!(script.contains("libqedr_rs-rdmav999.so"), "a new ABI number got no link");
    Ok(())
}
