//! The notices of the crates that are linked into the installed files.

use anyhow::Result;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use xshell::{Shell, cmd};

const PREFACE: &str = "\
qedr-rs is linked with Rust's standard library, which is copyright The Rust
Project Contributors (MIT OR Apache-2.0), and with these crates. Their notices
and licences follow the list.
";

/// How the names of files with a crate's notices begin.
const NOTICE_FILES: [&str; 5] = ["LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE"];

struct Crate {
    /// An SPDX expression.
    licence: String,
    repository: String,
}

/// Who is owed credit, and in which words.
#[derive(Default)]
pub struct Credits {
    /// The crates, by name and version.
    crates: BTreeMap<String, Crate>,
    /// Each distinct notice, with the files that hold it.
    notices: BTreeMap<String, BTreeSet<String>>,
}

impl Credits {
    /// Asks cargo what CMake's crates link with, and reads their notices from `vendor`.
    pub fn gather(sh: &Shell, vendor: &Path) -> Result<Self> {
        let cmake = sh.read_file("CMakeLists.txt")?;
        let shipped = cmake.split([' ', ')', '\n']).filter(|word| word.starts_with("--package="));
        let format = "{p}|{l}|{r}|";
        let tree = cmd!(sh, "cargo tree --locked --prefix=none --format {format} {shipped...}")
            .args(["--edges=normal,no-proc-macro", "--color=never"])
            .args(["--target=x86_64-unknown-linux-gnu", "--target=aarch64-unknown-linux-gnu"])
            .read()?;

        let mut credits = Self::default();
        for line in tree.lines() {
            let fields: Vec<_> = line.split('|').collect();
            let [package, licence, repository, _] = fields[..] else { continue };
            // Our own crates have their path after their version.
            if !package.ends_with(')') {
                let name = package.replace(" v", "-");
                credits.add_notices(sh, vendor, &name)?;
                let (licence, repository) = (licence.replace('/', " OR "), repository.to_owned());
                credits.crates.insert(name, Crate { licence, repository });
            }
        }
        Ok(credits)
    }

    fn add_notices(&mut self, sh: &Shell, vendor: &Path, name: &str) -> Result<()> {
        for file in sh.read_dir(vendor.join(name))? {
            let base = file.file_name().unwrap_or_default().to_string_lossy();
            if file.is_file() && NOTICE_FILES.iter().any(|n| base.to_uppercase().starts_with(n)) {
                let holders = self.notices.entry(sh.read_file(&file)?.trim_end().into());
                holders.or_default().insert(format!("{name}/{base}"));
            }
        }
        Ok(())
    }

    /// The contents of the file CREDITS.
    pub fn text(&self) -> String {
        let mut text = format!("{PREFACE}\n");
        for (name, Crate { licence, repository }) in &self.crates {
            text += &format!("  {name}: {licence}\n    {repository}\n");
        }
        for (notice, files) in &self.notices {
            text += &format!("\n{}\n", "=".repeat(79));
            files.iter().for_each(|file| text += &format!("{file}\n"));
            text += &format!("\n{notice}\n");
        }
        text
    }

    /// The SPDX expression that covers the installed files.
    pub fn licences(&self) -> String {
        let theirs: BTreeSet<_> = self.crates.values().map(|c| c.licence.as_str()).collect();
        let all = [env!("CARGO_PKG_LICENSE")].into_iter().chain(theirs);
        let terms =
            all.map(|term| if term.contains(' ') { format!("({term})") } else { term.into() });
        terms.collect::<Vec<_>>().join(" AND ")
    }
}
