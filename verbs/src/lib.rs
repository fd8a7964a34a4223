//! Owning wrappers over the public verbs API.
//!
//! Every object is a cheap, clonable [`Object`] that keeps alive what it was made from, so they
//! may be dropped in any order. [`Object::raw`] gives the C pointer, and [`inline`] has the calls
//! that `verbs.h` defines inline. Nothing here needs a symbol newer than rdma-core 33's.

mod any_cq;
mod batch;
pub mod cm;
mod connect;
mod context;
mod cq;
mod domain;
mod error;
pub mod inline;
mod memory;
mod object;
pub mod pair;
mod qp;
mod request;
mod srq;
#[cfg(feature = "testing")]
pub mod testing;
mod transitions;
mod ud;
pub mod uverbs;

pub use any_cq::{AnyCq, Interface};
pub use batch::Batch;
pub use connect::{Address, Connection, End, Handshake, Link, Role, connect};
pub use context::{AsyncEvent, Context, device_names};
pub use cq::{ALL_WC_FIELDS, Channel, Cq, CqEx, Poll, Wc, status_text};
pub use domain::{Pd, Td, Xrcd};
pub use error::{Error, Refused, Result};
pub use memory::{Buffer, FULL_ACCESS, Mr, Remote, Sge};
pub use object::{Object, Resource};
pub use qp::{ALL_SEND_OPS, Qp, QpSpec};
pub use rdma_core_sys as sys;
pub use request::{Op, RecvWr, SendWr};
pub use srq::Srq;
pub use ud::{Ah, Destination, GRH_BYTES, MULTICAST_QP, UD_SEND_OPS, gid_of};

#[link(name = "ibverbs")]
unsafe extern "C" {}
