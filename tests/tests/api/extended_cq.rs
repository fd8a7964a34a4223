//! The start, next and end calls, and what an extended CQ can be asked for.

use libc::{EINVAL, EOPNOTSUPP};
use qedr_tests::*;
use qedr_verbs::{sys::*, *};

fn extended(queue: &Queue) -> &CqEx {
    match queue {
        Queue::Extended(cq) => cq,
        Queue::Classic(_) => unreachable!("the setup is extended"),
    }
}

fn connect(transport: Transport) -> Pair {
    Setup { interface: Interface::Extended, transport, ..Setup::default() }.connect()
}

fn create(context: &Context, attr: ibv_cq_init_attr_ex) -> Result<CqEx> {
    // SAFETY: one thread uses the CQ.
    unsafe { context.create_cq_ex_with(ibv_cq_init_attr_ex { cqe: 16, ..attr }, None, None) }
}

#[test]
fn every_field_reads_as_from_the_classic_call() {
    Sim::new().run(|| {
        for transport in [Transport::Rc, Transport::Srq, Transport::Xrc] {
            let pair = connect(transport);
            let Pair { a, b, .. } = &pair;
            for op in pair.message_ops().into_iter().filter(|op| !matches!(op, Op::Write(_))) {
                for _ in 0..2 {
                    b.receive(5, 0..100);
                    a.post(&[a.request(6, op, 0..33)]);
                }
                for cq in [&a.send_cq, &b.recv_cq].map(extended) {
                    let mut slot = [ibv_wc::default()];
                    let classic = wait_for("a completion", || {
                        cq.poll_into(&mut slot).unwrap().first().copied()
                    });
                    let poll = wait_for("a completion", || cq.start_poll().unwrap());
                    assert_eq!(poll.wc(), Wc::from(&classic));
                    assert_eq!(
                        (poll.vendor_err(), poll.src_qp()),
                        (classic.vendor_err, classic.src_qp)
                    );
                }
            }
        }
    });
}

#[test]
fn a_round_may_end_anywhere_without_losing_a_completion() {
    Sim::new().options(["--fault", "merge=100"]).run(|| {
        let pair = connect(Transport::Rc);
        let cq = extended(&pair.a.send_cq);
        assert!(cq.start_poll().unwrap().is_none());
        for step in 1..=11 {
            pair.a.post(&(0..10).map(|id| pair.write(id, 8)).collect::<Vec<_>>());
            let mut seen = Vec::new();
            wait_for("ten completions", || {
                seen.extend(cq.poll_ex(step).unwrap());
                seen.extend(cq.poll(1).unwrap());
                (seen.len() >= 10).then_some(())
            });
            assert_eq!(ids(&seen), Vec::from_iter(0..10));
            assert!(cq.start_poll().unwrap().is_none());
        }
    });
}

#[test]
fn one_round_can_post_and_outlast_the_ring() {
    Sim::new().run(|| {
        let setup = Setup {
            interface: Interface::Extended,
            cap: cap(1, 1, 0),
            cq_entries: 1,
            ..Setup::default()
        };
        let pair = setup.connect();
        pair.a.post(&[pair.write(0, 8)]);
        let mut poll = wait_for("a completion", || extended(&pair.a.send_cq).start_poll().unwrap());
        for id in 0..1000 {
            assert_eq!((poll.id(), poll.status()), (id, IBV_WC_SUCCESS));
            pair.a.post(&[pair.write(id + 1, 8)]);
            wait_for("the next completion", || poll.advance().unwrap().then_some(()));
        }
    });
}

#[test]
fn fields_that_no_cqe_has_are_refused() {
    Sim::new().run(|| {
        let context = Context::open("qedr0").unwrap();
        // Programs ask for the standard set as a whole; on Ethernet its InfiniBand fields are 0.
        let standard =
            ALL_WC_FIELDS | IBV_WC_EX_WITH_SLID | IBV_WC_EX_WITH_SL | IBV_WC_EX_WITH_DLID_PATH_BITS;
        for wc_flags in (0..64).map(|bit| 1 << bit) {
            let result = create(&context, ibv_cq_init_attr_ex { wc_flags, ..Default::default() });
            let expected = (wc_flags & u64::from(standard) == 0).then_some(EOPNOTSUPP);
            assert_eq!(result.err().map(|error| error.errno), expected, "{wc_flags:#x}");
        }
    });
}

#[test]
fn flags_that_the_adapter_cannot_honour_are_refused() {
    Sim::new().run(|| {
        let context = Context::open("qedr0").unwrap();
        let errno = |comp_mask, flags| {
            let attr = ibv_cq_init_attr_ex { comp_mask, flags, ..Default::default() };
            create(&context, attr).err().map(|error| error.errno)
        };
        assert_eq!(errno(IBV_CQ_INIT_ATTR_MASK_FLAGS, IBV_CREATE_CQ_ATTR_SINGLE_THREADED), None);
        assert_eq!(
            errno(IBV_CQ_INIT_ATTR_MASK_FLAGS, IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN),
            Some(EOPNOTSUPP)
        );
        assert_eq!(errno(IBV_CQ_INIT_ATTR_MASK_FLAGS, 1 << 20), Some(EOPNOTSUPP));
        assert_eq!(errno(0, u32::MAX), None, "flags count only with their mask bit");
        assert_eq!(errno(1 << 20, 0), Some(EOPNOTSUPP));
        assert_eq!(errno(IBV_CQ_INIT_ATTR_MASK_PD, 0), Some(EINVAL), "a null parent domain");
    });
}

#[test]
fn an_unknown_poll_attribute_is_refused_and_takes_no_lock() {
    Sim::new().run(|| {
        let pair = connect(Transport::Rc);
        pair.a.post(&[pair.write(1, 8)]);
        let cq = extended(&pair.a.send_cq).raw_ex();
        // SAFETY: the CQ is live, and a failed start needs no end.
        let result =
            unsafe { (*cq).start_poll.unwrap()(cq, &mut ibv_poll_cq_attr { comp_mask: 1 }) };
        assert_eq!(result, EINVAL);
        pair.a.send_cq.expect_ok([1]);
    });
}

#[test]
fn queues_can_be_added_to_a_cq_in_the_middle_of_a_round() {
    Sim::new().timeout(120).run(|| {
        for transport in [Transport::Rc, Transport::Srq, Transport::Xrc] {
            let setup = Setup {
                interface: Interface::Extended,
                transport,
                one_cq: true,
                ..Setup::default()
            };
            let pair = setup.connect();
            let a = &pair.a;
            a.post(&[pair.write(0, 8)]);
            let mut added = Vec::new();
            let mut poll = wait_for("a completion", || extended(&a.send_cq).start_poll().unwrap());
            for id in 1..20 {
                let srq = setup.create_srq(&a.pd, a.xrcd.as_ref(), &a.send_cq).unwrap();
                added.push((pair.sibling(), srq));
                let (new, _) = added.last().unwrap();
                new.a.post(&[new.write(id, 8)]);
                wait_for("the next completion", || poll.advance().unwrap().then_some(()));
                assert_eq!((poll.id(), poll.qp_num()), (id, new.a.qp.number()));
            }
        }
    });
}

/// A poll that wanted the lock would find this thread holding it, and fail.
#[test]
fn an_empty_poll_takes_no_lock() {
    Sim::new().run(|| {
        let pair = connect(Transport::Rc);
        let cq = extended(&pair.a.send_cq);
        pair.a.post(&[pair.write(1, 8)]);
        let _holding_the_lock = wait_for("the write", || cq.start_poll().unwrap());
        assert_eq!(cq.poll(1), Ok(vec![]));
        assert_eq!(cq.poll_ex(1), Ok(vec![]));
    });
}

/// The destroyed QP's purge waits for the poll to end, and holds up no other QP.
#[test]
fn a_qp_is_replaced_in_the_middle_of_a_poll() {
    Sim::new().run(|| {
        let pair = connect(Transport::Rc);
        let old = pair.sibling();
        old.a.post(&[old.write(1, 8)]);
        let poll = wait_for("the write", || extended(&pair.a.send_cq).start_poll().unwrap());
        drop(old);
        let new = pair.sibling();
        drop(poll);
        new.check_traffic(2);
    });
}
