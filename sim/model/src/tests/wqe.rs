//! Builders for send WQEs and bursts.

pub const SEND: u8 = 0;
pub const SEND_IMM: u8 = 1;
pub const SEND_INV: u8 = 2;
pub const WRITE: u8 = 3;
pub const WRITE_IMM: u8 = 4;
pub const READ: u8 = 5;
pub const COMPARE_SWAP: u8 = 6;
pub const FETCH_ADD: u8 = 7;

/// An address, a length and a key.
pub type Buffer = (u64, u32, u32);

/// A signaled send WQE. The rig fills in `prev_wqe_size`.
#[derive(Clone)]
pub struct Wqe(pub Vec<u8>);

impl Wqe {
    pub fn new(kind: u8) -> Self {
        Self(vec![0; if kind >= COMPARE_SWAP { 48 } else { 32 }]).set(12, &[kind, 1]).grown(0)
    }

    pub fn set(mut self, offset: usize, bytes: &[u8]) -> Self {
        self.0[offset..offset + bytes.len()].copy_from_slice(bytes);
        self
    }

    fn grown(self, more: u32) -> Self {
        let length = u32::from_le_bytes(self.0[4..8].try_into().unwrap()) + more;
        let size = (self.0.len() / 16) as u8;
        self.set(4, &length.to_le_bytes()).set(14, &[size])
    }

    pub fn flags(self, flags: u8) -> Self {
        self.set(13, &[flags])
    }

    pub fn word(self, word: u32) -> Self {
        self.set(0, &word.to_le_bytes())
    }

    pub fn remote(self, (address, _, key): Buffer) -> Self {
        self.set(16, &address.to_le_bytes()).set(24, &key.to_le_bytes())
    }

    pub fn operands(self, compare: u64, operand: u64) -> Self {
        self.set(32, &compare.to_le_bytes()).set(40, &operand.to_le_bytes())
    }

    pub fn sge(mut self, (address, length, key): Buffer) -> Self {
        self.0.extend(
            [&length.to_le_bytes()[..], &address.to_le_bytes(), &key.to_le_bytes()].concat(),
        );
        self.grown(length)
    }

    pub fn inline(mut self, data: &[u8]) -> Self {
        let mut padded = data.to_vec();
        padded.resize(data.len().next_multiple_of(16), 0);
        self.0.extend(swapped(&padded));
        self.0[13] |= 0x10;
        self.grown(data.len() as u32)
    }
}

fn swapped(bytes: &[u8]) -> Vec<u8> {
    bytes.chunks(8).flat_map(|word| word.iter().rev().copied()).collect()
}

fn burst(doorbell: u32, params: u32, mut body: Vec<u8>) -> Vec<u8> {
    body.resize(body.len().next_multiple_of(8), 0);
    let params = params | (body.len() / 8 + 1) as u32;
    [&doorbell.to_le_bytes()[..], &params.to_le_bytes(), &body].concat()
}

pub fn legacy(doorbell: u32, wqe: &Wqe) -> Vec<u8> {
    burst(doorbell, 0, swapped(&wqe.0))
}

/// A signaled RDMA write as an enhanced burst.
pub fn enhanced_write(doorbell: u32, (address, _, key): Buffer, data: &[u8]) -> Vec<u8> {
    let length = data.len() as u32;
    let body =
        [&address.to_be_bytes()[..], &key.to_be_bytes(), &length.to_be_bytes(), data].concat();
    burst(doorbell, 1 << 6 | 0x0a << 8 | (16 + length) << 16 | 1 << 28 | 1 << 30, body)
}
