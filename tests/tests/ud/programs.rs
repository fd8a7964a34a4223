//! Debian's unmodified UD programs.

use qedr_tests::{Sim, built};

use crate::rig::{sim, sockets};
use crate::run::{Ran, pair};

/// Runs `body` on two hosts. It is given the words that run a program on the second.
fn on_two_hosts(body: impl FnOnce(&str)) {
    let peer = format!("{} peer", built("qedr-sim").display());
    Sim::new().options(["--network", "two-hosts"]).run(|| body(&peer));
}

/// The adapters carry none of it.
#[track_caller]
fn in_software(ran: Ran) -> Ran {
    assert_eq!(ran.bytes, 0, "{ran:#?}");
    ran
}

#[test]
fn ud_pingpong_checks_its_data_over_ipv4_and_ipv6_and_by_events() {
    on_two_hosts(|peer| {
        for options in ["-g 0 -s 1024", "-g 1 -s 1", "-g 0 -e", "-g 1 -e"] {
            let common = format!("ibv_ud_pingpong -c -n 100 -p PORT {options}");
            let ran = in_software(pair(&common, &format!("{peer} {common} 192.0.2.1")));
            assert!(!ran.output.contains("invalid data"), "{}", ran.output);
            assert_eq!(ran.printed("100 iters").cq_events > 0, options.contains("-e"));
        }
    });
}

/// The provider leaves the sockets' buffers at the host's default size.
#[test]
fn perftest_finishes_whatever_the_speed() {
    on_two_hosts(|peer| {
        for line in [
            "ib_send_bw -n 10000 -s 1024",
            "ib_send_bw -n 10000 -s 2 -l 50 -b",
            "ib_send_bw -n 1000 -q 4 -e",
            "ib_send_lat -n 100",
        ] {
            let common = format!("{line} -c UD -F -x 0 -p PORT");
            in_software(pair(&common, &format!("{peer} {common} 192.0.2.1")))
                .printed("Connection type : UD");
        }
    });
}

#[test]
fn udaddy_finds_its_peers_by_rdma_cm() {
    on_two_hosts(|peer| {
        for server in ["192.0.2.1", "2001:db8::1"] {
            let common = "udaddy -c 3 -C 50 -S 1000";
            let client = format!("{peer} {common} -s {server}");
            in_software(crate::run::pair_on(7174, &format!("{common} -b {server}"), &client))
                .printed("data transfers complete");
        }
    });
}

#[test]
fn mckey_reaches_a_group_on_another_host() {
    on_two_hosts(|peer| {
        let common = "mckey -m 239.1.2.3 -C 20 -S 500";
        let has_joined = || std::fs::read_to_string("/proc/net/igmp").unwrap().contains("030201EF");
        let (receiver, sender) =
            (format!("{common} -b 192.0.2.1"), format!("{peer} {common} -s -b 192.0.2.2"));
        crate::run::pair_when(&receiver, &sender, |_| has_joined())
            .printed("receiving data transfers");
        assert_eq!(sockets().len(), 0);
    });
}

#[test]
fn fi_pingpong_checks_its_datagrams() {
    sim().run(|| {
        let common = "fi_pingpong -p verbs -e dgram -c -I 50 -S 512";
        let (server, client) = ("-d qedr0-dgram -B PORT", "-d qedr1-dgram -P PORT 192.0.2.1");
        in_software(pair(&format!("{common} {server}"), &format!("{common} {client}")))
            .printed("=50");
    });
}
