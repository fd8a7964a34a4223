//! The extended CQ: `ibv_start_poll`, `ibv_next_poll`, `ibv_end_poll` and the field readers.

use super::cq::{Wanted, create};
use super::object::Live;
use super::verb::{creation, only, snapshot};
use crate::cq::{Glance, Poller};
use crate::error::Errno;
use crate::hw::cqe::CqeType;
use crate::path::Path;
use crate::sync::lock::{Guard, Threads};
use rdma_core_sys::*;
use std::ffi::c_int;
use std::mem::{ManuallyDrop, MaybeUninit, transmute};

/// # Safety
/// `attr` is as `ibv_create_cq_ex(3)` requires.
pub unsafe extern "C" fn create_cq_ex(
    context: Live<ibv_context>,
    attr: *mut ibv_cq_init_attr_ex,
) -> Option<Live<ibv_cq_ex>> {
    const FLAGS: u32 = IBV_CQ_INIT_ATTR_MASK_FLAGS;
    const PD: u32 = IBV_CQ_INIT_ATTR_MASK_PD;
    creation("ibv_create_cq_ex", || {
        // SAFETY: the struct has every field that its mask names.
        let attr = unsafe {
            snapshot!(attr: ibv_cq_init_attr_ex {
                cqe, channel, comp_vector, wc_flags; FLAGS => flags, PD => parent_domain
            })
        };
        only(attr.comp_mask, FLAGS | PD)?;
        only(attr.wc_flags, IBV_WC_STANDARD_FLAGS)?;
        only(attr.flags, IBV_CREATE_CQ_ATTR_SINGLE_THREADED)?;
        // SAFETY: each is null or live.
        let (domain, channel) =
            unsafe { (Live::new(attr.parent_domain), Live::new(attr.channel).ok()) };
        let domain = (attr.comp_mask & PD != 0).then_some(domain).transpose()?.map(Live::body);
        Errno::INVALID.unless(domain.is_none_or(|domain| domain.wraps.is_some()))?;
        let threads = match attr.flags {
            0 => domain.map_or(Threads::all(), |domain| domain.threads),
            // SAFETY: the flag is the application's promise that one thread at a time uses the CQ.
            _ => unsafe { Threads::one() },
        };
        let vector = attr.comp_vector.try_into().map_err(|_| Errno::INVALID)?;
        create(context, &Wanted { cqe: attr.cqe, channel, vector, domain, threads }, install)
    })
}

/// A CQ between an `ibv_start_poll` that has succeeded and its `ibv_end_poll`, as the thread that
/// made the call passes it. That thread holds the poller's lock, which covers the current completion.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Polling(Live<ibv_cq_ex>);

extern "C" fn start_poll(cq: Live<ibv_cq_ex>, attr: Option<&ibv_poll_cq_attr>) -> c_int {
    #[inline(never)]
    extern "C" fn attend(cq: Live<ibv_cq_ex>) -> c_int {
        if cq.body().attend() { start_waiting(cq) } else { Errno::NO_ENTRY.code() }
    }
    if attr.is_some_and(|attr| attr.comp_mask != 0) {
        return Errno::INVALID.code();
    }
    match cq.body().glance() {
        Glance::Nothing => Errno::NO_ENTRY.code(),
        Glance::Ring => start_waiting(cq),
        Glance::Attention => attend(cq),
    }
}

/// Apart from [`start_poll`], so that an empty poll saves no registers.
#[inline(never)]
extern "C" fn start_waiting(cq: Live<ibv_cq_ex>) -> c_int {
    #[cold]
    #[inline(never)]
    extern "C" fn wait_and_start(cq: Live<ibv_cq_ex>) -> c_int {
        let locked = cq.body().poller.lock().map(Guard::keep_locked);
        locked.map_or_else(Errno::code, |()| Polling(cq).advance_slowly(0, true))
    }
    let Some(poller) = cq.body().poller.try_lock() else { return wait_and_start(cq) };
    poller.keep_locked();
    Polling(cq).advance(true)
}

extern "C" fn next_poll(cq: Polling) -> c_int {
    cq.advance(false)
}

extern "C" fn end_poll(cq: Polling) {
    // SAFETY: the start left the lock held, and this is the last call before the next start.
    drop(unsafe { cq.0.body().poller.resume() });
}

impl Polling {
    /// Has `poll` fill in the current completion.
    #[inline(always)]
    fn with<R>(self, poll: impl FnOnce(&mut Poller, &mut [MaybeUninit<ibv_wc>]) -> R) -> R {
        // SAFETY: the start left the lock held, and this guard is gone before the next is made.
        let mut poller = ManuallyDrop::new(unsafe { self.0.body().poller.resume() });
        // SAFETY: only the lock's holder touches it.
        poll(&mut poller, std::slice::from_mut(unsafe { &mut (*self.0.head()).current }))
    }

    /// Picks the code for the next CQE.
    #[inline(always)]
    fn advance(self, is_start: bool) -> c_int {
        let cq = self.0.body();
        if cq.next_is(CqeType::Requester) {
            self.advance_to_plain::<true>(is_start)
        } else if cq.next_is(CqeType::ResponderRq) {
            self.advance_to_plain::<false>(is_start)
        } else if !is_start && cq.glance() == Glance::Nothing {
            Errno::NO_ENTRY.code()
        } else {
            self.advance_to_any(is_start)
        }
    }

    #[inline(never)]
    extern "C" fn advance_to_plain<const IS_REQUESTER: bool>(self, is_start: bool) -> c_int {
        let cqe_type = if IS_REQUESTER { CqeType::Requester } else { CqeType::ResponderRq };
        match self.with(
            #[inline(always)]
            |poller, current| self.0.body().poll_one(cqe_type, poller, current),
        ) {
            Ok(count) => self.report(count, is_start),
            Err(count) => self.advance_slowly(count, is_start),
        }
    }

    #[inline(never)]
    extern "C" fn advance_to_any(self, is_start: bool) -> c_int {
        match self.with(
            #[inline(always)]
            |poller, current| self.0.body().poll(Path::Fast, poller, current),
        ) {
            Ok(count) => self.report(count, is_start),
            Err(count) => self.advance_slowly(count, is_start),
        }
    }

    #[cold]
    #[inline(never)]
    extern "C" fn advance_slowly(self, count: usize, is_start: bool) -> c_int {
        let count = self.with(|poller, current| self.0.body().finish_poll(poller, current, count));
        self.report(count, is_start)
    }

    /// Shows the completion, if the poll's `count` says that there is one. A start without is over.
    #[inline(always)]
    fn report(self, count: usize, is_start: bool) -> c_int {
        if count == 0 {
            if is_start {
                end_poll(self);
            }
            return Errno::NO_ENTRY.code();
        }
        let (wc, public) = (self.current(), self.0.raw());
        // SAFETY: the application reads these two only while it holds the lock.
        unsafe { ((*public).wr_id, (*public).status) = (wc.wr_id, wc.status) };
        0
    }

    #[inline(always)]
    fn current(&self) -> &ibv_wc {
        // SAFETY: the head began as zeros, which are a valid completion, and we hold the lock.
        unsafe { (*self.0.head()).current.assume_init_ref() }
    }
}

macro_rules! readers {
    ($($reader:ident: $type:ty = $field:ident;)*) => {
        $(extern "C" fn $reader(cq: Polling) -> $type {
            cq.current().$field.into()
        })*

        #[expect(clippy::missing_transmute_annotations, reason = "each is its field's type")]
        fn install(cq: &mut ibv_cq_ex) {
            type Start = extern "C" fn(Live<ibv_cq_ex>, Option<&ibv_poll_cq_attr>) -> c_int;
            // SAFETY: each argument is the C pointer, in a type that says what C promises of it.
            unsafe {
                cq.start_poll = transmute(start_poll as Start);
                cq.next_poll = transmute(next_poll as extern "C" fn(Polling) -> c_int);
                cq.end_poll = transmute(end_poll as extern "C" fn(Polling));
                cq.read_imm_data = transmute(read_imm_data as extern "C" fn(Polling) -> u32);
                $(cq.$reader = Some(transmute::<
                    extern "C" fn(Polling) -> $type,
                    unsafe extern "C" fn(*mut ibv_cq_ex) -> $type,
                >($reader));)*
            }
        }
    };
}

readers! {
    read_opcode: ibv_wc_opcode = opcode;
    read_vendor_err: u32 = vendor_err;
    read_byte_len: u32 = byte_len;
    read_qp_num: u32 = qp_num;
    read_src_qp: u32 = src_qp;
    read_wc_flags: u32 = wc_flags;
    read_slid: u32 = slid;
    read_sl: u8 = sl;
    read_dlid_path_bits: u8 = dlid_path_bits;
}

extern "C" fn read_imm_data(cq: Polling) -> u32 {
    // SAFETY: both members of the union are 32-bit numbers.
    unsafe { cq.current().__bindgen_anon_1.imm_data }
}
