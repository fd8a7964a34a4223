//! Flow control: no datagram is lost to a full socket, and none waits for ever.

use std::thread;

use qedr_verbs::*;

use crate::rig::*;

const COUNT: u32 = 8000;

/// How many datagrams the kernel has dropped for lack of room.
fn overflows() -> u64 {
    sockets().iter().map(|columns| columns.last().unwrap().parse::<u64>().unwrap()).sum()
}

/// Sends `count` full-sized messages in lists of 100.
fn blast(from: &UdQp, to: Destination, count: u32) {
    let list = vec![SendWr::new(0, Op::Send, [from.buffer.sge(0..MTU)]).to(to); 100];
    (0..count / 100).for_each(|_| from.post(&list));
}

#[test]
fn several_senders_at_full_speed_lose_nothing() {
    for senders in [1, 4] {
        sim().run(|| {
            let pair = UdPair::deep(COUNT);
            (0..COUNT).for_each(|id| pair.b.receive(id.into(), 0..GRH_BYTES + MTU));
            let ends: Vec<_> = (0..senders).map(|_| UdQp::on(&pair.a).started()).collect();
            thread::scope(|scope| {
                for end in &ends {
                    scope.spawn(|| blast(end, pair.to_b(), COUNT / senders));
                }
            });
            assert_eq!(overflows(), 0);
            pair.b.recv_cq.expect_ok(0..COUNT.into());
        });
    }
}

#[test]
fn a_receiver_with_no_receives_or_no_qp_holds_nobody_up_for_good() {
    sim().run(|| {
        let pair = UdPair::deep(COUNT);
        blast(&pair.a, pair.to_b(), COUNT / 2);
        assert_eq!(overflows(), 0);
        let UdPair { ah, a, b } = pair;
        let number = b.qp.number();
        drop(b);
        blast(&a, ah.qp(number, QKEY), COUNT / 2);
        assert!(a.send_cq.wait(COUNT as usize).iter().all(Wc::is_ok));
    });
}
