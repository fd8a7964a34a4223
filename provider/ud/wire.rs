//! What a UDP datagram holds, and the GRH that a receive is given.
//!
//! A datagram is a [`Header`] and then the payload. The ports are the low 16 bits of the two QP
//! numbers. The header is no longer than RoCE's own, so a full MTU fits in one frame.

use std::net::IpAddr;
use zerocopy::network_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const HEADER_BYTES: usize = size_of::<Header>();
pub const GRH_BYTES: usize = 40;
pub const LARGEST_MTU: usize = 4096;

/// Three letters, and the format's version.
const MAGIC: [u8; 4] = *b"qUD\x01";

const SEND: u8 = 0;
const PROBE: u8 = 1;
const ECHO: u8 = 2;

const HAS_IMM: u8 = 1;
const SOLICITED: u8 = 2;
const WANTS_ECHO: u8 = 4;

#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    magic: [u8; 4],
    kind: u8,
    flags: u8,
    traffic_class: u8,
    hop_limit: u8,
    flow_label: U32,
    qkey: U32,
    /// An echo's window.
    imm: U32,
    token: U32,
}

/// The fields of an address vector that the receiver sees in its GRH.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Flow {
    pub traffic_class: u8,
    pub hop_limit: u8,
    pub label: u32,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Send {
    pub qkey: u32,
    /// In network order, as verbs have it.
    pub imm: Option<u32>,
    pub solicited: bool,
    pub flow: Flow,
    /// To be echoed: see [`super::pacing`].
    pub token: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Message {
    Send(Send),
    /// Asks for an echo, and carries nothing.
    Probe {
        token: u32,
    },
    Echo {
        token: u32,
        window: u32,
    },
}

impl Message {
    pub fn header(&self) -> Header {
        let base = Header { magic: MAGIC, ..Header::default() };
        match *self {
            Self::Send(Send { qkey, imm, solicited, flow, token }) => Header {
                kind: SEND,
                flags: (u8::from(imm.is_some()) * HAS_IMM)
                    | (u8::from(solicited) * SOLICITED)
                    | (u8::from(token.is_some()) * WANTS_ECHO),
                traffic_class: flow.traffic_class,
                hop_limit: flow.hop_limit,
                flow_label: flow.label.into(),
                qkey: qkey.into(),
                imm: u32::from_be(imm.unwrap_or(0)).into(),
                token: token.unwrap_or(0).into(),
                ..base
            },
            Self::Probe { token } => Header { kind: PROBE, token: token.into(), ..base },
            Self::Echo { token, window } => {
                Header { kind: ECHO, token: token.into(), imm: window.into(), ..base }
            }
        }
    }

    /// A datagram's message and payload, if it is one of ours.
    pub fn parse(datagram: &[u8]) -> Option<(Self, &[u8])> {
        let (header, payload) = Header::read_from_prefix(datagram).ok()?;
        let Header { magic, kind, flags, traffic_class, hop_limit, .. } = header;
        (magic == MAGIC && flags & !(HAS_IMM | SOLICITED | WANTS_ECHO) == 0).then_some(())?;
        let (has, token) = (|flag| flags & flag != 0, header.token.get());
        let message = match (kind, payload) {
            (SEND, _) => Self::Send(Send {
                qkey: header.qkey.get(),
                imm: has(HAS_IMM).then(|| header.imm.get().to_be()),
                solicited: has(SOLICITED),
                flow: Flow { traffic_class, hop_limit, label: header.flow_label.get() },
                token: has(WANTS_ECHO).then_some(token),
            }),
            (PROBE, []) => Self::Probe { token },
            (ECHO, []) => Self::Echo { token, window: header.imm.get() },
            _ => return None,
        };
        Some((message, payload))
    }
}

/// The IP header that RoCE v2 would have carried `payload` bytes under. IPv4's is in the last 20
/// bytes, and libibverbs knows it by its checksum.
pub fn grh(source: IpAddr, destination: IpAddr, flow: Flow, payload: usize) -> [u8; GRH_BYTES] {
    const UDP: u8 = 17;
    /// The UDP header, the BTH, the DETH and the ICRC.
    const OVERHEAD: usize = 8 + 12 + 8 + 4;
    let length =
        |more| u16::try_from(payload.next_multiple_of(4) + OVERHEAD + more).unwrap_or(u16::MAX);
    let mut grh = [0; GRH_BYTES];
    if let (IpAddr::V4(source), IpAddr::V4(destination)) = (source, destination) {
        const DONT_FRAGMENT: u8 = 0x40;
        let ([high, low], header) = (length(20).to_be_bytes(), &mut grh[20..]);
        let Flow { traffic_class, hop_limit, .. } = flow;
        header[..10].copy_from_slice(&[
            0x45,
            traffic_class,
            high,
            low,
            0,
            0,
            DONT_FRAGMENT,
            0,
            hop_limit,
            UDP,
        ]);
        header[12..16].copy_from_slice(&source.octets());
        header[16..].copy_from_slice(&destination.octets());
        let words = header.chunks_exact(2).map(|pair| u16::from_be_bytes([pair[0], pair[1]]));
        let sum = words.fold(0u16, |sum, word| {
            let (sum, carry) = sum.overflowing_add(word);
            sum + u16::from(carry)
        });
        header[10..12].copy_from_slice(&(!sum).to_be_bytes());
    } else {
        let first = 6 << 28 | u32::from(flow.traffic_class) << 20 | flow.label & 0xf_ffff;
        grh[..4].copy_from_slice(&first.to_be_bytes());
        grh[4..6].copy_from_slice(&length(0).to_be_bytes());
        grh[6..8].copy_from_slice(&[UDP, flow.hop_limit]);
        for (place, ip) in grh[8..].chunks_exact_mut(16).zip([source, destination]) {
            if let IpAddr::V6(ip) = ip {
                place.copy_from_slice(&ip.octets());
            }
        }
    }
    grh
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Hosts with different versions of the provider talk to each other.
    #[test]
    fn the_format_stays_as_it_is() {
        let flow = Flow { traffic_class: 0x60, hop_limit: 9, label: 0xabcde };
        let imm = Some(0x0506_0708_u32.to_be());
        let send = Send { qkey: 0x0102_0304, imm, solicited: true, flow, token: Some(77) };
        for (message, bytes) in [
            (
                Message::Send(send),
                b"qUD\x01\0\x07\x60\x09\0\x0a\xbc\xde\x01\x02\x03\x04\x05\x06\x07\x08\0\0\0\x4d",
            ),
            (Message::Probe { token: 1 }, b"qUD\x01\x01\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x01"),
            (
                Message::Echo { token: 1, window: 2 },
                b"qUD\x01\x02\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x02\0\0\0\x01",
            ),
        ] {
            assert_eq!(message.header().as_bytes(), bytes);
            assert_eq!(Message::parse(bytes), Some((message, &[][..])));
            assert_eq!(Message::parse(&bytes[..HEADER_BYTES - 1]), None);
        }
    }
}
