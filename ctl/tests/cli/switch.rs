//! `enable` and `disable`.

use crate::{QEDRCTL, Run, run};
use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

const MAIN: &str = "etc/libibverbs.d/qedr.driver";
const STOCK: &str = "driver qedr\n";
const OURS: &str = "driver qedr_rs # added by qedrctl\n";
const OUR_LIBRARY: &str = "usr/lib64/libibverbs/libqedr_rs-rdmav34.so";
const NOBODY: u32 = 65534;

/// A system tree with both providers installed.
struct System(TempDir);

impl System {
    fn new(qedr_driver: impl AsRef<[u8]>) -> Self {
        let system = Self(tempfile::tempdir().unwrap());
        system.write(MAIN, qedr_driver);
        system.write("etc/libibverbs.d/mlx5.driver", "driver mlx5\n");
        system.write("usr/lib64/libibverbs/libqedr-rdmav34.so", "");
        system.write(OUR_LIBRARY, "");
        system
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self.chmod(name, 0o644);
    }

    fn chmod(&self, name: &str, mode: u32) {
        fs::set_permissions(self.path(name), Permissions::from_mode(mode)).unwrap();
    }

    fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn command(&self, program: impl AsRef<Path>, action: &str) -> Command {
        let mut command = Command::new(program.as_ref());
        command.args([action, "--root"]).arg(self.0.path());
        command
    }

    fn attempt(&self, action: &str) -> Run {
        run(&mut self.command(QEDRCTL, action))
    }

    /// Runs `action`, which must succeed, and returns what it said.
    fn ctl(&self, action: &str) -> String {
        let run = self.attempt(action);
        assert_eq!((run.code, run.stderr.as_str()), (0, ""));
        run.stdout
    }

    /// The mode, owner and bytes of everything in the configuration directory.
    fn snapshot(&self) -> BTreeMap<PathBuf, (u32, u32, Option<Vec<u8>>)> {
        let entries = fs::read_dir(self.path("etc/libibverbs.d")).unwrap().map(Result::unwrap);
        let describe = |entry: fs::DirEntry| {
            let metadata = entry.metadata().unwrap();
            (entry.path(), (metadata.mode(), metadata.uid(), fs::read(entry.path()).ok()))
        };
        entries.map(describe).collect()
    }

    /// Enables twice, calls `inspect` with what was said, and disables twice.
    fn round_trip(&self, inspect: impl FnOnce(&str)) {
        let before = self.snapshot();
        let said = self.ctl("enable");
        let enabled = self.snapshot();
        assert!(self.ctl("enable").ends_with("already enabled.\n"));
        assert_eq!(self.snapshot(), enabled);
        inspect(&said);
        assert!(self.ctl("disable").contains("is disabled"));
        assert!(self.ctl("disable").ends_with("already disabled.\n"));
        assert_eq!(self.snapshot(), before);
    }

    /// Requires `enable` to fail with `cause`, and to change nothing.
    fn refuses(&self, cause: &str) {
        let before = self.snapshot();
        let refused = self.attempt("enable");
        assert!(refused.code == 1 && refused.stderr.contains(cause), "{refused:?}");
        assert_eq!(self.snapshot(), before);
    }
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

#[test]
fn one_line_is_added_and_no_file() {
    let system = System::new(STOCK);
    system.round_trip(|said| {
        assert_eq!(system.read(MAIN), [STOCK, OURS].concat());
        assert_eq!(system.snapshot().len(), 2);
        assert!(!said.contains("Warning"), "{said}");
    });
}

#[test]
fn files_are_restored_however_they_were_saved() {
    let fallback = "driver qedr # added by qedrctl\ndriver qedr_rs # added by qedrctl\n";
    let unended = "\ndriver qedr_rs # added by qedrctl, with the newline before it\n";
    let cases: [(&[u8], &str, Option<&str>); 9] = [
        (b"driver qedr", unended, None),
        (b"\n\t driver\tqedr  # ours \n\n\n", OURS, None),
        (b"# caf\xe9\ndriver qedr\n# the end", unended, None),
        (b"", fallback, None),
        (b"#driver qedr\n", fallback, None),
        (b"driver qedr_rs\ndriver qedr\n", OURS, None),
        (b"# note\r\ndriver qedr\r\n", fallback, Some("line 2 has a carriage return")),
        (b"\xef\xbb\xbfdriver qedr\n", fallback, Some("line 1 starts with a byte-order mark")),
        (b"\xfe\xff\0d\0r\0i\0v\0e\0r\0 \0q\0e\0d\0r\0\n", fallback, Some("line 1 is UTF-16")),
    ];
    for (saved, added, warning) in cases {
        let system = System::new(saved);
        system.round_trip(|said| {
            assert_eq!(fs::read(system.path(MAIN)).unwrap(), [saved, added.as_bytes()].concat());
            assert!(warning.map_or(!said.contains("Warning"), |w| said.contains(w)), "{said}");
        });
    }
}

#[test]
fn edits_made_while_enabled_are_kept() {
    type Edit = fn(String) -> String;
    let cases: [(&str, Edit, &str); 6] = [
        (STOCK, |text| format!("# top\n{text}driver siw\n"), "# top\ndriver qedr\ndriver siw\n"),
        ("driver qedr", |text| text + "driver siw\n", "driver qedr\ndriver siw\n"),
        (STOCK, |text| text.trim_end().to_owned(), STOCK),
        (STOCK, |text| text.repeat(2), "driver qedr\ndriver qedr\n"),
        // Stock's own line is lost, so it is put back.
        (STOCK, |text| text.replace(STOCK, "# gone\n"), "# gone\ndriver qedr\n"),
        (STOCK, |text| text.replace('\n', "\r\n"), "driver qedr\r\ndriver qedr\n"),
    ];
    for (original, edit, expected) in cases {
        let system = System::new(original);
        system.ctl("enable");
        system.write(MAIN, edit(system.read(MAIN)));
        system.ctl("disable");
        assert_eq!(system.read(MAIN), expected);
    }
}

#[test]
fn enabling_again_overtakes_a_later_stock_line() {
    let system = System::new([STOCK, OURS, STOCK].concat());
    system.ctl("enable");
    assert_eq!(system.read(MAIN), [STOCK, STOCK, OURS].concat());
}

#[test]
fn a_line_written_by_hand_counts() {
    let system = System::new("driver qedr\ndriver qedr_rs\n");
    assert_eq!(system.ctl("enable"), "qedr-rs is already enabled.\n");
    for by_hand in ["driver qedr\ndriver qedr_rs\n", "driver /opt/lib/libqedr_rs\n"] {
        system.write(MAIN, by_hand);
        system.ctl("disable");
        assert_eq!(system.read(MAIN), STOCK);
    }
}

#[test]
fn a_backup_in_the_directory_cannot_undo_the_switch() {
    let backup = "etc/libibverbs.d/qedr.driver.bak";
    let system = System::new(STOCK);
    system.write(backup, STOCK);
    system.round_trip(|said| {
        assert_eq!(system.read(backup), [STOCK, OURS].concat());
        assert!(said.contains(backup));
    });
    system.write(backup, [STOCK, OURS].concat());
    system.ctl("disable");
    assert_eq!(system.read(backup), STOCK);
}

#[test]
fn a_missing_file_is_made_for_everyone_and_removed_again() {
    let system = System::new("");
    system.remove(MAIN);
    let mut strict = Command::new("sh");
    strict.args(["-c", r#"umask 077; "$0" enable --root "$1""#, QEDRCTL]).arg(system.path(""));
    assert_eq!(run(&mut strict).code, 0);
    assert_eq!(fs::metadata(system.path(MAIN)).unwrap().mode() & 0o777, 0o644);
    assert!(system.read(MAIN).starts_with("driver qedr #"));
    assert!(system.ctl("disable").contains("no provider is configured"));
    assert!(!system.path(MAIN).exists());
}

#[test]
fn mode_owner_and_attributes_are_kept() {
    let system = System::new(STOCK);
    xattr::set(system.path(MAIN), "user.note", b"ours").unwrap();
    system.chmod(MAIN, 0o440);
    chown(system.path(MAIN), is_root().then_some(NOBODY), None).unwrap();
    system.round_trip(|said| assert!(said.contains("other users can't read it"), "{said}"));
    assert_eq!(xattr::get(system.path(MAIN), "user.note").unwrap().unwrap(), b"ours");
}

#[test]
fn links_are_kept_and_never_lead_out_of_the_tree() {
    let elsewhere = tempfile::NamedTempFile::new().unwrap();
    let inside = elsewhere.path().to_str().unwrap().trim_start_matches('/');
    for target in [format!("/{inside}"), format!("../../../../../../../../{inside}")] {
        let system = System::new("");
        system.remove(MAIN);
        system.write(inside, STOCK);
        symlink(&target, system.path(MAIN)).unwrap();
        symlink("qedr.driver", system.path("etc/libibverbs.d/alias")).unwrap();
        system.round_trip(|_| assert_eq!(system.read(inside), [STOCK, OURS].concat()));
        assert_eq!(system.read(inside), STOCK);
        assert_eq!(fs::read(&elsewhere).unwrap(), b"");
    }
}

#[test]
fn what_is_not_a_file_is_left_alone() {
    for target in ["/dev/null", "qedr.driver", "/etc"] {
        let system = System::new("");
        system.remove(MAIN);
        symlink(target, system.path(MAIN)).unwrap();
        system.refuses("neither a file nor a link to one");
        assert!(system.ctl("disable").contains("already disabled"));
    }
}

#[test]
fn a_huge_file_is_refused() {
    let system = System::new(STOCK);
    fs::File::create(system.path("etc/libibverbs.d/core")).unwrap().set_len(17 << 20).unwrap();
    system.refuses("libibverbs.d/core: 17825792 bytes are too many");
}

#[test]
fn no_file_changes_unless_all_can() {
    let system = System::new(STOCK);
    system.write("etc/libibverbs.d/second", STOCK);
    system.write("etc/libibverbs.d/second.qedrctl-draft", "");
    system.refuses("libibverbs.d/second");
}

#[test]
fn the_draft_of_a_killed_run_is_cleared_away() {
    let system = System::new(STOCK);
    system.write("etc/libibverbs.d/qedr.driver.qedrctl-draft/draft", "driver q");
    system.ctl("enable");
    assert_eq!(system.snapshot().len(), 2);
}

#[test]
fn readers_see_whole_files_while_runs_race() {
    let system = System::new(STOCK);
    std::thread::scope(|scope| {
        let system = &system;
        let writers = ["enable", "disable", "enable", "disable"]
            .map(|action| scope.spawn(move || (0..10).for_each(|_| drop(system.ctl(action)))));
        while !writers.iter().all(|writer| writer.is_finished()) {
            let text = system.read(MAIN);
            assert!(text == STOCK || text == [STOCK, OURS].concat(), "{text:?}");
        }
    });
    assert_eq!(system.snapshot().len(), 2);
}

#[test]
fn without_permission_it_says_so_and_changes_nothing() {
    let system = System::new([STOCK, OURS].concat());
    // Another user may not be able to reach the build directory.
    let program = system.path("qedrctl");
    assert_eq!(run(Command::new("cp").arg(QEDRCTL).arg(&program)).code, 0);
    system.chmod("", 0o755);
    system.chmod("etc/libibverbs.d", 0o555);
    let before = system.snapshot();
    for action in ["enable", "disable"] {
        let mut command = system.command(&program, action);
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        let refused = run(&mut command);
        assert!(refused.code == 4 && refused.stderr.contains("needs root"), "{refused:?}");
    }
    assert_eq!(system.snapshot(), before);
    system.chmod("etc/libibverbs.d", 0o755);
}

#[test]
fn a_library_where_libibverbs_does_not_look_is_named_by_path() {
    let system = System::new(STOCK);
    system.remove(OUR_LIBRARY);
    system.round_trip(|said| assert!(said.contains("is not installed"), "{said}"));
    system.write("usr/local/lib/libibverbs/libqedr_rs-rdmav33.so", "");
    system.round_trip(|said| assert!(said.contains("ABI number 34"), "{said}"));
    system.write("usr/local/lib/libibverbs/libqedr_rs-rdmav34.so", "");
    let line = "driver /usr/local/lib/libibverbs/libqedr_rs # added by qedrctl\n";
    system.round_trip(|_| assert_eq!(system.read(MAIN), [STOCK, line].concat()));
}

#[test]
fn a_tree_without_rdma_core_is_named() {
    let system = System::new(STOCK);
    fs::remove_dir_all(system.path("etc")).unwrap();
    let refused = system.attempt("enable");
    assert!(refused.code == 1 && refused.stderr.contains("there is no"), "{refused:?}");
    assert!(system.ctl("disable").contains("there is no"));
}

#[test]
fn json_gives_the_result_or_the_error() {
    let system = System::new(STOCK);
    let json = |command: &mut Command| -> serde_json::Value {
        serde_json::from_str(&run(command.arg("--json")).stdout).unwrap()
    };
    let changed = [system.path(MAIN).canonicalize().unwrap()];
    let expected = serde_json::json!({ "enabled": true, "changed": changed, "warnings": [] });
    assert_eq!(json(&mut system.command(QEDRCTL, "enable")), expected);
    let failed = json(Command::new(QEDRCTL).args(["disable", "--root"]).arg(system.path("none")));
    assert!(failed["error"].as_str().unwrap().contains("No such file"));
}
