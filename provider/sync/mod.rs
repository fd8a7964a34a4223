//! Every hand-made synchronisation. `tests/loom` runs these same files through every interleaving.

pub mod attention;
pub mod ledger;
pub mod lock;
mod primitives;
mod raw_lock;
