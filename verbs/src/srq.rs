//! Shared receive queues.

use crate::{
    Cq, Object, Pd, RecvWr, Refused, Result, Xrcd, error::code, inline, request::post_list, sys::*,
};

/// A shared receive queue, basic or XRC.
pub type Srq = Object<ibv_srq>;

impl Pd {
    /// `ibv_create_srq`. Returns the queue, and its attributes as the call left them.
    pub fn create_srq(&self, max_wr: u32, max_sge: u32) -> Result<(Srq, ibv_srq_attr)> {
        self.create_any_srq(max_wr, max_sge, None)
    }

    /// `ibv_create_srq_ex`, for an XRC SRQ that completes into `cq`.
    pub fn create_xrc_srq(
        &self,
        max_wr: u32,
        max_sge: u32,
        xrcd: &Xrcd,
        cq: &Cq,
    ) -> Result<(Srq, ibv_srq_attr)> {
        self.create_any_srq(max_wr, max_sge, Some((xrcd, cq)))
    }

    fn create_any_srq(
        &self,
        max_wr: u32,
        max_sge: u32,
        xrc: Option<(&Xrcd, &Cq)>,
    ) -> Result<(Srq, ibv_srq_attr)> {
        let mut init = ibv_srq_init_attr_ex {
            attr: ibv_srq_attr { max_wr, max_sge, srq_limit: 0 },
            comp_mask: IBV_SRQ_INIT_ATTR_PD,
            pd: self.raw(),
            ..Default::default()
        };
        let mut parents = vec![self.as_parent()];
        if let Some((xrcd, cq)) = xrc {
            init.comp_mask |=
                IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ;
            (init.srq_type, init.xrcd, init.cq) = (IBV_SRQT_XRC, xrcd.raw(), cq.raw());
            parents.extend([xrcd.as_parent(), cq.as_parent()]);
        }
        // SAFETY: every object in `init` is live.
        let srq = Srq::create("ibv_create_srq", parents, || unsafe {
            inline::ibv_create_srq_ex(self.context(), &mut init)
        })?;
        Ok((srq, init.attr))
    }
}

impl Srq {
    /// `ibv_get_srq_num`.
    pub fn number(&self) -> Result<u32> {
        let mut number = 0;
        // SAFETY: the SRQ is live.
        code("ibv_get_srq_num", unsafe { inline::ibv_get_srq_num(self.raw(), &mut number) })?;
        Ok(number)
    }

    /// `ibv_query_srq`.
    pub fn query(&self) -> Result<ibv_srq_attr> {
        let mut attr = ibv_srq_attr::default();
        // SAFETY: the SRQ is live.
        code("ibv_query_srq", unsafe { ibv_query_srq(self.raw(), &mut attr) })?;
        Ok(attr)
    }

    /// `ibv_modify_srq`.
    pub fn modify(&self, mut attr: ibv_srq_attr, mask: u32) -> Result<()> {
        // SAFETY: the SRQ is live.
        code("ibv_modify_srq", unsafe { ibv_modify_srq(self.raw(), &mut attr, mask as i32) })
    }

    /// Asks for an event when fewer than `srq_limit` requests are left.
    pub fn set_limit(&self, srq_limit: u32) -> Result<()> {
        self.modify(ibv_srq_attr { srq_limit, ..Default::default() }, IBV_SRQ_LIMIT)
    }

    /// `ibv_post_srq_recv`, with `requests` as one list.
    pub fn post_recv(&self, requests: &[RecvWr<'_>]) -> std::result::Result<(), Refused> {
        // SAFETY: the SRQ is live, and the list outlives the call.
        let post = |head, bad| unsafe { inline::ibv_post_srq_recv(self.raw(), head, bad) };
        post_list(requests.iter().map(RecvWr::raw), |wr| &mut wr.next, post)
    }
}
