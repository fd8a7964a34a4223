//! The C compiler, for tests: as the judge of layouts, and to build what must be C.

use std::{env::consts::ARCH, ffi::OsStr, fs, path::Path, process::Output};

use tempfile::NamedTempFile;

/// Compiles `source` with the compiler that `cc` chooses, which honours `CC` and `CFLAGS`.
fn compile(source: &str, arguments: &[&OsStr]) -> Output {
    let file = NamedTempFile::with_suffix(".c").unwrap();
    fs::write(&file, source).unwrap();
    // A build script would get these from cargo.
    let target = format!("{ARCH}-unknown-linux-gnu");
    let mut build = cc::Build::new();
    build.host(&target).target(&target).opt_level(0).debug(false).cargo_metadata(false);
    build
        .warnings(false)
        .get_compiler()
        .to_command()
        .arg(file.path())
        .args(arguments)
        .output()
        .unwrap()
}

/// Asserts each of `claims`, a constant expression, after including `header` from `directory`.
/// Returns the compiler's complaints, which quote the claims that are false.
pub fn refuted(directory: &Path, header: &str, claims: &[String]) -> String {
    let assertions = claims.iter().map(|claim| format!("_Static_assert({claim}, \"{claim}\");\n"));
    let source =
        format!("#include <stddef.h>\n#include <{header}>\n") + &assertions.collect::<String>();
    let output = compile(
        &source,
        &["-fsyntax-only".as_ref(), "-w".as_ref(), "-I".as_ref(), directory.as_ref()],
    );
    assert_eq!(output.status.success(), output.stderr.is_empty());
    String::from_utf8_lossy(&output.stderr).into_owned()
}

/// Builds `source` into `product`. `options`, such as `-shared` or `-libverbs`, come last.
pub fn build(source: &str, options: &[&str], product: &Path) {
    let mut arguments = vec!["-o".as_ref(), product.as_os_str()];
    arguments.extend(options.iter().map(OsStr::new));
    let output = compile(source, &arguments);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
