//! The queues that take requests. Each checks a request in full before it changes anything.

pub mod batch;
pub mod credits;
pub mod receive;
pub mod send;
pub mod shared;
pub mod sizing;
pub mod work;
