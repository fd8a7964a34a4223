//! Why libibverbs did not give an adapter to our provider, found by retracing its steps.

use crate::config::{self, syntax};
use crate::environment::first_provider;
use crate::files::bytes;
use crate::library::{Library, Provider, with_suffix};
use crate::loaded;
use crate::site::Site;
use crate::system::RdmaCore;
use crate::tree::Tree;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The first cause, with its cure.
pub fn why_not_ours(
    site: &Site,
    rdma_core: &RdmaCore,
    environment: Option<(&str, String)>,
) -> String {
    let Some(abi) = rdma_core.abi else { return rdma_core.refusal().unwrap_or_default() };
    let cause = environment.and_then(|(name, value)| in_environment(&site.tree, abi, name, &value));
    cause.unwrap_or_else(|| in_files(site, abi))
}

fn in_environment(tree: &Tree, abi: u32, name: &str, value: &str) -> Option<String> {
    match first_provider(value)? {
        (Provider::Stock, _) => Some(format!("{name}={value} puts stock first; unset it")),
        (Provider::Ours, driver) => in_library(tree, abi, driver),
    }
}

fn in_files(site: &Site, abi: u32) -> String {
    let tree = &site.tree;
    let files = match config::read(site) {
        Ok(files) => files,
        Err(error) => return format!("{error:#}"),
    };
    let won_by = |wanted| {
        files.iter().find_map(|file| {
            let (provider, driver) = syntax::winner(bytes(&file.content))?;
            (provider == wanted).then_some((file.path.display(), driver))
        })
    };
    let flaw = syntax::flaw(bytes(&files[0].content));
    let cause = match (won_by(Provider::Ours), won_by(Provider::Stock), flaw) {
        (None, None, Some(flaw)) => format!("{}: {flaw}", files[0].path.display()),
        (Some((_, driver)), None, _) => {
            let unexplained = "this libibverbs does not follow the system's configuration";
            return in_library(tree, abi, driver).unwrap_or(unexplained.to_owned());
        }
        (_, Some((path, _)), _) if config::is_enabled(&files) => {
            format!("{path} loads stock first")
        }
        _ if Library::find(tree, Provider::Ours).is_none() => {
            return "qedr-rs is not installed".to_owned();
        }
        _ => "qedr-rs is not enabled".to_owned(),
    };
    format!("{cause}; {}", site.how_to_enable())
}

/// What keeps libibverbs from loading our library under the name `driver`.
fn in_library(tree: &Tree, abi: u32, driver: &[u8]) -> Option<String> {
    let stem = Path::new(OsStr::from_bytes(driver));
    // A bare name is looked for beside the stock providers.
    let beside_stock = || Some(Library::find(tree, Provider::Stock)?.directory.join("libqedr_rs"));
    let stem = if stem.is_absolute() { Some(stem.to_owned()) } else { beside_stock() };
    let file = with_suffix(&stem.unwrap_or(PathBuf::from("libqedr_rs")), abi);
    match tree.resolve(&file) {
        Ok(real) => Some(format!("qedr-rs does not load: {}", loaded::load_error(&real)?)),
        Err(error) => Some(format!("{}: {error}; install qedr-rs again", file.display())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    const STOCK: (&str, &str) = ("usr/lib64/libibverbs/libqedr-rdmav34.so", "");
    const OURS: (&str, &str) = ("usr/lib64/libibverbs/libqedr_rs-rdmav34.so", "");
    const MAIN: &str = "etc/libibverbs.d/qedr.driver";
    const ENABLED: (&str, &str) = (MAIN, "driver qedr\ndriver qedr_rs\n");

    #[test]
    fn each_cause_in_the_files_is_named() {
        let backup = ("etc/libibverbs.d/qedr.driver~", "driver qedr\n");
        let cases: [(&[(&str, &str)], &str); 8] = [
            (&[STOCK], "libibverbs.d: No such file"),
            (&[STOCK, (MAIN, "driver qedr\n")], "qedr-rs is not installed"),
            (&[STOCK, OURS, (MAIN, "driver qedr\n")], "qedr-rs is not enabled; run"),
            (&[STOCK, OURS, (MAIN, "driver qedr\r\n")], "line 1 has a carriage return"),
            (&[STOCK, OURS, (MAIN, "driver qedr_rs\ndriver qedr")], "driver loads stock first"),
            (&[STOCK, OURS, ENABLED, backup], "qedr.driver~ loads stock first"),
            (&[STOCK, ENABLED], "/usr/lib64/libibverbs/libqedr_rs-rdmav34.so: No such file"),
            (&[STOCK, OURS, ENABLED], "libqedr_rs-rdmav34.so: file too short"),
        ];
        for (files, cause) in cases {
            let root = tempfile::tempdir().unwrap();
            for (name, content) in files {
                let path = root.path().join(name);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, content).unwrap();
            }
            let reason = in_files(&Site::new(Some(root.path()), None).unwrap(), 34);
            assert!(reason.contains(cause), "{reason}");
        }
    }
}
