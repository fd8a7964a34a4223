//! A post that is stopped half-way keeps every other post to its queue waiting.

use std::ptr::null_mut;

use qedr_tests::*;
use qedr_verbs::{sys::*, *};

/// A missing lock shows only if the second post runs within this time; a sound one passes anyway.
const HOLD_MILLISECONDS: u64 = 100;

#[test]
fn a_list_of_sends_is_not_split() {
    Sim::new().each_setup(|setup| {
        let pair = setup.connect();
        let write = |id| SendWr { srqn: pair.a.peer_srqn, ..pair.write(id, 8) };
        let (head, tail) = (write(1), write(2));
        let post_list = |next| {
            let mut head = ibv_send_wr { next, ..head.raw() };
            // SAFETY: the QP is live, and so are both requests.
            unsafe { inline::ibv_post_send(pair.a.qp.raw(), &mut head, &mut null_mut()) }
        };
        let post_another = || pair.a.try_post(&[write(3)]);
        assert_eq!(overlap(tail.raw(), HOLD_MILLISECONDS, post_list, post_another), (0, Ok(())));
        pair.a.send_cq.expect_ok(1..=3);
    });
}

#[test]
fn a_list_of_receives_is_not_split() {
    Sim::new().each_setup(|setup| {
        let Pair { a, b, .. } = &setup.connect();
        let receive = |id| RecvWr::new(id, [b.buffer.sge(0..8)]);
        let (head, tail) = (receive(1), receive(2));
        // SAFETY: both requests are live.
        let post_list =
            |next| unsafe { b.post_recv_raw(&mut ibv_recv_wr { next, ..head.raw() }) }.0;
        let post_another = || b.try_post_recv(&[receive(3)]);
        assert_eq!(overlap(tail.raw(), HOLD_MILLISECONDS, post_list, post_another), (0, Ok(())));
        a.post(&[1, 2, 3].map(|id| a.request(id, Op::Send, 0..8)));
        b.recv_cq.expect_ok(1..=3);
    });
}
