//! The layout of a doorbell region. Offsets are within a window.

/// The size of one window.
pub const WINDOW_SIZE: u16 = 0x400;
/// The bytes at the start of a window that take a burst.
pub const DPM_SIZE: u16 = 320;
/// The send queue's producer index: 32 bits.
pub const SQ: u16 = 0x210;
/// A CQ's consumer index and arm flags: 64 bits.
pub const CQ: u16 = 0x260;
/// A RoCE receive queue's producer index: 32 bits.
pub const ROCE_RQ: u16 = 0x2c8;
/// An iWARP receive queue's producer index: 32 bits.
pub const IWARP_RQ: u16 = 0x2d8;
/// The doorbell that makes firmware act on [`IWARP_RQ`]: 32 bits.
pub const IWARP_RQ_FLAGS: u16 = 0x358;
