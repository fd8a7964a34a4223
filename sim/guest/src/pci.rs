//! An adapter's PCI configuration space: a mailbox register in BAR 0, and doorbells in BAR 2.

const MAILBOX_SIZE: u32 = 0x1000;
const DOORBELLS_SIZE: u32 = 0x100_0000;
const DOORBELL_BAR: usize = 0x18;

/// The registers that are not zero: offset, value, and the bits that may be written.
const REGISTERS: [(usize, u32, u32); 7] = [
    // QLogic's FastLinQ QL41000.
    (0x00, 0x8070_1077, 0),
    // It has a list of capabilities. Memory decoding and bus mastering may be switched.
    (0x04, 0x0010_0000, 0x6),
    // An Ethernet controller.
    (0x08, 0x0200_0000, 0),
    (0x10, 0, !(MAILBOX_SIZE - 1)),
    // Prefetchable, so that it may be mapped write-combining.
    (DOORBELL_BAR, 0x8, !(DOORBELLS_SIZE - 1)),
    (0x34, 0x40, 0),
    // A PCI Express endpoint.
    (0x40, 0x0002_0010, 0),
];
/// Device Control 2, with atomic requests on. With no root port to ask, Linux goes by this bit.
const ATOMIC_REQUESTER: (usize, u32, u32) = (0x68, 0x40, 0);

/// What a store to one of the BARs is for.
pub enum Target {
    /// The register that takes a call's address.
    Mailbox,
    /// The doorbell BAR, at this offset.
    Doorbell(u64),
}

/// The bytes of the configuration space, and the bits of each that may be written.
pub struct ConfigSpace {
    bytes: [u8; 256],
    writable: [u8; 256],
}

impl ConfigSpace {
    /// The state after a reset.
    pub fn new() -> Self {
        let mut space = Self { bytes: [0; 256], writable: [0; 256] };
        for (offset, value, writable) in REGISTERS.into_iter().chain([ATOMIC_REQUESTER]) {
            space.bytes[offset..][..4].copy_from_slice(&value.to_le_bytes());
            space.writable[offset..][..4].copy_from_slice(&writable.to_le_bytes());
        }
        space
    }

    /// The `size` bytes at `offset`.
    pub fn read(&self, offset: usize, size: usize) -> u32 {
        let bytes = self.bytes.iter().skip(offset).take(size);
        bytes.rev().fold(0, |value, &byte| value << 8 | u32::from(byte))
    }

    /// Changes those bits from `offset` on that may be written.
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        let registers = self.bytes.iter_mut().zip(self.writable).skip(offset);
        for ((old, mask), new) in registers.zip(bytes) {
            *old = *old & !mask | new & mask;
        }
    }

    /// What is at `address`, which QEMU has found to be in one of the BARs.
    pub fn target(&self, address: u64) -> Target {
        let base = self.read(DOORBELL_BAR, 4) & !(DOORBELLS_SIZE - 1);
        match address.checked_sub(base.into()) {
            Some(offset) if offset < DOORBELLS_SIZE.into() => Target::Doorbell(offset),
            _ => Target::Mailbox,
        }
    }
}
