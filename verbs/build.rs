//! Generates bindings from librdmacm's installed header. The library is loaded at run time.

use bindgen::callbacks::{DeriveTrait, ImplementsTrait, ParseCallbacks};
use std::{env, path::PathBuf, process};

/// Describes the verbs types, which come from `rdma-core-sys`.
#[derive(Debug)]
struct VerbsTypes;

impl ParseCallbacks for VerbsTypes {
    fn blocklisted_type_implements_trait(
        &self,
        _: &str,
        derived: DeriveTrait,
    ) -> Option<ImplementsTrait> {
        Some(match derived {
            DeriveTrait::Copy => ImplementsTrait::Yes,
            DeriveTrait::Default => ImplementsTrait::Manually,
            _ => ImplementsTrait::No,
        })
    }
}

fn main() {
    // All are in rdma-core 33.
    let functions = "rdma_(create_event_channel|destroy_event_channel|get_cm_event|ack_cm_event\
        |create_id|migrate_id|destroy_id|bind_addr|get_src_port|listen|resolve_addr|resolve_route\
        |connect|accept|reject|establish|disconnect)";
    let bindings = bindgen::builder()
        .header_contents("cm.h", "#include <rdma/rdma_cma.h>\n")
        .allowlist_function(functions)
        .blocklist_file(r".*/infiniband/verbs\.h")
        .dynamic_library_name("Rdmacm")
        .dynamic_link_require_all(true)
        .prepend_enum_name(false)
        .derive_default(true)
        .generate_comments(false)
        .layout_tests(false)
        .wrap_unsafe_ops(true)
        .rust_edition(bindgen::RustEdition::Edition2024)
        .rust_target(env!("CARGO_PKG_RUST_VERSION").parse().expect("a Rust version"))
        .parse_callbacks(Box::new(VerbsTypes))
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
        .generate()
        .unwrap_or_else(|error| {
            eprintln!("{error}\nThe header comes with librdmacm-dev or rdma-core-devel.");
            process::exit(1);
        });
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    bindings.write_to_file(out.join("rdmacm.rs")).expect("a writable OUT_DIR");
}
