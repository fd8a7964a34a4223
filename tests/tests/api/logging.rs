//! `VERBS_LOG_LEVEL` and `VERBS_LOG_FILE`.

use std::{env, fs};

use qedr_tests::*;
use qedr_verbs::{sys::*, *};

const FAILED_ID: u64 = 0xfeed_f00d;
const FLUSHED_ID: u64 = 0xf1f1_f1f1;

/// Has one write fail and the next flushed. Returns the QP's number.
fn fail_and_flush(setup: Setup) -> u32 {
    let pair = setup.connect();
    pair.check_traffic(1);
    let outside = Op::Write(pair.b.buffer.remote(pair.b.buffer.size()));
    pair.a.post(&[pair.a.request(FAILED_ID, outside, 0..8), pair.write(FLUSHED_ID, 8)]);
    pair.a.send_cq.expect(IBV_WC_REM_ACCESS_ERR, [FAILED_ID]);
    pair.a.send_cq.expect(IBV_WC_WR_FLUSH_ERR, [FLUSHED_ID]);
    pair.a.qp.number()
}

/// The QP's number, and what was logged to stderr at `level`.
fn log_at(level: &str, setup: Setup) -> (u32, String) {
    let outcome = Sim::new().env("VERBS_LOG_LEVEL", level).try_output(|| fail_and_flush(setup));
    assert!(outcome.succeeded(), "{outcome}");
    (outcome.value.unwrap(), outcome.stderr)
}

fn names(line: &str, number: u64) -> bool {
    let forms = [format!("{number}"), format!("{number:#x}")];
    line.split(|c: char| !c.is_alphanumeric()).any(|word| forms.iter().any(|form| form == word))
}

#[test]
fn an_error_completion_names_the_qp_the_request_and_the_cause() {
    for setup in Setup::interfaces() {
        let (qp, log) = log_at("1", setup);
        let [line] = log.lines().collect::<Vec<_>>()[..] else { panic!("not one line: {log}") };
        assert!(
            names(line, qp.into()) && names(line, FAILED_ID) && line.contains("rkey"),
            "{line}"
        );
    }
}

#[test]
fn a_line_has_the_time_the_process_and_the_peer() {
    let outcome = Sim::new().env("VERBS_LOG_LEVEL", "1").try_output(|| {
        let pair = Pair::new();
        let outside = Op::Write(pair.b.buffer.remote(pair.b.buffer.size()));
        assert!(!pair.a.execute(pair.a.request(FAILED_ID, outside, 0..8)).is_ok());
        (std::process::id(), pair.b.qp.number())
    });
    let ((process, peer), line) = (outcome.value.unwrap(), &outcome.stderr);
    let shape = line.replace(|c: char| c.is_ascii_digit(), "0");
    assert!(shape.starts_with("0000-00-00T00:00:00.000000Z qedr_rs["), "{line}");
    assert!(line.contains(&format!("[{process}]: qedr0: ")), "{line}");
    assert!(line.contains(&format!(" to QP {peer:#x} at 127.0.0.2: ")), "{line}");
}

#[test]
fn flushes_are_logged_only_at_the_debug_level() {
    for (level, logged) in [("1", false), ("2", false), ("3", false), ("4", true)] {
        let (_, log) = log_at(level, Setup::default());
        assert!(log.lines().any(|line| names(line, FAILED_ID)), "level {level}: {log}");
        let flush = |line: &str| names(line, FLUSHED_ID);
        assert_eq!(log.lines().any(flush), logged, "level {level}: {log}");
    }
}

#[test]
fn a_level_of_zero_or_nonsense_is_silent() {
    for level in ["0", "", "loud"] {
        assert_eq!(log_at(level, Setup::default()).1, "");
    }
}

#[test]
fn the_log_file_is_appended_to_and_replaces_stderr() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("verbs log");
    fs::write(&path, "an earlier line\n").unwrap();
    let sim = Sim::new().env("VERBS_LOG_LEVEL", "1").env("VERBS_LOG_FILE", &path);
    let outcome = sim.try_output(|| {
        fail_and_flush(Setup::default());
        fs::read_to_string(env::var_os("VERBS_LOG_FILE").unwrap()).unwrap()
    });
    assert!(outcome.succeeded() && outcome.stderr.is_empty(), "{outcome}");
    let log = outcome.value.unwrap();
    assert!(log.starts_with("an earlier line\n") && names(&log, FAILED_ID), "{log}");
}

#[test]
fn a_log_file_that_cannot_be_opened_falls_back_to_stderr() {
    let sim = Sim::new().env("VERBS_LOG_LEVEL", "1").env("VERBS_LOG_FILE", "/dev/null/log");
    let outcome = sim.try_output(|| fail_and_flush(Setup::default()));
    assert!(outcome.succeeded() && names(&outcome.stderr, FAILED_ID), "{outcome}");
}

#[test]
fn a_cqe_for_no_request_is_dropped_with_a_warning() {
    let outcome = Sim::new().env("VERBS_LOG_LEVEL", "2").try_output(|| {
        let (probe, Pair { a, .. }) = (Probe::new(), &Pair::new());
        probe.forge(a, &a.send_cq, probe.send_cqe(a, 1));
        assert_eq!(a.send_cq.drain(), []);
    });
    assert!(outcome.succeeded(), "{outcome}");
    assert_eq!(outcome.stderr.matches("no outstanding request").count(), 1, "{outcome}");
}
