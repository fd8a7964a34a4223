//! `ibv_post_send`, `ibv_post_recv` and `ibv_post_srq_recv`: linked lists into queues.

mod receive;
mod send;

pub use send::submit;

use crate::error::{Errno, Result};
use crate::queue::batch::Builder;
use crate::queue::receive::ReceiveQueue;
use crate::queue::shared::SharedQueue;
use crate::sync::lock::{Guard, Lock};
use crate::way::Way;
use rdma_core_sys::*;
use std::ffi::c_int;

/// How a request gives its data. Where that is a constant, so is most of the encoding.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Form {
    count: c_int,
    inline: bool,
    /// Whether it is a constant, and so worth a copy of the encoder for each opcode.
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
trait Queue: Sized + 'static {
    /// The verbs object that has it.
    type Owner;
    type Wr;
    /// What submitting needs to know of the last request that was added.
    type Added: Copy;

    /// # Safety
    /// The verbs contract holds for `owner`.
    unsafe fn of(owner: *mut Self::Owner) -> Option<&'static Lock<Self>>;
    /// A request's form, and the request after it.
    fn inspect(wr: &Self::Wr) -> (Form, *mut Self::Wr);
    /// # Safety
    /// The verbs contract holds for `wr`, whose form is `form`.
    unsafe fn add(&mut self, way: Way, wr: &Self::Wr, form: Form) -> Result<Self::Added>;
    fn submit(guard: Guard<Self>, added: Self::Added);
}

#[expect(non_upper_case_globals, reason = "named for its op")]
pub const post_send: Post<ibv_qp, ibv_send_wr> = post::<Builder>;
#[expect(non_upper_case_globals, reason = "named for its op")]
pub const post_recv: Post<ibv_qp, ibv_recv_wr> = post::<ReceiveQueue>;
#[expect(non_upper_case_globals, reason = "named for its op")]
pub const post_srq_recv: Post<ibv_srq, ibv_recv_wr> = post::<SharedQueue>;

type Post<Owner, Wr> = unsafe extern "C" fn(*mut Owner, *mut Wr, *mut *mut Wr) -> c_int;

/// Picks the code for the list's shape. Each function below has this one's contract, the verb's.
unsafe extern "C" fn post<Q: Queue>(
    owner: *mut Q::Owner,
    wr: *mut Q::Wr,
    bad: *mut *mut Q::Wr,
) -> c_int {
    // SAFETY: the verbs contract.
    unsafe {
        match wr.as_ref().map(Q::inspect) {
            Some((_, next)) if !next.is_null() => list::<Q>(owner, wr, bad),
            Some((Form { count: 1, inline: false, .. }, _)) => one_sge::<Q>(owner, wr, bad),
            Some((Form { count: 1, inline: true, .. }, _)) => one_piece::<Q>(owner, wr, bad),
            Some((Form { inline: false, .. }, _)) => sges::<Q>(owner, wr, bad),
            Some((Form { inline: true, .. }, _)) => pieces::<Q>(owner, wr, bad),
            None => 0,
        }
    }
}

/// Defines the quick way for a list of one request, in a given form.
macro_rules! single {
    ($($name:ident: |$wr:pat_param| $form:expr;)*) => {$(
        #[inline(never)]
        unsafe extern "C" fn $name<Q: Queue>(owner: *mut Q::Owner, wr: *mut Q::Wr, bad: *mut *mut Q::Wr) -> c_int {
            // SAFETY: the verbs contract, and `post` has seen the request's form.
            unsafe {
                if let Some(mut queue) = Q::of(owner).and_then(Lock::try_lock) {
                    let $wr = &*wr;
                    if let Ok(added) = queue.add(Way::Quick, &*wr, $form) {
                        Q::submit(queue, added);
                        return 0;
                    }
                }
                list::<Q>(owner, wr, bad)
            }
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
#[inline(never)]
unsafe extern "C" fn list<Q: Queue>(
    owner: *mut Q::Owner,
    mut wr: *mut Q::Wr,
    bad: *mut *mut Q::Wr,
) -> c_int {
    #[cold]
    #[inline(never)]
    unsafe fn add_in_full<Q: Queue>(queue: &mut Q, wr: &Q::Wr) -> Result<Q::Added> {
        // SAFETY: the verbs contract.
        unsafe { queue.add(Way::Full, wr, Q::inspect(wr).0) }
    }
    // SAFETY: the verbs contract.
    unsafe {
        let mut queue = match Q::of(owner).ok_or(Errno::INVALID).and_then(Lock::lock) {
            Ok(queue) => queue,
            Err(error) => {
                bad.write(wr);
                return error.code();
            }
        };
        let (mut last, mut code) = (None, 0);
        while let Some(request) = wr.as_ref() {
            let added = match Q::inspect(request).0 {
                Form { count: 1, inline: false, .. } => queue.add(Way::Quick, request, ONE_SGE),
                form => queue.add(Way::Quick, request, form),
            };
            match added.or_else(|_| add_in_full(&mut *queue, request)) {
                Ok(added) => (last, wr) = (Some(added), Q::inspect(request).1),
                Err(error) => {
                    bad.write(wr);
                    code = error.code();
                    break;
                }
            }
        }
        if let Some(added) = last {
            Q::submit(queue, added);
        }
        code
    }
}
