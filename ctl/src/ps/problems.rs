//! What is wrong with the queues, in a sentence each.

use super::history::{History, Wait};
use super::process::Process;
use super::queues::{Context, Cq, Id, Peer, Qp, Queue};
use crate::{firmware, gid};
use qedr_verbs::sys::IBV_WC_WR_FLUSH_ERR;
use serde::Serialize;
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

/// Every [`Problem::kind`] that a process can have.
pub const KINDS: [&str; 9] = [
    "stuck-sends",
    "unpolled-cq",
    "no-receives",
    "unsignaled-sends",
    "refused-posts",
    "failed-qp",
    "ud-drops",
    "stopped",
    "unreadable",
];

#[derive(Debug, Serialize)]
pub struct Problem {
    /// A name that scripts can rely on.
    pub kind: &'static str,
    pub message: String,
}

impl Problem {
    pub fn new(kind: &'static str, sentence: String) -> Self {
        Self { kind, message: sentence + "." }
    }
}

/// Adds its problems to each of `processes`.
pub fn diagnose(processes: &mut [Process], history: &History) {
    let starved = starved_qps(processes, history);
    for process in processes {
        for context in &process.contexts {
            let cqs = context.cqs.iter().map(|cq| (cq.number, cq)).collect();
            let doctor = Doctor { context, cqs, history, starved: &starved };
            process.problems.extend(doctor.problems());
        }
    }
}

/// The problems that no one process has.
pub fn of_machine(processes: &[Process]) -> Vec<Problem> {
    let mut srqs = BTreeMap::<_, usize>::new();
    for context in processes.iter().flat_map(|process| &process.contexts) {
        *srqs.entry(&context.adapter).or_default() += context.srqs.len();
    }
    let safe = firmware::SAFE_SRQS;
    srqs.retain(|adapter, count| *count > safe && firmware::fails_with_many_srqs(adapter));
    let problem = |(adapter, count)| {
        let danger = format!("with over {safe} its firmware can stop traffic or crash the machine");
        Problem::new("many-srqs", format!("{adapter} has {count} SRQs, and {danger}"))
    };
    srqs.into_iter().map(problem).collect()
}

/// The processes that own a QP with no receives, by its address and its peer's number.
type Starved = HashMap<(Peer, u64), Vec<u32>>;

fn starved_qps(processes: &[Process], history: &History) -> Starved {
    let (mut starved, mut tables) = (Starved::new(), HashMap::new());
    for (pid, context) in processes.iter().flat_map(|p| p.contexts.iter().map(|c| (p.pid, c))) {
        let gids = tables.entry(&context.adapter).or_insert_with(|| {
            let mut gids: Vec<_> = gid::table(&context.adapter).iter().map(|e| e.gid).collect();
            gids.sort();
            gids.dedup();
            gids
        });
        let is_empty = |id: Id| history.waited(id, Wait::Receive).is_some();
        let srqs: HashMap<_, _> = context.srqs.iter().map(|srq| (srq.number, srq.id)).collect();
        let source = |qp: &Qp| qp.srq.and_then(|srq| srqs.get(&srq).copied()).unwrap_or(qp.id);
        for qp in context.qps.iter().filter(|qp| is_empty(source(qp))) {
            for (gid, peer) in gids.iter().filter_map(|gid| Some((gid, qp.peer?))) {
                let address = Peer { gid: gid.to_canonical(), qp: qp.number };
                starved.entry((address, peer.qp)).or_default().push(pid);
            }
        }
    }
    starved
}

/// Examines one context.
struct Doctor<'a> {
    context: &'a Context,
    cqs: HashMap<u64, &'a Cq>,
    history: &'a History,
    starved: &'a Starved,
}

impl Doctor<'_> {
    fn problems(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        let mut add = |kind, subject: String, predicate: Option<String>| {
            let adapter = &self.context.adapter;
            let sentence = predicate.map(|predicate| format!("{subject} on {adapter} {predicate}"));
            problems.extend(sentence.map(|sentence| Problem::new(kind, sentence)));
        };
        for qp in &self.context.qps {
            let predicates = [
                match qp.transport {
                    "UD" => ("unpolled-cq", self.unpolled_datagrams(qp)),
                    _ => ("stuck-sends", self.stuck_sends(qp)),
                },
                ("no-receives", self.no_receives(qp)),
                ("unsignaled-sends", qp.send.as_ref().and_then(unsignaled_sends)),
                ("refused-posts", qp.send.as_ref().and_then(|queue| refusals(queue, "send"))),
                ("refused-posts", qp.receive.as_ref().and_then(|queue| refusals(queue, "receive"))),
                ("failed-qp", failure(qp)),
                ("ud-drops", drops(qp)),
            ];
            for (kind, predicate) in predicates.into_iter().filter(|found| found.1.is_some()) {
                add(kind, format!("QP {:#x}", qp.number), predicate);
            }
        }
        for srq in &self.context.srqs {
            let empty = self.history.waited(srq.id, Wait::Receive).map(|_| NO_RECEIVES.to_owned());
            add("no-receives", format!("SRQ {}", srq.number), empty);
            add("refused-posts", format!("SRQ {}", srq.number), refusals(&srq.queue, "receive"));
        }
        for cq in &self.context.cqs {
            let waited = self.history.waited(cq.id, Wait::Poll).map(seconds);
            let unpolled =
                waited.map(|time| format!("has completions that nobody has polled in {time}"));
            add("unpolled-cq", format!("CQ {}", cq.number), unpolled);
        }
        problems
    }

    fn stuck_sends(&self, qp: &Qp) -> Option<String> {
        let time = seconds(self.history.waited(qp.id, Wait::Completion)?);
        let cq = self.cqs.get(&qp.send_cq?)?;
        let starved = qp.peer.and_then(|peer| Some((peer, self.starved.get(&(peer, qp.number))?)));
        let mut facts = match cq.unpolled {
            // Their completions may well be waiting there.
            Some(true) => return None,
            Some(false) => ": the adapter has not completed them".to_owned(),
            None => format!(", or nobody polls CQ {}; root can tell which", cq.number),
        };
        // That need not be the cause, since a write or a read takes no receive.
        if let Some((Peer { qp, .. }, [pid])) = starved.map(|(peer, owners)| (peer, &owners[..])) {
            facts += &format!(". Its peer, QP {qp:#x} of process {pid}, has no receives");
        }
        let sends = counted(qp.send.as_ref()?.outstanding, "send");
        Some(format!("has not moved its {sends} in {time}{facts}"))
    }

    /// A UD send is complete when its post returns, and its completion is not in the CQ's ring.
    fn unpolled_datagrams(&self, qp: &Qp) -> Option<String> {
        let time = seconds(self.history.waited(qp.id, Wait::Completion)?);
        Some(format!("has completions in CQ {} that nobody has polled in {time}", qp.send_cq?))
    }

    fn no_receives(&self, qp: &Qp) -> Option<String> {
        self.history.waited(qp.id, Wait::Receive)?;
        let (receive, has_sent) =
            (qp.receive.as_ref()?, qp.send.as_ref().is_some_and(|q| q.posted > 0));
        // A QP that only sends, or is only written to, needs none.
        let expects_sends = receive.posted > 0 || (!has_sent && receive.depth > 1);
        let is_connected = matches!(qp.state, Some("RTR" | "RTS" | "SQD") | None);
        (expects_sends && is_connected).then(|| NO_RECEIVES.to_owned())
    }
}

const NO_RECEIVES: &str = "has no receives posted, so no send to it can arrive";

fn unsignaled_sends(queue: &Queue) -> Option<String> {
    (queue.outstanding >= queue.depth && !queue.awaits_completion).then(|| {
        "is full of unsignaled sends, which only a signaled one would have freed".to_owned()
    })
}

fn refusals(queue: &Queue, request: &str) -> Option<String> {
    let full = format!("beyond the depth of {} that the program asked for", queue.depth);
    let caps = "with more SGEs or inline data than the program asked for".to_owned();
    let causes = [(queue.refused_full, full), (queue.refused_beyond_caps, caps)];
    let causes = causes.iter().filter(|(count, _)| *count > 0);
    let causes: Vec<_> = causes.map(|(n, why)| format!("{} {why}", counted(*n, request))).collect();
    (!causes.is_empty()).then(|| format!("has refused {}", causes.join(", and ")))
}

fn failure(qp: &Qp) -> Option<String> {
    // A program that moves a QP to ERR itself gets flushes, and nothing is wrong.
    let error = qp.last_error.as_ref().filter(|error| error.status != IBV_WC_WR_FLUSH_ERR)?;
    Some(format!("failed the request with wr_id {:#x}: {}", error.wr_id, error.description))
}

fn drops(qp: &Qp) -> Option<String> {
    let causes = qp.ud_drops.iter().filter(|&(_, &count)| count > 0);
    let causes: Vec<_> = causes.map(|(cause, count)| format!("{cause} {count}")).collect();
    (!causes.is_empty()).then(|| format!("has dropped datagrams: {}", causes.join(", ")))
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn seconds(time: Duration) -> String {
    format!("{:.1} s", time.as_secs_f64())
}
