//! Every hand-made synchronisation. `tests/loom` runs these same files through every interleaving.

pub mod attention;
pub mod cq_cursor;
mod cq_head;
pub mod lock;
pub mod pending;
mod primitives;
mod raw_lock;
pub mod shadow;
pub mod srq_counts;
pub mod users;
