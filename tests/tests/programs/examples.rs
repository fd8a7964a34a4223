//! The programs that come with libibverbs and librdmacm.

use qedr_tests::Sim;

use crate::run::{Ran, alone, both_providers, everywhere, pair};

/// These exchange GIDs over TCP and move their own QPs, which iWARP does not allow.
fn pingpong(program: &str, size: u64) -> Ran {
    const ROUNDS: u64 = 20;
    let common = format!("{program} -g 0 -p PORT -n {ROUNDS} -s {size}");
    pair(&format!("{common} -d qedr0"), &format!("{common} -d qedr1 127.0.0.1"))
        .carried(ROUNDS, size)
}

#[test]
fn devinfo() {
    for sim in everywhere() {
        sim.run(|| {
            let ran = alone("ibv_devinfo -v").printed("qedr0").printed("qedr1");
            let ran = ran.printed("PORT_ACTIVE").printed("0x1077");
            if sim.iwarp {
                ran.printed("iWARP");
            } else {
                ran.printed("::ffff:127.0.0.1, RoCE v2").printed("::ffff:127.0.0.2, RoCE v2");
            }
        });
    }
}

#[test]
fn rc_pingpong_checks_its_data_with_dpm_on_and_off() {
    for sim in [Sim::new(), Sim::new().no_dpm()].into_iter().flat_map(both_providers) {
        sim.run(|| {
            let [inline, small, large] = [64, 4096, 65536].map(|size| {
                let ran = pingpong("ibv_rc_pingpong -c", size);
                assert!(!ran.output.contains("invalid data"), "{}", ran.output);
                ran
            });
            assert_eq!(inline.enhanced_bursts > 0, sim.dpm);
            assert_eq!(small.legacy_bursts > 0, sim.dpm);
            assert_eq!(large.dpm_stores, 0);
        });
    }
}

#[test]
fn rc_pingpong_by_the_new_send_calls_and_by_events() {
    Sim::new().run(|| {
        assert!(pingpong("ibv_rc_pingpong -c -N", 4096).legacy_bursts > 0);
        assert!(pingpong("ibv_rc_pingpong -c -e", 4096).cq_events > 0);
    });
}

#[test]
fn srq_and_xrc_pingpong() {
    for sim in both_providers(Sim::new()) {
        sim.run(|| {
            pingpong("ibv_srq_pingpong -c -q 4", 4096);
            pingpong("ibv_xsrq_pingpong", 4096);
        });
    }
}

#[test]
fn rping_validates_its_data_over_ipv4_and_ipv6() {
    for sim in everywhere() {
        sim.run(|| {
            for (server, client) in [("127.0.0.1", "127.0.0.2"), ("::1", "::1")] {
                let common = format!("rping -V -v -C 10 -S 200 -p PORT -a {server}");
                pair(&format!("{common} -s"), &format!("{common} -c -I {client}"))
                    .printed("rdma-ping-9")
                    .carried(20, 200);
            }
        });
    }
}

/// Forces the order that rping's event thread meets by chance: see `RPING_RACE`.
#[test]
fn rping_has_done_its_work_when_its_event_thread_is_late() {
    let shim = concat!(env!("CARGO_TARGET_TMPDIR"), "/slow_ack.so");
    qedr_cc::build(include_str!("slow_ack.c"), &["-shared", "-ldl"], shim.as_ref());
    Sim::new().iwarp().run(|| {
        let preload = format!("{shim}:{}", std::env::var("LD_PRELOAD").unwrap());
        let common =
            format!("env LD_PRELOAD={preload} rping -V -v -C 10 -S 200 -p PORT -a 127.0.0.1");
        pair(&format!("{common} -s"), &format!("{common} -c"))
            .printed("rdma-ping-9")
            .carried(20, 200);
    });
}

#[test]
fn ucmatose_connects_transfers_and_migrates() {
    for sim in everywhere() {
        sim.run(|| {
            for migration in ["", "-m"] {
                let common = format!("ucmatose -c 4 -C 10 -S 1000 -p PORT {migration}");
                pair(&common, &format!("{common} -b 127.0.0.1 -s 127.0.0.2"))
                    .printed("return status 0")
                    .carried(2 * 4 * 10, 1000);
            }
        });
    }
}
