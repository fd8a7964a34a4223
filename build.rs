//! Link flags for the provider.

fn main() {
    // libibverbs keeps pointers into the library for the life of the process.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // See provider/ffi/personality.rs.
    println!("cargo::rustc-cdylib-link-arg=-Wl,--wrap=rust_eh_personality");
    println!("cargo::rerun-if-changed=build.rs");
}
