//! UCX wires its connections up over our UD, and moves its data on the adapter's RC.

use std::{path::PathBuf, process::Command};

use qedr_tests::built;

use crate::run::{alone, pair};
use crate::{compile, fetched, sim};

fn debian() -> PathBuf {
    "/usr".into()
}

fn conda() -> PathBuf {
    fetched("conda/mpich")
}

/// Only the device is chosen. On two hosts, that leaves UCX no shared memory either.
fn perftest(prefix: PathBuf) {
    const ROUNDS: u64 = 50;
    sim("two-hosts").run(|| {
        let (program, peer) = (prefix.join("bin/ucx_perftest"), built("qedr-sim"));
        let (program, peer) = (program.display(), peer.display());
        let tests = [
            ("tag_bw", 65536),
            ("ucp_put_bw", 4096),
            ("ucp_get", 4096),
            ("ucp_fadd", 8),
            ("ucp_cswap", 8),
            ("ucp_am_lat", 512),
            ("tag_lat -E sleep", 512),
        ];
        for (test, size) in tests {
            let options = format!("-p PORT -t {test} -s {size} -n {ROUNDS} -w 1 -f");
            let server = format!("env UCX_NET_DEVICES=qedr0:1 {program} -p PORT");
            let client =
                format!("{peer} peer env UCX_NET_DEVICES=qedr1:1 {program} 192.0.2.1 {options}");
            let ran = pair(&server, &client).carried(ROUNDS, size);
            assert!(!test.contains("sleep") || ran.cq_events > 0, "{ran:#?}");
        }
    });
}

/// Runs `ucp.c`, and checks that the adapters carried each of its messages of 8 KiB.
fn check_data(prefix: PathBuf, endpoints: u64, mode: &str) {
    let program = compile(include_str!("ucp.c"), &prefix, "ucp");
    // Both of its workers are in one process, where UCX would use memory.
    alone(&format!(
        "env UCX_TLS=^sm,self UCX_SOCKADDR_TLS_PRIORITY=rdmacm {} {endpoints} {mode}",
        program.display()
    ))
    .printed(&format!("checked {endpoints} endpoints"))
    .carried(endpoints + 3, 8192);
}

fn nft(command: &str) -> String {
    let output = Command::new("nft").arg(command).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// UCX may not double its wait after each loss, or a run of them could take any time.
fn with_loss(prefix: PathBuf) {
    sim("private").env("UCX_UD_TIMER_BACKOFF", "1").run(|| {
        nft(
            "add table inet loss; add chain inet loss input { type filter hook input priority 0; }",
        );
        nft("add rule inet loss input meta l4proto udp numgen random mod 10 lt 3 counter drop");
        while nft("list ruleset").contains("packets 0 ") {
            check_data(prefix.clone(), 10, "");
        }
    });
}

macro_rules! tests {
    ($($ucx:ident)*) => {$(
        mod $ucx {
            use super::*;

            #[test]
            #[ignore = "run by cargo xtask test middleware"]
            fn perftest_moves_its_data_by_rc() {
                perftest($ucx());
            }

            #[test]
            #[ignore = "run by cargo xtask test middleware"]
            fn the_data_is_right_and_on_rc_with_1000_endpoints() {
                sim("private").run(|| check_data($ucx(), 1000, ""));
            }

            #[test]
            #[ignore = "run by cargo xtask test middleware"]
            fn rdmacm_wires_up_too() {
                sim("private").run(|| check_data($ucx(), 10, "listen"));
            }

            #[test]
            #[ignore = "run by cargo xtask test middleware"]
            fn wire_up_survives_the_loss_of_3_datagrams_in_10() {
                with_loss($ucx());
            }
        }
    )*};
}
tests!(debian conda);
