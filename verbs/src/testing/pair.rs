//! Pairs on the test adapters, `qedr0` and `qedr1`.

use std::{net::Ipv4Addr, ops::Range};

use super::PATIENCE;
use crate::{pair::*, sys::*, *};

/// `len` bytes that differ for each `seed`. None is 0, which is what untouched memory holds.
pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| random.u8(1..)).collect()
}

impl Node {
    /// Opens adapter 0 or 1.
    #[track_caller]
    pub fn open(adapter: u8, setup: &Setup) -> Self {
        let ip = Some(Ipv4Addr::new(127, 0, 0, 1 + adapter).into());
        Self::new(Port { device: format!("qedr{adapter}"), gid_index: 0, ip }, setup).unwrap()
    }

    /// Makes a QP here.
    #[track_caller]
    pub fn side(&self, spec: QpSpec<'_>) -> Side {
        Side::new(self, spec).unwrap()
    }

    /// Waits for the next asynchronous event.
    #[track_caller]
    pub fn async_event(&self) -> AsyncEvent {
        self.context.async_event(PATIENCE).unwrap().expect("an asynchronous event")
    }
}

impl Side {
    /// Posts one list or one batch, which must be accepted.
    #[track_caller]
    pub fn post(&self, requests: &[SendWr<'_>]) {
        self.try_post(requests).unwrap();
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

    /// The `qp_num` of its receives' completions. Unpatched qed gives an XRC receive none.
    pub fn receiving_qp_num(&self) -> u32 {
        if self.qp.kind() == IBV_QPT_XRC_RECV { 0 } else { self.qp.number() }
    }

    /// The QP's state, as the kernel reports it. qed refuses to for an XRC send QP from RTS on.
    pub fn state(&self) -> ibv_qp_state {
        self.qp.query().unwrap().0.qp_state
    }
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
    #[track_caller]
    pub fn between(a: &Node, b: &Node) -> Self {
        Self::create(a, b).unwrap()
    }

    /// Connects the QPs, which must be in the RESET or INIT state.
    #[track_caller]
    pub fn connected(self) -> Self {
        self.connect().unwrap()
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
