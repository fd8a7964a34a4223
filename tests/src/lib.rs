//! What the tests share: running a test's body on the simulator, and connected QPs to use there.
//!
//! The simulator and the provider must have been built: `cargo build --release --workspace`.

mod overlap;
mod probe;
mod refusal;
mod rerun;
mod setting;
mod setup;
mod sim;

pub use overlap::overlap;
pub use probe::{Counts, Cqe, Probe};
pub use qedr_verbs::pair::{Node, Pair, Port, Setup, Side, Transport, cap};
pub use qedr_verbs::testing::{PATIENCE, ids, inline_limit, pattern, wait_for};
pub use qedr_verbs::{AnyCq as Queue, Interface};
pub use refusal::{errno_of, fill};
pub use rerun::Outcome;
pub use setting::setting;
pub use setup::everywhere;
pub use sim::{Kernel, Provider, Sim, built};
