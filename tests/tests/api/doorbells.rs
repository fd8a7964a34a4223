//! How many doorbells are rung, and that their recovery records can stand in for them.

use qedr_tests::*;
use qedr_verbs::{sys::*, *};

#[test]
fn one_doorbell_announces_a_list_of_receives() {
    for sim in Sim::protocols() {
        sim.run(|| {
            let Pair { a, b, .. } = &Pair::new();
            for length in [1, 2, 64] {
                let list: Vec<_> =
                    (0..length).map(|id| RecvWr::new(id, [b.buffer.sge(0..8)])).collect();
                let counts = Probe::new().count(|| b.try_post_recv(&list).unwrap());
                let second = u64::from(sim.iwarp);
                assert_eq!(
                    counts,
                    Counts { rq_doorbells: 1, second_rq_doorbells: second, ..Counts::default() }
                );
                (0..length)
                    .for_each(|id| assert!(a.execute(a.request(id, Op::Send, 0..8)).is_ok()));
                b.recv_cq.expect_ok(0..length);
            }
        });
    }
}

#[test]
fn one_doorbell_announces_a_list_of_sends() {
    everywhere(|setup| {
        let pair = setup.connect();
        let list: Vec<_> = (0..64).map(|id| pair.write(id, 8)).collect();
        assert_eq!(Probe::new().count(|| pair.a.post(&list)).sq_doorbells, 1);
        pair.a.send_cq.expect_ok(0..64);
    });
}

const MESSAGES: u64 = 500;

fn cq_doorbells_in_a_ping_pong(setup: Setup) -> u64 {
    let Pair { a, b, .. } = &Setup { one_cq: true, ..setup }.connect();
    let play = || {
        for (_, (from, to)) in (0..MESSAGES).zip([(a, b), (b, a)].into_iter().cycle()) {
            to.receive(1, 0..8);
            assert!(from.execute(from.request(2, Op::Send, 0..8).inline()).is_ok());
            to.recv_cq.expect_ok([1]);
        }
    };
    Probe::new().count(play).cq_doorbells
}

#[test]
fn a_ping_pong_rings_under_a_tenth_of_a_cq_doorbell_per_message() {
    let most = Sim::new().output(|| {
        // A ring holds a multiple of 128 entries, so these sizes leave every amount of slack.
        let sizes = [2, 100, 126, 127, 128, 255, 501, 1023];
        let sized = |setup| sizes.map(|cq_entries| Setup { cq_entries, ..setup });
        Setup::interfaces()
            .into_iter()
            .flat_map(sized)
            .map(cq_doorbells_in_a_ping_pong)
            .max()
            .unwrap()
    });
    let stock = Sim::new().stock().output(|| cq_doorbells_in_a_ping_pong(Setup::default()));
    println!("CQ doorbells for {MESSAGES} messages: at most {most}, and {stock} with stock");
    assert!(most * 10 < MESSAGES && stock >= MESSAGES);
}

#[test]
fn an_empty_poll_rings_nothing() {
    everywhere(|setup| {
        let pair = setup.connect();
        pair.check_traffic(1);
        let counts = Probe::new().count(|| assert_eq!(pair.a.send_cq.take(16), []));
        assert_eq!(counts, Counts::default());
    });
}

#[test]
fn replaying_the_records_recovers_every_lost_doorbell() {
    everywhere(|setup| {
        let (pair, probe) = (setup.connect(), Probe::new());
        let Pair { a, b, .. } = &pair;
        // By enhanced DPM where there is any, by legacy DPM, and by doorbell.
        for (id, len, flags) in [(1, 8, IBV_SEND_INLINE), (2, 8, 0), (3, 9000, 0)] {
            a.buffer.write(0, &pattern(id, len));
            probe.losing_doorbells(|| {
                b.receive(id, 0..len);
                b.recv_cq.arm(false).unwrap();
                a.post(&[a.request(id, Op::Send, 0..len).with(flags)]);
                assert_eq!(a.send_cq.drain(), []);
            });
            a.send_cq.expect_ok([id]);
            assert_eq!(b.channel.event(PATIENCE).unwrap(), Some(b.recv_cq.raw()));
            b.recv_cq.expect_ok([id]);
            assert!(b.buffer.read(0..len) == pattern(id, len));
        }
    });
}

#[test]
fn replaying_the_records_repeats_nothing() {
    Sim::new().each_setup(|setup| {
        let (mut pair, probe) = (setup.connect(), Probe::new());
        for _ in 0..2 {
            (0..3).for_each(|id| pair.check_traffic(id));
            probe.losing_doorbells(|| ());
            assert_eq!((pair.a.send_cq.drain(), pair.b.recv_cq.drain()), (vec![], vec![]));
            // A record from before the reset would announce requests that were never posted.
            pair = pair.reconnected();
            probe.losing_doorbells(|| ());
            assert_eq!((pair.a.send_cq.drain(), pair.b.recv_cq.drain()), (vec![], vec![]));
        }
    });
}
