//! Ten thousand QPs on shared CQs, all in use, and some replaced in every round.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};

use qedr_sim_control::{Control, Live};
use qedr_tests::{Pair, Setup, Side, Sim, cap, pattern, setting};
use qedr_verbs::{sys::*, *};

const QPS: usize = 10_000;
/// The requests in a list. Each moves one word.
const LIST: usize = 128;
/// How many of those, at the list's end, are sends rather than writes.
const SENDS: usize = 4;
/// The pairs that each round destroys and creates again.
const REPLACED: usize = 50;
/// After this many rounds every page of every ring has been touched. The simulator pins nothing, so
/// until then they are not all resident.
const WARM_UP: u64 = 4;
/// The growth that counts as flat. A leak of one byte a request exceeds it within one round.
const SLACK_KIB: u64 = 1024;

#[derive(Clone, Copy, Debug)]
struct Usage {
    resident_kib: u64,
    mappings: usize,
    kernel: Live,
}

impl Usage {
    fn now(control: &Control) -> Self {
        let status = fs::read_to_string("/proc/self/smaps_rollup").unwrap();
        let resident =
            status.lines().find_map(|line| line.strip_prefix("Rss:")?.strip_suffix("kB"));
        Self {
            resident_kib: resident.unwrap().trim().parse().unwrap(),
            // Line by line: the whole list is megabytes long, which would count as growth.
            mappings: BufReader::new(File::open("/proc/self/maps").unwrap()).lines().count(),
            kernel: control.live().unwrap(),
        }
    }
}

/// Sends one list from `from` to `to`, and checks its completions and its data.
fn exchange(from: &Side, to: &Side, stamp: u64) {
    let data = pattern(stamp, LIST * 8);
    let word = |index: usize| index * 8..index * 8 + 8;
    let id = |index: usize| stamp << 8 | index as u64;
    let sends = LIST - SENDS..LIST;
    let receives = sends.clone().map(|index| RecvWr::new(id(index), [to.buffer.sge(word(index))]));
    to.qp.post_recv(&receives.collect::<Vec<_>>()).unwrap();

    let request = |index: usize| {
        let op =
            if sends.contains(&index) { Op::Send } else { Op::Write(to.buffer.remote(index * 8)) };
        let request = SendWr::new(id(index), op, [Sge::inline(&data[word(index)])]).inline();
        if index % 32 == 31 { request } else { request.unsignaled() }
    };
    from.qp.post_send(&(0..LIST).map(request).collect::<Vec<_>>()).unwrap();
    from.send_cq.expect_ok((31..LIST).step_by(32).map(id));
    to.recv_cq.expect_ok(sends.map(id));
    assert_eq!(to.buffer.read(0..data.len()), data);
}

fn soak(rounds: u64) -> String {
    let control = Control::connect().unwrap();
    let cap = ibv_qp_cap { max_recv_wr: SENDS as u32, ..cap(LIST as u32, 1, 8) };
    let (a, b) = Setup { cap, ..Setup::default() }.nodes();
    let empty = control.live().unwrap();
    let mut pairs: Vec<_> = (0..QPS / 2).map(|_| Pair::between(&a, &b).connected()).collect();
    let (mut stamp, mut baseline, mut last) = (0, None, None);
    for round in 1..=rounds {
        for index in (0..REPLACED).map(|nth| (round as usize * REPLACED + nth) % (QPS / 2)) {
            pairs[index] = Pair::between(&a, &b).connected();
        }
        for pair in &pairs {
            exchange(&pair.a, &pair.b, stamp);
            exchange(&pair.b, &pair.a, stamp + 1);
            stamp += 2;
        }
        if round >= WARM_UP {
            let now = *last.insert(Usage::now(&control));
            let first = *baseline.get_or_insert(now);
            let flat = now.resident_kib <= first.resident_kib + SLACK_KIB
                && now.mappings <= first.mappings + 4 * REPLACED
                && now.kernel == first.kernel;
            assert!(flat && now.kernel.qps == QPS, "round {round}: {now:?} after {first:?}");
        }
    }
    drop(pairs);
    assert_eq!(control.live().unwrap(), empty);
    let requests = control.summary().unwrap().counters.requests;
    assert_eq!(requests, rounds * (QPS * LIST) as u64);
    format!(
        "{requests} requests on {QPS} QPs\nwarm: {:?}\nlast: {:?}",
        baseline.unwrap(),
        last.unwrap()
    )
}

#[test]
fn memory_stays_flat() {
    let requests = setting("QEDR_SOAK_REQUESTS", 7_000_000);
    let rounds = requests.div_ceil((QPS * LIST) as u64).max(WARM_UP + 1);
    println!("{}", Sim::new().timeout(600 + 60 * rounds as u32).output(|| soak(rounds)));
}
