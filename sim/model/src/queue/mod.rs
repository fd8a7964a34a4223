//! The adapter's side of each kind of queue.

mod completion;
mod pair;
mod receive;
mod ring;
mod send;

pub use completion::Cq;
pub use pair::{Attributes, Qp};
pub use receive::{Posted, RecvQueue, Srq};
pub use ring::{PAGE, Ring, check_shape};
pub use send::{SendQueue, Wait};
