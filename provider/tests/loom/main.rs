//! Has loom try every interleaving of the provider's own `sync` folder.
#![expect(dead_code, reason = "some calls concern only one thread")]

#[path = "../../sync/attention.rs"]
mod attention;
#[path = "../../sync/cq_head.rs"]
mod cq_head;
#[path = "../../sync/pending.rs"]
mod pending;
mod primitives;
#[path = "../../sync/raw_lock.rs"]
mod raw_lock;
#[path = "../../sync/shadow.rs"]
mod shadow;
#[path = "../../sync/srq_counts.rs"]
mod srq_counts;
#[path = "../../sync/users.rs"]
mod users;

mod coalescing;
mod heads;
mod locking;
mod queues;
