//! What the tests share: running a test's body on the simulator, and connected QPs to use there.
//!
//! The simulator and the provider must have been built: `cargo build --release --workspace`.

mod overlap;
mod pair;
mod probe;
mod queue;
mod rerun;
mod setting;
mod setup;
mod sim;

pub use overlap::overlap;
pub use pair::{Node, Pair, Side, errno_of, fill, pattern};
pub use probe::{Counts, Cqe, Probe};
pub use queue::{PATIENCE, Queue, ids, wait_for};
pub use rerun::Outcome;
pub use setting::setting;
pub use setup::{Interface, Setup, Transport, cap, everywhere, inline_limit};
pub use sim::{Kernel, Provider, Sim, built};
