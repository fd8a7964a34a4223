//! Has the C compiler compare this crate with the installed `<rdma/qedr-abi.h>`.

use kernel_abi::{LAYOUTS, context_flags, dpm_flags};
use std::path::Path;

const INCLUDE: &str = "/usr/include";
const HEADER: &str = "rdma/qedr-abi.h";

fn refuted(claims: &[String]) -> String {
    qedr_cc::refuted(INCLUDE.as_ref(), HEADER, claims)
}

#[test]
fn every_size_and_offset_matches() {
    let mut claims = Vec::new();
    for layout in LAYOUTS {
        let name = format!("struct {}", layout.c_name);
        claims.push(format!("sizeof({name}) == {}", layout.size));
        claims.push(format!("_Alignof({name}) == {}", layout.align));
        for field in layout.fields.iter().filter(|f| !f.name.starts_with("_pad")) {
            claims.push(format!("offsetof({name}, {}) == {}", field.name, field.offset));
            claims.push(format!("sizeof((({name} *)0)->{}) == {}", field.name, field.size));
        }
    }
    assert_eq!(refuted(&claims), "");
}

#[test]
fn every_constant_matches() {
    let claims = [
        ("QEDR_ABI_VERSION", kernel_abi::ABI_VERSION),
        ("QEDR_LDPM_MAX_SIZE", kernel_abi::LDPM_MAX_SIZE.into()),
        ("QEDR_EDPM_TRANS_SIZE", kernel_abi::EDPM_TRANS_SIZE.into()),
        ("QEDR_ALLOC_UCTX_EDPM_MODE", context_flags::EDPM_MODE),
        ("QEDR_ALLOC_UCTX_DB_REC", context_flags::DB_REC),
        ("QEDR_SUPPORT_DPM_SIZES", context_flags::DPM_SIZES),
        ("QEDR_DPM_TYPE_ROCE_ENHANCED", dpm_flags::ROCE_ENHANCED.into()),
        ("QEDR_DPM_TYPE_ROCE_LEGACY", dpm_flags::ROCE_LEGACY.into()),
        ("QEDR_DPM_TYPE_IWARP_LEGACY", dpm_flags::IWARP_LEGACY.into()),
        ("QEDR_DPM_TYPE_ROCE_EDPM_MODE", dpm_flags::ROCE_EDPM_MODE.into()),
        ("QEDR_DPM_SIZES_SET", dpm_flags::SIZES_SET.into()),
    ]
    .map(|(name, value)| format!("{name} == {value}"));
    assert_eq!(refuted(&claims), "");
}

#[test]
fn every_struct_of_the_header_is_mirrored() {
    let header = std::fs::read_to_string(Path::new(INCLUDE).join(HEADER)).unwrap();
    let declared: Vec<_> = header
        .lines()
        .filter_map(|line| line.strip_prefix("struct ")?.strip_suffix(" {"))
        .collect();
    let mirrored: Vec<_> = LAYOUTS.iter().map(|layout| layout.c_name).collect();
    assert_eq!(declared, mirrored);
}

#[test]
fn a_wrong_offset_is_refuted() {
    let claim = "offsetof(struct qedr_alloc_ucontext_resp, dpm_flags) == 41".to_owned();
    assert!(refuted(std::slice::from_ref(&claim)).contains(&claim));
}
