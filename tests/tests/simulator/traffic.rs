//! Data, bursts, traces, faults and violations.

use qedr_tests::{Node, Pair, Setup, Sim, pattern};
use qedr_verbs::{Context, Op, sys::*};

use crate::{assert_contains, control};

#[test]
fn bytes_arrive_by_each_route_and_bursts_follow_the_dpm_switch() {
    let protocols = Sim::protocols().into_iter().flat_map(|sim| [sim.clone(), sim.no_dpm()]);
    for sim in protocols.flat_map(|sim| [sim.clone(), sim.stock()]) {
        sim.run(|| {
            let Pair { a, b, connection: _connection } = Pair::new();
            let remote = b.buffer.remote(0);
            let operations = [Op::Send, Op::Write(remote), Op::Read(remote)];
            let shapes = [(1, true), (128, true), (1, false), (4096, false), (65536, false)];
            let cases = operations.into_iter().flat_map(|op| shapes.map(|shape| (op, shape)));
            for (id, (op, (size, inline))) in (1..).zip(cases) {
                let reads = matches!(op, Op::Read(_));
                let (from, to) = if reads { (&b, &a) } else { (&a, &b) };
                from.buffer.write(0, &pattern(id, size));
                if matches!(op, Op::Send) {
                    b.receive(id, 0..size);
                }
                let request = a.request(id, op, 0..size);
                assert!(
                    a.execute(if inline && !reads { request.inline() } else { request }).is_ok()
                );
                assert!(to.buffer.read(0..size) == pattern(id, size), "{op:?} of {size} bytes");
            }
            let counters = control().summary().unwrap().counters;
            assert_eq!(counters.enhanced_bursts, if sim.dpm && !sim.iwarp { 4 } else { 0 });
            assert_eq!(counters.legacy_bursts > 0, sim.dpm);
            assert_eq!(counters.dpm_stores > 0, sim.dpm);
        });
    }
}

#[test]
fn the_trace_decodes_doorbells_bursts_wqes_and_cqes() {
    let outcome = Sim::new().options(["--trace"]).try_output(|| {
        let pair = Pair::new();
        pair.check_traffic(1);
        pair.a.buffer.write(0, b"\xca\xfe");
        pair.a.execute(pair.write(2, 2).inline());
        pair.a.execute(pair.write(3, 65536));
    });
    assert!(outcome.succeeded(), "{outcome}");
    for line in [
        "RQ doorbell: producer 1",
        "legacy DPM, producer 1, Send of 100 bytes",
        "RQ up to 1, success, 100 bytes",
        "EDPM, producer 2, Write of 2 bytes",
        "inline cafe",
        "SQ doorbell: producer 3",
        "SQ WQE 2: Write of 65536 bytes",
        "CQE 2: SQ up to 3, success",
    ] {
        assert_contains(&outcome.stderr, line);
    }
}

#[test]
fn faults_follow_their_seed() {
    let corrupted = |seed: &str| {
        Sim::new().options(["--fault", "corrupt=50", "--fault", "delay", "--seed", seed]).output(
            || {
                let pair = Pair::new();
                pair.a.buffer.write(0, &pattern(0, 64));
                let is_corrupted = |&id: &u64| {
                    assert!(pair.a.execute(pair.write(id, 64)).is_ok());
                    pair.b.buffer.read(0..64) != pattern(0, 64)
                };
                (0..64).filter(is_corrupted).collect::<Vec<_>>()
            },
        )
    };
    let first = corrupted("1");
    assert!((16..48).contains(&first.len()), "{first:?}");
    assert_eq!(first, corrupted("1"));
    assert_ne!(first, corrupted("2"));
}

/// Maps a context's doorbell region a second time.
fn doorbells(context: &Context) -> *mut u8 {
    // SAFETY: the context is live, and the mapping is new.
    let region = unsafe {
        let fd = (*context.raw()).cmd_fd;
        libc::mmap(std::ptr::null_mut(), 4096, libc::PROT_WRITE, libc::MAP_SHARED, fd, 0)
    };
    assert_ne!(region, libc::MAP_FAILED);
    region.cast()
}

#[test]
fn a_violation_is_named_and_fails_a_run_that_otherwise_succeeds() {
    let outcome = Sim::new().try_output(|| {
        let context = Context::open("qedr0").unwrap();
        // SAFETY: the SQ's doorbell is inside the mapping.
        unsafe { doorbells(&context).add(0x210).cast::<u16>().write_volatile(1) };
    });
    assert_eq!((outcome.value, outcome.status), (Some(()), Some(125)));
    assert_contains(&outcome.stderr, "StoreWidth");
}

#[test]
fn a_doorbell_that_is_no_plain_store_fails_the_run() {
    use std::sync::atomic::{AtomicU32, Ordering};
    let outcome = Sim::new().try_output(|| {
        let context = Context::open("qedr0").unwrap();
        // SAFETY: the SQ's doorbell is inside the mapping, and aligned.
        unsafe { AtomicU32::from_ptr(doorbells(&context).add(0x210).cast()) }
            .fetch_add(1, Ordering::SeqCst);
    });
    assert_eq!(outcome.status, Some(125));
    assert_contains(&outcome.stderr, "StoreInstruction");
}

#[test]
fn with_plain_doorbells_nothing_runs() {
    Sim::new().options(["--plain-doorbells"]).run(|| {
        let pair = Pair::new();
        pair.a.post(&[pair.write(1, 8)]);
        assert_eq!(control().summary().unwrap().counters.stores, 0);
        assert_eq!(pair.a.send_cq.drain(), []);
    });
}

#[test]
fn traffic_is_the_same_under_valgrind() {
    Sim::new().under(["valgrind", "-q", "--error-exitcode=99"]).run(|| {
        let pair = Pair::new();
        pair.check_traffic(1);
        assert!(pair.a.execute(pair.write(2, 100).inline()).is_ok());
        assert_eq!(control().summary().unwrap().counters.enhanced_bursts, 1);
    });
}

/// The peer is a child process with a QP on qedr1, and is killed once traffic has reached it.
#[test]
fn a_dead_peer_gives_retry_exhaustion_on_roce_and_a_reset_on_iwarp() {
    use std::io::{BufRead, BufReader, Write};
    let open = |adapter| {
        let node = Node::open(adapter, &Setup::default());
        node.side(node.spec())
    };
    let connect = |side: &qedr_tests::Side, peer: u8, peer_qp| {
        let (link, gid) = (side.setup.link, std::net::Ipv4Addr::new(127, 0, 0, 1 + peer));
        side.qp.to_init(1, &link).unwrap();
        side.qp.to_rtr(1, 0, gid.to_ipv6_mapped().octets(), peer_qp, &link).unwrap();
        side.qp.to_rts(&link).unwrap();
    };
    for sim in Sim::protocols() {
        sim.run(|| {
            let own = open(0);
            let (ours, mut theirs) = std::os::unix::net::UnixStream::pair().unwrap();
            // SAFETY: the only other thread is the test runner's, which waits and holds no lock.
            let child = unsafe { libc::fork() };
            if child == 0 {
                let peer = open(1);
                match sim.iwarp {
                    true => control()
                        .connect_iwarp((0, own.qp.number()), (1, peer.qp.number()))
                        .unwrap(),
                    false => connect(&peer, 0, own.qp.number()),
                }
                (0..8).for_each(|id| peer.receive(id, 0..8));
                writeln!(theirs, "{}", peer.qp.number()).unwrap();
                loop {
                    std::thread::park();
                }
            }
            drop(theirs);
            let peer_qp = BufReader::new(ours).lines().next().unwrap().unwrap().parse().unwrap();
            if !sim.iwarp {
                connect(&own, 1, peer_qp);
            }
            own.receive(9, 0..8);
            assert!(own.execute(own.request(0, Op::Send, 0..8)).is_ok());

            // SAFETY: the process is our child.
            unsafe {
                libc::kill(child, libc::SIGKILL);
                libc::waitpid(child, std::ptr::null_mut(), 0);
            }
            own.post(&[1, 2, 3].map(|id| own.request(id, Op::Send, 0..8)));
            own.send_cq
                .expect(if sim.iwarp { IBV_WC_WR_FLUSH_ERR } else { IBV_WC_RETRY_EXC_ERR }, [1]);
            own.send_cq.expect(IBV_WC_WR_FLUSH_ERR, [2, 3]);
            own.recv_cq.expect(IBV_WC_WR_FLUSH_ERR, [9]);
            assert_eq!(own.state(), IBV_QPS_ERR);
        });
    }
}
