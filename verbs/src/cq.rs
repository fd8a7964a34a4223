//! Completion queues, through both polling interfaces, and their channels.

use std::{
    ffi::{CStr, c_int},
    marker::PhantomData,
    ops::Deref,
    ptr::null_mut,
    time::Duration,
};

use crate::{
    Context, Error, Object, Pd, Result,
    error::{code, readable, status},
    inline,
    sys::*,
};

/// A completion queue.
pub type Cq = Object<ibv_cq>;
/// A completion channel.
pub type Channel = Object<ibv_comp_channel>;

/// The `wc_flags` of an extended CQ that [`Poll::wc`] needs.
pub const ALL_WC_FIELDS: u32 =
    IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_IMM | IBV_WC_EX_WITH_QP_NUM | IBV_WC_EX_WITH_SRC_QP;

/// A work completion. Fields that the verbs API leaves undefined for it are 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wc {
    /// `wr_id`.
    pub id: u64,
    /// `IBV_WC_SUCCESS` or the error.
    pub status: ibv_wc_status,
    /// The adapter's own code for an error.
    pub vendor_err: u32,
    /// The local QP.
    pub qp_num: u32,
    /// On a UD receive, the QP that sent it.
    pub src_qp: u32,
    /// On success, one of `IBV_WC_SEND` and its like.
    pub opcode: ibv_wc_opcode,
    /// On success, the bytes that were transferred.
    pub byte_len: u32,
    /// The immediate value, in this machine's byte order, if `IBV_WC_WITH_IMM` is set.
    pub imm: Option<u32>,
    /// The invalidated key, if `IBV_WC_WITH_INV` is set.
    pub invalidated: Option<u32>,
    /// On success, `wc_flags`.
    pub flags: u32,
}

/// A completion's status in libibverbs' words.
pub fn status_text(status: ibv_wc_status) -> &'static str {
    // SAFETY: the call returns a static string for any value.
    unsafe { CStr::from_ptr(ibv_wc_status_str(status)) }.to_str().unwrap_or("unknown")
}

impl Wc {
    /// Whether the request succeeded.
    pub fn is_ok(&self) -> bool {
        self.status == IBV_WC_SUCCESS
    }

    /// The status in libibverbs' words.
    pub fn status_text(&self) -> &'static str {
        status_text(self.status)
    }
}

impl From<&ibv_wc> for Wc {
    fn from(wc: &ibv_wc) -> Self {
        let &ibv_wc { wr_id: id, status, vendor_err, qp_num, opcode, byte_len, .. } = wc;
        let common = Self { id, status, qp_num, ..Self::default() };
        if status != IBV_WC_SUCCESS {
            return Self { vendor_err, ..common };
        }
        let flags = wc.wc_flags;
        // SAFETY: both members of the union are plain 32-bit words.
        let either = unsafe { wc.__bindgen_anon_1.imm_data };
        let word = |flag| (flags & flag != 0).then_some(either);
        let (imm, invalidated) = (word(IBV_WC_WITH_IMM).map(u32::from_be), word(IBV_WC_WITH_INV));
        let src_qp = if flags & IBV_WC_GRH == 0 { 0 } else { wc.src_qp };
        Self { src_qp, opcode, byte_len, imm, invalidated, flags, ..common }
    }
}

impl Context {
    /// `ibv_create_comp_channel`.
    pub fn create_channel(&self) -> Result<Channel> {
        // SAFETY: the context is live.
        Channel::create("ibv_create_comp_channel", [self.as_parent()], || unsafe {
            ibv_create_comp_channel(self.raw())
        })
    }

    /// `ibv_create_cq`.
    pub fn create_cq(&self, entries: u32, channel: Option<&Channel>) -> Result<Cq> {
        let parents = channel.map(Channel::as_parent).into_iter().chain([self.as_parent()]);
        // SAFETY: the context and the channel are live.
        Cq::create("ibv_create_cq", parents, || unsafe {
            ibv_create_cq(
                self.raw(),
                entries as c_int,
                null_mut(),
                Channel::raw_or_null(channel),
                0,
            )
        })
    }

    /// `ibv_create_cq_ex`, with [`ALL_WC_FIELDS`].
    pub fn create_cq_ex(&self, entries: u32, channel: Option<&Channel>) -> Result<CqEx> {
        let wc_flags = ALL_WC_FIELDS.into();
        let attr = ibv_cq_init_attr_ex { cqe: entries, wc_flags, ..Default::default() };
        // SAFETY: the CQ is not single-threaded.
        unsafe { self.create_cq_ex_with(attr, channel, None) }
    }

    /// `ibv_create_cq_ex`. The channel and the parent domain, with its mask bit, are filled in.
    ///
    /// # Safety
    /// Only one thread at a time may use a CQ that is flagged as single-threaded.
    pub unsafe fn create_cq_ex_with(
        &self,
        mut attr: ibv_cq_init_attr_ex,
        channel: Option<&Channel>,
        parent_domain: Option<&Pd>,
    ) -> Result<CqEx> {
        attr.channel = Channel::raw_or_null(channel);
        attr.parent_domain = Pd::raw_or_null(parent_domain);
        attr.comp_mask |= parent_domain.map_or(0, |_| IBV_CQ_INIT_ATTR_MASK_PD);
        let parents = [channel.map(Channel::as_parent), parent_domain.map(Pd::as_parent)];
        let parents = parents.into_iter().flatten().chain([self.as_parent()]);
        // SAFETY: every object is live; an `ibv_cq_ex` begins as an `ibv_cq` does.
        Cq::create("ibv_create_cq_ex", parents, || unsafe {
            inline::ibv_create_cq_ex(self.raw(), &mut attr).cast()
        })
        .map(CqEx)
    }
}

impl Channel {
    /// Takes and acknowledges the next event, if one comes within `timeout`, and names its CQ.
    pub fn event(&self, timeout: Duration) -> Result<Option<*mut ibv_cq>> {
        // SAFETY: the channel is live, and this field never changes.
        if !readable(unsafe { (*self.raw()).fd }, timeout)? {
            return Ok(None);
        }
        let (mut cq, mut cq_context) = (null_mut(), null_mut());
        // SAFETY: the channel is live, and destroying a CQ waits for its events' acknowledgement.
        unsafe {
            status("ibv_get_cq_event", ibv_get_cq_event(self.raw(), &mut cq, &mut cq_context))?;
            ibv_ack_cq_events(cq, 1);
        }
        Ok(Some(cq))
    }
}

impl Cq {
    /// How many completions the provider says that it holds.
    pub fn capacity(&self) -> usize {
        // SAFETY: the CQ is live.
        unsafe { (*self.raw()).cqe }.try_into().unwrap_or(0)
    }

    /// `ibv_poll_cq`: fills the start of `slots` and returns that part.
    #[inline(always)]
    pub fn poll_into<'a>(&self, slots: &'a mut [ibv_wc]) -> Result<&'a [ibv_wc]> {
        let room = slots.len().try_into().unwrap_or(c_int::MAX);
        // SAFETY: the CQ is live, and `slots` has room.
        let count = unsafe { inline::ibv_poll_cq(self.raw(), room, slots.as_mut_ptr()) };
        let filled = usize::try_from(count).ok().and_then(|count| slots.get(..count));
        filled.ok_or(Error { call: "ibv_poll_cq", errno: count.wrapping_neg() })
    }

    /// One `ibv_poll_cq` for up to `most` completions.
    pub fn poll(&self, most: usize) -> Result<Vec<Wc>> {
        Ok(self.poll_into(&mut vec![ibv_wc::default(); most])?.iter().map(Wc::from).collect())
    }

    /// `ibv_req_notify_cq`.
    #[inline(always)]
    pub fn arm(&self, solicited_only: bool) -> Result<()> {
        // SAFETY: the CQ is live.
        let result = unsafe { inline::ibv_req_notify_cq(self.raw(), solicited_only.into()) };
        code("ibv_req_notify_cq", result)
    }
}

/// An extended CQ. It is a [`Cq`] as well.
#[derive(Clone, Debug)]
pub struct CqEx(Cq);

impl Deref for CqEx {
    type Target = Cq;

    fn deref(&self) -> &Cq {
        &self.0
    }
}

impl From<CqEx> for Cq {
    fn from(cq: CqEx) -> Cq {
        cq.0
    }
}

/// Calls one of the extended CQ's functions. It panics if the CQ was made without it.
macro_rules! call {
    ($cq:expr, $op:ident $(, $arg:expr)*) => {
        // SAFETY: the CQ is live, and `Poll` keeps the calls in the order that the API requires.
        unsafe { (*$cq).$op.expect(stringify!($op))($cq $(, $arg)*) }
    };
}

/// Whether a poll found a completion.
#[inline(always)]
fn found(call: &'static str, result: c_int) -> Result<bool> {
    if result == libc::ENOENT { Ok(false) } else { code(call, result).map(|()| true) }
}

impl CqEx {
    /// The C pointer, valid while `self` lives.
    #[inline(always)]
    pub fn raw_ex(&self) -> *mut ibv_cq_ex {
        self.raw().cast()
    }

    /// `ibv_start_poll`; `None` if the CQ is empty.
    #[inline(always)]
    pub fn start_poll(&self) -> Result<Option<Poll<'_>>> {
        let (cq, mut attr) = (self.raw_ex(), ibv_poll_cq_attr::default());
        let result = call!(cq, start_poll, &mut attr);
        Ok(found("ibv_start_poll", result)?.then(|| Poll { cq, _cq: PhantomData }))
    }

    /// One round of the start, next and end calls, for up to `most` completions.
    pub fn poll_ex(&self, most: usize) -> Result<Vec<Wc>> {
        let mut completions = Vec::new();
        if most > 0 {
            if let Some(mut poll) = self.start_poll()? {
                completions.push(poll.wc());
                while completions.len() < most && poll.advance()? {
                    completions.push(poll.wc());
                }
            }
        }
        Ok(completions)
    }
}

/// The current completion of an extended CQ. Dropping it is `ibv_end_poll`.
pub struct Poll<'cq> {
    cq: *mut ibv_cq_ex,
    _cq: PhantomData<&'cq CqEx>,
}

macro_rules! readers {
    ($($name:ident = $op:ident -> $type:ty;)*) => {$(
        #[doc = concat!("`ibv_wc_", stringify!($op), "`.")]
        #[inline(always)]
        pub fn $name(&self) -> $type {
            call!(self.cq, $op)
        }
    )*};
}

impl Poll<'_> {
    /// `ibv_next_poll`; false if there are no more.
    #[inline(always)]
    pub fn advance(&mut self) -> Result<bool> {
        let result = call!(self.cq, next_poll);
        found("ibv_next_poll", result)
    }

    /// `wr_id`.
    #[inline(always)]
    pub fn id(&self) -> u64 {
        // SAFETY: the CQ is live, and this field belongs to whoever is polling.
        unsafe { (*self.cq).wr_id }
    }

    /// `status`.
    #[inline(always)]
    pub fn status(&self) -> ibv_wc_status {
        // SAFETY: the CQ is live, and this field belongs to whoever is polling.
        unsafe { (*self.cq).status }
    }

    readers! {
        opcode = read_opcode -> ibv_wc_opcode;
        vendor_err = read_vendor_err -> u32;
        byte_len = read_byte_len -> u32;
        imm_data = read_imm_data -> u32;
        qp_num = read_qp_num -> u32;
        src_qp = read_src_qp -> u32;
        wc_flags = read_wc_flags -> u32;
        slid = read_slid -> u32;
        sl = read_sl -> u8;
        dlid_path_bits = read_dlid_path_bits -> u8;
    }

    /// The whole completion. The CQ must have been made with [`ALL_WC_FIELDS`].
    pub fn wc(&self) -> Wc {
        let mut wc = ibv_wc {
            wr_id: self.id(),
            status: self.status(),
            vendor_err: self.vendor_err(),
            qp_num: self.qp_num(),
            ..Default::default()
        };
        if wc.status == IBV_WC_SUCCESS {
            (wc.opcode, wc.byte_len, wc.wc_flags) =
                (self.opcode(), self.byte_len(), self.wc_flags());
            (wc.__bindgen_anon_1.imm_data, wc.src_qp) = (self.imm_data(), self.src_qp());
        }
        Wc::from(&wc)
    }
}

impl Drop for Poll<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        call!(self.cq, end_poll);
    }
}
