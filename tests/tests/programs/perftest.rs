//! perftest's bandwidth and latency tests.

use std::fs;

use qedr_tests::Sim;

use crate::run::{Ran, both_providers, everywhere, pair};

const BANDWIDTH: [&str; 4] = ["ib_send_bw", "ib_write_bw", "ib_read_bw", "ib_atomic_bw"];
const LATENCY: [&str; 4] = ["ib_send_lat", "ib_write_lat", "ib_read_lat", "ib_atomic_lat"];
const ITERATIONS: u64 = 16;

/// Runs a test from qedr1 to qedr0, with an extra option for each side, and checks that all its
/// messages were carried.
fn perftest_with(program: &str, options: &str, [server, client]: [&str; 2]) -> Ran {
    let common = format!("{program} -F -p PORT -n {ITERATIONS} {options}");
    let size = match program {
        "ib_atomic_bw" | "ib_atomic_lat" => 8,
        _ if LATENCY.contains(&program) => 2,
        _ => 65536,
    };
    pair(
        &format!("{common} {server} -d qedr0 --source_ip 127.0.0.1"),
        &format!("{common} {client} -d qedr1 --source_ip 127.0.0.2 127.0.0.1"),
    )
    .printed("#bytes")
    .carried(ITERATIONS, size)
}

fn perftest(program: &str, options: &str) -> Ran {
    perftest_with(program, options, ["", ""])
}

#[test]
fn the_main_tests_burst_exactly_when_dpm_is_on() {
    for sim in [Sim::new(), Sim::new().no_dpm()].into_iter().flat_map(both_providers) {
        sim.run(|| {
            let runs = ["ib_write_lat", "ib_write_bw", "ib_send_bw", "ib_read_bw", "ib_atomic_bw"]
                .map(|program| perftest(program, ""));
            if sim.dpm {
                // Each side's inline write finds its queue idle.
                assert_eq!(runs[0].enhanced_bursts, 2 * ITERATIONS);
                assert!(perftest("ib_read_lat", "").legacy_bursts >= ITERATIONS);
            } else {
                assert_eq!(runs.map(|ran| ran.dpm_stores), [0; 5]);
            }
        });
    }
}

/// perftest checks no data, but it can keep its buffer in a file. It sends from the first half of
/// that and receives into the second, or for a read the other way around.
#[test]
fn the_bytes_that_arrive_are_those_that_were_sent() {
    const SIZE: usize = 65536;
    for sim in both_providers(Sim::new()) {
        sim.run(|| {
            for program in ["ib_write_bw", "ib_send_bw", "ib_read_bw"] {
                let files = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
                files.iter().for_each(|file| file.as_file().set_len(4 * SIZE as u64).unwrap());
                let [server, client] =
                    files.each_ref().map(|file| format!("--mmap={}", file.path().display()));
                perftest_with(program, "", [&server, &client]);
                let [server, client] = files.map(|file| fs::read(file).unwrap());
                let (near, far) = (&client[..SIZE], &server[SIZE..2 * SIZE]);
                assert!(near == far, "{program}: the two ends differ");
                let zeros = near.iter().filter(|&&byte| byte == 0).count();
                assert!(zeros < SIZE / 100, "{program}: the data is not perftest's random bytes");
            }
        });
    }
}

/// Runs `programs` with `options`, and checks each run.
fn with_options(sim: &Sim, programs: &[&str], options: &str, check: impl Fn(&str, Ran)) {
    let options = format!("{options} {}", if sim.iwarp { "-R" } else { "" });
    sim.run(|| {
        // iWARP has no atomics.
        for program in programs.iter().filter(|name| !(sim.iwarp && name.contains("atomic"))) {
            // perftest's default inline size for latency is past iWARP's limit.
            let inline = sim.iwarp && matches!(*program, "ib_send_lat" | "ib_write_lat");
            let inline = if inline { "-I 128" } else { "" };
            check(program, perftest(program, &format!("{options} {inline}")));
        }
    });
}

fn with_options_everywhere(programs: &[&str], options: &str, check: impl Fn(&str, Ran)) {
    for sim in everywhere() {
        with_options(&sim, programs, options, &check);
    }
}

#[test]
fn latency() {
    with_options_everywhere(&LATENCY, "", |program, ran| {
        assert!(ran.enhanced_bursts + ran.legacy_bursts > 0, "{program}: {ran:#?}");
    });
}

#[test]
fn rdma_cm() {
    let by_rdma_cm = |_: &str, ran: Ran| drop(ran.printed("rdma_cm QPs\t : ON"));
    with_options_everywhere(&BANDWIDTH, "-R", by_rdma_cm);
    with_options(&Sim::new(), &LATENCY, "-R", by_rdma_cm);
}

#[test]
fn several_qps() {
    with_options_everywhere(&BANDWIDTH, "-q 4", |_, ran| drop(ran.carried(4 * ITERATIONS, 8)));
}

#[test]
fn lists() {
    with_options_everywhere(&BANDWIDTH, "-l 8", |_, ran| drop(ran.printed("Post List       : 8")));
}

#[test]
fn both_directions() {
    with_options_everywhere(&BANDWIDTH, "-b", |_, ran| drop(ran.carried(2 * ITERATIONS, 8)));
}

/// A write has no completion at its target, so perftest takes no `-e` there. On iWARP
/// `ib_send_bw -e` can sleep for good: it waits for an event while it is out of credits.
#[test]
fn events() {
    let had_events = |program: &str, ran: Ran| assert!(ran.cq_events > 0, "{program}");
    let programs = ["ib_read_bw", "ib_atomic_bw", "ib_send_lat", "ib_read_lat", "ib_atomic_lat"];
    with_options_everywhere(&programs, "-e", had_events);
    with_options(&Sim::new(), &["ib_send_bw"], "-e", had_events);
}

#[test]
fn srq() {
    with_options_everywhere(&["ib_send_bw", "ib_send_lat"], "--use-srq", |_, ran| {
        ran.printed("Using SRQ      : ON");
    });
}

#[test]
fn xrc() {
    let shim = concat!(env!("CARGO_TARGET_TMPDIR"), "/private_xrc_domain.so");
    qedr_cc::build(include_str!("private_xrc_domain.c"), &["-shared", "-ldl"], shim.as_ref());
    let sim = Sim::new().under(["sh", "-c", r#"LD_PRELOAD="$0:$LD_PRELOAD" exec "$@""#, shim]);
    with_options(&sim, &[BANDWIDTH, LATENCY].concat(), "-c XRC", |_, ran| {
        assert_eq!(ran.printed("Connection type : XRC").enhanced_bursts, 0);
    });
}
