//! The callbacks that libibverbs and applications call: C's pointers in, Rust's types out.
//!
//! A callback's signature states what the verbs manual pages require of its caller. A
//! [`Live`](object::Live) is one of our objects that has not been destroyed, and a reference is a
//! whole struct. Where a type can't say it, the callback is `unsafe`. Values are never trusted.
//!
//! `driver` registers the provider, and `ops` lists its verbs, which have a file for each kind of
//! object. Those rest on `verb`, `object`, `library` and `cancel`.

mod cancel;
mod context;
mod cq;
mod cq_ex;
mod domain;
mod driver;
mod library;
mod mr;
mod object;
mod ops;
// The fuzzers are linked without `build.rs`'s flags. Cargo 1.85 gives those to the unit tests too.
#[cfg(not(feature = "models"))]
mod personality;
mod post;
mod qp;
mod srq;
mod ud;
mod verb;
mod wr;
mod xrcd;
