//! The one TCP segment that firmware leaves to qed.

use super::address;
use anyhow::Result;
use qedr_guest::Message;

const TCP: u8 = 6;
const TCP_HEADER: u8 = 20;
const HOP_LIMIT: u8 = 64;

/// The frame of the SYN that an active `tcp_offload` ramrod sends. qed reads no checksum.
pub fn frame(offload: &Message) -> Result<Vec<u8>> {
    let mac = |field| anyhow::Ok(offload.get::<u64>(field)?.to_be_bytes()[2..].to_vec());
    let port = |field| anyhow::Ok(offload.get::<u16>(field)?.to_be_bytes());
    let (from, to) = (address(offload, "local_ip")?, address(offload, "remote_ip")?);
    // Each begins with the Ethernet type.
    let ip = if offload.flag("ip_version")? {
        [&[0x86, 0xdd, 0x60, 0, 0, 0, 0, TCP_HEADER, TCP, HOP_LIMIT][..], &from, &to].concat()
    } else {
        let header = [8, 0, 0x45, 0, 0, 20 + TCP_HEADER, 0, 0, 0x40, 0, HOP_LIMIT, TCP, 0, 0];
        [&header, &from[..4], &to[..4]].concat()
    };
    let flags = [(TCP_HEADER / 4) << 4, 0x02, 0xff, 0xff];
    let tcp = [&port("local_port")?[..], &port("remote_port")?, &[0; 8], &flags, &[0; 4]].concat();
    Ok([mac("remote_mac_addr")?, mac("local_mac_addr")?, ip, tcp].concat())
}
