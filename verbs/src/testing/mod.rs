//! Shorthand for tests, which adds methods to [`AnyCq`](crate::AnyCq) and to the types of
//! [`pair`](crate::pair). Everything here panics on an error that it doesn't return.

mod cq;
mod pair;
mod setup;

pub use cq::{PATIENCE, ids, wait_for};
pub use pair::pattern;
pub use setup::inline_limit;
