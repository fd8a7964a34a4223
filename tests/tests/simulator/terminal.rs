//! Runs whose controlling process is `qedr-sim`: hang-ups, and the keys that send signals.

use std::{
    fs::File,
    io::{Read, Write},
    os::{
        fd::{AsRawFd, FromRawFd},
        unix::process::CommandExt,
    },
    process::Child,
    thread,
    time::Duration,
};

use libc::{SIGHUP, SIGINT, SIGKILL, SIGQUIT};
use qedr_tests::wait_for;

use crate::qedr_sim;

const CTRL_C: &str = "\x03";
const CTRL_BACKSLASH: &str = "\x1c";
/// Longer than a command has to end in, once it is told to.
const PAST_THE_GRACE: Duration = Duration::from_secs(4);

/// A run on a pseudo-terminal of its own.
struct Session {
    simulator: Child,
    terminal: Option<File>,
    screen: String,
}

impl Session {
    fn start(arguments: &[&str]) -> Self {
        let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
        // SAFETY: each descriptor is new, and checked before a `File` owns it.
        let (terminal, line) = unsafe {
            let terminal = libc::posix_openpt(flags | libc::O_NONBLOCK);
            assert_eq!(libc::unlockpt(terminal), 0);
            let line = libc::ioctl(terminal, libc::TIOCGPTPEER, flags);
            assert!(line >= 0);
            (File::from_raw_fd(terminal), File::from_raw_fd(line))
        };
        let mut command = qedr_sim(&[&["--quiet", "--"], arguments].concat());
        let copy = || line.try_clone().unwrap();
        command.stdin(copy()).stdout(copy()).stderr(copy()).env("TERM", "dumb");
        let fd = line.as_raw_fd();
        // SAFETY: these calls are safe after `fork`. A background job inherits ignored signals.
        unsafe {
            command.pre_exec(move || {
                for signal in [SIGHUP, SIGINT, SIGQUIT] {
                    libc::signal(signal, libc::SIG_DFL);
                }
                libc::setsid();
                libc::ioctl(fd, libc::TIOCSCTTY, 0);
                Ok(())
            })
        };
        Self {
            simulator: command.spawn().unwrap(),
            terminal: Some(terminal),
            screen: String::new(),
        }
    }

    /// Starts a shell script, and waits for it to print `ready`.
    fn script(script: &str) -> Self {
        let mut session = Self::start(&["sh", "-c", script]);
        session.expect("ready");
        session
    }

    fn press(&mut self, keys: &str) {
        self.terminal.as_ref().unwrap().write_all(keys.as_bytes()).unwrap();
    }

    /// Waits for `text`, and clears the screen up to its end.
    #[track_caller]
    fn expect(&mut self, text: &str) {
        let start = wait_for(text, || {
            let mut bytes = [0; 4096];
            let count = self.terminal.as_ref().unwrap().read(&mut bytes).unwrap_or(0);
            self.screen += &String::from_utf8_lossy(&bytes[..count]);
            self.screen.find(text)
        });
        self.screen.drain(..start + text.len());
    }

    fn hang_up(mut self) -> Self {
        self.terminal = None;
        self
    }

    fn status(mut self) -> Option<i32> {
        wait_for("the run to end", || self.simulator.try_wait().unwrap()).code()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.simulator.kill();
        let _ = self.simulator.wait();
    }
}

const IDLE: &str = "echo ready; while :; do sleep 0.05; done";

#[test]
fn a_hangup_is_passed_on() {
    for (script, status) in [
        (IDLE.to_owned(), 128 + SIGHUP),
        (format!("trap 'exit 7' HUP; {IDLE}"), 7),
        ("trap 'exit 7' HUP; (sleep 0.2; echo ready) & kill -STOP $$; sleep 600 & wait".into(), 7),
        (format!("trap '' HUP; {IDLE}"), 128 + SIGKILL),
    ] {
        assert_eq!(Session::script(&script).hang_up().status(), Some(status), "{script}");
    }
}

#[test]
fn gdb_gets_ctrl_c_at_its_prompt_and_goes_on() {
    let mut gdb = Session::start(&["gdb", "-q", "-nx"]);
    gdb.expect("(gdb) ");
    gdb.press(CTRL_C);
    gdb.expect("Quit");
    thread::sleep(PAST_THE_GRACE);
    gdb.press("quit 6 * 7\n");
    assert_eq!(gdb.status(), Some(42));
}

#[test]
fn each_key_reaches_the_command_once_and_ends_nothing_by_itself() {
    let mut shell = Session::script(
        "trap 'n=$((n + 1)); echo caught' INT QUIT; echo ready
         until read line; do :; done; exit $n",
    );
    for key in [CTRL_C, CTRL_BACKSLASH, CTRL_C] {
        shell.press(key);
        shell.expect("caught");
    }
    thread::sleep(PAST_THE_GRACE);
    shell.press("\n");
    assert_eq!(shell.status(), Some(3));
}

/// `timeout` leaves the terminal's process group.
#[test]
fn ctrl_c_ends_a_command_in_any_process_group() {
    for wrapper in [&[][..], &["timeout", "600"]] {
        let mut session = Session::start(&[wrapper, &["sh", "-c", IDLE]].concat());
        session.expect("ready");
        session.press(CTRL_C);
        assert_eq!(session.status(), Some(128 + SIGINT), "{wrapper:?}");
    }
}
