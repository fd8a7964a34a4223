//! Queues hold what they report, in little pinned memory.

use qedr_tests::*;
use qedr_verbs::{sys::*, *};

fn sizes(cap: ibv_qp_cap) -> [u32; 5] {
    [cap.max_send_wr, cap.max_recv_wr, cap.max_send_sge, cap.max_recv_sge, cap.max_inline_data]
}

/// With the adapter stopped, fills both queues with the largest requests that their caps allow.
fn fill_and_run(pair: &Pair, inline: bool) {
    let Pair { a, b, .. } = pair;
    let (receives, scatter) = match &b.srq {
        Some(srq) => srq.query().map(|attr| (attr.max_wr, attr.max_sge)).unwrap(),
        None => (b.cap.max_recv_wr, b.cap.max_recv_sge),
    };
    let (sends, receives) = (u64::from(a.cap.max_send_wr), u64::from(receives));
    let send = |id| match inline {
        true => a.request(id, Op::Send, 0..a.cap.max_inline_data as usize).inline(),
        false => SendWr::new(id, Op::Send, vec![a.buffer.sge(0..8); a.cap.max_send_sge as usize]),
    };
    let receive = |id| RecvWr::new(id, vec![b.buffer.sge(0..256); scatter as usize]);
    Probe::new().paused(|| {
        a.post(&(0..sends).map(send).collect::<Vec<_>>());
        b.try_post_recv(&(0..receives).map(receive).collect::<Vec<_>>()).unwrap();
    });
    let both = sends.min(receives);
    a.send_cq.expect_ok(0..both);
    b.recv_cq.expect_ok(0..both);
    for id in both..sends.max(receives) {
        if id < sends {
            b.receive(id, 0..256)
        } else {
            a.post(&[send(id)])
        }
        a.send_cq.expect_ok([id]);
        b.recv_cq.expect_ok([id]);
    }
}

#[test]
fn reported_caps_hold_at_full_depth() {
    everywhere(|setup| {
        let limit = inline_limit();
        for asked in [
            cap(1, 1, 0),
            cap(14, 4, limit),
            cap(65, 1, 0),
            cap(256, 2, 17),
            cap(300, 3, 100),
            cap(1024, 1, 0),
        ] {
            let pair = Setup { cap: asked, cq_entries: 4096, ..setup }.create();
            let granted = pair.a.cap;
            let (attr, init) = pair.a.qp.query().unwrap();
            let pair = pair.connected();
            let real = match setup.transport {
                Transport::Rc => granted,
                _ => ibv_qp_cap { max_recv_wr: 0, max_recv_sge: 0, ..granted },
            };
            assert_eq!([sizes(attr.cap), sizes(init.cap)], [sizes(real); 2]);
            assert!(
                granted.max_send_wr >= asked.max_send_wr
                    && granted.max_send_sge >= asked.max_send_sge
            );
            assert!((asked.max_inline_data..=limit).contains(&granted.max_inline_data));
            if setup.transport == Transport::Rc {
                assert!(
                    granted.max_recv_wr >= asked.max_recv_wr
                        && granted.max_recv_sge >= asked.max_recv_sge
                );
            }
            fill_and_run(&pair, false);
            fill_and_run(&pair, true);
        }
    });
}

#[test]
fn atomics_fit_at_full_depth_whatever_the_caps() {
    Sim::new().each_setup(|setup| {
        let Pair { a, b, .. } =
            &Setup { cap: cap(1024, 1, 0), cq_entries: 2048, ..setup }.connect();
        let depth = a.cap.max_send_wr.into();
        let add = |id| a.request(id, Op::FetchAdd(b.buffer.remote(0), 1), 0..8);
        Probe::new().paused(|| a.post(&(0..depth).map(add).collect::<Vec<_>>()));
        a.send_cq.expect_ok(0..depth);
        assert_eq!(b.buffer.read_u64(0), depth);
    });
}

#[test]
fn the_first_64_requests_may_be_as_large_as_the_adapter_allows() {
    everywhere(|setup| {
        for depth in [1, 64, 65, 1024] {
            let Pair { a, b, .. } = &Setup { cap: cap(depth, 1, 0), ..setup }.connect();
            let (count, len) = (depth.min(64).into(), inline_limit() as usize);
            a.buffer.write(0, &pattern(1, len));
            let quarters =
                |id| RecvWr::new(id, [0, 64, 128, 192].map(|at| b.buffer.sge(at..at + 64)));
            Probe::new().paused(|| {
                (0..count).for_each(|id| b.try_post_recv(&[quarters(id)]).unwrap());
                (0..count).for_each(|id| a.post(&[a.request(id, Op::Send, 0..len).inline()]));
            });
            a.send_cq.expect_ok(0..count);
            b.recv_cq.expect_ok(0..count);
            assert_eq!(b.buffer.read(0..len), pattern(1, len));
        }
    });
}

#[test]
fn requests_beyond_the_caps_stop_when_the_ring_is_full() {
    everywhere(|setup| {
        let Pair { a, b, .. } =
            &Setup { cap: cap(1024, 1, 0), cq_entries: 2048, ..setup }.connect();
        let len = inline_limit() as usize;
        let slot = |id: u64| usize::try_from(id).unwrap() % 256 * 256;
        let mut accepted = 0;
        Probe::new().paused(|| {
            accepted = fill(|id| {
                let message = pattern(id, len);
                a.try_post(&[SendWr::new(
                    id,
                    Op::Write(b.buffer.remote(slot(id))),
                    [Sge::inline(&message)],
                )
                .inline()])
            });
        });
        assert!((64..1024).contains(&accepted), "{accepted}");
        a.send_cq.expect_ok(0..accepted);
        for id in accepted.saturating_sub(256)..accepted {
            assert_eq!(b.buffer.read(slot(id)..slot(id) + len), pattern(id, len));
        }
    });
}

#[test]
fn a_cq_holds_what_it_reports_however_far_its_doorbell_lags() {
    Sim::new().run(|| {
        for setup in Setup::interfaces() {
            for asked in [1, 63, 127, 128, 255, 300] {
                let Pair { a, b, .. } =
                    &Setup { cap: cap(512, 1, 0), cq_entries: asked, ..setup }.connect();
                let capacity = b.recv_cq.capacity() as u64;
                assert!(capacity >= asked.into());
                let deliver = |count| {
                    b.try_post_recv(&(0..count).map(|id| RecvWr::new(id, [])).collect::<Vec<_>>())
                        .unwrap();
                    let send = |id| SendWr::new(id, Op::Send, []);
                    let mut sends: Vec<_> = (0..count).map(|id| send(id).unsignaled()).collect();
                    sends.last_mut().unwrap().flags = IBV_SEND_SIGNALED;
                    a.post(&sends);
                    a.send_cq.expect_ok([count - 1]);
                };
                // The CQ is brim-full after each poll of one entry, so at every lag there is.
                deliver(capacity);
                for _ in 0..capacity + 130 {
                    assert!(b.recv_cq.next().is_ok());
                    deliver(1);
                }
                assert_eq!(b.recv_cq.drain().len() as u64, capacity);
            }
        }
    });
}

#[test]
fn a_qp_of_1024_one_sge_requests_each_way_pins_88_kib_at_most() {
    for sim in Sim::protocols() {
        let (ours, stock) = sim.ours_and_stock(|| {
            let (node, probe) = (Node::open(0, &Setup::default()), Probe::new());
            let before = probe.live().pinned_bytes;
            let _qp = node.side(QpSpec { cap: cap(1024, 1, 0), ..node.spec() });
            (probe.live().pinned_bytes - before) / 1024
        });
        println!("pinned: {ours} KiB, and {:?} with stock", stock.value);
        assert!((1..=88).contains(&ours), "{ours} KiB");
        assert_eq!(stock.value, Some(352));
    }
}
