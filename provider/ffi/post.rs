//! `ibv_post_send`, `ibv_post_recv` and `ibv_post_srq_recv`: linked lists into queues.

use super::array;
use super::object::body;
use crate::error::{Errno, Result};
use crate::hw::send::{Operation, Remote};
use crate::io::lock::{Guard, Lock};
use crate::queue::batch::Builder;
use crate::queue::receive::ReceiveQueue;
use crate::queue::send::{Piece, Request};
use crate::queue::shared::SharedQueue;
use crate::queue::work::Occupancy;
use crate::way::Way;
use rdma_core_sys::*;
use std::ffi::c_int;

/// An SGE of a request with inline data. One exists only where the verbs contract covers its bytes.
#[repr(transparent)]
struct InlineSge(ibv_sge);

impl Piece for InlineSge {
    #[inline(always)]
    fn length(&self) -> usize {
        self.0.length as usize
    }

    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "usize has 64 bits")]
    fn bytes(&self) -> &[u8] {
        // SAFETY: see the type.
        unsafe { array(std::ptr::with_exposed_provenance(self.0.addr as usize), self.length()) }
    }
}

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
    /// # Safety
    /// `start` leads to `count` elements, if that is positive.
    #[inline(always)]
    unsafe fn with_sges<T, R>(
        self,
        start: *mut ibv_sge,
        add: impl FnOnce(&[T]) -> Result<R>,
    ) -> Result<R> {
        let count = usize::try_from(self.count).map_err(|_| Errno::INVALID)?;
        // SAFETY: the caller's promise.
        add(unsafe { array(start.cast(), count) })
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

/// Has `add` compiled for each opcode.
///
/// # Safety
/// The verbs contract holds for `wr`.
#[inline(always)]
unsafe fn by_opcode<R>(wr: &ibv_send_wr, add: impl FnOnce(Operation) -> Result<R>) -> Result<R> {
    // SAFETY: the caller's promise. Each union is read as the opcode says.
    unsafe {
        let (tag, rdma, atomic) = (&wr.__bindgen_anon_1, &wr.wr.rdma, &wr.wr.atomic);
        let remote = || Remote { addr: rdma.remote_addr, key: rdma.rkey };
        let target = || Remote { addr: atomic.remote_addr, key: atomic.rkey };
        match wr.opcode {
            IBV_WR_RDMA_WRITE => add(Operation::write(remote())),
            IBV_WR_RDMA_WRITE_WITH_IMM => add(Operation::write_imm(remote(), tag.imm_data)),
            IBV_WR_SEND => add(Operation::send()),
            IBV_WR_SEND_WITH_IMM => add(Operation::send_imm(tag.imm_data)),
            IBV_WR_SEND_WITH_INV => add(Operation::send_invalidate(tag.invalidate_rkey)),
            IBV_WR_RDMA_READ => add(Operation::read(remote())),
            IBV_WR_ATOMIC_CMP_AND_SWP => {
                add(Operation::compare_swap(target(), atomic.compare_add, atomic.swap))
            }
            IBV_WR_ATOMIC_FETCH_AND_ADD => add(Operation::fetch_add(target(), atomic.compare_add)),
            _ => Err(Errno::INVALID),
        }
    }
}

impl Queue for Builder<'static> {
    type Owner = ibv_qp;
    type Wr = ibv_send_wr;
    type Added = Occupancy;

    #[inline(always)]
    unsafe fn of(qp: *mut ibv_qp) -> Option<&'static Lock<Self>> {
        // SAFETY: the caller's promise.
        unsafe { body(qp) }.send.0.as_ref()
    }

    #[inline(always)]
    fn inspect(wr: &ibv_send_wr) -> (Form, *mut ibv_send_wr) {
        (
            Form {
                count: wr.num_sge,
                inline: wr.send_flags & IBV_SEND_INLINE != 0,
                is_fixed: false,
            },
            wr.next,
        )
    }

    #[inline(always)]
    unsafe fn add(&mut self, way: Way, wr: &ibv_send_wr, form: Form) -> Result<Occupancy> {
        let queue = &mut self.queue;
        // SAFETY: the caller's promise. The SRQ's number is there on XRC.
        unsafe {
            // An atomic has one SGE, so the quick way meets it only in a fixed form.
            let usual = |operation: Operation| {
                let is_usual = way == Way::Full || !operation.opcode().is_atomic();
                Errno::INVALID.unless(is_usual).map(|()| operation)
            };
            let known = if form.is_fixed {
                None
            } else {
                Some(by_opcode(
                    wr,
                    #[inline(always)]
                    |operation| usual(operation),
                )?)
            };
            with_operation(
                wr,
                known,
                #[inline(always)]
                |operation| {
                    let srq = if queue.options.xrc { wr.qp_type.xrc.remote_srqn } else { 0 };
                    let request = Request { wr_id: wr.wr_id, flags: wr.send_flags, srq, operation };
                    // A request that sends no data has none to put inline, and the flag is ignored.
                    if form.inline && (way == Way::Quick || operation.opcode().can_inline()) {
                        form.with_sges::<InlineSge, _>(
                            wr.sg_list,
                            #[inline(always)]
                            |pieces| queue.add_inline(way, &request, pieces),
                        )
                    } else {
                        form.with_sges(
                            wr.sg_list,
                            #[inline(always)]
                            |sges| queue.add(way, &request, sges),
                        )
                    }
                },
            )
        }
    }

    #[inline(always)]
    fn submit(guard: Guard<Self>, occupancy: Occupancy) {
        submit(guard, occupancy);
    }
}

/// # Safety
/// The verbs contract holds for `wr`.
#[inline(always)]
unsafe fn with_operation<R>(
    wr: &ibv_send_wr,
    known: Option<Operation>,
    add: impl FnOnce(Operation) -> Result<R>,
) -> Result<R> {
    match known {
        Some(operation) => add(operation),
        // SAFETY: the caller's promise.
        None => unsafe { by_opcode(wr, add) },
    }
}

/// Submits what has been added to a send queue, if anything, and unlocks it. Returns the verb's 0.
#[inline(always)]
pub fn submit(guard: Guard<Builder<'static>>, occupancy: Occupancy) -> c_int {
    #[inline(never)]
    fn alone(mut guard: Guard<Builder>) {
        guard.queue.submit_alone();
    }
    match occupancy {
        2.. => guard.queue.submit(),
        1 => alone(guard),
        0 => {}
    }
    0
}

macro_rules! receive_queue {
    ($queue:ty, |$owner:ident: $type:ty| $lock:expr) => {
        impl Queue for $queue {
            type Owner = $type;
            type Wr = ibv_recv_wr;
            type Added = ();

            #[inline(always)]
            unsafe fn of(owner: *mut $type) -> Option<&'static Lock<Self>> {
                // SAFETY: the caller's promise.
                let $owner = unsafe { body(owner) };
                $lock
            }

            #[inline(always)]
            fn inspect(wr: &ibv_recv_wr) -> (Form, *mut ibv_recv_wr) {
                (Form { count: wr.num_sge, inline: false, is_fixed: false }, wr.next)
            }

            #[inline(always)]
            unsafe fn add(&mut self, way: Way, wr: &ibv_recv_wr, form: Form) -> Result<()> {
                // SAFETY: the caller's promise.
                unsafe {
                    form.with_sges(
                        wr.sg_list,
                        #[inline(always)]
                        |sges| self.add(way, wr.wr_id, sges),
                    )
                }
            }

            #[inline(always)]
            fn submit(guard: Guard<Self>, (): ()) {
                guard.submit();
            }
        }
    };
}

receive_queue!(ReceiveQueue<'static>, |qp: ibv_qp| qp.receive.0.as_ref());
receive_queue!(SharedQueue, |srq: ibv_srq| Some(&srq.queue));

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
        let Some(mut queue) = Q::of(owner).map(Lock::lock) else {
            bad.write(wr);
            return Errno::INVALID.code();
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
