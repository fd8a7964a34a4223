//! Choosing the provider, and checking that the chosen one serves.
//!
//! libibverbs goes on to the machine's own providers when the one in `RDMAV_DRIVERS` fails to load
//! or declines. So the preloaded library reports who opens each context, and we refuse any other.

use anyhow::{Context, Result, bail, ensure};
use qedr_sim_control::Served;
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// The name under which our provider registers, as it stands in the library.
const OUR_NAME: &[u8] = b"qedr_rs\0";
const OUR_FILE: &str = "libqedr_rs.so";

/// The value of `--provider`.
#[derive(Debug, Clone)]
pub enum Choice {
    Ours,
    Stock,
    System,
    File(PathBuf),
}

impl From<OsString> for Choice {
    fn from(text: OsString) -> Self {
        match text.to_str() {
            Some("rs") => Self::Ours,
            Some("stock") => Self::Stock,
            Some("system") => Self::System,
            _ => Self::File(text.into()),
        }
    }
}

/// A library that is built and installed with `qedr-sim`.
pub fn companion(name: &str) -> Result<PathBuf> {
    let path = env::current_exe()?.with_file_name(name);
    path.canonicalize().with_context(|| {
        let path = path.display();
        format!("{path} is missing: install it, or run `cargo build --release --workspace`")
    })
}

/// Links `library` under every name that a libibverbs might look for, and returns their stem.
fn link_all(library: &Path, stem: PathBuf) -> Result<OsString> {
    for abi in 25..100 {
        let mut name = stem.clone().into_os_string();
        name.push(format!("-rdmav{abi}.so"));
        symlink(library, name)?;
    }
    Ok(stem.into())
}

/// Who may serve, and who has.
pub struct Providers {
    /// The library that must serve, if one file was chosen.
    file: Option<PathBuf>,
    /// Our value for `RDMAV_DRIVERS`, unless the machine chooses.
    drivers: Option<OsString>,
    served: Vec<Served>,
    /// The real path of each library, by the name that it was loaded under and its inode.
    resolved: HashMap<(PathBuf, u64), PathBuf>,
}

impl Providers {
    /// Sets `command` up to load the chosen provider, through links in `directory`.
    pub fn install(choice: &Choice, directory: &Path, command: &mut Command) -> Result<Self> {
        if let Ok(ours) = companion(OUR_FILE) {
            command.env("QEDR_SIM_RS_DRIVER", link_all(&ours, directory.join("libqedr_rs"))?);
        }
        let (file, drivers) = match choice {
            Choice::System => (None, None),
            Choice::Stock => (None, Some("qedr".into())),
            Choice::Ours => (Some(companion(OUR_FILE)?), Some(directory.join("libqedr_rs").into())),
            Choice::File(path) => {
                let complaint =
                    || format!("--provider {} is not rs, stock, system or a file", path.display());
                let file = path.canonicalize().with_context(complaint)?;
                ensure!(file.is_file(), complaint());
                let stem = link_all(&file, directory.join("libchosen"))?;
                (Some(file), Some(stem))
            }
        };
        command.envs(drivers.iter().map(|drivers| ("RDMAV_DRIVERS", drivers)));
        Ok(Self { file, drivers, served: Vec::new(), resolved: HashMap::new() })
    }

    /// Counts a context that `library` opens, unless that would be a quiet fallback. A process that
    /// has put its own value in `RDMAV_DRIVERS` has chosen for itself.
    pub fn admit(&mut self, library: &Path, drivers: Option<&OsStr>) -> Result<()> {
        // Resolving takes a system call for each component, so a deep path would open slower.
        let inode = fs::metadata(library).map_or(0, |file| file.ino());
        let resolve = || library.canonicalize().unwrap_or_else(|_| library.to_owned());
        let path = self.resolved.entry((library.into(), inode)).or_insert_with(resolve).clone();
        let known = self.served.iter().position(|served| served.path == path);
        let ours = known.map_or_else(|| is_ours(&path), |index| self.served[index].ours);
        if self.drivers.as_deref().is_some_and(|set| drivers.is_none_or(|found| found == set)) {
            let offered = path.display();
            match &self.file {
                Some(file) if *file != path => bail!(
                    "{} did not serve the device, and {offered} was not allowed to in its place",
                    file.display()
                ),
                None if ours => bail!("stock libqedr was asked for, but {offered} is qedr-rs"),
                _ => {}
            }
        }
        match known {
            Some(index) => self.served[index].contexts += 1,
            None => self.served.push(Served { path, ours, contexts: 1 }),
        }
        Ok(())
    }

    /// The libraries that have opened a context, in order of their first.
    pub fn served(&self) -> &[Served] {
        &self.served
    }
}

/// Goes by contents, as ours may be installed under any name, stock's included.
fn is_ours(library: &Path) -> bool {
    fs::read(library).is_ok_and(|bytes| bytes.windows(OUR_NAME.len()).any(|part| part == OUR_NAME))
}
