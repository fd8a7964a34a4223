//! Watches the built library's instructions run, to see that every doorbell has its fences.
//!
//! No simulator shows a missing fence, since it takes stores in order whatever the CPU would do.

use qedr_bench::cases::{IDLE, Opcode, RECEIVES, Receives, Sends, Traffic, WRITES, Work};
use qedr_bench::cases::{inline, receives, sends};
use qedr_bench::fences::Counts;
use qedr_bench::pool::Launch;
use qedr_bench::worker::{Abilities, Order};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Command;

const SFENCE: [u8; 3] = [0x0f, 0xae, 0xf8];
const NOP: [u8; 3] = [0x0f, 0x1f, 0x00];

/// Some traffic on RoCE or iWARP, or else a QP's connection.
type Scene = Option<(Traffic, bool)>;
/// That, and the provider's settings.
type Route = (Scene, &'static [(&'static str, &'static str)]);

fn bench() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_qedr-bench"))
}

fn library() -> PathBuf {
    bench().with_file_name("libqedr_rs.so")
}

fn paths() -> Vec<Route> {
    let idle = |opcode| Sends { opcode, ..IDLE };
    let mut shapes = vec![WRITES, Sends { list: 4, ..WRITES }, Sends { pieces: 2, ..WRITES }];
    shapes.extend([inline(WRITES, 40, 1), inline(WRITES, 40, 2), IDLE, idle(Opcode::FetchAdd)]);
    shapes.push(Sends { pieces: 4, ..IDLE });
    for opcode in [Opcode::Write, Opcode::WriteImm, Opcode::Send, Opcode::SendImm] {
        shapes.extend([inline(idle(opcode), 8, 1), inline(idle(opcode), 256, 1)]);
    }
    let mut paths = vec![None, Some((Traffic { arm: true, ..sends(IDLE) }, false))];
    paths.extend(shapes.iter().map(|&shape| Some((sends(shape), false))));
    paths.extend(
        [WRITES, IDLE].map(|shape| Some((Traffic { extended: true, ..sends(shape) }, false))),
    );
    paths.push(Some((sends(inline(IDLE, 8, 1)), true)));
    for shape in [RECEIVES, Receives { list: 4, ..RECEIVES }, Receives { sges: 2, ..RECEIVES }] {
        paths.extend([false, true].map(|iwarp| Some((receives(shape), iwarp))));
    }
    let mut routes: Vec<Route> = paths.into_iter().map(|path| (path, &[][..])).collect();
    routes.push((Some((sends(Sends { list: 4, ..WRITES }), false)), &[("QEDR_RS_COALESCE", "1")]));
    for iwarp in [false, true] {
        let list = Some((receives(Receives { list: 4, ..RECEIVES }), iwarp));
        routes.push((list, &[("QEDR_RS_LIKE_STOCK", "receive-lists")]));
    }
    routes
}

fn trace(library: &Path, &(path, env): &Route) -> Counts {
    let (provider, iwarp) = (library.as_os_str(), path.is_some_and(|(_, iwarp)| iwarp));
    let mut worker = Launch { bench: bench(), provider, iwarp, env }.start().unwrap();
    let Some((traffic, _)) = path else { return worker.ask(&Order::CountConnection).unwrap() };
    worker.ask::<()>(&Order::Prepare(Work::Data(traffic), Abilities::Extended)).unwrap();
    worker.ask(&Order::Count(1)).unwrap()
}

/// The address of every `sfence` in the library, and its offset in the file.
fn fences_in(library: &Path) -> BTreeMap<u64, usize> {
    let objdump = |option: &str| {
        let output = Command::new("objdump").arg(option).arg(library).output().unwrap();
        assert!(output.status.success(), "objdump failed");
        String::from_utf8(output.stdout).unwrap()
    };
    let hex = |text: &str| u64::from_str_radix(text.trim(), 16).unwrap();
    let sections = objdump("--section-headers");
    let text: Vec<_> = sections
        .lines()
        .find(|line| line.contains(" .text "))
        .unwrap()
        .split_whitespace()
        .collect();
    let shift = hex(text[3]) - hex(text[5]);
    let code = objdump("--disassemble");
    let fences = code.lines().filter(|line| line.trim_end().ends_with("\tsfence"));
    let addresses = fences.map(|line| hex(line.split(':').next().unwrap()));
    addresses.map(|address| (address, usize::try_from(address - shift).unwrap())).collect()
}

#[test]
fn every_doorbell_has_its_fences_and_each_fence_is_missed_when_removed() {
    let library = library();
    let mut path_through = BTreeMap::new();
    for path in paths() {
        let counts = trace(&library, &path);
        assert!(counts.doorbell_stores > 0.0, "no doorbell was seen on {path:?}");
        assert_eq!(counts.unfenced, BTreeSet::new(), "on {path:?}");
        for address in counts.fence_addresses {
            path_through.entry(address).or_insert(path);
        }
    }

    let fences = fences_in(&library);
    let unreached: Vec<_> = fences.keys().filter(|at| !path_through.contains_key(at)).collect();
    assert!(unreached.is_empty(), "no path here reaches the fences at {unreached:#x?}");

    let original = std::fs::read(&library).unwrap();
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let damaged = directory.path().join("libqedr_rs.so");
    for (address, &offset) in &fences {
        let mut bytes = original.clone();
        assert_eq!(bytes[offset..offset + 3], SFENCE);
        bytes[offset..offset + 3].copy_from_slice(&NOP);
        std::fs::write(&damaged, bytes).unwrap();
        let counts = trace(&damaged, &path_through[address]);
        assert!(!counts.unfenced.is_empty(), "removing the fence at {address:#x} went unnoticed");
    }
    println!("{} fences, each of them missed when removed", fences.len());
}
