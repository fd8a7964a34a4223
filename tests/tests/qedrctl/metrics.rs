//! `qedrctl metrics`, as Prometheus' own tool takes it.

use crate::Run;
use qedr_tests::{Setup, Sim, Transport, built};
use qedr_verbs::Op;
use std::path::Path;
use std::process::{self, Command};
use std::{env, fs};

#[test]
fn it_has_the_queues_and_the_counters_and_promtool_accepts_it() {
    let (text, pid) = Sim::new().output(|| {
        fs::write("/proc/self/comm", "a\"b\\c\n\x1b").unwrap();
        let sysfs = env::var_os("SYSFS_PATH").unwrap();
        let counters = Path::new(&sysfs).join("class/infiniband/qedr1/ports/1/hw_counters");
        fs::create_dir_all(&counters).unwrap();
        for (name, value) in [("tx_bytes", "4096\n"), ("lifespan", "10\n"), ("icrc_errors", "2\n")]
        {
            fs::write(counters.join(name), value).unwrap();
        }
        let pair = Setup { transport: Transport::Srq, ..Setup::default() }.connect();
        pair.check_traffic(1);
        pair.a.post(&[pair.a.request(2, Op::Send, 0..8)]);
        (Run::of(Command::new(built("qedrctl")).arg("metrics")).exited(0).stdout, process::id())
    });

    let (a, b) =
        (format!(r#"pid="{pid}",adapter="qedr0""#), format!(r#"pid="{pid}",adapter="qedr1""#));
    for (start, end) in [
        (
            format!(r#"qedr_process_info{{pid="{pid}",command="a\"b"#),
            r#""qedr_rs",adapter="qedr1"} 1"#,
        ),
        (format!(r#"qedr_process_problems{{pid="{pid}""#), r#""stuck-sends"} 1"#),
        (format!("qedr_qp_posted_total{{{a}"), r#"queue="send"} 2"#),
        (format!("qedr_qp_outstanding{{{a}"), r#"queue="send"} 1"#),
        (format!("qedr_srq_posted_total{{{b}"), "} 1"),
        (format!("qedr_cq_polled_total{{{b}"), "} 1"),
        ("qedr_adapter_tx_bytes_total".to_owned(), r#"{adapter="qedr1"} 4096"#),
    ] {
        let is_it = |line: &str| line.starts_with(&start) && line.ends_with(end);
        assert!(text.lines().any(is_it), "no {start}...{end}");
    }
    assert!(!text.contains("lifespan"));

    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, &text).unwrap();
    // `cargo xtask test` unpacks it there.
    let mut promtool = Command::new(built("../promtool/usr/bin/promtool"));
    Run::of(promtool.args(["check", "metrics"]).stdin(file.reopen().unwrap())).exited(0);
}
