//! The ABI between libibverbs and its providers, which no distribution ships a header for.
//!
//! Its layouts change between releases, at times under an unchanged ABI number. [`Library::find`]
//! works out which of the [`GENERATIONS`] is in this process, and refuses any other.

mod commands;
mod generations;
mod library;
mod probe;
mod structs;

pub use commands::*;
pub use generations::{GENERATIONS, Generation, is_op};
pub use library::{Library, Unsupported};
pub use structs::*;
