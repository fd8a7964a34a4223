//! Has loom try every interleaving of the provider's own `sync` folder.
#![expect(dead_code, reason = "some calls concern only one thread")]

#[path = "../../sync/attention.rs"]
mod attention;
#[path = "../../sync/ledger.rs"]
mod ledger;
mod primitives;
#[path = "../../sync/raw_lock.rs"]
mod raw_lock;

mod locking;
mod queues;
