//! Each allocation, mapping and kernel command of each create and destroy call fails in turn.

use std::fs;

use libc::{ENOMEM, ENOSPC};
use qedr_sim_control::Call;
use qedr_tests::*;
use qedr_verbs::{sys::*, *};

use crate::{hooks, under_valgrind};

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// A heap allocation or an `mmap`.
    Memory,
    Command,
}

/// Makes calls fail at each of their steps before it lets them succeed.
struct Saboteur {
    probe: Probe,
    fault: Fault,
    injected: u32,
}

impl Saboteur {
    /// Runs `call` with its `nth` step failing. Returns the errno, if it had that many steps.
    fn with_failure<T>(&mut self, nth: u32, call: impl FnOnce() -> T) -> (T, Option<i32>) {
        match self.fault {
            Fault::Memory => hooks::COUNTDOWN.set(nth),
            Fault::Command => self.probe.fail_nth(Call::Command, nth, ENOSPC).unwrap(),
        }
        let result = call();
        let errno = match self.fault {
            Fault::Memory => (hooks::COUNTDOWN.replace(0) == 0).then_some(ENOMEM),
            Fault::Command => self.probe.disarm().unwrap().then_some(ENOSPC),
        };
        self.injected += u32::from(errno.is_some());
        (result, errno)
    }

    /// Each failed attempt must set errno, and leave the kernel and the files as they were.
    /// Memory is counted once all is destroyed, since a CQ keeps its grown tables.
    /// So does a context, whose first queue maps the pages for its telemetry.
    #[track_caller]
    fn create<T>(&mut self, call: impl Fn() -> Result<T>) -> T {
        let holdings = |probe: &Probe| (probe.live(), open_files());
        let before = holdings(&self.probe);
        // A failed attempt may leave a table grown, and so the next has fewer steps: hence each
        // step is tried again until its failure changes the heap no more.
        let (mut nth, mut repeats) = (1, 0);
        loop {
            let balance = hooks::balance();
            match self.with_failure(nth, &call) {
                (Ok(object), None) => return object,
                (Ok(object), Some(_)) => drop(object),
                (Err(error), errno) => assert_eq!(Some(error.errno), errno, "step {nth}: {error}"),
            }
            assert_eq!(holdings(&self.probe), before, "step {nth}");
            if hooks::balance() == balance {
                (nth, repeats) = (nth + 1, 0);
            }
            repeats += 1;
            assert!(repeats < 20, "step {nth} leaks each time that it fails");
        }
    }

    /// Each failed attempt must return the errno, and leave the object as it was.
    #[track_caller]
    fn destroy<T: Resource>(&mut self, mut object: Object<T>) {
        for nth in 1.. {
            let before = (self.probe.live(), hooks::balance());
            let (Err((kept, error)), errno) = self.with_failure(nth, || object.destroy()) else {
                return;
            };
            assert_eq!(Some(error.errno), errno, "step {nth}: {error}");
            assert_eq!((self.probe.live(), hooks::balance()), before, "step {nth}: {error}");
            object = kept;
        }
    }

    /// Makes a node as [`Node::open`] does. The extended interface gets a thread domain as well.
    fn node(&mut self, like: &Node) -> (Node, Option<(Pd, Td)>) {
        let (setup, send_ops, port) = (like.setup, like.send_ops, like.port.clone());
        let context = self.create(|| like.context.reopen());
        let mut pd = self.create(|| context.alloc_pd());
        let wrapped = (setup.interface == Interface::Extended).then(|| {
            // SAFETY: this test has one thread.
            let td = self.create(|| unsafe { context.alloc_td() });
            let parent = self.create(|| pd.parent_domain(Some(&td)));
            (std::mem::replace(&mut pd, parent), td)
        });
        let channel = self.create(|| context.create_channel());
        let [send_cq, recv_cq] =
            [(); 2].map(|()| self.create(|| setup.create_cq(&context, &channel)));
        let xrcd = like.xrcd.as_ref().map(|_| self.create(|| context.open_xrcd(None)));
        let srq = self.create(|| setup.create_srq(&pd, xrcd.as_ref(), &recv_cq));
        let buffer = self.create(|| pd.buffer(setup.buffer, FULL_ACCESS));
        let node = Node {
            setup,
            port,
            context,
            pd,
            channel,
            send_cq,
            recv_cq,
            xrcd,
            srq,
            buffer,
            send_ops,
        };
        (node, wrapped)
    }

    fn side(&mut self, node: &Node, spec: QpSpec<'_>) -> Side {
        let (qp, cap) = self.create(|| spec.create());
        Side { node: node.clone(), qp, cap, peer_srqn: None }
    }

    fn dismantle(&mut self, Side { node, qp, .. }: Side, wrapped: Option<(Pd, Td)>) {
        let Node { context, pd, channel, send_cq, recv_cq, xrcd, srq, buffer, .. } = node;
        self.destroy(qp);
        self.destroy(buffer.into_mr());
        srq.into_iter().for_each(|srq| self.destroy(srq));
        xrcd.into_iter().for_each(|xrcd| self.destroy(xrcd));
        for queue in [send_cq, recv_cq] {
            let cq = Cq::clone(&queue);
            drop(queue);
            self.destroy(cq);
        }
        self.destroy(channel);
        self.destroy(pd);
        if let Some((pd, td)) = wrapped {
            self.destroy(td);
            self.destroy(pd);
        }
        self.destroy(context);
    }

    /// Makes every kind of object that `like` has, moves data with them, and destroys them.
    fn live_through(&mut self, like: &Pair) {
        let [(a, a_wrapped), (b, b_wrapped)] = [&like.a, &like.b].map(|side| self.node(side));
        let mut pair =
            Pair { connection: None, a: self.side(&a, a.spec()), b: self.side(&b, b.peer_spec()) };
        drop((a, b));
        if let Some(xrcd) = &pair.b.xrcd {
            let opened = self.create(|| xrcd.open_qp(pair.b.qp.number()));
            self.destroy(opened);
            pair.a.peer_srqn = pair.b.srq.as_ref().map(|srq| srq.number().unwrap());
        }
        let pair = pair.connected();
        pair.try_each_operation();
        // These completions are still there when their queues go.
        pair.b.receive(1, 0..8);
        pair.a.post(&[pair.a.request(1, Op::Send, 0..8)]);
        drop(pair.connection);
        self.dismantle(pair.a, a_wrapped);
        self.dismantle(pair.b, b_wrapped);
    }
}

fn open_files() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

fn fail_every_step(fault: Fault) -> u32 {
    let mut saboteur = Saboteur { probe: Probe::new(), fault, injected: 0 };
    for setup in Setup::all() {
        // This pair also has the libraries make what they keep for good.
        let like = setup.connect();
        let before = (saboteur.probe.live(), hooks::balance(), open_files());
        saboteur.live_through(&like);
        assert_eq!((saboteur.probe.live(), hooks::balance(), open_files()), before);
    }
    saboteur.injected
}

#[track_caller]
fn survives<const N: usize>(sim: &Sim, faults: [Fault; N]) {
    let injected = sim.output(|| faults.map(fail_every_step).to_vec());
    println!("{faults:?}: {injected:?} failures");
    assert!(injected.iter().all(|&count| count > 100));
}

#[test]
fn every_step_of_every_create_and_destroy_call_may_fail() {
    for sim in Sim::protocols() {
        survives(&sim, [Fault::Memory, Fault::Command]);
    }
}

/// Only commands fail here: libibverbs loses track of its ranges when its own allocation fails.
#[test]
fn a_failed_call_gives_back_the_ranges_that_it_kept_from_fork() {
    survives(&Sim::new().env("RDMAV_FORK_SAFE", "1"), [Fault::Command]);
}

#[test]
fn valgrind_is_clean_over_every_objects_life_and_every_failure() {
    for sim in Sim::protocols() {
        survives(&under_valgrind(sim), [Fault::Memory, Fault::Command]);
    }
}

#[test]
fn a_failed_destroy_or_reset_loses_no_completion() {
    everywhere(|setup| {
        let (pair, probe) = (setup.connect(), Probe::new());
        pair.b.receive(1, 0..8);
        pair.a.post(&[pair.a.request(2, Op::Send, 0..8)]);
        for side in [&pair.a, &pair.b] {
            probe.fail_nth(Call::Command, 1, ENOSPC).unwrap();
            assert_eq!(side.qp.set_state(IBV_QPS_RESET).unwrap_err().errno, ENOSPC);
            probe.fail_nth(Call::Command, 1, ENOSPC).unwrap();
            // SAFETY: the call fails, and so leaves the QP alive.
            assert_eq!(unsafe { ibv_destroy_qp(side.qp.raw()) }, ENOSPC);
        }
        pair.a.send_cq.expect_ok([2]);
        pair.b.recv_cq.expect_ok([1]);
        pair.try_each_operation();
    });
}

#[test]
fn a_destroyed_qps_completions_go_even_when_there_is_no_memory() {
    Sim::new().each_setup(|setup| {
        for nth in 1..4 {
            let pair = setup.connect();
            let Pair { a: doomed, b: _peer, .. } = pair.sibling();
            for id in 0..60 {
                pair.a.post(&[pair.write(id, 8)]);
                doomed.post(&[pair.write(100, 8)]);
            }
            hooks::COUNTDOWN.set(nth);
            doomed.qp.destroy().unwrap();
            assert_eq!(hooks::COUNTDOWN.replace(0), 0);
            for id in 0..60 {
                hooks::COUNTDOWN.set(1);
                pair.a.send_cq.expect_ok([id]);
            }
            hooks::COUNTDOWN.set(0);
            assert_eq!(pair.a.send_cq.drain(), []);
        }
    });
}

#[test]
fn the_data_path_needs_no_memory() {
    everywhere(|setup| {
        let pair = setup.connect();
        // The simulator's own library may allocate when it first sees a doorbell.
        pair.try_each_operation();
        hooks::COUNTDOWN.set(1);
        pair.try_each_operation();
        pair.a.send_cq.arm(false).unwrap();
        let outside = Op::Write(pair.b.buffer.remote(pair.b.buffer.size()));
        assert!(!pair.a.execute(pair.a.request(1, outside, 0..8)).is_ok());
        assert_eq!(hooks::COUNTDOWN.replace(0), 1);
    });
}
