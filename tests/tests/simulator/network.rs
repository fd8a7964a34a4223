//! `--network`: addresses outside 127/8, on one host or two.

use qedr_tests::built;

use crate::{assert_contains, expect_status, qedr_sim};

/// Runs a script, in which `peer` runs a command on the second host.
#[track_caller]
fn run(network: &str, script: &str) -> String {
    let script = format!("set -e; peer() {{ \"$0\" peer \"$@\"; }}; {script}");
    let mut command =
        qedr_sim(&["--network", network, "--", "timeout", "120", "sh", "-c", &script]);
    expect_status(command.arg(built("qedr-sim")), 0)
}

#[test]
fn a_private_network_has_the_adapters_interfaces_and_no_other() {
    let text = run("private", "ip -brief address | wc -l; ip -brief address; ibv_devinfo -v");
    assert!(text.starts_with("3\n"), "{text}");
    for address in ["192.0.2.1", "192.0.2.2", "2001:db8::1", "2001:db8::2"] {
        assert_contains(&text, &format!("{address}/"));
        assert_contains(&text, &format!("{address}, RoCE v2"));
    }
}

#[test]
fn each_of_two_hosts_sees_its_own_adapter_alone() {
    let look = "sh -c 'ibv_devices; ip -brief address'";
    for (prefix, own, other) in [("", 0, 1), ("peer", 1, 0)] {
        let text = run("two-hosts", &format!("{prefix} {look}"));
        assert_contains(&text, &format!("qedr{own}"));
        assert_contains(&text, &format!("192.0.2.{}/24", own + 1));
        assert!(!text.contains(&format!("qedr{other}")), "{text}");
        assert!(!text.contains(&format!("192.0.2.{}", other + 1)), "{text}");
    }
    for identity in ["uname -n", "cat /proc/sys/kernel/random/boot_id"] {
        run("two-hosts", &format!("[ $({identity}) != $(peer {identity}) ]"));
    }
}

#[test]
fn rdma_cm_connects_two_hosts_and_keeps_their_addresses_apart() {
    let script = "ucmatose -C 3 & until peer ucmatose -C 3 -s 192.0.2.1; do :; done; wait $!";
    assert_contains(&run("two-hosts", script), "6 requests, 600 bytes");
    assert_contains(&run("two-hosts", "! ucmatose -b 192.0.2.2"), "No such device");
}

#[test]
fn peer_needs_a_second_host() {
    assert_contains(&run("private", "! peer true"), "only under `run --network two-hosts`");
}
