//! Imports run one way: each module of the provider uses only the layers before its own in `lib.rs`.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.with_extension("rs")],
    }
}

#[test]
fn a_module_imports_only_from_earlier_layers() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("provider");
    let lib = fs::read_to_string(root.join("lib.rs")).unwrap();
    let mut layers = HashMap::new();
    for (layer, paragraph) in lib.split("\n\n").enumerate() {
        let names =
            paragraph.lines().filter_map(|line| line.split_once("mod ")?.1.strip_suffix(';'));
        layers.extend(names.map(|name| (name, layer)));
    }
    assert!(layers["hw"] < layers["queue"] && layers["queue"] < layers["cq"]);

    for (module, layer) in &layers {
        for file in sources(&root.join(module)) {
            for path in fs::read_to_string(&file).unwrap().split("crate::").skip(1) {
                let used = path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
                let is_allowed = used == *module || layers.get(used).is_some_and(|it| it < layer);
                assert!(is_allowed, "{} imports crate::{used}", file.display());
            }
        }
    }
}
