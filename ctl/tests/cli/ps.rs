//! `ps` on processes whose tables are made up, and so can hold anything.

use crate::{QEDRCTL, Run, run};
use qedr_telemetry::{Record, kind};
use rustix::fs::{MemfdFlags, memfd_create};
use serde_json::Value;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::mem::offset_of;
use std::os::unix::fs::{FileExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use zerocopy::IntoBytes;

const LABEL: &str = "qedr-rs:1:0.2.0:1:false:0:qedr0";
const WORDS: usize = size_of::<Record>() / 8;

/// A process that does nothing but hold a file open.
struct Holder {
    child: Child,
    table: File,
}

impl Holder {
    fn new(label: &str) -> Self {
        Self::named(Path::new("sleep"), label)
    }

    fn named(program: &Path, label: &str) -> Self {
        let table = File::from(memfd_create(label, MemfdFlags::CLOEXEC).unwrap());
        let mut command = Command::new(program);
        let child = command.arg("600").stdin(table.try_clone().unwrap()).spawn().unwrap();
        Self { child, table }
    }

    fn write(&self, index: usize, words: &[u64; WORDS]) {
        self.table.write_all_at(words.as_bytes(), (index * size_of::<Record>()) as u64).unwrap();
    }

    fn ps(&self) -> Command {
        let mut command = Command::new(QEDRCTL);
        command.arg("ps").arg(self.child.id().to_string());
        command
    }

    /// The text of a run that must succeed, and print nothing that a terminal would act on.
    fn text(&self) -> String {
        let Run { code, stdout, stderr } = run(&mut self.ps());
        assert_eq!((code, stderr.as_str()), (0, ""));
        assert!(!stdout.contains(|c: char| c != '\n' && c.is_control()), "{stdout:?}");
        stdout
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

/// A record with these values at these offsets.
fn record(kind: u64, id: u64, fields: &[(usize, u64)]) -> [u64; WORDS] {
    let mut words = [0; WORDS];
    let names = [offset_of!(Record, kind), offset_of!(Record, id), offset_of!(Record, number)];
    for (offset, value) in names.into_iter().zip([kind, id, id]).chain(fields.iter().copied()) {
        words[offset / 8] = value;
    }
    words
}

/// A QP on CQ 1 with `posted` signaled sends outstanding.
fn waiting_qp(id: u64, posted: u64) -> [u64; WORDS] {
    let fields = [
        (offset_of!(Record, sq.posted), posted),
        (offset_of!(Record, sq.posted_at) + 8, posted),
        (offset_of!(Record, sq_depth), 64),
        (offset_of!(Record, send_cq), 1),
    ];
    record(kind::QP, id, &fields)
}

#[test]
fn another_version_or_an_impossible_table_gives_a_message() {
    assert!(Holder::new("qedr-rs:2:future").text().contains("another version of qedr-rs"));
    let holder = Holder::new(LABEL);
    holder.write(0, &[0xdead_beef_dead_beef; WORDS]);
    assert!(holder.text().contains("the table has been overwritten"));
    holder.table.set_len(1 << 50).unwrap();
    assert!(holder.text().contains("an impossible 1125899906842624 bytes"));
    holder.table.set_len(100).unwrap();
    assert!(!holder.text().contains('!'));
}

#[test]
fn any_counts_and_addresses_are_survived() {
    let (holder, mut random) = (Holder::new(LABEL), fastrand::Rng::with_seed(1));
    for index in 0..3000 {
        let mut words = [0; WORDS].map(|_| match random.u8(..4) {
            0 => random.u64(..),
            1 => u64::MAX - random.u64(..3),
            _ => random.u64(..5),
        });
        let small = [
            offset_of!(Record, kind),
            offset_of!(Record, number),
            offset_of!(Record, peer_qp_number),
            offset_of!(Record, sq_depth),
            offset_of!(Record, rq_depth),
        ];
        small.iter().for_each(|offset| words[offset / 8] = random.u64(..5));
        holder.write(index, &words);
    }
    assert!(holder.text().lines().count() > 1500);
    let metrics = run(Command::new(QEDRCTL).arg("metrics"));
    assert_eq!((metrics.code, metrics.stderr.as_str()), (0, ""));
}

#[test]
fn names_cannot_reach_the_terminal() {
    let directory = tempfile::tempdir().unwrap();
    let program = directory.path().join("\x1b[2J\u{9b}\u{202e}\r");
    symlink("/bin/sleep", &program).unwrap();
    for label in ["qedr-rs:1:\x1b]0;:1:false:0:\x07\n", "qedr-rs:\x1b[H"] {
        let text = Holder::named(&program, label).text();
        assert!(text.contains(r"\u{1b}[2J\u{9b}\u{202e}\r"), "{text}");
    }
}

#[test]
fn ten_thousand_stuck_queues_are_all_listed_and_summed_up() {
    let holder = Holder::new(LABEL);
    holder.write(0, &record(kind::CQ, 1, &[]));
    (1..=10_000).for_each(|index| holder.write(index, &waiting_qp(index as u64 + 1, 3)));
    let text = holder.text();
    assert_eq!(text.matches(" 3/64 ").count(), 10_000);
    assert_eq!(text.matches("or nobody polls CQ 1; root can tell which").count(), 5);
    assert!(text.contains("And 9995 more of stuck-sends"));
}

#[test]
fn watch_gives_rates_and_ends_with_its_process_or_its_reader() {
    let holder = Holder::new(LABEL);
    holder.write(0, &waiting_qp(2, 0));
    let start = || {
        let mut ps = holder.ps();
        ps.args(["--watch", "--json"]).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut watch = ps.spawn().unwrap();
        let lines = BufReader::new(watch.stdout.take().unwrap()).lines();
        (watch, lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap()))
    };
    let send = |frame: Value| frame["processes"][0]["contexts"][0]["qps"][0]["send"].clone();
    let (mut watch, mut frames) = start();
    assert_eq!(send(frames.next().unwrap())["rate"], 0);
    holder.write(0, &waiting_qp(2, 1 << 20));
    let moved = frames.by_ref().map(send).find(|send| send["posted"] == 1 << 20).unwrap();
    assert!((1..=1 << 20).contains(&moved["rate"].as_u64().unwrap()), "{moved}");
    drop(frames);
    assert!(watch.wait().unwrap().success());

    let (mut watch, mut frames) = start();
    frames.next().unwrap();
    drop(holder);
    assert!(frames.last().unwrap()["error"].as_str().unwrap().contains("process"));
    assert_eq!(watch.wait().unwrap().code(), Some(1));
}

#[test]
fn a_process_that_is_not_there_not_a_user_or_not_ones_own_is_named() {
    let ps = |pid: u32| run(Command::new(QEDRCTL).arg("ps").arg(pid.to_string()));
    assert!(ps(u32::MAX).stderr.contains("there is no process"));
    let unrelated = Holder::new("other");
    let refused = ps(unrelated.child.id());
    assert!(refused.code == 1 && refused.stderr.contains("has no FastLinQ adapter open"));

    // Another user may not be able to reach the build directory.
    let directory = tempfile::tempdir().unwrap();
    assert_eq!(run(Command::new("cp").arg(QEDRCTL).arg(directory.path())).code, 0);
    fs::set_permissions(&directory, fs::metadata("/usr").unwrap().permissions()).unwrap();
    let as_a_user = |arguments: &[&str]| {
        let mut command = Command::new(directory.path().join("qedrctl"));
        if rustix::process::geteuid().is_root() {
            command.uid(65534).gid(65534);
        }
        run(command.args(arguments))
    };
    assert_eq!(as_a_user(&["ps", "1"]).code, 4);
    assert!(as_a_user(&["ps"]).stdout.contains("Only root sees other users' processes"));
}
