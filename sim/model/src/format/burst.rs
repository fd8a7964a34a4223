//! DPM bursts: an 8-byte header, then a copy of the WQE (legacy) or the packet itself (enhanced).

use super::send::{Data, Op, Request};
use super::{Doorbell, field, unswap};
use crate::violation::require;
use crate::{Rule, Violation};

// The fields of `db_roce_dpm_params`.
const SIZE_MASK: u32 = 0x3f;
const DPM_TYPE_SHIFT: u32 = 6;
const OPCODE_SHIFT: u32 = 8;
const WQE_SIZE_SHIFT: u32 = 16;
const WQE_SIZE_MASK: u32 = 0x7ff;
const ACK_REQUEST: u32 = 1 << 28;
const S_FLG: u32 = 1 << 29;
const COMPLETION_FLG: u32 = 1 << 30;
const RESERVED: u32 = 1 << 27 | 1 << 31;
/// The size of the RDMA extended transport header: address, key and length.
const RETH_SIZE: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Legacy,
    Enhanced,
}

impl Form {
    pub fn name(self) -> &'static str {
        match self {
            Self::Legacy => "legacy DPM",
            Self::Enhanced => "EDPM",
        }
    }
}

/// `db_roce_dpm_data`: a burst's first 8 bytes, whose low half is an ordinary SQ doorbell.
#[derive(Clone, Copy)]
pub struct Header(pub u64);

impl Header {
    pub fn doorbell(self) -> Doorbell {
        Doorbell(self.0 & 0xffff_ffff)
    }

    pub fn producer(self) -> u16 {
        self.doorbell().producer()
    }

    fn params(self) -> u32 {
        (self.0 >> 32) as u32
    }

    /// The size of the whole burst in bytes, this header included.
    pub fn size(self) -> usize {
        (self.params() & SIZE_MASK) as usize * 8
    }

    pub fn form(self) -> Option<Form> {
        [Form::Legacy, Form::Enhanced].get((self.params() >> DPM_TYPE_SHIFT & 3) as usize).copied()
    }

    pub fn requests_ack(self) -> bool {
        self.params() & ACK_REQUEST != 0
    }

    /// Decodes the request from the bytes after the header.
    pub fn request(self, body: &[u8]) -> Result<Request, Violation> {
        let params = self.params();
        if self.form() == Some(Form::Legacy) {
            require!(params & !SIZE_MASK == 0, BurstHeader, "legacy parameters {params:#x}");
            return Request::decode(&unswap(body));
        }
        require!(params & RESERVED == 0, BurstHeader, "reserved bits in {params:#x}");
        // InfiniBand's opcodes for an RC message of one packet.
        let op = match params >> OPCODE_SHIFT & 0xff {
            0x04 => Op::Send,
            0x05 => Op::SendWithImm,
            0x0a => Op::Write,
            0x0b => Op::WriteWithImm,
            0x17 => Op::SendWithInvalidate,
            other => return Err(Violation::new(Rule::BurstHeader, format!("opcode {other:#x}"))),
        };
        let size = (params >> WQE_SIZE_SHIFT & WQE_SIZE_MASK) as usize;
        let imm_at = if op.is_send() { 0 } else { RETH_SIZE };
        let data_at = imm_at + if op.has_imm_or_key() { 4 } else { 0 };
        let fits = size >= data_at && size.next_multiple_of(8) == body.len();
        require!(fits, BurstHeader, "{op:?} of {size} bytes in a body of {}", body.len());

        let data = &body[data_at..size];
        let be32 = |offset| u32::from_be_bytes(field(body, offset));
        let mut request = Request {
            op,
            signaled: params & COMPLETION_FLG != 0,
            solicited: params & S_FLG != 0,
            length: u32::try_from(data.len()).unwrap_or(u32::MAX),
            inv_key_or_imm_data: if op.has_imm_or_key() { be32(imm_at) } else { 0 },
            data: if data.is_empty() { Data::default() } else { Data::Inline(data.to_vec()) },
            ..Request::default()
        };
        if !op.is_send() {
            request.remote_va = u64::from_be_bytes(field(body, 0));
            request.r_key = be32(8);
            let (said, sent) = (be32(12), request.length);
            require!(said == sent, BurstMismatch, "a DMA length of {said} for {sent} bytes");
        }
        Ok(request)
    }

    /// The WQE that a legacy burst's body holds.
    pub fn legacy_wqe(body: &[u8]) -> Vec<u8> {
        unswap(body)
    }
}
