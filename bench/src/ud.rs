//! UD beside a bare UDP program: two threads on two CPUs, through the loopback interface.

use crate::pool::Launch;
use crate::race::median;
use crate::worker::Order;
use crate::{report, threads};
use anyhow::Result;
use qedr_verbs::sys::*;
use qedr_verbs::*;
use serde::{Deserialize, Serialize};
use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

const QKEY: u32 = 1;
const DEPTH: u32 = 4096;
const LONGEST_LIST: usize = 16;
const RUNS: usize = 21;
const RUN_TIME: Duration = Duration::from_millis(20);

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Case {
    RoundTrip { size: usize },
    Stream { size: usize, list: usize },
    EmptyPoll,
}

/// One end, which sends to the other.
trait End: Send {
    /// Sends its list.
    fn send(&mut self);
    /// Takes what has come, without waiting, and counts it.
    fn receive(&mut self) -> usize;
}

/// What a UDP program does at best: one system call for each list, and one for each poll.
struct Bare {
    socket: UdpSocket,
    peer: libc::sockaddr_in,
    message: Vec<u8>,
    list: usize,
}

impl Bare {
    fn pair(size: usize, list: usize) -> Result<[Self; 2]> {
        let bind = |host| UdpSocket::bind((Ipv4Addr::new(127, 0, 0, host), 0));
        let (a, b) = (bind(1)?, bind(2)?);
        let ports = [a.local_addr()?.port(), b.local_addr()?.port()];
        let end = |socket: UdpSocket, host: u8| {
            socket.set_nonblocking(true)?;
            let peer = libc::sockaddr_in {
                sin_family: libc::AF_INET.try_into()?,
                sin_port: ports[usize::from(host) - 1].to_be(),
                sin_addr: libc::in_addr { s_addr: u32::from_ne_bytes([127, 0, 0, host]) },
                sin_zero: [0; 8],
            };
            anyhow::Ok(Self { socket, peer, message: vec![0; size], list })
        };
        Ok([end(a, 2)?, end(b, 1)?])
    }
}

impl End for Bare {
    fn send(&mut self) {
        let (fd, name) = (self.socket.as_raw_fd(), (&raw mut self.peer).cast());
        let mut part =
            libc::iovec { iov_base: self.message.as_mut_ptr().cast(), iov_len: self.message.len() };
        // SAFETY: zeros are a valid header, and all that the headers point to outlives the calls.
        unsafe {
            if self.list == 1 {
                libc::sendto(fd, part.iov_base, part.iov_len, 0, name, 16);
                return;
            }
            let mut header: libc::mmsghdr = std::mem::zeroed();
            (header.msg_hdr.msg_name, header.msg_hdr.msg_namelen) = (name.cast(), 16);
            (header.msg_hdr.msg_iov, header.msg_hdr.msg_iovlen) = (&mut part, 1);
            let count = self.list.try_into().unwrap_or(0);
            libc::sendmmsg(fd, [header; LONGEST_LIST].as_mut_ptr(), count, 0);
        }
    }

    fn receive(&mut self) -> usize {
        self.socket.recv_from(&mut self.message).is_ok().into()
    }
}

/// As perftest does: the last send of a list is signaled, and each receive is posted again.
struct Verbs {
    qp: Qp,
    cqs: [Cq; 2],
    buffer: Buffer,
    ah: Ah,
    sges: Box<[ibv_sge; 2]>,
    list: Vec<ibv_send_wr>,
}

// SAFETY: the list points only into the end's own allocations.
unsafe impl Send for Verbs {}

impl Verbs {
    fn new(adapter: u8, size: usize) -> Result<Self> {
        let context = Context::open(&format!("qedr{adapter}"))?;
        let (pd, cqs) = (
            context.alloc_pd()?,
            [context.create_cq(DEPTH, None)?, context.create_cq(DEPTH, None)?],
        );
        let spec =
            QpSpec { recv_cq: Some(&cqs[1]), ..QpSpec::ud(&pd, &cqs[0], pair::cap(DEPTH, 1, 0)) };
        let (qp, buffer) = (spec.create()?.0, pd.buffer(8192, FULL_ACCESS)?);
        qp.start_ud(QKEY)?;
        let ah = pd.create_ah(0, gid_of([127, 0, 0, 2 - adapter].into()))?;
        let sges =
            Box::new([0..size, 4096..4096 + GRH_BYTES + size].map(|it| buffer.sge(it).raw()));
        let mut end = Self { qp, cqs, buffer, ah, sges, list: Vec::new() };
        (0..DEPTH).for_each(|_| end.post_receive());
        Ok(end)
    }

    /// The provider's thread gets the CPU of the one that makes the QP, as in a bound MPI rank.
    fn pair(size: usize, list: usize, other_cpu: usize) -> Result<[Self; 2]> {
        let second = std::thread::spawn(move || {
            threads::pin(other_cpu);
            Self::new(1, size)
        });
        let mut ends = [Self::new(0, size)?, second.join().expect("the second thread failed")?];
        let numbers = [ends[1].qp.number(), ends[0].qp.number()];
        for (end, number) in ends.iter_mut().zip(numbers) {
            let request =
                SendWr::new(0, Op::Send, [end.buffer.sge(0..size)]).to(end.ah.qp(number, QKEY));
            end.list = vec![ibv_send_wr { sg_list: &raw mut end.sges[0], ..request.raw() }; list];
            for index in 1..list {
                (end.list[index - 1].next, end.list[index - 1].send_flags) =
                    (&raw mut end.list[index], 0);
            }
        }
        Ok(ends)
    }

    fn post_receive(&mut self) {
        let mut wr =
            ibv_recv_wr { sg_list: &raw mut self.sges[1], num_sge: 1, ..Default::default() };
        // SAFETY: the QP is live, and so is the SGE.
        assert_eq!(unsafe { inline::ibv_post_recv(self.qp.raw(), &mut wr, &mut null_mut()) }, 0);
    }
}

fn poll(cq: &Cq) -> usize {
    let mut room = [const { std::mem::MaybeUninit::<ibv_wc>::uninit() }; LONGEST_LIST];
    // SAFETY: the CQ is live, and there is room for 16.
    let count = unsafe { inline::ibv_poll_cq(cq.raw(), 16, room.as_mut_ptr().cast()) };
    count.try_into().expect("a poll that succeeds")
}

impl End for Verbs {
    fn send(&mut self) {
        let (qp, list) = (self.qp.raw(), self.list.as_mut_ptr());
        // SAFETY: the QP is live, and so is all that the list points to.
        assert_eq!(unsafe { inline::ibv_post_send(qp, list, &mut null_mut()) }, 0);
        assert_eq!(poll(&self.cqs[0]), 1);
    }

    fn receive(&mut self) -> usize {
        let count = poll(&self.cqs[1]);
        (0..count).for_each(|_| self.post_receive());
        count
    }
}

/// Nanoseconds for each message that reached the second end, which `answers` each or doesn't.
fn time<E: End>([first, second]: &mut [E; 2], answers: bool, other_cpu: usize) -> f64 {
    let (is_over, is_ready) = (AtomicBool::new(false), std::sync::Barrier::new(2));
    std::thread::scope(|scope| {
        let receiver = scope.spawn(|| {
            threads::pin(other_cpu);
            is_ready.wait();
            let mut arrived = 0;
            loop {
                let (was_over, count) = (is_over.load(Relaxed), second.receive());
                (0..count).filter(|_| answers).for_each(|_| second.send());
                arrived += count;
                if was_over && count == 0 {
                    return arrived;
                }
            }
        });
        is_ready.wait();
        let start = Instant::now();
        while start.elapsed() < RUN_TIME {
            for _ in 0..8 {
                first.send();
                while answers && first.receive() == 0 {}
            }
        }
        is_over.store(true, Relaxed);
        let arrived = receiver.join().expect("the second thread failed");
        start.elapsed().as_secs_f64() * 1e9 / arrived as f64
    })
}

fn time_empty_poll(cq: &Cq) -> f64 {
    const POLLS: u32 = 1 << 18;
    let start = Instant::now();
    assert!((0..POLLS).all(|_| poll(cq) == 0));
    start.elapsed().as_secs_f64() * 1e9 / f64::from(POLLS)
}

/// The medians of runs that take turns, in nanoseconds: the control's, and then UD's.
pub fn measure(case: Case, other_cpu: usize) -> Result<[f64; 2]> {
    let (size, list, answers) = match case {
        Case::RoundTrip { size } => (size, 1, true),
        Case::Stream { size, list } => (size, list, false),
        Case::EmptyPoll => (1, 1, false),
    };
    let (mut bare, mut ours) = (Bare::pair(size, list)?, Verbs::pair(size, list, other_cpu)?);
    let plain = Context::open("qedr0")?.create_cq(DEPTH, None)?;
    let runs = [(); RUNS].map(|()| match case {
        Case::EmptyPoll => [&plain, &ours[0].cqs[1]].map(time_empty_poll),
        _ => [time(&mut bare, answers, other_cpu), time(&mut ours, answers, other_cpu)],
    });
    Ok([0, 1].map(|contestant| median(&runs.map(|run| run[contestant])).unwrap_or(f64::NAN)))
}

/// Runs every case, and returns the table.
pub fn markdown(bench: &Path) -> Result<String> {
    let mut worker = Launch { bench, provider: "rs".as_ref(), iwarp: false, env: &[] }.start()?;
    let trips = [8, 1024].map(|size| Case::RoundTrip { size });
    let streams =
        [(8, 1), (1024, 1), (8, 16), (1024, 16)].map(|(size, list)| Case::Stream { size, list });
    let mut row = |case| -> Result<_> {
        let [control, ours]: [f64; 2] = worker.ask(&Order::Ud(case))?;
        let (name, figures, unit) = match case {
            Case::RoundTrip { size } => {
                (format!("Round trip, {size} B"), [control / 1e3, ours / 1e3], "us")
            }
            Case::Stream { size, list } => (
                format!("Message rate, {size} B, lists of {list}"),
                [1e3 / control, 1e3 / ours],
                "M/s",
            ),
            Case::EmptyPoll => {
                ("Empty poll: a CQ without UD, and with an idle QP".into(), [control, ours], "ns")
            }
        };
        let [control, ours] = figures.map(|figure| format!("{figure:.2} {unit}"));
        Ok(vec![name, control, ours, format!("{:.2}x", figures[1] / figures[0])])
    };
    let rows = trips.into_iter().chain(streams).chain([Case::EmptyPoll]).map(&mut row);
    Ok(report::table(
        &["UD on loopback", "Bare UDP", "qedr-rs", "Ratio"],
        rows.collect::<Result<Vec<_>>>()?,
    ))
}
