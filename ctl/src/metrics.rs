//! `qedrctl metrics`: what `ps` shows, and the adapters' counters, in Prometheus' text format.

use crate::output::{Exit, Report};
use crate::ps::process::Process;
use crate::ps::queues::{Context, Qp, Queue};
use crate::ps::{Observer, Survey, problems};
use crate::{adapter, sysfs};
use anyhow::Result;
use serde::Serialize;
use std::collections::BTreeMap;
use std::fmt::{self, Display};

/// Everything to be exposed.
#[derive(Debug, Serialize)]
pub struct Metrics {
    #[serde(flatten)]
    survey: Survey,
    /// For each adapter, the counters that the kernel has.
    adapter_counters: BTreeMap<String, BTreeMap<String, u64>>,
}

/// Takes them.
pub fn gather() -> Result<Metrics> {
    let counter = |file: std::path::PathBuf| {
        let is_plain =
            |name: &&str| name.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        // `lifespan` is the RDMA core's setting for how long it keeps the others.
        let name =
            file.file_name()?.to_str().filter(|&name| name != "lifespan").filter(is_plain)?;
        Some((name.to_owned(), sysfs::read(&file)?.parse().ok()?))
    };
    let of_adapter = |device: std::path::PathBuf| {
        let counters = sysfs::entries(&device.join("ports/1/hw_counters")).filter_map(counter);
        Some((device.file_name()?.to_string_lossy().into_owned(), counters.collect()))
    };
    let adapters = sysfs::devices().filter(|device| adapter::is_fastlinq(device));
    let adapter_counters = adapters.filter_map(of_adapter).collect();
    Ok(Metrics { survey: Observer::default().start()?, adapter_counters })
}

/// The labels of a sample, as they are written.
#[derive(Clone, Default)]
struct Labels(String);

impl Labels {
    fn and(&self, name: &str, value: impl Display) -> Self {
        let value =
            value.to_string().replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let comma = if self.0.is_empty() { "" } else { "," };
        Self(format!("{}{comma}{name}=\"{value}\"", self.0))
    }
}

/// For each metric, its help and its samples.
#[derive(Default)]
struct Families(BTreeMap<String, (&'static str, BTreeMap<String, u64>)>);

impl Families {
    /// Samples with the same labels are summed, since Prometheus would refuse them all.
    fn add(&mut self, name: &str, help: &'static str, labels: &Labels, value: u64) {
        let (_, samples) = self.0.entry(name.to_owned()).or_insert((help, BTreeMap::new()));
        let sum = samples.entry(labels.0.clone()).or_default();
        *sum = sum.saturating_add(value);
    }

    fn add_process(&mut self, process: &Process) {
        let labels = Labels::default().and("pid", process.pid);
        let provider = serde_json::json!(process.provider);
        let info = labels.and("command", &process.command).and("uid", process.uid);
        let info = info.and("provider", provider.as_str().unwrap_or_default());
        for adapter in &process.adapters {
            let help = "A process that has an adapter open, and who serves it.";
            self.add("process_info", help, &info.and("adapter", adapter), 1);
        }
        for kind in problems::KINDS {
            let count = process.problems.iter().filter(|problem| problem.kind == kind).count();
            let help = "How many problems qedrctl ps names.";
            self.add("process_problems", help, &labels.and("kind", kind), count as u64);
        }
        for context in &process.contexts {
            self.add_context(context, &labels.and("adapter", &context.adapter));
        }
    }

    fn add_context(&mut self, context: &Context, labels: &Labels) {
        for qp in &context.qps {
            self.add_qp(qp, &labels.and("qp", format_args!("{:#x}", qp.number)));
        }
        for srq in &context.srqs {
            self.add_queue("srq", &srq.queue, &labels.and("srq", srq.number));
        }
        for cq in &context.cqs {
            let labels = &labels.and("cq", cq.number);
            self.add("cq_capacity", "How many completions fit.", labels, cq.capacity);
            self.add("cq_polled_total", "The adapter's CQEs that were polled.", labels, cq.polled);
            self.add("cq_armed", "Whether the CQ is armed for an event.", labels, cq.armed.into());
            if let Some(unpolled) = cq.unpolled {
                self.add("cq_unpolled", "Whether a completion waits.", labels, unpolled.into());
            }
        }
    }

    fn add_qp(&mut self, qp: &Qp, labels: &Labels) {
        let peer = qp.peer.map(|peer| (peer.gid.to_string(), format!("{:#x}", peer.qp)));
        let (peer_gid, peer_qp) = peer.unwrap_or_default();
        let info = labels.and("transport", qp.transport).and("state", qp.state.unwrap_or_default());
        self.add("qp_info", "A QP.", &info.and("peer_gid", peer_gid).and("peer_qp", peer_qp), 1);
        let status = qp.last_error.as_ref().map_or(0, |error| error.status.into());
        self.add("qp_last_error", "The ibv_wc_status of the last failure, or 0.", labels, status);
        self.add("qp_dpm_sends_total", "Sends that went by DPM.", labels, qp.sent_by_dpm);
        for (name, queue) in [("send", &qp.send), ("receive", &qp.receive)] {
            queue.iter().for_each(|queue| self.add_queue("qp", queue, &labels.and("queue", name)));
        }
        for (cause, &count) in &qp.ud_drops {
            self.add("qp_ud_drops_total", "Datagrams dropped.", &labels.and("cause", cause), count);
        }
    }

    fn add_queue(&mut self, object: &str, queue: &Queue, labels: &Labels) {
        let refused = "Posts refused for going beyond what the program asked for.";
        for (name, help, labels, value) in [
            ("depth", "How many requests the queue takes.", labels, queue.depth),
            ("posted_total", "Requests posted.", labels, queue.posted),
            ("outstanding", "Requests with no completion polled.", labels, queue.outstanding),
            ("refused_total", refused, &labels.and("cause", "depth"), queue.refused_full),
            ("refused_total", refused, &labels.and("cause", "caps"), queue.refused_beyond_caps),
        ] {
            self.add(&format!("{object}_{name}"), help, labels, value);
        }
    }
}

impl Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut families = Families::default();
        self.survey.processes.iter().for_each(|process| families.add_process(process));
        for (adapter, counters) in &self.adapter_counters {
            let labels = &Labels::default().and("adapter", adapter);
            families.add("adapter_info", "A FastLinQ adapter.", labels, 1);
            for (name, &value) in counters {
                let help = "One of the adapter's own counters.";
                families.add(&format!("adapter_{name}_total"), help, labels, value);
            }
        }
        for (name, (help, samples)) in families.0 {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            writeln!(f, "# HELP qedr_{name} {help}\n# TYPE qedr_{name} {kind}")?;
            samples
                .iter()
                .try_for_each(|(labels, value)| writeln!(f, "qedr_{name}{{{labels}}} {value}"))?;
        }
        Ok(())
    }
}

impl Report for Metrics {
    fn exit(&self) -> Exit {
        Exit::Success
    }
}
