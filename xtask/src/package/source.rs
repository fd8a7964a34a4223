//! The source tarball: the tracked files, every crate that they use, and the package recipes.

use super::credits::Credits;
use super::{Dirs, VERSION};
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};
use xshell::{Shell, cmd};

const NEEDS_GIT: &str =
    "packaging needs a git checkout; docs/install.md says how to build a tarball";

const USE_VENDORED: &str = r#"
[source.crates-io]
replace-with = "vendored"

[source.vendored]
directory = "vendor"
"#;

/// Writes the tarball into `out`. The same files and commit always give the same bytes.
pub fn write_tarball(sh: &Shell, dirs: &Dirs, revision: u32, out: &Path) -> Result<PathBuf> {
    let name = format!("qedr-rs-{VERSION}");
    let staging = dirs.work.join("staging");
    let top = staging.join(&name);
    sh.remove_path(&staging)?;
    sh.create_dir(&top)?;

    let tracked = cmd!(sh, "git ls-files -z").read().context(NEEDS_GIT)?;
    cmd!(sh, "rsync --links --perms --from0 --files-from=- --ignore-missing-args . {top}")
        .stdin(tracked)
        .quiet()
        .run()?;
    let vendor = top.join("vendor");
    cmd!(sh, "cargo vendor --quiet --locked --versioned-dirs --respect-source-config {vendor}")
        .run()?;
    empty_windows_crates(sh, &vendor)?;
    let config = top.join(".cargo/config.toml");
    sh.write_file(&config, sh.read_file(&config)? + USE_VENDORED)?;

    let credits = Credits::gather(sh, &vendor)?;
    sh.write_file(top.join("CREDITS"), credits.text())?;
    write_recipes(sh, &top, revision, &credits.licences())?;

    let tarball = out.join(format!("{name}.tar.gz"));
    let time = commit_date(sh, "unix")?;
    cmd!(sh, "tar --create --gzip --file {tarball} --directory {staging} --mtime=@{time}")
        .args(["--sort=name", "--owner=0", "--group=0", "--numeric-owner", "--mode=u+w,go=rX"])
        .arg(name)
        .quiet()
        .run()?;
    sh.remove_path(staging)?;
    Ok(tarball)
}

/// Makes `dirs.tree` the contents of `tarball`. Files that differ get the present time and the
/// others keep theirs, so cargo rebuilds exactly what has changed.
pub fn unpack(sh: &Shell, tarball: &Path, dirs: &Dirs) -> Result<()> {
    let (fresh, tree) = (dirs.work.join("unpacked"), &dirs.tree);
    sh.remove_path(&fresh)?;
    sh.create_dir(&fresh)?;
    cmd!(sh, "tar --extract --file {tarball} --directory {fresh} --strip-components=1")
        .quiet()
        .run()?;
    cmd!(sh, "rsync --recursive --links --perms --checksum --delete {fresh}/ {tree}")
        .quiet()
        .run()?;
    Ok(sh.remove_path(fresh)?)
}

/// Cargo wants a manifest for every crate in the lock file, but never builds Windows' bindings
/// and import libraries here. They would be most of the tarball.
fn empty_windows_crates(sh: &Shell, vendor: &Path) -> Result<()> {
    for dir in sh.read_dir(vendor)? {
        if dir.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"windows")) {
            sh.remove_path(dir.join("lib"))?;
            sh.remove_path(dir.join("src/Windows"))?;
            let path = dir.join(".cargo-checksum.json");
            let mut checksums: serde_json::Value = serde_json::from_str(&sh.read_file(&path)?)?;
            checksums["files"] = serde_json::json!({});
            sh.write_file(path, checksums.to_string())?;
        }
    }
    Ok(())
}

/// Puts `debian/` and the spec at the top of the tree, where their tools look for them.
fn write_recipes(sh: &Shell, top: &Path, revision: u32, licences: &str) -> Result<()> {
    let mut values = values(sh, revision)?;
    values.push(("@LICENCES@", licences.to_owned()));
    cmd!(sh, "rsync --archive --exclude=*.in {top}/pkg/debian {top}").quiet().run()?;
    for (template, recipe) in
        [("debian/changelog.in", "debian/changelog"), ("rpm/qedr-rs.spec.in", "qedr-rs.spec")]
    {
        let template = sh.read_file(top.join("pkg").join(template))?;
        sh.write_file(top.join(recipe), fill(template, &values))?;
    }
    Ok(())
}

/// What the placeholders of every recipe stand for.
pub fn values(sh: &Shell, revision: u32) -> Result<Vec<(&'static str, String)>> {
    Ok(vec![
        ("@VERSION@", VERSION.to_owned()),
        ("@REVISION@", revision.to_string()),
        ("@DEB_DATE@", commit_date(sh, "rfc2822")?),
        ("@RPM_DATE@", commit_date(sh, "format:%a %b %d %Y")?),
    ])
}

/// `template`, with its placeholders replaced.
pub fn fill(template: String, values: &[(&str, String)]) -> String {
    values.iter().fold(template, |text, (name, value)| text.replace(name, value))
}

/// The revision by which the packages of a later commit upgrade those of an earlier one.
pub fn default_revision(sh: &Shell) -> Result<u32> {
    let count = cmd!(sh, "git rev-list --count HEAD").read().context(NEEDS_GIT)?;
    Ok(count.parse()?)
}

/// The time of the last commit, in one of git's date formats.
fn commit_date(sh: &Shell, format: &str) -> Result<String> {
    let log = cmd!(sh, "git log -1 --no-show-signature --format=%cd --date={format}");
    Ok(log.env("LC_ALL", "C").read()?)
}
