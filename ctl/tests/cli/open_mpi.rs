//! What `enable` and `disable` do to Open MPI's parameter files.

use crate::system::{FASTLINQ, MAIN, STOCK, System};
use std::fs;
use std::os::unix::fs::symlink;

const DEBIAN: &str = "etc/openmpi/openmpi-mca-params.conf";
const RHEL: &str = "etc/openmpi-x86_64/openmpi-mca-params.conf";
const PREFIX: &str = "opt/mpi/etc/openmpi-mca-params.conf";
const OURS: &str = "# The next line was added by qedrctl\n\
    opal_common_ofi_provider_exclude = shm,sockets,tcp,udp,rstream,usnic,net,verbs;ofi_rxd\n";

#[test]
fn the_setting_is_added_unless_the_administrator_has_a_list() {
    let cases = [
        ("", OURS),
        ("pml = ^ucx", OURS),
        ("# mine\r\n\r\npml = ^ucx\r\n", OURS),
        ("# btl_ofi_provider_exclude = a\n// mtl_ofi_provider_exclude = a\n", OURS),
        ("/* old\nopal_common_ofi_provider_exclude = a\n*/\n", OURS),
        ("note = mtl_ofi_provider_exclude\n", OURS),
        ("opal_common_ofi_provider_exclude=shm", ""),
        ("pml = ob1\r\n\tmtl_ofi_provider_exclude = shm\r\n", ""),
        ("path = /*\n/* mine */ btl_ofi_provider_exclude =\n", ""),
        ("--mca btl_ofi_provider_exclude shm\n", ""),
        ("-x OMPI_MCA_mtl_ofi_provider_exclude=shm\n", ""),
        (OURS.split_once('\n').unwrap().1, ""),
    ];
    for (saved, added) in cases {
        let system = System::new(STOCK);
        system.write(DEBIAN, saved);
        system.round_trip(|_| assert_eq!(system.read(DEBIAN), [added, saved].concat()));
    }
}

#[test]
fn every_installation_gets_it_whatever_the_adapters_and_nothing_else_does() {
    let system = System::new(STOCK);
    system.round_trip(|said| assert!(!said.contains("openmpi"), "{said}"));
    system.plug_in("qedr0", FASTLINQ);
    system.plug_in("mlx5_0", "v000015B3d00001017");
    let others = [PREFIX, "etc/openmpi.bak/openmpi-mca-params.conf"];
    others.into_iter().chain([RHEL]).for_each(|name| system.write(name, ""));
    fs::create_dir(system.path("etc/openmpi")).unwrap();
    system.round_trip(|said| {
        assert!(said.contains(DEBIAN) && said.contains(RHEL), "{said}");
        assert_eq!(system.read(DEBIAN), OURS.replace("qedrctl", "qedrctl, with this file"));
        assert_eq!(system.read(RHEL), OURS);
        assert_eq!(others.map(|name| system.read(name)), ["", ""]);
    });
}

#[test]
fn a_prefix_gets_it_with_or_without_its_own_rdma_core() {
    for has_rdma_core in [true, false] {
        let system = System::new(STOCK);
        system.write(PREFIX, "pml = ob1");
        system.write(DEBIAN, "");
        if has_rdma_core {
            system.write(&format!("opt/mpi/{MAIN}"), STOCK);
        }
        let before = system.snapshot();
        let said = system.ctl("enable --prefix /opt/mpi");
        assert_eq!(said.contains("only its Open MPI"), !has_rdma_core, "{said}");
        assert_eq!(system.read(PREFIX), format!("{OURS}pml = ob1"));
        assert_eq!([system.read(DEBIAN), system.read(MAIN)], ["", STOCK]);
        system.ctl("disable --prefix /opt/mpi");
        assert_eq!(system.snapshot(), before);
    }
}

#[test]
fn edits_made_while_enabled_are_kept() {
    let system = System::new(STOCK);
    // Open MPI would take the carriage return for part of the last provider's name.
    system.write(DEBIAN, OURS.replace('\n', "\r\n") + "pml = ob1\r\n");
    system.ctl("enable");
    assert_eq!(system.read(DEBIAN), format!("{OURS}pml = ob1\r\n"));

    system.write(DEBIAN, format!("{OURS}mtl_ofi_provider_exclude = shm"));
    system.ctl("enable");
    assert_eq!(system.read(DEBIAN), "mtl_ofi_provider_exclude = shm");

    let edited = OURS.replace("tcp,", "");
    system.write(DEBIAN, &edited);
    for action in ["enable", "disable"] {
        system.ctl(action);
        assert_eq!(system.read(DEBIAN), edited);
    }
}

#[test]
fn a_file_that_cannot_be_changed_holds_nothing_else_back() {
    let system = System::new(STOCK);
    system.write(RHEL, "");
    fs::create_dir(system.path("etc/openmpi")).unwrap();
    symlink("/gone", system.path(DEBIAN)).unwrap();
    let partial = system.attempt("enable");
    assert!(partial.code == 1 && partial.stdout.contains("Open MPI's settings"), "{partial:?}");
    assert!(system.read(MAIN).contains("qedr_rs") && system.read(RHEL) == OURS);

    fs::remove_dir_all(system.path("etc/libibverbs.d")).unwrap();
    system.ctl("disable");
    assert_eq!(system.read(RHEL), "");
}
