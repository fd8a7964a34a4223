//! One end of a connection.

use std::{
    borrow::Cow,
    ops::{Deref, Range},
};

use super::Node;
use crate::{End, Interface, Op, Qp, QpSpec, RecvWr, Refused, Result, SendWr, sys::*};

/// A QP on a [`Node`], to which it dereferences.
#[derive(Debug)]
pub struct Side {
    /// What it shares with other QPs.
    pub node: Node,
    /// The QP.
    pub qp: Qp,
    /// Its sizes, as creation reported them.
    pub cap: ibv_qp_cap,
    /// On XRC, where requests go unless they say otherwise.
    pub peer_srqn: Option<u32>,
}

impl Deref for Side {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

impl Side {
    /// Makes a QP on `node`, in the RESET state.
    pub fn new(node: &Node, spec: QpSpec<'_>) -> Result<Self> {
        let (qp, cap) = spec.create()?;
        Ok(Self { node: node.clone(), qp, cap, peer_srqn: None })
    }

    /// This side as one end of a connection.
    pub fn end(&self) -> End<'_> {
        End {
            gid_index: self.port.gid_index,
            ip: self.port.ip,
            ..End::new(&self.context, &self.qp)
        }
    }

    /// Posts one list or one batch. A refused batch has no `index`.
    pub fn try_post(&self, requests: &[SendWr<'_>]) -> std::result::Result<(), Refused> {
        let mut requests = Cow::Borrowed(requests);
        if self.peer_srqn.is_some() {
            requests.to_mut().iter_mut().for_each(|wr| wr.srqn = wr.srqn.or(self.peer_srqn));
        }
        match self.setup.interface {
            Interface::Classic => self.qp.post_send(&requests),
            Interface::Extended => {
                self.qp.post_batch(&requests).map_err(|e| Refused { errno: e.errno, index: None })
            }
        }
    }

    /// Posts one list of receives, to the SRQ if there is one.
    pub fn try_post_recv(&self, requests: &[RecvWr<'_>]) -> std::result::Result<(), Refused> {
        match &self.srq {
            Some(srq) => srq.post_recv(requests),
            None => self.qp.post_recv(requests),
        }
    }

    /// A signaled request on `range` of the buffer.
    pub fn request(&self, id: u64, op: Op, range: Range<usize>) -> SendWr<'_> {
        SendWr::new(id, op, [self.buffer.sge(range)])
    }
}
