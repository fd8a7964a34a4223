//! Verbs as C programs call them, and a way to stop one half-way.

use std::{
    cell::Cell,
    ffi::c_void,
    ptr::null_mut,
    sync::atomic::{AtomicPtr, Ordering::SeqCst},
};

use libc::{MAP_ANONYMOUS, MAP_PRIVATE, PROT_NONE, PROT_READ, PROT_WRITE};
use qedr_tests::*;
use qedr_verbs::{sys::*, *};

/// A verb that holds one of the provider's locks while it touches the caller's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    PollSends,
    PollReceives,
    PostSend,
    PostReceive,
    ModifyQp,
}

impl Call {
    pub const ALL: [Self; 5] =
        [Self::PollSends, Self::PollReceives, Self::PostSend, Self::PostReceive, Self::ModifyQp];

    /// Makes the call on `pair`, and has `meanwhile` run inside it, as a signal handler does.
    pub fn interrupt(self, pair: &Pair, meanwhile: &dyn Fn()) {
        let Pair { a, b, .. } = pair;
        b.receive(1, 0..8);
        a.post(&[a.request(1, Op::Send, 0..8)]);
        let send = SendWr { srqn: a.peer_srqn, ..pair.write(2, 8) };
        let receive = RecvWr::new(2, [b.buffer.sge(0..8)]);
        // SAFETY: every object is live, and each struct is whole once its page is open again.
        unsafe {
            match self {
                Self::PollSends | Self::PollReceives => {
                    let cq =
                        if self == Self::PollSends { a.send_cq.raw() } else { b.recv_cq.raw() };
                    let wc = trap(ibv_wc::default(), meanwhile);
                    while inline::ibv_poll_cq(cq, 1, wc) == 0 {}
                }
                Self::PostSend => {
                    let mut first = ibv_send_wr { next: trap(send.raw(), meanwhile), ..send.raw() };
                    inline::ibv_post_send(a.qp.raw(), &mut first, &mut null_mut());
                }
                Self::PostReceive => {
                    let next = trap(receive.raw(), meanwhile);
                    b.post_recv_raw(&mut ibv_recv_wr { next, ..receive.raw() });
                }
                Self::ModifyQp => {
                    let attr = ibv_qp_attr { qp_access_flags: FULL_ACCESS, ..Default::default() };
                    // The state is looked at before any lock is taken.
                    let attr = trap_after(8, attr, meanwhile);
                    ibv_modify_qp(a.qp.raw(), attr, IBV_QP_ACCESS_FLAGS as i32);
                }
            }
        }
    }
}

static PAGE: AtomicPtr<c_void> = AtomicPtr::new(null_mut());

thread_local! {
    static ON_TOUCH: Cell<Option<*const dyn Fn()>> = const { Cell::new(None) };
}

/// A copy of `bait` on a page whose first touch runs `on_touch` in a signal handler.
///
/// # Safety
/// This thread touches it, if at all, while `on_touch` lives.
unsafe fn trap<T>(bait: T, on_touch: &dyn Fn()) -> *mut T {
    // SAFETY: the caller's promise.
    unsafe { trap_after(0, bait, on_touch) }
}

/// The same, but its first `open_bytes` may be touched freely.
///
/// # Safety
/// As for [`trap`].
unsafe fn trap_after<T>(open_bytes: usize, bait: T, on_touch: &dyn Fn()) -> *mut T {
    extern "C" fn handler(_: i32) {
        let on_touch = ON_TOUCH.take().expect("no fault but the trap's");
        // SAFETY: the page is ours, and `trap`'s caller keeps the closure alive.
        unsafe {
            libc::mprotect(PAGE.load(SeqCst), 1, PROT_READ | PROT_WRITE);
            (*on_touch)();
        }
    }
    // SAFETY: the page is new. The handler may fault again, on the simulator's doorbells.
    unsafe {
        let (access, flags) = (PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS);
        let page = libc::mmap(null_mut(), 2 * 4096, access, flags, -1, 0).byte_add(4096);
        let copy = page.byte_sub(open_bytes).cast::<T>();
        copy.write(bait);
        libc::mprotect(page, 1, PROT_NONE);
        PAGE.store(page, SeqCst);
        ON_TOUCH.set(Some(std::mem::transmute::<&dyn Fn(), &'static dyn Fn()>(on_touch)));
        let (sa_sigaction, sa_flags) = (handler as *const () as usize, libc::SA_NODEFER);
        let action = libc::sigaction { sa_sigaction, sa_flags, ..std::mem::zeroed() };
        libc::sigaction(libc::SIGSEGV, &action, null_mut());
        copy
    }
}

/// Destroys all that a side has, as a program's clean-up does, and returns what each verb did.
///
/// # Safety
/// None of it is used or dropped afterwards.
pub unsafe fn tear_down(side: &Side) -> Vec<i32> {
    // SAFETY: the caller's promise, and each object goes before those that it depends on.
    unsafe {
        let mut results = vec![ibv_destroy_qp(side.qp.raw())];
        results.extend(side.srq.as_ref().map(|srq| ibv_destroy_srq(srq.raw())));
        results.extend(side.xrcd.as_ref().map(|xrcd| inline::ibv_close_xrcd(xrcd.raw())));
        results.extend([
            ibv_destroy_cq(side.send_cq.raw()),
            ibv_destroy_cq(side.recv_cq.raw()),
            ibv_dereg_mr(side.buffer.mr().raw()),
            ibv_dealloc_pd(side.pd.raw()),
            ibv_close_device(side.context.raw()),
        ]);
        results
    }
}

/// Runs `body` on a bare pthread, which can be cancelled. Returns whether it was.
pub fn on_pthread(stack_bytes: usize, mut body: &dyn Fn()) -> bool {
    extern "C" fn start(body: *mut c_void) -> *mut c_void {
        // SAFETY: it is the reference below, whose owner waits for this thread.
        unsafe { (*body.cast::<&dyn Fn()>())() };
        null_mut()
    }
    // SAFETY: the attributes are initialised before they are used, and the thread is joined.
    unsafe {
        let (mut attr, mut thread, mut result) = (std::mem::zeroed(), 0, null_mut());
        libc::pthread_attr_init(&mut attr);
        assert_eq!(libc::pthread_attr_setstacksize(&mut attr, stack_bytes), 0);
        assert_eq!(libc::pthread_create(&mut thread, &attr, start, (&raw mut body).cast()), 0);
        libc::pthread_join(thread, &mut result);
        !result.is_null()
    }
}

/// How many verbs [`control_verb`] knows.
pub const CONTROL_VERBS: usize = 8;

/// Calls one of the verbs that make, change or query an object, and says whether it succeeded.
/// `idle_qp` is in INIT. Nothing here has a destructor, so the thread may be cancelled.
pub fn control_verb(side: &Side, idle_qp: &Qp, which: usize) -> bool {
    let (context, pd, qp) = (side.context.raw(), side.pd.raw(), idle_qp.raw());
    let mut rtr =
        ibv_qp_attr { qp_state: IBV_QPS_RTR, path_mtu: IBV_MTU_1024, ..Default::default() };
    (rtr.ah_attr.is_global, rtr.ah_attr.port_num) = (1, 1);
    rtr.ah_attr.grh.dgid.raw = std::net::Ipv4Addr::LOCALHOST.to_ipv6_mapped().octets();
    let rtr_mask = IBV_QP_STATE
        | IBV_QP_AV
        | IBV_QP_PATH_MTU
        | IBV_QP_DEST_QPN
        | IBV_QP_RQ_PSN
        | IBV_QP_MAX_DEST_RD_ATOMIC
        | IBV_QP_MIN_RNR_TIMER;
    let mut srq = ibv_srq_init_attr::default();
    (srq.attr.max_wr, srq.attr.max_sge) = (4, 1);
    // SAFETY: every object is live. What is made here goes with the context.
    unsafe {
        match which {
            0 => !inline::ibv_create_qp_ex(context, &mut side.spec().raw()).is_null(),
            1 => ibv_modify_qp(qp, &mut rtr, rtr_mask as i32) == 0,
            2 => ibv_query_qp(qp, &mut rtr, 1, &mut Default::default()) == 0,
            3 => !ibv_create_cq(context, 4, null_mut(), null_mut(), 0).is_null(),
            4 => !ibv_create_srq(pd, &mut srq).is_null(),
            5 => !ibv_alloc_pd(context).is_null(),
            6 => !ibv_reg_mr(pd, side.buffer.as_ptr().cast(), 8, 0).is_null(),
            _ => ibv_query_device(context, &mut Default::default()) == 0,
        }
    }
}

/// A new RC QP on `node`, in INIT.
pub fn idle_qp(node: &Node) -> Qp {
    let (qp, _) = node.spec().create().unwrap();
    qp.to_init(1, &Link::default()).unwrap();
    qp
}
