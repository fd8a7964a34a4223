//! The queues of one data-path case, and the loop that is timed.

use crate::adapter::{self, CqWriter, Kind};
use crate::cases::Traffic;
use crate::device::{Abilities, Device};
use crate::receiver::Receiver;
use crate::sender::Sender;
use anyhow::Result;
use qedr_verbs::inline::ibv_poll_cq;
use qedr_verbs::sys::*;
use qedr_verbs::{AnyCq, Cq, Qp, QpSpec, Srq};
use std::hint::black_box;

/// perftest's default depths.
const SEND_DEPTH: usize = 128;
const RECEIVE_DEPTH: usize = 512;
/// Requests that a busy queue is given between polls: half of the send queue.
const ROUND: usize = SEND_DEPTH / 2;

/// One QP, as the loop needs it.
#[derive(Clone, Copy)]
pub struct TimedQp {
    raw: *mut ibv_qp,
    /// Null if the classic calls are used.
    raw_ex: *mut ibv_qp_ex,
    pub handle: u64,
    pub finished: u64,
}

// SAFETY: the rig keeps the QP alive, and one thread at a time posts to it.
unsafe impl Send for TimedQp {}

impl TimedQp {
    #[inline(always)]
    pub fn send(&self, sender: &Sender) {
        self.send_watched(sender, || ());
    }

    /// Posts a round, and calls `after` after each list.
    #[inline(always)]
    fn send_watched(&self, sender: &Sender, after: impl FnMut()) {
        if self.raw_ex.is_null() {
            sender.post(self.raw, after)
        } else {
            sender.build(self.raw_ex, after)
        }
    }
}

/// Takes completions off a CQ.
pub struct Poller {
    cq: AnyCq,
    slots: Vec<ibv_wc>,
}

/// Aligned so that two threads' rigs share no cache line.
#[repr(align(128))]
pub struct Rig {
    pub qps: Vec<TimedQp>,
    pub sender: Option<Sender>,
    receiver: Option<Receiver>,
    pub writer: CqWriter,
    pub poller: Poller,
    arm: bool,
    _objects: (Vec<Qp>, Option<Srq>),
    pub device: Device,
}

impl Rig {
    pub fn new(traffic: &Traffic, abilities: Abilities) -> Result<Self> {
        // A program that keeps to the classic calls also creates its CQ with them.
        let is_classic = abilities == Abilities::Extended && !traffic.extended;
        let device = Device::open(if is_classic { Abilities::Classic } else { abilities })?;
        let extended = traffic.extended && abilities != Abilities::Classic;
        let idle = traffic.sends.is_some_and(|sends| sends.idle);
        let round = if idle || traffic.qps > 1 { 1 } else { ROUND };
        let cq = device.cq((traffic.qps * round * 2).max(SEND_DEPTH))?;

        let (mut srq, mut receiver) = (None, None);
        if let Some(shape) = traffic.receives {
            let (depth, sges) = (RECEIVE_DEPTH.try_into()?, shape.sges.try_into()?);
            let (kind, mut number) = match (shape.shared, traffic.xrc) {
                (false, _) => (Kind::Receive, 0),
                (true, false) => (Kind::SharedReceive, 0),
                (true, true) => (Kind::XrcReceive, 0),
            };
            if shape.shared && traffic.xrc {
                let xrcd = device.context.open_xrcd(None)?;
                let queue = srq.insert(device.pd.create_xrc_srq(depth, sges, &xrcd, &cq)?.0);
                number = queue.number()?.try_into()?;
            } else if shape.shared {
                srq = Some(device.pd.create_srq(depth, sges)?.0);
            }
            let target = srq.as_ref().map(|srq: &Srq| (srq.raw(), number));
            receiver = Some(Receiver::new(&device, shape, kind, target, round));
        }

        let cap = ibv_qp_cap {
            max_send_wr: SEND_DEPTH.try_into()?,
            max_recv_wr: RECEIVE_DEPTH.try_into()?,
            max_send_sge: traffic.sends.map_or(1, |sends| sends.pieces).try_into()?,
            max_recv_sge: traffic.receives.map_or(1, |receives| receives.sges).try_into()?,
            max_inline_data: traffic
                .sends
                .and_then(|sends| sends.inline)
                .unwrap_or(0)
                .try_into()?,
        };
        let mut spec = match traffic.xrc {
            true => QpSpec::xrc_send(&device.pd, &cq, cap),
            false => QpSpec { srq: srq.as_ref(), ..QpSpec::rc(&device.pd, &cq, cap) },
        };
        spec.send_ops = extended.then(|| device.context.send_ops()).transpose()?;
        let owned = (0..traffic.qps).map(|_| device.ready_qp(&spec)).collect::<Result<Vec<_>>>()?;
        let timed = |qp: &Qp| {
            let handle = adapter::handle(&device, qp)?;
            let raw_ex = if extended { qp.raw_ex() } else { std::ptr::null_mut() };
            Ok(TimedQp { raw: qp.raw(), raw_ex, handle, finished: 0 })
        };
        let mut qps = owned.iter().map(timed).collect::<Result<Vec<_>>>()?;
        // Visiting QPs in the order of their addresses would let the prefetcher warm them.
        fastrand::Rng::with_seed(1).shuffle(&mut qps);

        // Fill the queues until one round short of full. Many QPs are each left nearly empty.
        let sender = traffic.sends.map(|shape| Sender::new(&device, shape, traffic.xrc, round));
        let receive_rounds = if traffic.qps > 1 { 1 } else { RECEIVE_DEPTH / round - 1 };
        for qp in &qps {
            sender.iter().filter(|_| !idle).for_each(|sender| qp.send(sender));
            (0..receive_rounds).for_each(|_| receiver.iter().for_each(|r| r.post(qp.raw)));
        }
        let slots = vec![ibv_wc::default(); traffic.poll];
        Ok(Self {
            qps,
            sender,
            receiver,
            writer: CqWriter::new(&device, &cq)?,
            poller: Poller {
                cq: if extended { cq } else { AnyCq::Classic(Cq::clone(&cq)) },
                slots,
            },
            arm: traffic.arm,
            _objects: (owned, srq),
            device,
        })
    }

    /// Requests in one round. An empty poll counts as one.
    pub fn requests(&self) -> usize {
        let sends = self.sender.as_ref().map_or(0, Sender::requests);
        let receives = self.receiver.as_ref().map_or(0, Receiver::requests);
        (self.qps.len() * (sends + receives)).max(1)
    }

    /// Each round posts to every QP, completes as many of the oldest requests, and polls them.
    #[inline(never)]
    pub fn run(&mut self, rounds: usize) {
        let Self { qps, sender, receiver, writer, poller, arm, .. } = self;
        match (&*sender, &*receiver, &mut qps[..]) {
            (None, None, _) => poller.find_nothing(rounds),
            // Giving the commonest cases loops of their own keeps the benchmark's share small.
            (Some(sender), None, qps @ [_]) if !*arm => {
                run(rounds, &mut qps[..1], Some(sender), None, writer, poller, false);
            }
            (sender, receiver, qps) => {
                run(rounds, qps, sender.as_ref(), receiver.as_ref(), writer, poller, *arm);
            }
        }
    }

    /// One round of sends on the first QP, with `look` called after each post and each poll.
    pub fn run_watched(&mut self, mut look: impl FnMut()) {
        let (qp, sender) = (&mut self.qps[0], self.sender.as_ref().expect("a case of sends"));
        qp.send_watched(sender, &mut look);
        let mut left = sender.complete(&mut self.writer, qp.handle, &mut qp.finished);
        while left > 0 {
            let batch = left.min(self.poller.slots.len());
            self.poller.take(batch);
            look();
            left -= batch;
        }
    }
}

#[inline(always)]
fn run(
    rounds: usize,
    qps: &mut [TimedQp],
    sender: Option<&Sender>,
    receiver: Option<&Receiver>,
    writer: &mut CqWriter,
    poller: &mut Poller,
    arm: bool,
) {
    for _ in 0..rounds {
        for qp in &*qps {
            receiver.inspect(|receiver| receiver.post(qp.raw));
            sender.inspect(|sender| qp.send(sender));
        }
        assert!(!arm || poller.cq.arm(false).is_ok(), "arming failed");
        let mut completions = 0;
        for qp in &mut *qps {
            completions += sender.map_or(0, |s| s.complete(writer, qp.handle, &mut qp.finished));
            completions += receiver.map_or(0, |receiver| receiver.complete(writer, qp.handle));
        }
        poller.take(completions);
    }
}

impl Poller {
    /// Polls until `count` completions have come, and checks that each is a success.
    #[inline(always)]
    pub fn take(&mut self, mut count: usize) {
        while count > 0 {
            let mut failures = 0;
            let got = if let AnyCq::Extended(cq) = &self.cq {
                let Ok(Some(mut poll)) = cq.start_poll() else { panic!("a completion is missing") };
                let mut got = 0;
                loop {
                    failures |= poll.status();
                    black_box(poll.id());
                    got += 1;
                    if got == self.slots.len().min(count) || !poll.advance().is_ok_and(|more| more)
                    {
                        break got;
                    }
                }
            } else {
                let found = self.cq.poll_into(&mut self.slots).unwrap_or_default();
                found.iter().for_each(|wc| failures |= wc.status);
                found.len()
            };
            assert!(failures == 0 && (1..=count).contains(&got), "the completions are wrong");
            count -= got;
        }
    }

    fn find_nothing(&mut self, polls: usize) {
        let (cq, slots) = (self.cq.raw(), self.slots.as_mut_ptr());
        match &self.cq {
            AnyCq::Extended(cq) => {
                (0..polls).for_each(|_| assert!(matches!(cq.start_poll(), Ok(None))))
            }
            AnyCq::Classic(_) => {
                // SAFETY: the CQ is alive, and there is a slot.
                (0..polls).for_each(|_| assert!(unsafe { ibv_poll_cq(cq, 1, slots) } == 0))
            }
        }
    }
}
