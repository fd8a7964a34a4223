//! The verbs of UD. The kernel knows nothing of these objects, so we fill in their public structs.

mod ah;
pub mod events;
mod port;
pub mod post;
pub mod qp;
pub mod wr;

pub use ah::{create_ah, destroy_ah};
pub use qp::{attach_mcast, detach_mcast};

use crate::context::{Context, Protocol};
use crate::error::{Errno, Result};

/// Fails with EOPNOTSUPP on iWARP, whose GIDs are no addresses, and if the user has turned UD off.
pub fn ensure_available(context: &Context) -> Result<()> {
    Errno::UNSUPPORTED
        .unless(context.protocol == Protocol::Roce)
        .and_then(|()| crate::ud::ensure_on())
}
