//! libibverbs as C declares it: the public headers at this crate's root, and the provider ABI
//! in [`private`].
//!
//! This crate links to nothing. A program that calls the public functions links to libibverbs
//! itself; the provider finds the one that loaded it.

#[allow(non_camel_case_types, non_snake_case, non_upper_case_globals)]
#[allow(clippy::all, clippy::pedantic, clippy::undocumented_unsafe_blocks)]
mod public {
    include!(concat!(env!("OUT_DIR"), "/verbs.rs"));
}

pub mod private;

pub use public::*;
