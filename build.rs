//! Link flags for the provider.

fn main() {
    // libibverbs keeps pointers into the library for the life of the process.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
