//! `enable` and `disable`.

use crate::system::{FASTLINQ, MAIN, OUR_LIBRARY, STOCK, System};
use crate::{QEDRCTL, run};
use std::fs;
use std::os::unix::fs::{MetadataExt, chown, symlink};
use std::os::unix::process::CommandExt;
use std::process::Command;

const OURS: &str = "driver qedr_rs # added by qedrctl\n";
const NOBODY: u32 = 65534;

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

#[test]
fn one_line_is_added_and_no_file() {
    let system = System::new(STOCK);
    system.round_trip(|said| {
        assert_eq!(system.read(MAIN), [STOCK, OURS].concat());
        assert_eq!(system.driver_files(), 2);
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
fn stock_comes_back_however_its_line_was_lost() {
    type Edit = fn(String) -> String;
    let cases: [(Edit, &str); 5] = [
        (|text| text.replace(STOCK, ""), STOCK),
        (|text| format!("#{text}"), "#driver qedr\ndriver qedr\n"),
        (|text| text.replace('\n', "\r\n"), "driver qedr\r\ndriver qedr\n"),
        (|_| "driver qedr_rs".into(), STOCK),
        (|_| "driver /opt/lib/libqedr_rs\n".into(), STOCK),
    ];
    for ((edit, expected), backup) in cases.into_iter().flat_map(|c| [(c, ""), (c, STOCK)]) {
        for enables in 0..3 {
            let system = System::new(STOCK);
            system.write("etc/libibverbs.d/qedr.driver~", backup);
            system.ctl("enable");
            system.write(MAIN, edit(system.read(MAIN)));
            for _ in 0..enables {
                system.ctl("enable");
                assert_eq!(system.read(MAIN), [expected, OURS].concat());
            }
            system.ctl("disable");
            assert_eq!(system.read(MAIN), expected);
        }
    }
}

/// These are on users' machines, so they may never change.
#[test]
fn every_line_that_a_release_has_written_is_understood() {
    let cases = [
        ("driver qedr\ndriver qedr_rs # added by qedrctl\n", Some(STOCK)),
        (
            "driver qedr\ndriver qedr_rs # added by qedrctl, with the newline before it\n",
            Some("driver qedr"),
        ),
        ("driver qedr # added by qedrctl\ndriver qedr_rs # added by qedrctl\n", Some("")),
        (
            "#\ndriver qedr # added by qedrctl, with the newline before it\n\
             driver qedr_rs # added by qedrctl\n",
            Some("#"),
        ),
        (
            "driver qedr # added by qedrctl, with this file\ndriver qedr_rs # added by qedrctl\n",
            None,
        ),
    ];
    for (written, original) in cases {
        for text in [written.to_owned(), written.replace("qedr_rs", "/opt/lib/libqedr_rs")] {
            let system = System::new(&text);
            system.ctl("disable");
            assert_eq!(fs::read_to_string(system.path(MAIN)).ok().as_deref(), original);
            system.write(MAIN, &text);
            system.ctl("enable");
            assert_eq!(system.read(MAIN), written);
        }
    }
}

#[test]
fn a_prefix_is_switched_by_itself() {
    let conda = "opt/my+env/etc/libibverbs.d/qedr.driver";
    let system = System::new(STOCK);
    system.plug_in("qedr0", FASTLINQ);
    system.write(conda, STOCK);
    system.write("opt/my+env/lib/libibverbs/libqedr-rdmav34.so", "");
    let before = system.snapshot();
    assert!(!system.ctl("enable --prefix /opt/my+env").contains("Warning"));
    let ours = "driver /usr/lib64/libibverbs/libqedr_rs # added by qedrctl\n";
    assert_eq!([system.read(conda), system.read(MAIN)], [[STOCK, ours].concat(), STOCK.into()]);
    assert!(system.read("opt/my+env/etc/ucx/ucx.conf").contains("UCX_FENCE_MODE=weak"));
    assert!(!system.path("etc/ucx").exists());
    assert!(system.ctl("disable").ends_with("already disabled.\n"));
    system.ctl("disable --prefix opt/my+env/");
    assert_eq!(system.snapshot(), before);

    for (prefix, cause) in [("/opt", "no rdma-core of its own"), ("/srv", "--prefix /srv: No such")]
    {
        let refused = system.attempt(&format!("enable --prefix {prefix}"));
        assert!(refused.code == 1 && refused.stderr.contains(cause), "{refused:?}");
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
    system.plug_in("qedr0", FASTLINQ);
    let mut strict = Command::new("sh");
    strict.env("SYSFS_PATH", system.path("sys"));
    strict.args(["-c", r#"umask 077; "$0" enable --root "$1""#, QEDRCTL]).arg(system.path(""));
    assert_eq!(run(&mut strict).code, 0);
    for (name, mode) in [(MAIN, 0o644), ("etc/ucx", 0o755), ("etc/ucx/ucx.conf", 0o644)] {
        assert_eq!(fs::metadata(system.path(name)).unwrap().mode() & 0o777, mode);
    }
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
fn whatever_runs_next_clears_away_the_drafts_of_a_killed_run() {
    const BACKUP: &str = "etc/libibverbs.d/backup";
    let arrangements: [fn(&System); 4] = [
        |_| {},
        |system| system.remove(MAIN),
        |system| {
            system.write("opt/qedr.driver", STOCK);
            system.remove(MAIN);
            symlink("/opt/qedr.driver", system.path(MAIN)).unwrap();
        },
        |system| {
            system.write(MAIN, "");
            system.write(BACKUP, STOCK);
        },
    ];
    for arrange in arrangements {
        let system = System::new(STOCK);
        arrange(&system);
        let disabled = system.snapshot();
        system.kill("enable");
        assert_ne!(system.snapshot(), disabled, "it left no draft");
        system.ctl("disable");
        assert_eq!(system.snapshot(), disabled);

        system.ctl("enable");
        let enabled = system.snapshot();
        system.ctl("disable");
        system.kill("enable");
        system.ctl("enable");
        assert_eq!(system.snapshot(), enabled);
    }

    let system = System::new([STOCK, OURS].concat());
    let enabled = system.snapshot();
    system.kill("disable");
    // The draft of a file that has since been deleted.
    system.write(&format!("{BACKUP}.qedrctl-draft/draft"), STOCK);
    assert!(system.ctl("enable").ends_with("already enabled.\n"));
    assert_eq!(system.snapshot(), enabled);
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
    assert_eq!(system.driver_files(), 2);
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
