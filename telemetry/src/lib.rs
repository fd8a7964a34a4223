//! What the provider shows of its queues, for `qedrctl ps` to read.
//!
//! Each open context holds a memfd, which anyone who may list the process's descriptors can open
//! as `/proc/PID/fd/N`. Its name is a [`Label`], and its contents are an array of [`Record`]s,
//! empty until the context has a queue. The counts in them are the ones that the data path works
//! with, so showing them costs next to nothing. A reader sees each word whole, but not two together.
#![no_std]
#![forbid(unsafe_code)]

use core::fmt;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// Changes whenever a [`Label`] or a [`Record`] does.
pub const LAYOUT: u32 = 1;

/// How the name of every such memfd starts, in any layout.
pub const PREFIX: &str = "qedr-rs:";

/// The memfd's name: `qedr-rs:LAYOUT:VERSION:PID:COALESCES:LIKE_STOCK:DEVICE`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Label<'a> {
    /// The provider's.
    pub version: &'a str,
    /// The owner, as its own PID namespace numbers it. A forked child has the descriptor too.
    pub pid: u32,
    pub coalesces: bool,
    /// A bit for each of [`DEPARTURES`] that is turned off.
    pub like_stock: u8,
    pub device: &'a str,
}

/// The names in `QEDR_RS_LIKE_STOCK`.
pub const DEPARTURES: [&str; 4] =
    ["dpm-windows", "late-cq-doorbell", "receive-lists", "small-rings"];

impl fmt::Display for Label<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { version, pid, coalesces, like_stock, device } = self;
        write!(f, "{PREFIX}{LAYOUT}:{version}:{pid}:{coalesces}:{like_stock}:{device}")
    }
}

impl<'a> Label<'a> {
    /// `None` for a name of another layout, or of none.
    pub fn parse(name: &'a str) -> Option<Self> {
        let mut fields = name.strip_prefix(PREFIX)?.splitn(6, ':');
        (fields.next()?.parse() == Ok(LAYOUT)).then_some(())?;
        Some(Self {
            version: fields.next()?,
            pid: fields.next()?.parse().ok()?,
            coalesces: fields.next()?.parse().ok()?,
            like_stock: fields.next()?.parse().ok()?,
            device: fields.next()?,
        })
    }
}

/// Values of [`Record::kind`].
pub mod kind {
    pub const FREE: u64 = 0;
    /// Taken, but its object is being made or has been destroyed.
    pub const HIDDEN: u64 = 1;
    pub const QP: u64 = 2;
    pub const CQ: u64 = 3;
    pub const SRQ: u64 = 4;
}

/// One QP, CQ or SRQ. The provider's words `W` are atomics, and a reader's are `u64`.
/// A field that does not apply to the object is 0.
#[derive(Debug, Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Record<W = u64> {
    pub kind: W,
    /// Names the object within its context, and is never 0 or used again.
    pub id: W,
    /// A QP's or an SRQ's number, or a CQ's icid.
    pub number: W,
    /// An `ibv_qp_type`.
    pub transport: W,
    /// The last `ibv_qp_state` that the program set. The adapter moves a QP to ERR without a word,
    /// and on iWARP the kernel makes every move.
    pub state: W,
    /// On iWARP the kernel makes the connection, and these stay 0.
    pub peer_qp_number: W,
    /// Its bytes, in memory order.
    pub peer_gid: [W; 2],

    pub sq: Queue<W>,
    /// A QP's own receive queue, or an SRQ.
    pub rq: Queue<W>,

    /// The `id`s of the objects that a QP uses. An XRC SRQ has a `recv_cq`.
    pub send_cq: W,
    pub recv_cq: W,
    pub srq: W,
    /// How many requests each queue takes.
    pub sq_depth: W,
    pub rq_depth: W,
    /// The newest failed completion, in which a flush does not replace its cause: its
    /// `ibv_wc_status`, which is 0 if there has been none, its `ibv_wc_opcode` and its `wr_id`.
    pub error_status: W,
    pub error_opcode: W,
    pub error_wr_id: W,

    pub cq: Cq<W>,
    /// For each of [`UD_DROPS`], how many datagrams a UD QP has dropped.
    pub ud_drops: [W; 8],
}

/// Why UD drops a datagram. The last two are the host's doing: its socket was full or the datagram
/// came by another interface, and it refused to send one.
pub const UD_DROPS: &[&str] =
    &["malformed", "wrong-state", "wrong-qkey", "no-receive", "socket", "unsent"];

/// A queue's counts, in one cache line.
#[derive(Debug, Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Queue<W = u64> {
    /// Requests since the queue was made or reset. Only the low [`COUNT_BITS`] of each count.
    pub posted: W,
    /// Of those, the ones whose completion, or a later one's, has been polled.
    pub completed: W,
    /// The value of `posted` after the newest unsignaled send, and after the newest signaled one.
    pub posted_at: [W; 2],
    /// What `posted` had reached, summed over the queue's resets.
    pub posted_before_reset: W,
    /// Sends that went by DPM. For an SRQ, receives that count towards `completed` as well.
    pub others: W,
    /// Posts refused because the queue held as many requests as were asked for.
    pub refused_full: W,
    /// Posts refused before that, because they had more SGEs or inline data than were asked for.
    pub refused_beyond_caps: W,
}

/// The bits of [`Queue::posted`], `completed` and `posted_at` that count requests.
pub const COUNT_BITS: u32 = 44;

/// The requests in such a count, or in the difference of two.
pub const fn requests(count: u64) -> u64 {
    count & ((1 << COUNT_BITS) - 1)
}

#[derive(Debug, Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Cq<W = u64> {
    /// How many CQEs have been read. The next is entry `consumed % entries`, and it has been written
    /// if its toggle bit, the low bit of byte 30, differs from the low bit of `consumed / entries`.
    pub consumed: W,
    /// Where the ring of 32-byte entries is in the process, and how many it has.
    pub ring: W,
    pub entries: W,
    /// How many completions always fit.
    pub capacity: W,
    /// 1 from when the program arms it until it takes the event.
    pub armed: W,
    /// CQEs that have been read from the ring, and still wait for a poll.
    pub backlog: W,
    pub reserved: [W; 2],
}

#[cfg(test)]
mod tests {
    extern crate std;
    use super::*;
    use core::mem::offset_of;
    use std::string::ToString;

    #[test]
    fn a_label_reads_back_and_another_layouts_does_not() {
        let label =
            Label { version: "0.2.0", pid: 7, coalesces: true, like_stock: 5, device: "a:b" };
        assert_eq!(label.to_string(), "qedr-rs:1:0.2.0:7:true:5:a:b");
        assert_eq!(Label::parse(&label.to_string()), Some(label));
        for name in ["qedr-rs:2:0.2.0:7:true:5:a", "qedr-rs:1:0.2.0:7", "other"] {
            assert_eq!(Label::parse(name), None);
        }
    }

    #[test]
    fn each_writer_has_cache_lines_of_its_own() {
        let starts = [offset_of!(Record, sq), offset_of!(Record, rq), offset_of!(Record, cq)];
        assert_eq!((starts, size_of::<Record>()), ([64, 128, 256], 384));
    }
}
