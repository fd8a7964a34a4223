//! Two connected QPs on the simulator. Everything here panics on an error that it doesn't return.

use std::{
    net::Ipv4Addr,
    ops::{Deref, Range},
};

use qedr_verbs::{sys::*, *};

use crate::{Interface, PATIENCE, Queue, Setup, Transport};

/// `len` bytes that differ for each `seed`. None is 0, which is what untouched memory holds.
pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| random.u8(1..)).collect()
}

/// An open adapter with everything that its QPs share.
#[derive(Clone, Debug)]
pub struct Node {
    /// What it was made from.
    pub setup: Setup,
    /// The adapter's address.
    pub ip: Ipv4Addr,
    /// The adapter.
    pub context: Context,
    /// The domain of everything here.
    pub pd: Pd,
    /// The channel of both CQs.
    pub channel: Channel,
    /// Where sends complete.
    pub send_cq: Queue,
    /// Where receives complete.
    pub recv_cq: Queue,
    /// On XRC, the domain.
    pub xrcd: Option<Xrcd>,
    /// Unless the transport is plain RC, the SRQ.
    pub srq: Option<Srq>,
    /// Zeroed memory with every access right.
    pub buffer: Buffer,
}

impl Node {
    /// Opens adapter 0 or 1.
    pub fn open(adapter: u8, setup: &Setup) -> Self {
        let context = Context::open(&format!("qedr{adapter}")).unwrap();
        let pd = context.alloc_pd().unwrap();
        let channel = context.create_channel().unwrap();
        let queue = || setup.create_cq(&context, &channel).unwrap();
        let send_cq = queue();
        let recv_cq = if setup.one_cq { send_cq.clone() } else { queue() };
        let xrcd = (setup.transport == Transport::Xrc).then(|| context.open_xrcd(None).unwrap());
        let srq = setup.create_srq(&pd, xrcd.as_ref(), &recv_cq).unwrap();
        let buffer = pd.buffer(setup.buffer, FULL_ACCESS).unwrap();
        let ip = Ipv4Addr::new(127, 0, 0, 1 + adapter);
        Self { setup: *setup, ip, context, pd, channel, send_cq, recv_cq, xrcd, srq, buffer }
    }

    /// What its QPs are made from; on XRC, those that send.
    pub fn spec(&self) -> QpSpec<'_> {
        let Setup { cap, signal_all, interface, .. } = self.setup;
        let send_ops = (interface == Interface::Extended).then(|| self.context.send_ops().unwrap());
        let spec = match self.xrcd {
            Some(_) => QpSpec::xrc_send(&self.pd, &self.send_cq, cap),
            None => QpSpec {
                recv_cq: Some(&self.recv_cq),
                srq: self.srq.as_ref(),
                ..QpSpec::rc(&self.pd, &self.send_cq, cap)
            },
        };
        QpSpec { signal_all, send_ops, ..spec }
    }

    /// What the QP of a pair's second side is made from; on XRC, one that receives.
    pub fn peer_spec(&self) -> QpSpec<'_> {
        self.xrcd.as_ref().map_or(self.spec(), QpSpec::xrc_recv)
    }

    /// Makes a QP here.
    pub fn side(&self, spec: QpSpec<'_>) -> Side {
        let (qp, cap) = spec.create().unwrap();
        Side { node: self.clone(), qp, cap, peer_srqn: None }
    }

    /// Waits for the next asynchronous event.
    #[track_caller]
    pub fn async_event(&self) -> AsyncEvent {
        self.context.async_event(PATIENCE).unwrap().expect("an asynchronous event")
    }
}

/// A QP on a [`Node`], to which it dereferences.
#[derive(Debug)]
pub struct Side {
    /// What it shares with other QPs.
    pub node: Node,
    /// The QP.
    pub qp: Qp,
    /// Its sizes, as creation reported them.
    pub cap: ibv_qp_cap,
    /// On XRC, where requests go unless they say otherwise.
    pub peer_srqn: Option<u32>,
}

impl Deref for Side {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

impl Side {
    /// This side as one end of a connection.
    pub fn end(&self) -> End<'_> {
        End::new(&self.context, &self.qp).at(self.ip)
    }

    /// Posts one list or one batch. A refused batch has no `index`.
    pub fn try_post(&self, requests: &[SendWr<'_>]) -> std::result::Result<(), Refused> {
        let addressed = |wr: &SendWr<'_>| wr.srqn.or(self.peer_srqn);
        let requests: Vec<_> =
            requests.iter().map(|wr| SendWr { srqn: addressed(wr), ..wr.clone() }).collect();
        match self.setup.interface {
            Interface::Classic => self.qp.post_send(&requests),
            Interface::Extended => {
                self.qp.post_batch(&requests).map_err(|e| Refused { errno: e.errno, index: None })
            }
        }
    }

    /// Posts one list or one batch, which must be accepted.
    #[track_caller]
    pub fn post(&self, requests: &[SendWr<'_>]) {
        self.try_post(requests).unwrap();
    }

    /// Posts one list of receives, to the SRQ if there is one.
    pub fn try_post_recv(&self, requests: &[RecvWr<'_>]) -> std::result::Result<(), Refused> {
        match &self.srq {
            Some(srq) => srq.post_recv(requests),
            None => self.qp.post_recv(requests),
        }
    }

    /// As [`Side::try_post_recv`], for a C list. Returns the call's result and `bad_wr`.
    ///
    /// # Safety
    /// The list must be valid as `ibv_post_recv(3)` requires.
    pub unsafe fn post_recv_raw(&self, list: *mut ibv_recv_wr) -> (i32, *mut ibv_recv_wr) {
        let mut bad = std::ptr::null_mut();
        // SAFETY: the queue is live, and the caller vouches for the list.
        let result = unsafe {
            match &self.srq {
                Some(srq) => inline::ibv_post_srq_recv(srq.raw(), list, &mut bad),
                None => inline::ibv_post_recv(self.qp.raw(), list, &mut bad),
            }
        };
        (result, bad)
    }

    /// Posts one receive into `range` of the buffer, which must be accepted.
    #[track_caller]
    pub fn receive(&self, id: u64, range: Range<usize>) {
        self.try_post_recv(&[RecvWr::new(id, [self.buffer.sge(range)])]).unwrap();
    }

    /// A signaled request on `range` of the buffer.
    pub fn request(&self, id: u64, op: Op, range: Range<usize>) -> SendWr<'_> {
        SendWr::new(id, op, [self.buffer.sge(range)])
    }

    /// An entry that starts at the buffer and claims `length` bytes, far more than inline data has.
    pub fn oversized(&self, length: u32) -> Sge<'_> {
        // SAFETY: it is past the inline limit, or else within the buffer.
        unsafe { Sge::from_raw(ibv_sge { length, ..self.buffer.sge(0..256).raw() }) }
    }

    /// Posts `request` and waits for the next send completion.
    #[track_caller]
    pub fn execute(&self, request: SendWr<'_>) -> Wc {
        self.post(&[request]);
        self.send_cq.next()
    }

    /// The QP's state, as the kernel reports it.
    pub fn state(&self) -> ibv_qp_state {
        self.qp.query().unwrap().0.qp_state
    }
}

/// Two QPs that face each other.
#[derive(Debug)]
pub struct Pair {
    /// The connection, once there is one.
    pub connection: Option<Connection>,
    /// The side that connects, on the first adapter.
    pub a: Side,
    /// The side that listens.
    pub b: Side,
}

impl Default for Pair {
    fn default() -> Self {
        Self::new()
    }
}

impl Pair {
    /// A connected pair from the default [`Setup`].
    pub fn new() -> Self {
        Setup::default().connect()
    }

    /// A new QP on each node, in the RESET state.
    pub fn between(a: &Node, b: &Node) -> Self {
        let peer_srqn = b.xrcd.as_ref().and(b.srq.as_ref()).map(|srq| srq.number().unwrap());
        let a = Side { peer_srqn, ..a.side(a.spec()) };
        let b = b.side(b.peer_spec());
        Self { connection: None, a, b }
    }

    /// Connects the QPs, which must be in the RESET or INIT state.
    pub fn connected(mut self) -> Self {
        self.connection = Some(connect(self.a.end(), self.b.end(), &self.a.setup.link).unwrap());
        self
    }

    /// Resets both RoCE QPs and connects them again.
    pub fn reconnected(self) -> Self {
        self.a.qp.set_state(IBV_QPS_RESET).unwrap();
        self.b.qp.set_state(IBV_QPS_RESET).unwrap();
        self.connected()
    }

    /// Another connected pair on the same CQs, SRQs and buffers.
    pub fn sibling(&self) -> Self {
        Self::between(&self.a, &self.b).connected()
    }

    /// A signaled write of `len` bytes from the start of `a`'s buffer to the start of `b`'s.
    pub fn write(&self, id: u64, len: usize) -> SendWr<'_> {
        self.a.request(id, Op::Write(self.b.buffer.remote(0)), 0..len)
    }

    /// Sends a message from `a` to `b`, and checks both completions and the bytes.
    #[track_caller]
    pub fn check_traffic(&self, id: u64) {
        let message = pattern(id, 100);
        self.a.buffer.write(0, &message);
        self.b.receive(id, 0..100);
        self.a.post(&[self.a.request(id, Op::Send, 0..100)]);
        self.a.send_cq.expect_ok([id]);
        self.b.recv_cq.expect_ok([id]);
        assert_eq!(self.b.buffer.read(0..100), message);
    }

    /// The operations that carry bytes from `a` to the start of `b`'s buffer or to a receive.
    pub fn message_ops(&self) -> Vec<Op> {
        let target = self.b.buffer.remote(0);
        if self.a.context.is_iwarp() {
            return vec![Op::Send, Op::Write(target)];
        }
        vec![
            Op::Send,
            Op::SendImm(0x0102_0304),
            Op::Write(target),
            Op::WriteImm(target, 0xf1f2_f3f4),
        ]
    }

    /// Runs each kind of message, inline and not, then a read and on RoCE both atomics, one at a
    /// time, and checks the bytes.
    #[track_caller]
    pub fn try_each_operation(&self) {
        let Self { a, b, .. } = self;
        let messages =
            self.message_ops().into_iter().flat_map(|op| [(op, 0), (op, IBV_SEND_INLINE)]);
        for (id, (op, flags)) in (0..).zip(messages) {
            let is_received = !matches!(op, Op::Write(_));
            a.buffer.write(0, &pattern(id, 100));
            if is_received {
                b.receive(id, 0..100);
            }
            a.post(&[a.request(id, op, 0..100).with(flags)]);
            a.send_cq.expect_ok([id]);
            b.recv_cq.expect_ok(is_received.then_some(id));
            assert_eq!(b.buffer.read(0..100), pattern(id, 100), "{op:?}");
        }
        let word = b.buffer.remote(0);
        b.buffer.write(0, &40u64.to_ne_bytes());
        let fetches = if a.context.is_iwarp() {
            &[(Op::Read(word), 40)][..]
        } else {
            &[(Op::FetchAdd(word, 2), 40), (Op::CompareSwap(word, 42, 7), 42), (Op::Read(word), 7)]
        };
        for &(op, old) in fetches {
            assert!(a.execute(a.request(0, op, 0..8)).is_ok(), "{op:?}");
            assert_eq!(a.buffer.read_u64(0), old, "{op:?}");
        }
    }
}

/// Posts ids from 0 up until the queue is full, which must be reported as ENOMEM. Returns how many
/// it took.
#[track_caller]
pub fn fill(mut post: impl FnMut(u64) -> std::result::Result<(), Refused>) -> u64 {
    let refusal = (0..1 << 17).find_map(|id| post(id).err().map(|refused| (id, refused.errno)));
    let (accepted, errno) = refusal.expect("a queue that fills up");
    assert_eq!(errno, libc::ENOMEM);
    accepted
}

/// The `errno` that `create` leaves, which must return null.
#[track_caller]
pub fn errno_of<T>(create: impl FnOnce() -> *mut T) -> i32 {
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() = 0 };
    assert!(create().is_null());
    std::io::Error::last_os_error().raw_os_error().unwrap()
}
