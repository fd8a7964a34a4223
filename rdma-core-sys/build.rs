//! Generates bindings from the installed public verbs headers.

use std::{env, path::PathBuf, process};

fn main() {
    // Here, because this is the first thing that would fail on such a target.
    let target = ["OS", "ENDIAN", "POINTER_WIDTH", "ARCH"]
        .map(|name| env::var(format!("CARGO_CFG_TARGET_{name}")).unwrap_or_default());
    if !matches!(&*target.join(" "), "linux little 64 x86_64" | "linux little 64 aarch64") {
        return println!(
            "cargo::error=qedr-rs supports only Linux on x86-64 and little-endian aarch64: \
             it has no memory barriers for other architectures"
        );
    }

    let bindings = bindgen::builder()
        .header_contents("verbs.h", "#include <infiniband/verbs.h>\n")
        .allowlist_item("_*(ibv|verbs|ib_uverbs|IBV|IB_UVERBS|IB_USER_VERBS|rdma_driver_id).*")
        .prepend_enum_name(false)
        .derive_default(true)
        .generate_comments(false)
        .layout_tests(false)
        .wrap_unsafe_ops(true)
        .rust_edition(bindgen::RustEdition::Edition2024)
        .rust_target(env!("CARGO_PKG_RUST_VERSION").parse().expect("a Rust version"))
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
        .generate()
        .unwrap_or_else(|error| {
            eprintln!("{error}\nThe verbs headers come with libibverbs-dev or rdma-core-devel.");
            process::exit(1);
        });
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    bindings.write_to_file(out.join("verbs.rs")).expect("a writable OUT_DIR");
}
