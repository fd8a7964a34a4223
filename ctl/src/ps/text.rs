//! `ps` for people.

use super::Survey;
use super::problems::Problem;
use super::process::Process;
use super::queues::{Context, Cq, Qp, Queue, Srq};
use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

/// How many problems of one kind are spelt out for a process.
const MOST_OF_A_KIND: usize = 5;
const QP_HEADINGS: [&str; 13] = [
    "QP",
    "Type",
    "State",
    "Peer",
    "Sends",
    "/s",
    "Out",
    "DPM",
    "Receives",
    "/s",
    "Out",
    "CQs",
    "Last error",
];
const CQ_HEADINGS: [&str; 6] = ["CQ", "Size", "Polled", "/s", "Armed", "Unpolled"];
const SRQ_HEADINGS: [&str; 4] = ["SRQ", "Receives", "/s", "Out"];

impl Display for Survey {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        for (index, process) in self.processes.iter().enumerate() {
            write!(f, "{}{process}", if index == 0 { "" } else { "\n" })?;
        }
        if self.processes.is_empty() {
            writeln!(f, "No process has a FastLinQ adapter open.")?;
        }
        self.problems.iter().try_for_each(|problem| writeln!(f, "\n! {}", problem.message))?;
        if self.hidden_processes > 0 && !rustix::process::geteuid().is_root() {
            writeln!(f, "\nOnly root sees other users' processes.")?;
        }
        Ok(())
    }
}

impl Display for Process {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Self { pid, command, uid, provider, .. } = self;
        write!(f, "{pid} {command}, user {uid}")?;
        self.container_pid.iter().try_for_each(|pid| write!(f, ", PID {pid} in a container"))?;
        self.adapters.iter().try_for_each(|adapter| write!(f, ", {adapter}"))?;
        write!(f, ": served by {provider}")?;
        self.library.iter().try_for_each(|library| write!(f, " ({library})"))?;
        writeln!(f)?;
        if let Some(parent) = self.inherited_from {
            writeln!(f, "  Forked from {parent}, which has the queues")?;
        }
        self.contexts.iter().try_for_each(|context| context.fmt(f))?;

        let mut kinds = BTreeMap::<_, usize>::new();
        for Problem { kind, message } in &self.problems {
            let count = kinds.entry(kind).or_default();
            *count += 1;
            if *count <= MOST_OF_A_KIND {
                writeln!(f, "  ! {message}")?;
            }
        }
        kinds.retain(|_, count| *count > MOST_OF_A_KIND);
        kinds.iter().try_for_each(|(kind, count)| {
            writeln!(f, "  ! And {} more of {kind}, which --json lists.", count - MOST_OF_A_KIND)
        })
    }
}

impl Display for Context {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "  {}, qedr-rs {}", self.adapter, self.version)?;
        f.write_str(if self.coalesces { ", coalescing" } else { "" })?;
        if !self.like_stock.is_empty() {
            write!(f, ", like stock in {}", self.like_stock.join(" "))?;
        }
        writeln!(f)?;
        table(f, QP_HEADINGS, self.qps.iter().map(qp_row))?;
        table(f, SRQ_HEADINGS, self.srqs.iter().map(srq_row))?;
        table(f, CQ_HEADINGS, self.cqs.iter().map(cq_row))
    }
}

fn qp_row(qp: &Qp) -> [String; 13] {
    let [sends, send_rate, sends_out] = cells(qp.send.as_ref());
    let [mut receives, receive_rate, receives_out] = cells(qp.receive.as_ref());
    if let Some(srq) = qp.srq {
        receives = format!("SRQ {srq}");
    }
    let sent = qp.send.as_ref().map_or(0, |send| send.posted);
    let by_dpm = (u128::from(qp.sent_by_dpm.min(sent)) * 100).checked_div(sent.into());
    [
        format!("{:#x}", qp.number),
        qp.transport.into(),
        or_dash(qp.state),
        or_dash(qp.peer.map(|peer| format!("{:#x} at {}", peer.qp, peer.gid))),
        sends,
        send_rate,
        sends_out,
        or_dash(by_dpm.map(|percent| format!("{percent}%"))),
        receives,
        receive_rate,
        receives_out,
        format!("{},{}", or_dash(qp.send_cq), or_dash(qp.receive_cq)),
        or_dash(qp.last_error.as_ref().map(|error| &error.description)),
    ]
}

fn srq_row(srq: &Srq) -> [String; 4] {
    let [posted, rate, outstanding] = cells(Some(&srq.queue));
    [srq.number.to_string(), posted, rate, outstanding]
}

fn cq_row(cq: &Cq) -> [String; 6] {
    let answer = |yes| if yes { "yes" } else { "no" };
    let [number, capacity, polled] = [cq.number, cq.capacity, cq.polled].map(|n| n.to_string());
    let unpolled = or_dash(cq.unpolled.map(answer));
    [number, capacity, polled, or_dash(cq.rate), answer(cq.armed).into(), unpolled]
}

/// A queue's posts, their rate, and how full it is.
fn cells(queue: Option<&Queue>) -> [String; 3] {
    [
        or_dash(queue.map(|queue| queue.posted)),
        or_dash(queue.and_then(|queue| queue.rate)),
        or_dash(queue.map(|queue| format!("{}/{}", queue.outstanding, queue.depth))),
    ]
}

fn or_dash(value: Option<impl Display>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}

/// Writes `rows` in columns, or nothing if there are none.
fn table<const N: usize>(
    f: &mut Formatter,
    headings: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> fmt::Result {
    let rows: Vec<_> = [headings.map(String::from)].into_iter().chain(rows).collect();
    let widths: [_; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    for row in rows.iter().filter(|_| rows.len() > 1) {
        f.write_str("    ")?;
        row[..N - 1]
            .iter()
            .zip(widths)
            .try_for_each(|(cell, width)| write!(f, "{cell:width$}  "))?;
        writeln!(f, "{}", row[N - 1])?;
    }
    Ok(())
}
