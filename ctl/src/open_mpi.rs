//! The setting that Open MPI needs once a device has UD, and its parameter files.

use crate::files::File;
use crate::files::marked::{Marked, split_mark};
use crate::files::store::Change;
use crate::site::Site;
use std::path::PathBuf;

/// The names of Open MPI's list of the libfabric providers to pass over, as variables. A file has
/// them without [`VARIABLE_PREFIX`].
pub const VARIABLES: [&str; 3] = [
    "OMPI_MCA_opal_common_ofi_provider_exclude",
    "OMPI_MCA_btl_ofi_provider_exclude",
    "OMPI_MCA_mtl_ofi_provider_exclude",
];
const VARIABLE_PREFIX: &str = "OMPI_MCA_";
/// Open MPI's own list, and rxd over verbs. Open MPI 5 takes that for one-sided operations once a
/// device has UD, and then hangs in `MPI_Accumulate`, as it does with rxd over plain UDP.
pub const EXCLUDED_PROVIDERS: &str = "shm,sockets,tcp,udp,rstream,usnic,net,verbs;ofi_rxd";
const FILE_NAME: &str = "openmpi-mca-params.conf";

/// The parameter file of each Open MPI that `site` has, even one that has been deleted.
pub fn files(site: &Site) -> Vec<PathBuf> {
    // Debian's is `openmpi`, and RHEL's are like `openmpi-x86_64`. A dot marks a backup or a draft.
    let is_packaged = |directory: &PathBuf| {
        let name = directory.file_name().unwrap_or_default().to_string_lossy();
        let is_directory = || site.tree.resolve(directory).is_ok_and(|real| real.is_dir());
        name.starts_with("openmpi") && !name.contains('.') && is_directory()
    };
    let etc = site.etc();
    let packaged = site.tree.list(&etc).unwrap_or_default().into_iter().filter(is_packaged);
    let signs = [etc.join(FILE_NAME)].into_iter();
    let mut signs = signs.chain(site.prefix.iter().map(|prefix| prefix.join("bin/ompi_info")));
    let plain = signs.any(|sign| site.tree.resolve(&sign).is_ok()).then_some(etc);
    packaged.chain(plain).map(|directory| directory.join(FILE_NAME)).collect()
}

/// Adds the setting, unless `file` has a list of the administrator's.
pub fn add(file: &File) -> Change {
    let ours = marked();
    ours.add(file, |own| if is_in_file(own) { Vec::new() } else { ours.statements.clone() })
}

/// Undoes [`add`].
pub fn remove(file: &File) -> Change {
    marked().remove(file)
}

/// A value runs to the end of its line, with any `#`, `;` or quotes, so the comment goes above.
fn marked() -> Marked {
    let name = VARIABLES[0].trim_start_matches(VARIABLE_PREFIX);
    Marked {
        statements: vec![format!("{name} = {EXCLUDED_PROVIDERS}")],
        format: |statement, comment| format!("# The next line was {comment}\n{statement}\n"),
    }
}

/// Whether the parameter file `text` has a list, as `NAME = LIST`, `--mca NAME LIST` or
/// `-x VARIABLE=LIST`.
pub fn is_in_file(text: &[u8]) -> bool {
    let text = String::from_utf8_lossy(split_mark(text).1);
    let mut in_comment = false;
    text.lines().filter_map(|line| statement(line, &mut in_comment)).any(|line| {
        let mut words = line.split(|c: char| c == '=' || c.is_ascii_whitespace());
        let name = words.find(|word| !["", "-mca", "--mca", "-x", "--x"].contains(word));
        let name = name.unwrap_or_default().trim_start_matches(VARIABLE_PREFIX);
        VARIABLES.iter().any(|variable| variable.strip_prefix(VARIABLE_PREFIX) == Some(name))
    })
}

/// What `line` has after any `/* */` comments, which can span lines but can't start in a value.
fn statement<'a>(mut line: &'a str, in_comment: &mut bool) -> Option<&'a str> {
    loop {
        if *in_comment {
            line = line.split_once("*/")?.1;
            *in_comment = false;
        }
        let Some(comment) = line.trim_start().strip_prefix("/*") else { return Some(line) };
        (line, *in_comment) = (comment, true);
    }
}
