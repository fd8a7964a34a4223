//! `kernel/patches/series`: the patches in order, and the tests that each one mends.

use crate::workspace;
use anyhow::{Context, Result};
use std::fs;
use std::path::PathBuf;

/// One line of the series: `FILE # TEST...`.
pub struct Patch {
    /// The file's name.
    pub name: String,
    /// The tests that fail before this patch and pass after it.
    pub tests: Vec<String>,
}

impl Patch {
    /// Where the file is.
    pub fn path(&self) -> PathBuf {
        directory().join(&self.name)
    }
}

/// The directory of the patches.
pub fn directory() -> PathBuf {
    workspace::root().join("kernel/patches")
}

/// Reads the series.
pub fn read() -> Result<Vec<Patch>> {
    let path = directory().join("series");
    Ok(parse(&fs::read_to_string(&path).with_context(|| format!("reading {}", path.display()))?))
}

fn parse(series: &str) -> Vec<Patch> {
    series
        .lines()
        .map(|line| line.split_once('#').unwrap_or((line, "")))
        .map(|(name, tests)| Patch {
            name: name.trim().into(),
            tests: tests.split_whitespace().map(Into::into).collect(),
        })
        .filter(|patch| !patch.name.is_empty())
        .collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn comments_blank_lines_and_crlf_are_not_patches() {
        let patches = super::parse("# about\r\n\r\na.patch # x/one x/two\r\n  \nb.patch");
        let read: Vec<_> = patches.iter().map(|p| (p.name.as_str(), p.tests.join("+"))).collect();
        assert_eq!(read, [("a.patch", "x/one+x/two".into()), ("b.patch", String::new())]);
    }
}
