//! The provider must follow every change of state that the kernel makes.

use libc::EINVAL;
use qedr_tests::*;
use qedr_verbs::{sys::*, *};

use crate::{errno, fault};

/// A pair whose first QP has been brought to `state`.
fn in_state(setup: Setup, state: ibv_qp_state) -> Pair {
    if state >= IBV_QPS_RTS {
        let pair = setup.connect();
        pair.check_traffic(1);
        if state != IBV_QPS_RTS {
            pair.a.qp.set_state(state).unwrap();
        }
        return pair;
    }
    let pair = setup.create();
    let Pair { a, b, .. } = &pair;
    if state >= IBV_QPS_INIT {
        a.qp.to_init(1, &setup.link).unwrap();
    }
    if state == IBV_QPS_RTR {
        let gid = b.context.query_gid(1, 0).unwrap();
        a.qp.to_rtr(1, 0, gid, b.qp.number(), &setup.link).unwrap();
    }
    pair
}

#[test]
fn a_reset_succeeds_from_any_state() {
    for state in [IBV_QPS_RTS, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_SQD] {
        let stock = fault(Sim::new(), (0, IBV_QPS_RESET), || {
            let a = in_state(Setup::default(), state).a;
            (a.qp.set_state(IBV_QPS_RESET).err().map_or(0, |error| error.errno), a.state())
        });
        assert_eq!(stock.value, Some((-EINVAL, IBV_QPS_RESET)));
    }
}

#[test]
fn a_qp_can_be_connected_again_from_any_state() {
    Sim::new().each_setup(|setup| {
        for state in
            [IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_SQD, IBV_QPS_ERR]
        {
            in_state(setup, state).reconnected().try_each_operation();
        }
    });
}

#[test]
fn a_reset_empties_both_queues() {
    Sim::new().run(|| {
        for setup in Setup::interfaces() {
            let pair = setup.connect();
            let a = &pair.a;
            // The peer has no receive posted, so the sends stay in the queue.
            let fill_both = |a: &Side| {
                let sends = fill(|id| a.try_post(&[a.request(id, Op::Send, 0..8)]));
                (sends, fill(|id| a.try_post_recv(&[RecvWr::new(id, [a.buffer.sge(0..8)])])))
            };
            let depths = fill_both(a);
            let pair = pair.reconnected();
            pair.try_each_operation();
            assert_eq!(fill_both(&pair.a), depths);
        }
    });
}

#[test]
fn a_send_in_the_wrong_state_is_positive_einval() {
    let stock = fault(Sim::new(), EINVAL, || {
        let pair = in_state(Setup::default(), IBV_QPS_INIT);
        errno(pair.a.try_post(&[pair.write(1, 8)]))
    });
    assert_eq!(stock.value, Some(-EINVAL));
}
