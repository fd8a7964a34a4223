//! `ibv_post_send`, `ibv_post_recv` and `ibv_post_srq_recv`: linked lists into queues.

mod receive;
mod send;

pub use send::{InlineSge, submit};

use super::object::Live;
use crate::error::{Errno, Result};
use crate::path::Path;
use crate::queue::batch::Builder;
use crate::queue::rq::ReceiveQueue;
use crate::queue::srq::SharedQueue;
use crate::sync::lock::{Guard, Lock};
use rdma_core_sys::*;
use std::ffi::c_int;

/// How a request gives its data. The common forms each get a copy of the encoder, in which the form
/// is a constant.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Form {
    count: c_int,
    inline: bool,
    /// Whether the form is so common that it gets a copy for each opcode, too.
    is_fixed: bool,
}

const ONE_SGE: Form = Form { count: 1, inline: false, is_fixed: true };
const ONE_PIECE: Form = Form { inline: true, ..ONE_SGE };

impl Form {
    #[inline(always)]
    fn count(self) -> Result<usize> {
        self.count.try_into().map_err(|_| Errno::INVALID)
    }
}

/// A queue that takes linked lists of requests.
trait Target: Sized + 'static {
    /// The verbs object that has it.
    type Owner;
    type Wr;
    /// What submitting needs to know of the last request that was added.
    type Added: Copy;

    /// `None` if the object has no such queue.
    fn of(owner: Live<Self::Owner>) -> Option<&'static Lock<Self>>;
    /// Posts a list to an object that has no such queue: a UD QP, or one that takes none.
    ///
    /// # Safety
    /// Each request of the list is whole, with all that it points to.
    unsafe fn post_in_software(
        _: Live<Self::Owner>,
        first: &Self::Wr,
    ) -> Result<(), (&Self::Wr, Errno)> {
        Err((first, Errno::INVALID))
    }
    /// A request's form, and the request after it.
    fn inspect(wr: &Self::Wr) -> (Form, *mut Self::Wr);
    /// # Safety
    /// `wr` has this form, and its SGEs and any inline data are there.
    unsafe fn add(&mut self, path: Path, wr: &Self::Wr, form: Form) -> Result<Self::Added>;
    fn submit(guard: Guard<Self>, added: Self::Added);
    /// If each request of a list is to have its own doorbell, the call that rings it.
    #[inline(always)]
    fn ring_for_each(&self) -> Option<fn(&Self)> {
        None
    }
}

#[expect(non_upper_case_globals, reason = "named for its op")]
pub const post_send: Post<ibv_qp, ibv_send_wr> = post::<Builder>;
#[expect(non_upper_case_globals, reason = "named for its op")]
pub const post_recv: Post<ibv_qp, ibv_recv_wr> = post::<ReceiveQueue>;
#[expect(non_upper_case_globals, reason = "named for its op")]
pub const post_srq_recv: Post<ibv_srq, ibv_recv_wr> = post::<SharedQueue>;

type Post<Owner, Wr> = unsafe extern "C" fn(Live<Owner>, Option<&Wr>, *mut *mut Wr) -> c_int;

/// Picks the code for the list's shape.
///
/// # Safety
/// Each request of the list is whole, with its SGEs and any inline data, and `bad` can be written.
unsafe extern "C" fn post<Q: Target>(
    owner: Live<Q::Owner>,
    wr: Option<&Q::Wr>,
    bad: *mut *mut Q::Wr,
) -> c_int {
    let Some(wr) = wr else { return 0 };
    // SAFETY: the caller's promise, and each function gets the form that it is for.
    unsafe {
        match Q::inspect(wr) {
            (_, next) if !next.is_null() => list::<Q>(owner, wr, bad),
            (Form { count: 1, inline: false, .. }, _) => one_sge::<Q>(owner, wr, bad),
            (Form { count: 1, inline: true, .. }, _) => one_piece::<Q>(owner, wr, bad),
            (Form { inline: false, .. }, _) => sges::<Q>(owner, wr, bad),
            (Form { inline: true, .. }, _) => pieces::<Q>(owner, wr, bad),
        }
    }
}

/// Defines the fast path for a list of one request in a given form, with the contract of [`post`].
macro_rules! single {
    ($($name:ident: |$wr:pat_param| $form:expr;)*) => {$(
        #[inline(never)]
        unsafe extern "C" fn $name<Q: Target>(owner: Live<Q::Owner>, wr: &Q::Wr, bad: *mut *mut Q::Wr) -> c_int {
            if let Some(mut queue) = Q::of(owner).and_then(Lock::try_lock) {
                let $wr = wr;
                // SAFETY: the request is whole, and `post` has seen that it has this form.
                if let Ok(added) = unsafe { queue.add(Path::Fast, wr, $form) } {
                    Q::submit(queue, added);
                    return 0;
                }
            }
            // SAFETY: it has the same contract.
            unsafe { list::<Q>(owner, wr, bad) }
        }
    )*};
}

single! {
    one_sge: |_| ONE_SGE;
    one_piece: |_| ONE_PIECE;
    sges: |wr| Form { inline: false, ..Q::inspect(wr).0 };
    pieces: |wr| Form { inline: true, ..Q::inspect(wr).0 };
}

/// Adds each request until one is refused, and submits those before it.
///
/// # Safety
/// As for [`post`].
#[inline(never)]
unsafe extern "C" fn list<Q: Target>(
    owner: Live<Q::Owner>,
    first: &Q::Wr,
    bad: *mut *mut Q::Wr,
) -> c_int {
    let refuse = |wr: &Q::Wr, error: Errno| {
        // SAFETY: the caller's promise.
        unsafe { bad.write(std::ptr::from_ref(wr).cast_mut()) };
        error.code()
    };
    let Some(queue) = Q::of(owner) else {
        // SAFETY: the caller's promise.
        let posted = unsafe { Q::post_in_software(owner, first) };
        return posted.map_or_else(|(wr, error)| refuse(wr, error), |()| 0);
    };
    let mut queue = match queue.lock() {
        Ok(queue) => queue,
        Err(error) => return refuse(first, error),
    };
    if let Some(ring) = queue.ring_for_each() {
        // SAFETY: each request of the list is whole.
        return unsafe { one_by_one(&mut *queue, first, ring) }
            .map_or_else(|(wr, error)| refuse(wr, error), |()| 0);
    }
    let (mut next, mut last, mut code) = (Some(first), None, 0);
    while let Some(wr) = next {
        // SAFETY: the request is whole, and each call is given its own form.
        let added = unsafe {
            match Q::inspect(wr).0 {
                Form { count: 1, inline: false, .. } => queue.add(Path::Fast, wr, ONE_SGE),
                form => queue.add(Path::Fast, wr, form),
            }
            .or_else(|_| add_slowly(&mut *queue, wr))
        };
        match added {
            // SAFETY: the link is null, or leads to the list's next request.
            Ok(added) => (last, next) = (Some(added), unsafe { Q::inspect(wr).1.as_ref() }),
            Err(error) => (code, next) = (refuse(wr, error), None),
        }
    }
    if let Some(added) = last {
        Q::submit(queue, added);
    }
    code
}

/// # Safety
/// The request is whole.
#[cold]
#[inline(never)]
unsafe fn add_slowly<Q: Target>(queue: &mut Q, wr: &Q::Wr) -> Result<Q::Added> {
    // SAFETY: the caller's promise, and this is the request's own form.
    unsafe { queue.add(Path::Slow, wr, Q::inspect(wr).0) }
}

/// Adds each request and rings for it, until one is refused.
///
/// # Safety
/// Each request of the list is whole.
#[cold]
unsafe fn one_by_one<'a, Q: Target>(
    queue: &mut Q,
    first: &'a Q::Wr,
    ring: fn(&Q),
) -> Result<(), (&'a Q::Wr, Errno)> {
    // SAFETY: a link is null, or leads to the list's next request.
    for wr in std::iter::successors(Some(first), |wr| unsafe { Q::inspect(wr).1.as_ref() }) {
        // SAFETY: the caller's promise.
        unsafe { add_slowly(queue, wr) }.map_err(|error| (wr, error))?;
        ring(queue);
    }
    Ok(())
}
