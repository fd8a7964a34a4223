//! `env`, as a shell takes it.

use crate::{QEDRCTL, Run, run};
use std::fs;
use std::path::Path;
use std::process::Command;

/// Runs `script` after `eval`, with a `qedrctl` that was built in `directory` and not installed.
fn job(home: &Path, directory: &str, variables: &[(&str, &str)], script: &str) -> Run {
    let directory = home.join(directory);
    fs::create_dir_all(&directory).unwrap();
    fs::write(directory.join("libqedr_rs.so"), "the library").unwrap();
    assert_eq!(run(Command::new("cp").arg(QEDRCTL).arg(&directory)).code, 0);
    let script = format!(r#"eval "$("$0" env)"; eval "$("$0" env)"; {script}"#);
    let mut shell = Command::new("sh");
    shell.env_clear().env("HOME", home).envs(variables.iter().copied()).current_dir(home);
    run(shell.args(["-c", &script]).arg(directory.join("qedrctl")))
}

#[test]
fn paths_stay_text_and_lead_to_the_library() {
    let parent = tempfile::tempdir().unwrap();
    let home = parent.path().join("it's $(touch x) `a` \"b\"\n!");
    let said = job(&home, "release", &[], r#"cat "$RDMAV_DRIVERS-rdmav34.so"; ls"#);
    assert_eq!((said.stdout.as_str(), said.stderr.as_str()), ("the libraryrelease\n", ""));

    let said = job(&parent.path().join("a:b"), "release", &[], "echo ${RDMAV_DRIVERS-unset}");
    assert!(said.stdout == "unset\n" && said.stderr.contains("can't hold the path"), "{said:?}");
}

#[test]
fn the_users_own_variables_are_kept() {
    let home = tempfile::tempdir().unwrap();
    let own = [("IBV_DRIVERS", "qedr;siw"), ("UCX_FENCE_MODE", "strong"), ("UCX_MAX_NUM_EPS", "9")];
    let script = "echo ${RDMAV_DRIVERS##*/} $UCX_FENCE_MODE ${UCX_RC_MAX_NUM_EPS-unset}";
    assert_eq!(job(home.path(), "bin", &own, script).stdout, "libqedr_rs:qedr:siw strong unset\n");
}

#[test]
fn open_mpi_passes_rxd_over_unless_the_user_has_a_list() {
    let home = tempfile::tempdir().unwrap();
    let script = r#"echo "${OMPI_MCA_opal_common_ofi_provider_exclude-unset}""#;
    let list = |own: &[(&str, &str)]| job(home.path(), "bin", own, script).stdout;
    assert!(list(&[]).ends_with(",verbs;ofi_rxd\n"));
    assert_eq!(list(&[("OMPI_MCA_opal_common_ofi_provider_exclude", "shm")]), "shm\n");
    assert_eq!(list(&[("OMPI_MCA_mtl_ofi_provider_exclude", "shm")]), "unset\n");
}
