//! Help, man pages and completions.

use crate::{QEDRCTL, run};
use std::fs;
use std::process::Command;

const COMMANDS: [&str; 7] = ["status", "ps", "metrics", "enable", "disable", "env", "check"];

#[test]
fn help_lists_the_commands_and_exit_codes() {
    let help = run(Command::new(QEDRCTL).arg("--help"));
    assert_eq!(help.code, 0);
    for word in COMMANDS.into_iter().chain(["--json", "4  Root is needed"]) {
        assert!(help.stdout.contains(word), "{word} is not in {}", help.stdout);
    }
}

#[test]
fn a_bad_command_line_exits_with_2() {
    for arguments in [&[][..], &["enabel"], &["enable", "--root"], &["check", "a", "b", "c"]] {
        let refused = run(Command::new(QEDRCTL).args(arguments));
        assert_eq!((refused.code, refused.stdout.as_str()), (2, ""), "{arguments:?}");
    }
}

#[test]
fn pages_and_completions_cover_the_public_commands() {
    let share = tempfile::tempdir().unwrap();
    assert_eq!(run(Command::new(QEDRCTL).arg("generate").arg(share.path())).code, 0);
    let read = |name: &str| fs::read_to_string(share.path().join(name)).unwrap();
    assert_eq!(fs::read_dir(share.path().join("man/man8")).unwrap().count(), COMMANDS.len() + 1);
    for command in COMMANDS {
        assert!(read("man/man8/qedrctl.8").contains(&format!("qedrctl\\-{command}(8)")));
        assert!(read(&format!("man/man8/qedrctl-{command}.8")).contains("EXIT STATUS"));
        assert!(read("zsh/site-functions/_qedrctl").contains(command));
        assert!(read("fish/vendor_completions.d/qedrctl.fish").contains(command));
    }

    let script = r#"source "$1"; COMP_WORDS=(qedrctl ""); COMP_CWORD=1
                    _qedrctl qedrctl "" qedrctl; echo "${COMPREPLY[@]}""#;
    let completions = share.path().join("bash-completion/completions/qedrctl");
    let offered = run(Command::new("bash").args(["-c", script, "bash"]).arg(completions)).stdout;
    let words: Vec<_> = offered.split_whitespace().filter(|word| !word.starts_with('-')).collect();
    assert_eq!(words, COMMANDS);
}
