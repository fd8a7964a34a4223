//! UD QPs to test with.

use std::{fs, net::IpAddr, ops::Deref, ops::Range, process::Command};

use qedr_tests::{Interface, Node, Setup, Sim, cap, pattern};
use qedr_verbs::{sys::*, *};

pub const QKEY: u32 = 0x1122_3344;
pub const MTU: usize = 1024;

/// A simulator in a network namespace of its own, where each adapter has an IPv4 GID and then an
/// IPv6 one.
pub fn sim() -> Sim {
    Sim::new().options(["--network", "private"])
}

/// Runs `body` through each interface.
#[track_caller]
pub fn each_interface(body: impl Fn(Setup)) {
    sim().run(|| Setup::interfaces().into_iter().for_each(body));
}

/// A UD QP, with CQs and a buffer.
pub struct UdQp {
    pub qp: Qp,
    pub cap: ibv_qp_cap,
    pub node: Node,
}

impl Deref for UdQp {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

impl UdQp {
    /// One in the RESET state.
    pub fn on(node: &Node) -> Self {
        let (qp, cap) = Self::spec(node).create().unwrap();
        Self { qp, cap, node: node.clone() }
    }

    pub fn spec(node: &Node) -> QpSpec<'_> {
        QpSpec {
            recv_cq: Some(&node.recv_cq),
            signal_all: node.setup.signal_all,
            send_ops: (node.setup.interface == Interface::Extended).then_some(UD_SEND_OPS),
            ..QpSpec::ud(&node.pd, &node.send_cq, node.setup.cap)
        }
    }

    pub fn started(self) -> Self {
        self.qp.start_ud(QKEY).unwrap();
        self
    }

    pub fn ip(&self, gid_index: u8) -> IpAddr {
        IpAddr::from(self.context.query_gid(1, gid_index).unwrap()).to_canonical()
    }

    /// Its UDP port.
    pub fn port(&self) -> u16 {
        (self.qp.number() & 0xffff).try_into().unwrap()
    }

    pub fn ah_to(&self, other: &Self, gid_index: u8) -> Ah {
        self.pd.create_ah(gid_index, gid_of(other.ip(gid_index))).unwrap()
    }

    /// Posts a list or a batch, and returns the errno of a refusal.
    pub fn try_post(&self, requests: &[SendWr]) -> std::result::Result<(), i32> {
        match self.setup.interface {
            Interface::Classic => self.qp.post_send(requests).map_err(|refused| refused.errno),
            Interface::Extended => self.qp.post_batch(requests).map_err(|error| error.errno),
        }
    }

    #[track_caller]
    pub fn post(&self, requests: &[SendWr]) {
        self.try_post(requests).unwrap();
    }

    #[track_caller]
    pub fn receive(&self, id: u64, range: Range<usize>) {
        self.qp.post_recv(&[RecvWr::new(id, [self.buffer.sge(range)])]).unwrap();
    }

    pub fn state(&self) -> ibv_qp_state {
        self.qp.query().unwrap().0.qp_state
    }
}

/// A QP on each adapter, and the way from `a` to `b`.
pub struct UdPair {
    pub ah: Ah,
    pub a: UdQp,
    pub b: UdQp,
}

impl UdPair {
    pub fn new() -> Self {
        Self::with(Setup::default())
    }

    pub fn with(setup: Setup) -> Self {
        let [a, b] = [0, 1].map(|adapter| UdQp::on(&Node::open(adapter, &setup)).started());
        Self::between(a, b)
    }

    /// One whose queues and CQs hold `depth` requests.
    pub fn deep(depth: u32) -> Self {
        Self::with(Setup { cap: cap(depth, 1, 0), cq_entries: depth, ..Setup::default() })
    }

    pub fn between(a: UdQp, b: UdQp) -> Self {
        Self { ah: a.ah_to(&b, 0), a, b }
    }

    pub fn to_b(&self) -> Destination<'_> {
        self.ah.qp(self.b.qp.number(), QKEY)
    }

    /// A signaled send of the first `length` bytes of `a`'s buffer.
    pub fn send(&self, id: u64, length: usize) -> SendWr<'_> {
        SendWr::new(id, Op::Send, [self.a.buffer.sge(0..length)]).to(self.to_b())
    }

    /// Sends `request`, which must succeed, and returns `b`'s completion of a new receive.
    #[track_caller]
    pub fn carry(&self, request: SendWr) -> Wc {
        let id = request.id;
        self.b.receive(id, 0..GRH_BYTES + 4096);
        self.a.post(&[request]);
        self.a.send_cq.expect_ok([id]);
        self.b.recv_cq.expect_ok([id])[0]
    }

    /// Carries a message that no other is like. As datagrams keep their order, this also shows that
    /// none from before was waiting to be delivered.
    #[track_caller]
    pub fn check_traffic(&self, id: u64) {
        self.a.buffer.write(0, &pattern(id, 100));
        assert_eq!(self.carry(self.send(id, 100)).byte_len, 140);
        assert_eq!(self.b.buffer.read(GRH_BYTES..140), pattern(id, 100));
    }
}

/// Runs iproute2's `ip`, in the test's own network namespace.
#[track_caller]
pub fn ip(line: &str) {
    assert!(Command::new("ip").args(line.split(' ')).status().unwrap().success(), "{line}");
}

/// The columns of each UDP socket in the network namespace.
pub fn sockets() -> Vec<Vec<String>> {
    let tables =
        ["udp", "udp6"].map(|name| fs::read_to_string(format!("/proc/self/net/{name}")).unwrap());
    let rows = tables.iter().flat_map(|table| table.lines().skip(1));
    rows.map(|row| row.split_whitespace().map(Into::into).collect()).collect()
}

/// Waits until every datagram that has been sent to `b` has been read, and then acted on.
pub fn settle(pair: &UdPair) {
    let port = format!(":{:04X}", pair.b.port());
    let is_waiting = |row: &Vec<String>| row[1].ends_with(&port) && !row[4].ends_with(":00000000");
    let is_empty = || !sockets().iter().any(is_waiting);
    qedr_tests::wait_for("empty sockets", || is_empty().then_some(()));
    // A socket's datagrams are handled one at a time, so the next is read after the last is done.
    std::net::UdpSocket::bind("0.0.0.0:0")
        .unwrap()
        .send_to(b"?", (pair.b.ip(0), pair.b.port()))
        .unwrap();
    qedr_tests::wait_for("empty sockets", || is_empty().then_some(()));
}

/// The `/proc` directories of the provider's threads.
pub fn helper_threads() -> Vec<std::path::PathBuf> {
    let tasks = fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path());
    tasks
        .filter(|task| {
            fs::read_to_string(task.join("comm")).is_ok_and(|name| name.starts_with("qedr"))
        })
        .collect()
}
