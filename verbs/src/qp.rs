//! Queue pairs.

use crate::{
    Context, Cq, Object, Pd, RecvWr, Refused, Result, SendWr, Srq, Xrcd, error::code, inline,
    request::post_list, sys::*,
};

/// A queue pair.
pub type Qp = Object<ibv_qp>;

/// The `send_ops_flags` of every operation that the adapter has.
pub const ALL_SEND_OPS: u32 = IBV_QP_EX_WITH_SEND
    | IBV_QP_EX_WITH_SEND_WITH_IMM
    | IBV_QP_EX_WITH_SEND_WITH_INV
    | IBV_QP_EX_WITH_RDMA_WRITE
    | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM
    | IBV_QP_EX_WITH_RDMA_READ
    | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP
    | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;

impl Context {
    /// The `send_ops_flags` of the operations that work on this adapter. Its iWARP has neither
    /// immediate data nor atomics, and atomics also need a PCIe slot that carries them.
    pub fn send_ops(&self) -> Result<u32> {
        let atomics = IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
        let imm = IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
        let lacking = match self.query_device()?.atomic_cap {
            _ if self.is_iwarp() => atomics | imm,
            IBV_ATOMIC_NONE => atomics,
            _ => 0,
        };
        Ok(ALL_SEND_OPS & !lacking)
    }
}

/// What a QP is made from. Start with a constructor, and change fields with `..`.
#[derive(Clone, Copy, Debug, Default)]
pub struct QpSpec<'a> {
    /// One of `IBV_QPT_*`.
    pub kind: ibv_qp_type,
    /// The protection or parent domain, for all but XRC receive QPs.
    pub pd: Option<&'a Pd>,
    /// The XRC domain, for XRC receive QPs.
    pub xrcd: Option<&'a Xrcd>,
    /// Where sends complete.
    pub send_cq: Option<&'a Cq>,
    /// Where receives complete.
    pub recv_cq: Option<&'a Cq>,
    /// The SRQ that stands in for a receive queue.
    pub srq: Option<&'a Srq>,
    /// The sizes to ask for.
    pub cap: ibv_qp_cap,
    /// `sq_sig_all`.
    pub signal_all: bool,
    /// `IBV_QP_EX_WITH_*` flags, which turn on `ibv_wr_*`.
    pub send_ops: Option<u32>,
}

impl<'a> QpSpec<'a> {
    /// An RC QP with one CQ.
    pub fn rc(pd: &'a Pd, cq: &'a Cq, cap: ibv_qp_cap) -> Self {
        Self { kind: IBV_QPT_RC, recv_cq: Some(cq), cap, ..Self::xrc_send(pd, cq, cap) }
    }

    /// An XRC send QP. The receive sizes in `cap` are ignored.
    pub fn xrc_send(pd: &'a Pd, cq: &'a Cq, cap: ibv_qp_cap) -> Self {
        let cap = ibv_qp_cap { max_recv_wr: 0, max_recv_sge: 0, ..cap };
        Self { kind: IBV_QPT_XRC_SEND, pd: Some(pd), send_cq: Some(cq), cap, ..Self::default() }
    }

    /// An XRC receive QP.
    pub fn xrc_recv(xrcd: &'a Xrcd) -> Self {
        Self { kind: IBV_QPT_XRC_RECV, xrcd: Some(xrcd), ..Self::default() }
    }

    /// The C form.
    pub fn raw(&self) -> ibv_qp_init_attr_ex {
        ibv_qp_init_attr_ex {
            qp_type: self.kind,
            pd: Pd::raw_or_null(self.pd),
            xrcd: Xrcd::raw_or_null(self.xrcd),
            send_cq: Cq::raw_or_null(self.send_cq),
            recv_cq: Cq::raw_or_null(self.recv_cq),
            srq: Srq::raw_or_null(self.srq),
            cap: self.cap,
            sq_sig_all: self.signal_all.into(),
            send_ops_flags: self.send_ops.unwrap_or(0).into(),
            comp_mask: self.pd.map_or(0, |_| IBV_QP_INIT_ATTR_PD)
                | self.xrcd.map_or(0, |_| IBV_QP_INIT_ATTR_XRCD)
                | self.send_ops.map_or(0, |_| IBV_QP_INIT_ATTR_SEND_OPS_FLAGS),
            ..Default::default()
        }
    }

    /// `ibv_create_qp_ex`. Returns the QP, and its sizes as the call left them.
    ///
    /// # Panics
    /// If it has neither kind of domain.
    pub fn create(&self) -> Result<(Qp, ibv_qp_cap)> {
        let context = self.pd.map(Pd::context).or(self.xrcd.map(Xrcd::context));
        let context = context.expect("a QP needs a protection domain or an XRC domain");
        let parents = [
            self.pd.map(Pd::as_parent),
            self.xrcd.map(Xrcd::as_parent),
            self.send_cq.map(Cq::as_parent),
            self.recv_cq.map(Cq::as_parent),
            self.srq.map(Srq::as_parent),
        ];
        let mut attr = self.raw();
        // SAFETY: every object in `attr` is live.
        let qp = Qp::create("ibv_create_qp", parents.into_iter().flatten(), || unsafe {
            inline::ibv_create_qp_ex(context, &mut attr)
        })?;
        Ok((qp, attr.cap))
    }
}

impl Xrcd {
    fn context(&self) -> *mut ibv_context {
        // SAFETY: the domain is live, and this field never changes.
        unsafe { (*self.raw()).context }
    }

    /// `ibv_open_qp`: another handle to the XRC receive QP `qp_num` of this domain.
    pub fn open_qp(&self, qp_num: u32) -> Result<Qp> {
        let mut attr = ibv_qp_open_attr {
            comp_mask: IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
            qp_num,
            xrcd: self.raw(),
            qp_type: IBV_QPT_XRC_RECV,
            ..Default::default()
        };
        // SAFETY: the domain is live.
        Qp::create("ibv_open_qp", [self.as_parent()], || unsafe {
            inline::ibv_open_qp(self.context(), &mut attr)
        })
    }
}

impl Qp {
    /// `qp_num`.
    #[inline]
    pub fn number(&self) -> u32 {
        // SAFETY: the QP is live, and this field never changes.
        unsafe { (*self.raw()).qp_num }
    }

    /// One of `IBV_QPT_*`.
    pub fn kind(&self) -> ibv_qp_type {
        // SAFETY: the QP is live, and this field never changes.
        unsafe { (*self.raw()).qp_type }
    }

    /// `ibv_modify_qp`.
    pub fn modify(&self, mut attr: ibv_qp_attr, mask: u32) -> Result<()> {
        // SAFETY: the QP is live.
        code("ibv_modify_qp", unsafe { ibv_modify_qp(self.raw(), &mut attr, mask as i32) })
    }

    /// Changes only the state, as the moves to RESET and ERR do.
    pub fn set_state(&self, qp_state: ibv_qp_state) -> Result<()> {
        self.modify(ibv_qp_attr { qp_state, ..Default::default() }, IBV_QP_STATE)
    }

    /// `ibv_query_qp`, for the state and the sizes. The qedr driver returns everything.
    pub fn query(&self) -> Result<(ibv_qp_attr, ibv_qp_init_attr)> {
        let (mut attr, mut init) = Default::default();
        let mask = (IBV_QP_STATE | IBV_QP_CAP) as i32;
        // SAFETY: the QP is live, and both structs are writable.
        code("ibv_query_qp", unsafe { ibv_query_qp(self.raw(), &mut attr, mask, &mut init) })?;
        Ok((attr, init))
    }

    /// `ibv_post_send`, with `requests` as one list.
    pub fn post_send(&self, requests: &[SendWr<'_>]) -> std::result::Result<(), Refused> {
        // SAFETY: the QP is live, the list outlives the call, and an `Sge`'s bytes are readable.
        let post = |head, bad| unsafe { inline::ibv_post_send(self.raw(), head, bad) };
        post_list(requests.iter().map(SendWr::raw), |wr| &mut wr.next, post)
    }

    /// `ibv_post_recv`, with `requests` as one list.
    pub fn post_recv(&self, requests: &[RecvWr<'_>]) -> std::result::Result<(), Refused> {
        // SAFETY: the QP is live, and the list outlives the call.
        let post = |head, bad| unsafe { inline::ibv_post_recv(self.raw(), head, bad) };
        post_list(requests.iter().map(RecvWr::raw), |wr| &mut wr.next, post)
    }
}
