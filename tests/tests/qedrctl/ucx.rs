//! UCX's settings, as the real UCX reads them.

use crate::machine::Machine;
use std::fs;

/// What UCX has for its transports' limits on endpoints and for `UCX_TLS`, after `script`.
fn in_effect(machine: &Machine, script: &str) -> String {
    let run = machine.shell(&format!("{script}; ucx_info -c; ucx_info -p -u t")).exited(0);
    assert!(!run.stdout.contains("UCX  WARN"), "{}", run.stdout);
    let value = |name| run.stdout.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    ["UCX_RC_VERBS_MAX_NUM_EPS=", "UCX_UD_VERBS_MAX_NUM_EPS=", "UCX_TLS="].map(value).join(" ")
}

#[test]
fn ucx_takes_them_and_keeps_the_administrators_own() {
    let machine = Machine::new();
    assert_eq!(in_effect(&machine, "qedrctl enable"), "inf 1 all");
    assert_eq!(in_effect(&machine, "qedrctl disable"), "256 inf all");
    assert_eq!(in_effect(&machine, r#"eval "$(qedrctl env)""#), "inf 1 all");

    fs::create_dir(machine.path("etc/ucx")).unwrap();
    for (saved, expected) in [
        ("\u{feff}UCX_TLS=self\r\n", "inf 1 self"),
        ("# ours\n  UCX_TLS=self", "inf 1 self"),
        ("[Site]\nUCX_RC_MAX_NUM_EPS = 64\n", "64 1 all"),
        ("UCX_IB_MAX_NUM_EPS=7\n", "7 7 all"),
    ] {
        machine.write("etc/ucx/ucx.conf", saved);
        assert_eq!(in_effect(&machine, "qedrctl enable"), expected, "{saved:?}");
        assert_eq!(in_effect(&machine, r#"eval "$(qedrctl env)""#), expected, "{saved:?}");
        machine.qedrctl("disable").exited(0);
        assert_eq!(fs::read_to_string(machine.path("etc/ucx/ucx.conf")).unwrap(), saved);
    }
}

#[test]
fn env_switches_one_job_and_no_other() {
    let machine = Machine::new();
    machine.shell(r#"eval "$(qedrctl env)"; qedrctl status"#).exited(0).said("by     qedr-rs");
    machine.qedrctl("status").exited(1).said("Served by     stock");
}
