//! `kernel/patches/series`: the patches in order, and the tests that each one mends.

use crate::workspace;
use anyhow::{Context, Result};
use std::fs;
use std::path::{Path, PathBuf};

/// A kernel's major and minor version.
pub type Version = (u32, u32);

/// A line of the series, `FILE # [needs-qed] TEST...`, with the backports on the lines after it.
#[derive(Clone, Debug, PartialEq)]
pub struct Patch {
    /// The file, from the series' directory.
    pub file: String,
    /// Whether a build of qedr alone leaves it out.
    pub needs_qed: bool,
    /// The tests that fail before this patch and pass after it.
    pub tests: Vec<String>,
    /// Each file that adapts it to the kernels before a version.
    pub backports: Vec<(String, Version)>,
}

impl Patch {
    /// The name by which the drivers and the docs list it.
    pub fn name(&self) -> &str {
        let stem = Path::new(&self.file).file_stem().and_then(|stem| stem.to_str());
        stem.and_then(|stem| stem.split_once('-')).map_or(&self.file, |(_, name)| name)
    }

    /// Where the file is.
    pub fn path(&self) -> PathBuf {
        directory().join(&self.file)
    }

    /// The files to apply to a kernel of `version`, in order.
    pub fn files_for(&self, version: Version) -> impl Iterator<Item = &str> {
        let backports = self.backports.iter().filter(move |&&(_, before)| version < before);
        [&self.file].into_iter().chain(backports.map(|(file, _)| file)).map(String::as_str)
    }
}

/// The directory of the patches.
pub fn directory() -> PathBuf {
    workspace::root().join("kernel/patches")
}

/// The version with which `text` begins, such as `6.12` or `6.1.0-61-amd64`.
pub fn version(text: &str) -> Result<Version> {
    let mut numbers = text.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().ok());
    let version = numbers.next().flatten().zip(numbers.next().flatten());
    version.with_context(|| format!("{text} is not a kernel's version"))
}

/// Reads the series.
pub fn read() -> Result<Vec<Patch>> {
    let path = directory().join("series");
    parse(&fs::read_to_string(&path).with_context(|| format!("reading {}", path.display()))?)
}

fn parse(series: &str) -> Result<Vec<Patch>> {
    let mut patches = Vec::<Patch>::new();
    for (file, words) in series.lines().map(|line| line.split_once('#').unwrap_or((line, ""))) {
        let file = file.trim().to_owned();
        if let Some((_, before)) = file.split_once(".before-") {
            let patch = patches.last_mut().with_context(|| format!("{file} follows no patch"))?;
            patch.backports.push((file.clone(), version(before)?));
        } else if !file.is_empty() {
            let (marks, tests): (Vec<String>, _) =
                words.split_whitespace().map(Into::into).partition(|word| word == "needs-qed");
            patches.push(Patch {
                file,
                needs_qed: !marks.is_empty(),
                tests,
                backports: Vec::new(),
            });
        }
    }
    Ok(patches)
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn comments_blank_lines_and_crlf_are_not_patches() {
        let series = "# about\r\n\r\nx/01-a.patch # needs-qed x/one x/two\r\n  \nx/02-b-c.patch";
        let patches = parse(series).unwrap();
        let read: Vec<_> = patches.iter().map(|p| (p.name(), p.needs_qed, p.tests.len())).collect();
        assert_eq!(read, [("a", true, 2), ("b-c", false, 0)]);
    }

    #[test]
    fn a_backport_is_for_older_kernels_only() {
        let patches = parse("a.patch\na.before-6.17.diff\na.before-6.12.diff\n").unwrap();
        let counts = [(7, 2), (6, 17), (6, 12), (6, 9)].map(|v| patches[0].files_for(v).count());
        assert_eq!(counts, [1, 1, 2, 3]);
    }
}
