//! The commands in the README's install section, which the tests run as they stand.

use anyhow::{Context, Result, ensure};
use std::path::Path;

/// The blocks that the tests run, each named by the comment on its first line.
const TESTED: [&str; 9] = [
    "Build",
    "Install on Debian or Ubuntu",
    "Install on RHEL 8 or later",
    "Switch on",
    "Check",
    "Move data",
    "Switch back",
    "Remove on Debian or Ubuntu",
    "Remove on RHEL 8 or later",
];

/// The shell blocks under `## Install`, as names and commands.
pub struct Readme(Vec<(String, String)>);

impl Readme {
    /// Reads the section, and fails if it has a block that no test runs.
    pub fn read(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path).with_context(|| path.display().to_string())?;
        let readme = Self::parse(&text)?;
        for (name, _) in &readme.0 {
            ensure!(TESTED.contains(&name.as_str()), "no test runs the README's block {name:?}");
        }
        Ok(readme)
    }

    fn parse(text: &str) -> Result<Self> {
        let section = text.split("\n## ").find_map(|section| section.strip_prefix("Install\n"));
        let fenced = section.context("the README has no install section")?.split("```");
        let blocks = fenced.skip(1).step_by(2).map(|block| {
            let named = block.strip_prefix("sh\n# ").and_then(|rest| rest.split_once('\n'));
            let (name, commands) = named.with_context(|| format!("unnamed block: {block}"))?;
            Ok((name.to_owned(), commands.trim_end().to_owned()))
        });
        Ok(Self(blocks.collect::<Result<_>>()?))
    }

    /// The commands of the block with this name.
    pub fn block(&self, name: &str) -> Result<&str> {
        let block = self.0.iter().find(|(found, _)| found == name);
        Ok(&block.with_context(|| format!("the README's install section has no {name:?}"))?.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_install_section_is_read() {
        let text =
            "# T\n\n## Install\nText.\n```sh\n# A\none\ntwo\n```\n## Use\n```sh\n# B\nx\n```";
        let readme = Readme::parse(text).unwrap();
        assert_eq!(readme.block("A").unwrap(), "one\ntwo");
        assert!(readme.block("B").is_err());
    }

    #[test]
    fn a_block_with_no_name_is_refused() {
        assert!(Readme::parse("\n## Install\n```sh\nmake\n```\n").is_err());
    }
}
