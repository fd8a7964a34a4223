//! Which requests go by which kind of burst, on every kernel.

use qedr_tests::*;
use qedr_verbs::sys::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Route {
    Doorbell,
    Enhanced,
    Legacy,
}

/// Posts a write of `len` bytes, checks that they arrive, and says how the adapter was told.
#[track_caller]
fn route(pair: &Pair, len: usize, flags: u32) -> Route {
    let message = pattern(fastrand::Rng::with_seed(len as u64).u64(..) ^ u64::from(flags), len);
    pair.a.buffer.write(0, &message);
    pair.b.buffer.write(0, &vec![0; len]);
    let counts = Probe::new().count(|| pair.a.post(&[pair.write(1, len).with(flags)]));
    pair.a.send_cq.expect_ok([1]);
    assert!(pair.b.buffer.read(0..len) == message);
    match (counts.sq_doorbells, counts.enhanced_bursts, counts.legacy_bursts) {
        (1, 0, 0) if counts.window_stores == 0 => Route::Doorbell,
        (0, 1, 0) => Route::Enhanced,
        (0, 0, 1) => Route::Legacy,
        _ => panic!("one request caused {counts:?}"),
    }
}

#[test]
fn each_kernel_generation_decides_the_bursts() {
    for sim in Sim::matrix() {
        let (enhanced, legacy) = (sim.grants_enhanced_dpm(), sim.grants_legacy_dpm());
        let when = |allowed, burst| if allowed { burst } else { Route::Doorbell };
        sim.each_setup(|setup| {
            let pair = setup.connect();
            let enhanced = enhanced && setup.transport != Transport::Xrc;
            for len in [1, 64, inline_limit() as usize] {
                assert_eq!(route(&pair, len, IBV_SEND_INLINE), when(enhanced, Route::Enhanced));
            }
            for len in [1, 8192] {
                assert_eq!(route(&pair, len, 0), when(legacy, Route::Legacy));
            }
            assert_eq!(route(&pair, 8193, 0), Route::Doorbell);
            pair.check_traffic(2);
        });
    }
}

#[test]
fn with_dpm_off_no_store_reaches_a_window() {
    for sim in Sim::matrix().filter(|sim| !sim.dpm || sim.kernel == Kernel::NoDpmFlag) {
        sim.each_setup(|setup| {
            let counts = Probe::new().count(|| setup.connect().try_each_operation());
            assert_eq!(
                (counts.window_stores, counts.enhanced_bursts, counts.legacy_bursts),
                (0, 0, 0)
            );
            assert!(counts.sq_doorbells > 0);
        });
    }
}

#[test]
fn every_operation_bursts_from_an_idle_queue() {
    Sim::new().run(|| {
        for setup in Setup::interfaces() {
            let pair = setup.connect();
            let counts = Probe::new().count(|| pair.try_each_operation());
            // Four kinds of message, inline and not, then a read and both atomics.
            assert_eq!(
                (counts.enhanced_bursts, counts.legacy_bursts, counts.sq_doorbells),
                (4, 7, 0)
            );
        }
    });
}

#[test]
fn a_queue_is_idle_only_once_its_completions_are_polled() {
    everywhere(|setup| {
        let pair = setup.connect();
        pair.a.post(&[pair.write(0, 8).unsignaled()]);
        assert_eq!(route(&pair, 8, 0), Route::Doorbell);
        assert_eq!(route(&pair, 8, 0), Route::Legacy);
        pair.a.post(&[pair.write(0, 8).unsignaled()]);
        assert_eq!(route(&pair, 8, IBV_SEND_INLINE), Route::Doorbell);
    });
}

#[test]
fn nothing_goes_to_our_own_gid_by_enhanced_dpm() {
    Sim::new().run(|| {
        for setup in Setup::interfaces() {
            let looped = Setup { loopback: true, ..setup }.connect();
            assert_eq!(route(&looped, 8, IBV_SEND_INLINE), Route::Doorbell);
            assert_eq!(route(&looped, 8, 0), Route::Legacy);

            // The same QP, connected again to the other adapter, and then back.
            let Pair { a, b: near, .. } = looped;
            let far = Node::open(1, &setup);
            a.qp.set_state(IBV_QPS_RESET).unwrap();
            let remote = Pair { connection: None, a, b: far.side(far.spec()) }.connected();
            assert_eq!(route(&remote, 8, IBV_SEND_INLINE), Route::Enhanced);
            let looped = Pair { b: near, ..remote }.reconnected();
            assert_eq!(route(&looped, 8, IBV_SEND_INLINE), Route::Doorbell);
        }
    });
}

/// The windows used so far, as a mask, after one more burst on each pair.
fn windows_after<'a>(pairs: impl IntoIterator<Item = &'a Pair>) -> u64 {
    for pair in pairs {
        assert_eq!(route(pair, 8, IBV_SEND_INLINE), Route::Enhanced);
    }
    Probe::new().counters().windows_used
}

#[test]
fn the_first_queues_to_burst_keep_a_window_each_until_they_are_destroyed() {
    Sim::new().options(["--windows", "8"]).run(|| {
        let first = Pair::new();
        let [second, third] = [(); 2].map(|()| first.sibling());
        assert_eq!(windows_after([&first, &first]), 0b01);
        assert_eq!(windows_after([&second, &first]), 0b11);
        drop(second);
        assert_eq!(windows_after([&third]), 0b11);

        let others = [(); 3].map(|()| first.sibling());
        assert!(windows_after(&others) > 0b11);
    });
}

#[test]
fn every_queue_can_burst_through_the_only_window() {
    Sim::new().options(["--windows", "1"]).run(|| {
        let first = Pair::new();
        assert_eq!(windows_after([&first, &first.sibling(), &first]), 1);
    });
}
