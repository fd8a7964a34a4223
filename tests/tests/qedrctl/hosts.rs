//! `qedrctl check --listen` and `--peer`, between the simulator's two network namespaces.

use crate::{Run, all_groups, groups_passed};
use qedr_tests::{Sim, built};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Lines, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStderr, Command, Stdio};

const LISTENER: &str = "192.0.2.2:18516";

fn two_hosts(sim: Sim) -> Sim {
    sim.options(["--network", "two-hosts"])
}

/// `check --listen` on the second host.
struct Listener {
    process: Child,
    remarks: Lines<BufReader<ChildStderr>>,
}

impl Listener {
    fn start(options: &str) -> Self {
        let mut command = Command::new(built("qedr-sim"));
        command.arg("peer").arg(built("qedrctl")).args(["check", "--listen", "0.0.0.0"]);
        command.args(options.split_whitespace()).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let remarks = BufReader::new(process.stderr.take().unwrap()).lines();
        let mut listener = Self { process, remarks };
        listener.wait_for("Listening at");
        listener
    }

    #[track_caller]
    fn wait_for(&mut self, words: &str) {
        assert!(self.remarks.any(|line| line.unwrap().contains(words)), "it never said {words:?}");
    }

    fn exit_code(mut self) -> Option<i32> {
        self.process.wait().unwrap().code()
    }
}

fn peer(address: &str, options: &str) -> Run {
    let mut command = Command::new(built("qedrctl"));
    Run::of(command.args(["check", "--quick", "--peer", address]).args(options.split_whitespace()))
}

/// The report of a check that ends with `code` on both hosts, each of which has its own options.
fn report(sim: Sim, [near, far]: [&str; 2], code: i32) -> Value {
    two_hosts(sim).output(|| {
        let listener = Listener::start(far);
        let run = peer("192.0.2.2", &format!("--json {near}")).exited(code);
        assert_eq!(listener.exit_code(), Some(code));
        assert!(!run.stdout.contains("192.0.2.") && !run.stdout.contains("2001:db8"));
        run.json()
    })
}

fn faults(report: &Value) -> Vec<&str> {
    let faults = report["network"].as_array().unwrap().iter();
    faults.map(|fault| fault["kind"].as_str().unwrap()).collect()
}

#[test]
fn the_check_crosses_a_network() {
    for sim in Sim::protocols() {
        let report = report(sim.clone(), ["", ""], 0);
        assert_eq!(groups_passed(&report), all_groups(&sim));
        assert_eq!((&report["peer"]["adapter"], &report["network"]), (&json!("qedr1"), &json!([])));
        let all_heard = json!({ "to_peer": [true, true], "from_peer": [true, true] });
        assert_eq!(report["datagrams"], if sim.iwarp { Value::Null } else { all_heard });
    }
}

#[test]
fn an_unreachable_peer_is_told_from_one_that_does_not_listen() {
    two_hosts(Sim::new()).run(|| {
        let refused = peer(LISTENER, "").exited(1).said("The peer is unreachable");
        refused.said("start \"qedrctl check --listen\" there").said("no case was run");
        let unrouted = peer("198.51.100.1", "--json").exited(1).said("the routes");
        assert_eq!(faults(&unrouted.json()), ["unreachable"]);
    });
}

#[test]
fn a_wrong_gid_is_told_from_a_network_that_drops_roce() {
    // GID 1 is IPv6, and the hosts meet by IPv4.
    let ipv6 = "--gid-index 1";
    let mixed = report(Sim::new(), [ipv6, ""], 1);
    assert_eq!(faults(&mixed), ["wrong_gid"]);
    assert!(mixed["network"][0]["detail"].to_string().contains("GID 1 of qedr0 (IPv6, RoCE v2)"));

    let silent = Sim::new().options(["--fault", "kill-peer=100"]);
    assert_eq!(faults(&report(silent.clone(), [ipv6, ipv6], 1)), ["wrong_gid"]);
    assert_eq!(faults(&report(silent, ["", ""], 1)), ["rdma_blocked"]);
}

#[test]
fn an_mtu_mismatch_is_named_and_the_check_goes_on_below_it() {
    for (options, words) in [
        (&["--mtu", "4096,2048"][..], "MTU of 4096 and the peer's of 2048"),
        (&["--mtu", "4096", "--switch-mtu", "2048"], "Packets of 2048 bytes get through"),
    ] {
        let report = report(Sim::new().options(options), ["", ""], 1);
        assert_eq!(faults(&report), ["mtu_mismatch"]);
        assert!(report["network"][0]["detail"].to_string().contains(words), "{report:#}");
        assert_eq!((&report["peer"]["mtu"], &report["failures"]), (&json!(2048), &json!([])));
        assert_eq!(groups_passed(&report), all_groups(&Sim::new()));
    }
}

#[test]
fn a_firewall_that_drops_ud_is_named_with_its_host() {
    let rules = "add table inet f; add chain inet f in { type filter hook input priority 0; }; \
                 add rule inet f in meta l4proto udp drop";
    two_hosts(Sim::new()).run(|| {
        Run::of(Command::new(built("qedr-sim")).args(["peer", "nft", rules])).exited(0);
        let _listener = Listener::start("");
        let report = peer(LISTENER, "--json").exited(1).said("the peer's firewall").json();
        assert_eq!((faults(&report), &report["failures"]), (vec!["ud_dropped"], &json!([])));
        assert_eq!(
            report["datagrams"],
            json!({ "to_peer": [false, false], "from_peer": [true, true] })
        );
    });
}

/// A connection that speaks the listener's protocol by hand.
struct Impostor(BufReader<TcpStream>);

impl Impostor {
    fn connect() -> Self {
        Self(BufReader::new(TcpStream::connect(LISTENER).unwrap()))
    }

    fn ask(&mut self, order: Value) -> Value {
        writeln!(self.0.get_mut(), "{}", json!([1, order])).unwrap();
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        serde_json::from_str::<Value>(&line).unwrap()[1].take()
    }

    /// Why the listener refuses `order`.
    #[track_caller]
    fn refusal(&mut self, order: Value) -> String {
        let reply = self.ask(order);
        reply["Failed"]["reason"].as_str().unwrap_or_else(|| panic!("{reply}")).to_owned()
    }
}

#[test]
fn the_listener_survives_any_bytes_and_serves_one_peer_at_a_time() {
    two_hosts(Sim::new()).run(|| {
        let mut listener = Listener::start("");
        let mut random = fastrand::Rng::with_seed(1);
        let noise: Vec<_> = (0..1 << 20).map(|_| random.u8(..)).collect();
        let (nested, endless) = ([&[b'['; 4000][..], b"\n"].concat(), vec![b'7'; 1 << 20]);
        for bytes in [&noise, &nested, &endless, &b"GET / HTTP/1.0\r\n\r\n".to_vec(), &Vec::new()] {
            // The listener may hang up first.
            let _ = TcpStream::connect(LISTENER).unwrap().write_all(bytes);
        }
        let _silent: Vec<_> = (0..100).map(|_| TcpStream::connect(LISTENER).unwrap()).collect();

        let refusal = Impostor::connect().refusal(json!({ "Hello": "another" }));
        let edition = refusal.strip_prefix("it is ").unwrap().split(',').next().unwrap();
        let mut impostor = Impostor::connect();
        assert!(impostor.ask(json!({ "Hello": edition }))["Welcome"].is_object());
        peer(LISTENER, "").exited(1).said("it is serving another peer");

        assert!(impostor.refusal(json!("Verify")).contains("no responder"));
        let begin = json!({ "provider": "qedr_rs", "coalesces": false, "like_stock": null });
        assert!(impostor.ask(json!({ "Begin": begin }))["Began"].is_object());
        let open =
            json!({ "group": "classic", "terms": { "mtu": 3, "reads": 1 }, "is_sibling": false });
        assert!(impostor.ask(json!({ "Open": open }))["Opened"].is_object());
        let gid = "::ffff:192.0.2.1".parse::<std::net::Ipv6Addr>().unwrap().octets();
        assert_eq!(
            impostor.ask(json!({ "Start": { "Roce": { "gid": gid, "qp_num": 1 } } })),
            "Done"
        );
        for (size, pieces, list) in
            [(u64::MAX, 1, 1), (1 << 20, 1, 2), (1, 4, 1), (8, 1, u64::MAX), (8, 0, 1)]
        {
            let case = json!({
                "group": "classic", "operation": "Send", "size": size, "inline": false,
                "pieces": pieces, "list": list, "one_by_one": false, "rounds": 1,
            });
            let refusal = impostor.refusal(json!({ "Prepare": { "case": case, "seed": 0 } }));
            assert!(refusal.contains("no case of a check"), "{refusal}");
        }
        let _ = impostor.0.get_mut().write_all(&noise);
        listener.wait_for("Listening again");

        peer(LISTENER, "").exited(0).said("across the network");
        assert_eq!(listener.exit_code(), Some(0));
    });
}
