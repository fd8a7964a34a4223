//! Exit statuses, bad command lines, and what a run leaves behind.

use std::{
    fs::{self, Permissions},
    io::{BufRead, BufReader},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::Path,
    process::{Child, Command, Stdio},
};

use libc::{SIGHUP, SIGINT, SIGKILL, SIGTERM};
use qedr_tests::{built, wait_for};
use tempfile::TempDir;

use crate::{assert_contains, expect_status, qedr_sim};

#[test]
fn the_exit_status_is_the_commands() {
    for (script, status) in [("true", 0), ("exit 7", 7), ("kill -TERM $$", 128 + SIGTERM)] {
        expect_status(&mut qedr_sim(&["--", "sh", "-c", script]), status);
    }
    assert_contains(
        &expect_status(&mut qedr_sim(&["--", "no-such-program"]), 127),
        "no-such-program",
    );
    expect_status(&mut qedr_sim(&["--", "/"]), 126);
}

#[test]
fn arguments_reach_the_command_as_they_are() {
    let arguments = ["--quiet", "--", "printf", "[%s]", "a b", "$HOME", "--trace", ""];
    assert_eq!(expect_status(&mut qedr_sim(&arguments), 0), "[a b][$HOME][--trace][]");
}

#[test]
fn a_bad_option_is_named_and_nothing_runs() {
    for (option, value, status, complaint) in [
        ("--kernel", "2.6", 2, "no-dpm-flag"),
        ("--fault", "gremlins", 2, "abort-bursts"),
        ("--fault", "delay=101", 2, "percentage"),
        ("--windows", "0", 2, "1..=1024"),
        ("--provider", "stokc", 125, "stokc is not rs, stock, system or a file"),
        ("--summary", "/no/such/directory", 125, "/no/such/directory"),
    ] {
        let text = expect_status(&mut qedr_sim(&[option, value, "--", "echo", "it ran"]), status);
        assert_contains(&text, complaint);
        assert!(!text.contains("it ran"));
    }
}

/// A run whose command has children that would outlive it.
struct Run {
    simulator: Child,
    temporary: TempDir,
    processes: Vec<String>,
}

impl Run {
    /// The command runs `prelude`, starts its children, and then waits for its input to end.
    fn start(prelude: &str) -> Self {
        let script = format!(
            "{prelude}
             sleep 600 & plain=$!
             orphan=$(setsid sleep 600 >&- & echo $!)
             rping -s -a 127.0.0.1 & listener=$!
             echo $PPID $$ $plain $orphan $listener
             read line || true"
        );
        let temporary = TempDir::new().unwrap();
        let mut command = qedr_sim(&["--quiet", "--", "sh", "-c", &script]);
        command.env("TMPDIR", temporary.path()).process_group(0);
        // SAFETY: `signal` is safe after `fork`. A background job inherits an ignored SIGINT.
        unsafe {
            command.pre_exec(|| {
                libc::signal(SIGINT, libc::SIG_DFL);
                libc::signal(SIGHUP, libc::SIG_DFL);
                Ok(())
            })
        };
        let mut simulator = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(simulator.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let processes = line.split_whitespace().map(|pid| format!("/proc/{pid}")).collect();
        let run = Self { simulator, temporary, processes };
        assert_eq!(run.leftovers().len(), 6, "five processes and a directory");
        run
    }

    fn leftovers(&self) -> Vec<String> {
        let is_alive = |process: &&String| {
            let status = fs::read_to_string(Path::new(process).join("status"));
            status.is_ok_and(|status| !status.contains("zombie"))
        };
        let files = fs::read_dir(&self.temporary).unwrap().map(|file| format!("{file:?}"));
        self.processes.iter().filter(is_alive).cloned().chain(files).collect()
    }

    /// Signals the simulator, or its whole process group as a terminal does.
    fn signal(&self, signal: i32, whole_group: bool) {
        let pid = i32::try_from(self.simulator.id()).unwrap();
        // SAFETY: the process is our child, which leads its own group and has not been waited for.
        assert_eq!(unsafe { libc::kill(if whole_group { -pid } else { pid }, signal) }, 0);
    }

    #[track_caller]
    fn expect_clean_end(mut self, status: i32) {
        let ended = wait_for("the run to end", || self.simulator.try_wait().unwrap());
        assert_eq!(ended.code(), Some(status));
        assert_eq!(self.leftovers(), [""; 0]);
    }
}

#[test]
fn nothing_is_left_when_the_command_ends() {
    let mut run = Run::start("");
    run.simulator.stdin = None;
    run.expect_clean_end(0);
}

#[test]
fn nothing_is_left_after_ctrl_c_or_another_signal() {
    for (signal, whole_group) in [(SIGINT, true), (SIGINT, false), (SIGTERM, false), (SIGHUP, true)]
    {
        let run = Run::start("");
        run.signal(signal, whole_group);
        run.expect_clean_end(128 + signal);
    }
}

#[test]
fn a_command_that_ignores_sigterm_is_killed() {
    let run = Run::start("trap '' TERM");
    run.signal(SIGTERM, false);
    run.expect_clean_end(128 + SIGKILL);
}

#[test]
fn user_signals_are_passed_on() {
    for signal in [libc::SIGUSR1, libc::SIGUSR2] {
        let run = Run::start(&format!("trap 'exit 7' {signal}"));
        run.signal(signal, false);
        run.expect_clean_end(7);
    }
}

#[test]
fn the_man_pages_cover_every_command_and_option() {
    let share = TempDir::new().unwrap();
    expect_status(Command::new(built("qedr-sim")).arg("generate").arg(share.path()), 0);
    let read = |name| fs::read_to_string(share.path().join("man/man1").join(name)).unwrap();
    assert_contains(&read("qedr-sim.1"), "qedr\\-sim\\-peer(1)");
    assert_contains(&read("qedr-sim-peer.1"), "EXIT STATUS");
    let (page, help) = (read("qedr-sim-run.1"), expect_status(&mut qedr_sim(&["--help"]), 0));
    let options: Vec<_> = help.split_whitespace().filter(|word| word.starts_with("--")).collect();
    assert!(options.contains(&"--iwarp"));
    options.iter().for_each(|option| assert_contains(&page, &option.replace('-', "\\-")));
}

#[test]
fn nothing_is_left_when_the_simulator_is_killed() {
    let mut run = Run::start("");
    run.signal(SIGKILL, false);
    wait_for("the clean-up", || run.leftovers().is_empty().then_some(()));
    run.simulator.wait().unwrap();
}

/// The command outlasts the time that it would have to end, had the signal been heeded.
#[test]
fn a_run_under_nohup_survives_a_hangup() {
    let mut command = Command::new("nohup");
    command.arg(built("qedr-sim")).args(["run", "--", "sh", "-c", "kill -HUP $PPID; sleep 4"]);
    expect_status(&mut command, 0);
}

#[test]
fn no_root_is_needed() {
    const NOBODY: u32 = 65534;
    let home = TempDir::new().unwrap();
    fs::set_permissions(&home, Permissions::from_mode(0o777)).unwrap();
    for file in ["qedr-sim", "libqedr_sim_preload.so", "libqedr_rs.so"] {
        expect_status(Command::new("install").arg(built(file)).arg(home.path()), 0);
    }
    let script = "[ $(id -u) != 0 ] || exit 9
                  ./qedr-sim run --network two-hosts -- ./qedr-sim peer ibv_devices || exit 8
                  ucmatose -C 3 &
                  until ucmatose -C 3 -b 127.0.0.2 -s 127.0.0.1; do :; done
                  wait $!";
    let mut command = Command::new("timeout");
    command.args(["120", "./qedr-sim", "run", "--", "sh", "-c", script]);
    // SAFETY: the call has no preconditions.
    if unsafe { libc::geteuid() } == 0 {
        command.uid(NOBODY).gid(NOBODY);
    }
    let text = expect_status(command.current_dir(&home).env("TMPDIR", home.path()), 0);
    assert_contains(&text, "6 requests, 600 bytes");
    assert_contains(&text, "libqedr_rs.so (qedr-rs)");
}
