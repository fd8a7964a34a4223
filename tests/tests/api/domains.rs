//! Thread domains, parent domains with their allocators, and single-threaded CQs.

use std::{
    alloc::{self, Layout},
    collections::HashMap,
    ffi::c_void,
    ptr,
    sync::Mutex,
};

use libc::{EBUSY, EINVAL, ENOMEM, EOPNOTSUPP};
use qedr_tests::*;
use qedr_verbs::{sys::*, *};

/// Remakes everything of `node` in `domain`, with single-threaded CQs.
fn within(node: &Node, domain: Pd) -> Result<Node> {
    let attr = ibv_cq_init_attr_ex {
        cqe: node.setup.cq_entries,
        wc_flags: ALL_WC_FIELDS.into(),
        comp_mask: IBV_CQ_INIT_ATTR_MASK_FLAGS,
        flags: IBV_CREATE_CQ_ATTR_SINGLE_THREADED,
        ..Default::default()
    };
    let queue = || {
        // SAFETY: these tests have one thread.
        let cq = unsafe { node.context.create_cq_ex_with(attr, None, Some(&domain)) }?;
        Ok(match node.setup.interface {
            Interface::Classic => Queue::Classic(cq.into()),
            Interface::Extended => Queue::Extended(cq),
        })
    };
    let (send_cq, recv_cq) = (queue()?, queue()?);
    let srq = node.setup.create_srq(&domain, node.xrcd.as_ref(), &recv_cq)?;
    let buffer = domain.buffer(node.setup.buffer, FULL_ACCESS)?;
    Ok(Node { pd: domain, send_cq, recv_cq, srq, buffer, ..node.clone() })
}

fn in_thread_domain(node: &Node) -> Node {
    // SAFETY: these tests have one thread.
    let td = unsafe { node.context.alloc_td() }.unwrap();
    within(node, node.pd.parent_domain(Some(&td)).unwrap()).unwrap()
}

#[test]
fn everything_works_in_a_thread_domain() {
    everywhere(|setup| {
        let (a, b) = setup.nodes();
        let pair = Pair::between(&in_thread_domain(&a), &in_thread_domain(&b)).connected();
        pair.try_each_operation();
        (0..300).for_each(|id| pair.check_traffic(id));
        pair.a.post(&[pair.write(1, 8)]);
        let Pair { a, connection, .. } = pair;
        drop(connection);
        a.qp.destroy().unwrap();
        assert_eq!(a.node.send_cq.drain(), []);
    });
}

/// With a lock, the second thread would wait its turn.
#[test]
fn a_thread_domain_and_a_single_threaded_cq_take_no_lock_and_abort_on_misuse() {
    for is_poll in [false, true] {
        let outcome = Sim::new().timeout(60).try_output(|| {
            let (a, b) = Setup { interface: Interface::Extended, ..Setup::default() }.nodes();
            let pair = Pair::between(&in_thread_domain(&a), &b).connected();
            pair.a.post(&[pair.write(1, 8), pair.write(2, 8)]);
            let Queue::Extended(cq) = &pair.a.send_cq else { unreachable!() };
            let _poll = is_poll.then(|| wait_for("a completion", || cq.start_poll().unwrap()));
            let _batch = (!is_poll).then(|| pair.a.qp.batch());
            let intrude = || match is_poll {
                true => drop(cq.poll(1)),
                false => pair.a.post(&[pair.write(3, 8)]),
            };
            std::thread::scope(|scope| drop(scope.spawn(intrude)));
        });
        assert!(outcome.killed_by(libc::SIGABRT), "{outcome}");
        assert!(outcome.stderr.contains("two threads"), "{outcome}");
    }
}

#[test]
fn a_parent_domain_stands_for_its_protection_domain() {
    Sim::new().each_setup(|setup| {
        let (a, b) = setup.nodes();
        // The QPs are in parent domains, and their memory is in the plain ones.
        let mixed = |node: Node| Node { pd: node.pd.parent_domain(None).unwrap(), ..node };
        Pair::between(&mixed(a), &mixed(b)).connected().try_each_operation();
    });
}

#[test]
fn a_domain_in_use_cannot_be_freed() {
    Sim::new().run(|| {
        let node = Node::open(0, &Setup::default());
        let pd = node.context.alloc_pd().unwrap();
        // SAFETY: this test has one thread.
        let td = unsafe { node.context.alloc_td() }.unwrap();
        let parent = pd.parent_domain(Some(&td)).unwrap();
        // SAFETY: each call fails, and so leaves its object alive.
        let free = |pd: &Pd| unsafe { ibv_dealloc_pd(pd.raw()) };
        // SAFETY: as above.
        assert_eq!((free(&pd), unsafe { inline::ibv_dealloc_td(td.raw()) }), (EBUSY, EBUSY));

        let busy_with = |_child: &dyn std::any::Any| assert_eq!(free(&parent), EBUSY);
        busy_with(&QpSpec { pd: Some(&parent), ..node.spec() }.create().unwrap());
        busy_with(&parent.create_srq(4, 1).unwrap());
        busy_with(&parent.buffer(4096, FULL_ACCESS).unwrap());
        let attr = ibv_cq_init_attr_ex { cqe: 4, ..Default::default() };
        // SAFETY: this test has one thread.
        busy_with(&unsafe { node.context.create_cq_ex_with(attr, None, Some(&parent)) }.unwrap());

        parent.destroy().unwrap();
        td.destroy().unwrap();
        pd.destroy().unwrap();
    });
}

#[test]
fn bad_domain_attributes_are_refused() {
    Sim::new().run(|| {
        let node = Node::open(0, &Setup::default());
        let with_mask = |comp_mask| {
            let attr = ibv_parent_domain_init_attr { comp_mask, ..Default::default() };
            // SAFETY: no allocator is given.
            unsafe { node.pd.parent_domain_with(None, attr) }.unwrap_err().errno
        };
        assert_eq!(with_mask(1 << 20), EOPNOTSUPP);
        assert_eq!(with_mask(IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS), EINVAL);
        let context = node.context.raw();
        // SAFETY: the context is live.
        let no_pd = errno_of(|| unsafe {
            inline::ibv_alloc_parent_domain(context, &mut Default::default())
        });
        // SAFETY: as above.
        let unknown = errno_of(|| unsafe {
            inline::ibv_alloc_td(context, &mut ibv_td_init_attr { comp_mask: 1 })
        });
        assert_eq!((no_pd, unknown), (EINVAL, EOPNOTSUPP));
    });
}

/// An allocator that hands out dirty memory, and checks how it is called.
#[derive(Default)]
struct Arena(Mutex<Ledger>);

#[derive(Default)]
struct Ledger {
    live: HashMap<usize, (Layout, u64)>,
    calls: usize,
    /// The call that fails.
    fail_at: Option<usize>,
    /// Whether to answer `IBV_ALLOCATOR_USE_DEFAULT`.
    decline: bool,
}

impl Arena {
    fn ledger(&self) -> std::sync::MutexGuard<'_, Ledger> {
        self.0.lock().unwrap()
    }

    fn domain(&'static self, pd: &Pd) -> Pd {
        let attr = ibv_parent_domain_init_attr {
            comp_mask: IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS
                | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
            alloc: Some(Self::allocate),
            free: Some(Self::free),
            pd_context: ptr::from_ref(self).cast_mut().cast(),
            ..Default::default()
        };
        // SAFETY: the arena lives for ever, and its functions follow the manual page.
        unsafe { pd.parent_domain_with(None, attr) }.unwrap()
    }

    unsafe extern "C" fn allocate(
        _: *mut ibv_pd,
        arena: *mut c_void,
        size: usize,
        align: usize,
        kind: u64,
    ) -> *mut c_void {
        // SAFETY: `domain` made an arena the context.
        let mut ledger = unsafe { &*arena.cast::<Self>() }.ledger();
        assert_eq!(kind >> 32, u64::from(RDMA_DRIVER_QEDR));
        assert!(size > 0);
        ledger.calls += 1;
        if ledger.fail_at == Some(ledger.calls) {
            return ptr::null_mut();
        }
        if ledger.decline {
            return ptr::without_provenance_mut(usize::MAX);
        }
        let layout = Layout::from_size_align(size, align).unwrap();
        // SAFETY: the size is not 0, and the memory is filled only if there is any.
        let memory = unsafe {
            let memory = ptr::NonNull::new(alloc::alloc(layout)).unwrap();
            memory.write_bytes(0xff, size);
            memory.as_ptr()
        };
        ledger.live.insert(memory.addr(), (layout, kind));
        memory.cast()
    }

    unsafe extern "C" fn free(_: *mut ibv_pd, arena: *mut c_void, memory: *mut c_void, kind: u64) {
        // SAFETY: `domain` made an arena the context.
        let mut ledger = unsafe { &*arena.cast::<Self>() }.ledger();
        let (layout, allocated_as) = ledger.live.remove(&memory.addr()).expect("memory of ours");
        assert_eq!(kind, allocated_as);
        // SAFETY: `allocate` made it with this layout.
        unsafe { alloc::dealloc(memory.cast(), layout) };
    }
}

fn arena(ledger: Ledger) -> &'static Arena {
    Box::leak(Box::new(Arena(Mutex::new(ledger))))
}

#[test]
fn rings_come_from_a_custom_allocator_or_by_its_leave_from_ours() {
    everywhere(|setup| {
        for decline in [false, true] {
            let arena = arena(Ledger { decline, ..Ledger::default() });
            let (a, b) = setup.nodes();
            let [a, b] = [a, b].map(|node| within(&node, arena.domain(&node.pd)).unwrap());
            let pair = Pair::between(&a, &b).connected();
            assert_eq!((pair.a.send_cq.drain(), pair.b.recv_cq.drain()), (vec![], vec![]));
            pair.try_each_operation();
            let (calls, live) = {
                let ledger = arena.ledger();
                (ledger.calls, ledger.live.len())
            };
            // Four CQs, and a queue for each direction of each side.
            assert!(calls >= 7, "{calls} calls");
            assert_eq!(live, if decline { 0 } else { calls });
            drop((pair, a, b));
            assert!(arena.ledger().live.is_empty());
        }
    });
}

#[test]
fn a_failing_allocator_fails_creation_and_leaks_nothing() {
    Sim::new().each_setup(|setup| {
        let (node, probe) = (Node::open(0, &setup), Probe::new());
        let before = probe.live();
        for call in 1.. {
            let arena = arena(Ledger { fail_at: Some(call), ..Ledger::default() });
            let result = within(&node, arena.domain(&node.pd))
                .and_then(|node| node.spec().create().map(drop));
            assert!(arena.ledger().live.is_empty());
            assert_eq!(probe.live(), before);
            if arena.ledger().calls < call {
                assert!(result.is_ok() && call > 3);
                break;
            }
            assert_eq!(result.unwrap_err().errno, ENOMEM);
        }
    });
}
