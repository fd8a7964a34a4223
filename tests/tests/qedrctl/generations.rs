//! The one built provider under each rdma-core that `cargo xtask test generations` has fetched.

use crate::machine::Machine;
use crate::{Run, all_groups, groups_passed};
use qedr_tests::{Provider, Sim, built};
use rdma_core_sys::private::{GENERATIONS, Generation};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use std::{env, fs};

/// A `qedrctl` that runs on one rdma-core.
struct Bench {
    directory: PathBuf,
    /// That rdma-core's own libqedr.
    stock: PathBuf,
    /// Our row for it, unless it is outside the table or has been altered.
    generation: Option<&'static Generation>,
    /// Whether it came out after the table's last row.
    is_newer: bool,
    is_altered: bool,
}

fn benches() -> Vec<Bench> {
    let fetched = env::var_os("QEDR_GENERATIONS").expect("run by cargo xtask test generations");
    let bench = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().unwrap();
        let (release, origin) = name.split_once('-').unwrap();
        let release = release.parse().unwrap();
        let generation = GENERATIONS.iter().find(|row| row.releases.contains(&release));
        let is_altered = origin == "altered";
        Bench {
            directory: entry.path(),
            stock: fs::read_link(entry.path().join("stock")).unwrap(),
            generation: generation.filter(|_| !is_altered),
            is_newer: GENERATIONS.iter().all(|row| release > *row.releases.end()),
            is_altered,
        }
    };
    let entries = fs::read_dir(Path::new(&fetched).join("benches")).unwrap();
    entries.map(Result::unwrap).map(bench).collect()
}

fn known() -> Vec<Bench> {
    let known: Vec<_> = benches().into_iter().filter(|b| b.generation.is_some()).collect();
    assert!(!known.is_empty(), "no release that the table knows could be fetched");
    known
}

impl Bench {
    /// Runs `qedrctl --json` with libibverbs told to load `libraries`, in that order.
    fn qedrctl(&self, sim: &Sim, libraries: &[&Path], arguments: &[&str]) -> Run {
        println!("{}, iWARP: {}", self.directory.display(), sim.iwarp);
        let stems = libraries.iter().map(|path| path.to_str().unwrap().rsplit_once("-rdmav"));
        let stems: Vec<_> = stems.map(|parts| parts.unwrap().0).collect();
        let mut command = sim.clone().provider(Provider::Stock).command("env");
        command.arg(format!("RDMAV_DRIVERS={}", stems.join(":")));
        Run::of(command.arg(self.directory.join("qedrctl")).arg("--json").args(arguments))
    }

    /// Copies our library into `directory`, with `name` in place of stock's `libqedr`.
    fn copy_ours(&self, directory: &Path, name: &str) -> PathBuf {
        let stock_name = self.stock.file_name().unwrap().to_str().unwrap();
        let copy = directory.canonicalize().unwrap().join(stock_name.replace("libqedr", name));
        fs::copy(built("libqedr_rs.so"), &copy).unwrap();
        copy
    }

    /// Requires that `report` comes from this rdma-core, and not from the machine's own.
    fn recognises(&self, report: &Value) {
        let library = Path::new(report["rdma_core"]["library"].as_str().unwrap());
        let stock = self.stock.canonicalize().unwrap();
        assert!(stock.starts_with(library.parent().unwrap()), "{library:?}");
        let releases = self.generation.map(|row| [row.releases.start(), row.releases.end()]);
        assert_eq!(report["rdma_core"]["releases"], json!(releases));
    }
}

fn server(name: &str, library: &Path) -> Value {
    json!({ "name": name, "library": library.canonicalize().unwrap() })
}

/// Every group of the check, with both ours and that release's stock.
fn moves_data(sim: &Sim) {
    for bench in known() {
        let check = ["check", "--quick", "qedr0", "qedr1"];
        let report = bench.qedrctl(sim, &[&bench.stock], &check).exited(0).json();
        bench.recognises(&report);
        assert_eq!(report["ours"], server("qedr_rs", &built("libqedr_rs.so")));
        assert_eq!(report["stock"], server("qedr", &bench.stock));
        assert_eq!(groups_passed(&report), all_groups(sim));
    }
}

#[test]
#[ignore = "needs the libraries that cargo xtask test generations fetches"]
fn one_file_moves_data_under_each_on_roce() {
    moves_data(&Sim::new());
}

#[test]
#[ignore = "needs the libraries that cargo xtask test generations fetches"]
fn one_file_moves_data_under_each_on_iwarp() {
    moves_data(&Sim::new().iwarp());
}

#[test]
#[ignore = "needs the libraries that cargo xtask test generations fetches"]
fn it_works_under_the_name_of_the_stock_file() {
    for bench in known() {
        let directory = tempfile::tempdir().unwrap();
        let copy = bench.copy_ours(directory.path(), "libqedr");
        let check = ["check", "--quick", "qedr0", "qedr1"];
        let report = bench.qedrctl(&Sim::new().iwarp(), &[&copy], &check).exited(0).json();
        assert_eq!(report["ours"], server("qedr_rs", &copy));
    }
}

#[test]
#[ignore = "needs the libraries that cargo xtask test generations fetches"]
fn it_serves_first_where_it_knows_the_layout_and_declines_elsewhere() {
    for bench in benches().iter().filter(|bench| !bench.is_newer) {
        let directory = tempfile::tempdir().unwrap();
        let ours = bench.copy_ours(directory.path(), "libqedr_rs");
        let status = bench.qedrctl(&Sim::new(), &[&ours, &bench.stock], &["status"]);
        assert!(!status.stderr.contains("libqedr_rs"), "it did not load: {}", status.stderr);
        let report = status.exited(bench.generation.is_none().into()).json();
        bench.recognises(&report);
        let adapter = &report["adapters"][0];
        if bench.generation.is_some() {
            assert_eq!(adapter["provider"], server("qedr_rs", &ours));
        } else {
            assert_eq!(adapter["provider"], server("qedr", &bench.stock));
            let why = adapter["why_not_ours"].as_str().unwrap();
            assert!(why.contains("declines this rdma-core"), "{why}");
            assert_eq!(
                why.contains("layout of provider ABI 34: 77 ops"),
                bench.is_altered,
                "{why}"
            );
        }
    }
}

/// A new release is no fault of ours. Serving one wrongly, or breaking its programs, would be.
#[test]
#[ignore = "needs the libraries that cargo xtask test generations fetches"]
fn a_release_newer_than_the_table_is_declined_unless_it_has_a_known_layout() {
    for bench in benches().iter().filter(|bench| bench.is_newer) {
        let directory = tempfile::tempdir().unwrap();
        let ours = bench.copy_ours(directory.path(), "libqedr_rs");
        let run = |arguments| bench.qedrctl(&Sim::new(), &[&ours, &bench.stock], arguments);
        let status = run(&["status"]);
        assert!(!status.stderr.contains("libqedr_rs"), "it did not load: {}", status.stderr);
        let adapter = &status.json()["adapters"][0];
        let verdict = if adapter["provider"] == server("qedr_rs", &ours) {
            run(&["check", "--quick", "qedr0", "qedr1"]).exited(0);
            "it has a known layout, and data moved"
        } else {
            assert_eq!(adapter["provider"], server("qedr", &bench.stock));
            assert!(adapter["why_not_ours"].as_str().unwrap().contains("declines this rdma-core"));
            "it was declined, and stock served"
        };
        fs::write(bench.directory.join("verdict"), verdict).unwrap();
    }
}

#[test]
#[ignore = "needs the libraries that cargo xtask test generations fetches"]
fn env_switches_each_and_a_prefix_switches_condas() {
    for bench in known() {
        let mut machine = Machine::new();
        let status = format!("'{}' status", bench.directory.join("qedrctl").display());
        let job = machine.shell(&format!(r#"eval "$(qedrctl env)"; {status} --json"#)).exited(0);
        bench.recognises(&job.json());
        if !bench.directory.to_str().unwrap().ends_with("-conda") {
            continue;
        }

        let prefix = bench.stock.ancestors().nth(3).unwrap().to_str().unwrap();
        fs::create_dir_all(machine.path("conda/libibverbs.d")).unwrap();
        machine.write("conda/libibverbs.d/qedr.driver", "driver qedr\n");
        machine.mount(&machine.path("conda"), &format!("{prefix}/etc"));
        machine.qedrctl("enable").exited(0);
        let by_variable = machine.shell(&format!("LD_LIBRARY_PATH='{prefix}/lib' qedrctl status"));
        by_variable.exited(1).said("not enabled; run \"qedrctl enable --prefix");
        machine.shell(&format!("qedrctl enable --prefix '{prefix}'; {status}")).exited(0);
        machine.shell(&format!("qedrctl disable --prefix '{prefix}'; {status}")).exited(1);
    }
}
