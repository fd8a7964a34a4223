//! Running programs from inside the simulator, and seeing what the adapters did for them.

use std::{
    fs::{self, File},
    io::{Read, Seek},
    net::TcpListener,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixListener},
    },
    process::{Child, Command, Stdio},
};

use qedr_sim_control::{Control, model::Counters};
use qedr_tests::{Sim, wait_for};

/// Our provider and stock, each with `sim`'s other options.
pub fn both_providers(sim: Sim) -> [Sim; 2] {
    [sim.clone(), sim.stock()]
}

/// Both providers on both protocols.
pub fn everywhere() -> impl Iterator<Item = Sim> {
    Sim::protocols().into_iter().flat_map(both_providers)
}

/// What programs printed, and how the adapters' counters grew while they ran.
#[derive(Debug)]
pub struct Ran {
    pub output: String,
    pub requests: u64,
    pub bytes: u64,
    pub enhanced_bursts: u64,
    pub legacy_bursts: u64,
    pub dpm_stores: u64,
    pub cq_events: u64,
}

impl Ran {
    /// Fails unless the adapters carried at least `count` messages' worth of `size` bytes.
    #[track_caller]
    pub fn carried(self, count: u64, size: u64) -> Self {
        assert!(
            self.requests >= count && self.bytes >= count * size,
            "{count} x {size}: {self:#?}"
        );
        self
    }

    /// Fails unless the programs printed `text`.
    #[track_caller]
    pub fn printed(self, text: &str) -> Self {
        assert!(self.output.contains(text), "no {text:?} in:\n{}", self.output);
        self
    }
}

/// Runs `programs`, which returns their output.
fn measure(programs: impl FnOnce(&Control) -> String) -> Ran {
    let control = Control::connect().unwrap();
    let before = control.summary().unwrap().counters;
    let output = programs(&control);
    let after = control.summary().unwrap().counters;
    let growth = |counter: fn(&Counters) -> u64| counter(&after) - counter(&before);
    Ran {
        output,
        requests: growth(|counters| counters.requests),
        bytes: growth(|counters| counters.bytes),
        enhanced_bursts: growth(|counters| counters.enhanced_bursts),
        legacy_bursts: growth(|counters| counters.legacy_bursts),
        dpm_stores: growth(|counters| counters.dpm_stores),
        cq_events: growth(|counters| counters.cq_events),
    }
}

/// Debian 12's rping closes its event channel without stopping the thread that reads it. If that
/// thread is not asleep again by then, it says this and exits with 255, after all the work is done.
const RPING_RACE: &str = "rdma_get_cm_event: Bad file descriptor";

/// A program that has been started.
struct Program {
    is_rping: bool,
    child: Child,
    output: File,
}

impl Program {
    /// Starts a command line whose words are separated by spaces.
    fn start(line: &str) -> Self {
        // A failing test's output then ends with what it was running.
        println!("$ {line}");
        let output = tempfile::tempfile().unwrap();
        let mut words = line.split_whitespace();
        let child = Command::new(words.next().unwrap())
            .args(words)
            .stdin(Stdio::null())
            .stdout(output.try_clone().unwrap())
            .stderr(output.try_clone().unwrap())
            .spawn()
            .unwrap_or_else(|error| panic!("{line}: {error}"));
        Self { is_rping: line.contains("rping "), child, output }
    }

    /// Its output, if it has ended. It must have succeeded.
    fn try_finish(&mut self) -> Option<String> {
        let status = self.child.try_wait().unwrap()?;
        let mut output = Vec::new();
        self.output.rewind().and_then(|()| self.output.read_to_end(&mut output)).unwrap();
        let output = String::from_utf8_lossy(&output).into_owned();
        let lost_race = status.code() == Some(255) && output.contains(RPING_RACE);
        assert!(status.success() || (self.is_rping && lost_race), "{status}:\n{output}");
        Some(output)
    }
}

/// Waits for every program, and fails as soon as one does.
fn finish<const N: usize>(mut programs: [Program; N]) -> String {
    loop {
        let outputs = programs.each_mut().map(Program::try_finish);
        if let Some(output) = outputs.into_iter().collect() {
            return output;
        }
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
}

/// Runs one program, which must succeed.
pub fn alone(line: &str) -> Ran {
    measure(|_| finish([Program::start(line)]))
}

/// A free port from below the range that Linux gives to outgoing connections. No other test takes
/// it while the socket that is named after it is open.
fn free_port() -> (u16, UnixListener) {
    let claim = |port: u16| {
        let name = SocketAddr::from_abstract_name(format!("qedr-tests.port.{port}")).unwrap();
        let claim = UnixListener::bind_addr(&name).ok()?;
        let is_free = !tcp_listens_on(port) && TcpListener::bind(("127.0.0.1", port)).is_ok();
        is_free.then_some((port, claim))
    };
    std::iter::repeat_with(|| fastrand::u16(10_000..32_000)).take(1000).find_map(claim).unwrap()
}

fn tcp_listens_on(port: u16) -> bool {
    const LISTENING: &str = "0A";
    let tables = ["tcp", "tcp6"].map(|table| fs::read_to_string(format!("/proc/net/{table}")));
    tables.iter().flatten().flat_map(|table| table.lines()).any(|socket| {
        let fields: Vec<_> = socket.split_whitespace().collect();
        fields[1].ends_with(&format!(":{port:04X}")) && fields[3] == LISTENING
    })
}

/// Runs a server and, once that listens by TCP or by rdma_cm, its client. Both must succeed. `PORT`
/// in their command lines stands for a free port.
pub fn pair(server: &str, client: &str) -> Ran {
    let (port, _claim) = free_port();
    pair_on(port, server, client)
}

/// The same on a given port, which is safe where that is rdma_cm's or the network is private.
pub fn pair_on(port: u16, server: &str, client: &str) -> Ran {
    let [server, client] = [server, client].map(|line| line.replace("PORT", &port.to_string()));
    pair_when(&server, &client, |control| {
        control.listening_ports().unwrap().contains(&port) || tcp_listens_on(port)
    })
}

/// The same for a server that shows in some other way that it `is_ready`.
pub fn pair_when(server: &str, client: &str, is_ready: impl Fn(&Control) -> bool) -> Ran {
    measure(|control| {
        let mut server = Program::start(server);
        wait_for("the server to listen", || {
            assert_eq!(server.try_finish(), None, "the server ended early");
            is_ready(control).then_some(())
        });
        finish([server, Program::start(client)])
    })
}
