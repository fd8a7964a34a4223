//! What the qedr kernel driver and a provider exchange: `<rdma/qedr-abi.h>`.
//!
//! Field names are the header's. Its implicit padding is spelled out as `_pad` fields, so
//! that no uninitialised byte reaches the kernel.
#![no_std]
#![forbid(unsafe_code)]

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The driver's ABI version, unchanged since it was merged.
pub const ABI_VERSION: u32 = 8;

/// Limit of a legacy DPM request's length, where the kernel reports none.
pub const LDPM_MAX_SIZE: u16 = 8192;
/// Bytes of a burst between two flushes, where the kernel reports none.
pub const EDPM_TRANS_SIZE: u8 = 64;
/// Limit of an EDPM request's length, where the kernel reports none.
pub const EDPM_MAX_SIZE: u16 = 256;

/// Bits of [`AllocContextRequest::context_flags`]: what the provider understands.
pub mod context_flags {
    /// EDPM's ack bit is separate from its completion bit.
    pub const EDPM_MODE: u32 = 1 << 0;
    /// Doorbell recovery records.
    pub const DB_REC: u32 = 1 << 1;
    /// The DPM size fields of the response.
    pub const DPM_SIZES: u32 = 1 << 2;
}

/// Bits of [`AllocContextResponse::dpm_flags`]. Older kernels call the byte `dpm_enabled`.
pub mod dpm_flags {
    /// RoCE requests may go by enhanced DPM.
    pub const ROCE_ENHANCED: u8 = 1 << 0;
    /// RoCE requests may go by legacy DPM.
    pub const ROCE_LEGACY: u8 = 1 << 1;
    /// iWARP requests may go by legacy DPM.
    pub const IWARP_LEGACY: u8 = 1 << 2;
    /// EDPM's ack bit must always be set.
    pub const ROCE_EDPM_MODE: u8 = 1 << 3;
    /// The size fields are valid.
    pub const SIZES_SET: u8 = 1 << 4;
}

/// The name, size and place of one field, for comparison with the header.
#[derive(Debug, Clone, Copy)]
pub struct Field {
    pub name: &'static str,
    pub offset: usize,
    pub size: usize,
}

/// One struct's C name, size and fields, for comparison with the header.
#[derive(Debug, Clone, Copy)]
pub struct Layout {
    pub c_name: &'static str,
    pub size: usize,
    pub align: usize,
    pub fields: &'static [Field],
}

macro_rules! structs {
    ($($(#[$doc:meta])* $name:ident = $c_name:ident { $($field:ident: $type:ty,)* })*) => {
        $(
            $(#[$doc])*
            #[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
            #[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
            #[repr(C)]
            pub struct $name { $(pub $field: $type,)* }
        )*

        /// Every struct of this crate.
        pub const LAYOUTS: &[Layout] = &[$(Layout {
            c_name: stringify!($c_name),
            size: size_of::<$name>(),
            align: align_of::<$name>(),
            fields: &[$(Field {
                name: stringify!($field),
                offset: core::mem::offset_of!($name, $field),
                size: size_of::<$type>(),
            },)*],
        },)*];
    };
}

structs! {
    /// Opens a context.
    AllocContextRequest = qedr_alloc_ucontext_req {
        context_flags: u32,
        reserved: u32,
    }
    /// The doorbell region and the limits. Older kernels fill only the first 40 or 48 bytes.
    AllocContextResponse = qedr_alloc_ucontext_resp {
        db_pa: u64,
        db_size: u32,
        max_send_wr: u32,
        max_recv_wr: u32,
        max_srq_wr: u32,
        sges_per_send_wr: u32,
        sges_per_recv_wr: u32,
        sges_per_srq_wr: u32,
        max_cqes: u32,
        dpm_flags: u8,
        wids_enabled: u8,
        wid_count: u16,
        ldpm_limit_size: u16,
        edpm_trans_size: u8,
        reserved: u8,
        edpm_limit_size: u16,
        padding: [u8; 6],
    }
    /// Declared by the header, and read by no kernel.
    AllocPdRequest = qedr_alloc_pd_ureq {
        rsvd1: u64,
    }
    /// The firmware's number for a protection domain.
    AllocPdResponse = qedr_alloc_pd_uresp {
        pd_id: u32,
        reserved: u32,
    }
    /// Where a CQ's ring is.
    CreateCqRequest = qedr_create_cq_ureq {
        addr: u64,
        len: u64,
    }
    /// A CQ's doorbell, and the mmap offset of its recovery record.
    CreateCqResponse = qedr_create_cq_uresp {
        db_offset: u32,
        icid: u16,
        reserved: u16,
        db_rec_addr: u64,
    }
    /// Where a QP's rings are, and the handle that its CQEs will carry.
    CreateQpRequest = qedr_create_qp_ureq {
        qp_handle_hi: u32,
        qp_handle_lo: u32,
        sq_addr: u64,
        sq_len: u64,
        rq_addr: u64,
        rq_len: u64,
    }
    /// A QP's doorbells, and the mmap offsets of their recovery records.
    CreateQpResponse = qedr_create_qp_uresp {
        qp_id: u32,
        atomic_supported: u32,
        sq_db_offset: u32,
        sq_icid: u16,
        _pad0: u16,
        rq_db_offset: u32,
        rq_icid: u16,
        _pad1: u16,
        rq_db2_offset: u32,
        reserved: u32,
        sq_db_rec_addr: u64,
        rq_db_rec_addr: u64,
    }
    /// Where an SRQ's ring and its producer pair are.
    CreateSrqRequest = qedr_create_srq_ureq {
        prod_pair_addr: u64,
        srq_addr: u64,
        srq_len: u64,
    }
    /// The firmware's number for an SRQ.
    CreateSrqResponse = qedr_create_srq_uresp {
        srq_id: u16,
        reserved0: u16,
        reserved1: u32,
    }
    /// A queue's latest doorbell, which the kernel replays after the adapter drops some.
    DoorbellRecord = qedr_user_db_rec {
        db_data: u64,
    }
}
