//! Arbitrary datagrams and receives for a UD QP, with no socket. Only a whole send with the QP's
//! Q_Key completes a receive, and it writes only to that receive's SGEs, while their region lasts.

use super::Input;
use crate::ud::rig::{QKEY, Rig};
use rdma_core_sys::*;
use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};

const MTU: usize = 256;
const MEMORY: usize = 2048;
/// The part of the memory that is registered, and the address by which SGEs name its start.
const REGION: std::ops::Range<usize> = 512..1536;
const IOVA: u64 = 0x1000;
const LKEY: u32 = 7;

fn datagram(input: &mut Input) -> Vec<u8> {
    let mut bytes = [&b"qUD\x01"[..], &[0; 8], &QKEY.to_be_bytes(), &[0; 8]].concat();
    for _ in 0..input.below(4) {
        bytes[input.below(24)] = input.bytes::<1>()[0];
    }
    bytes.extend((0..input.below(256) + input.below(8)).map(|index| index as u8 | 1));
    bytes.truncate(if input.one_in(16) { input.below(25) } else { usize::MAX });
    bytes
}

fn sge(input: &mut Input) -> ibv_sge {
    let addr = if input.one_in(64) { input.u64() } else { IOVA - 4 + 4 * input.below(220) as u64 };
    let length = if input.one_in(64) { input.u32() } else { input.below(200) as u32 };
    ibv_sge { addr, length, lkey: LKEY + u32::from(input.one_in(64)) }
}

/// Where in the memory an SGE's bytes are, if they are all in the region.
fn place(sge: &ibv_sge) -> Option<std::ops::Range<usize>> {
    let start = REGION.start.checked_add(sge.addr.checked_sub(IOVA)? as usize)?;
    let end = start.checked_add(sge.length as usize)?;
    (sge.lkey == LKEY && end <= REGION.end).then_some(start..end)
}

pub fn datagrams(bytes: &[u8]) {
    let input = &mut Input(bytes);
    let rig = Rig::new(MEMORY, MTU);
    let mut listing = Some(rig.register(LKEY, IOVA, REGION));
    let (mut posted, mut expected) = (VecDeque::new(), vec![0; MEMORY]);
    while !input.0.is_empty() {
        if input.one_in(32) {
            listing = listing.take().is_none().then(|| rig.register(LKEY, IOVA, REGION));
        }
        if input.below(3) != 0 && posted.len() < 8 {
            let sges: Vec<_> = (0..input.below(5)).map(|_| sge(input)).collect();
            rig.post_receive(&sges);
            posted.push_back(sges);
        }
        let ip = if input.one_in(2) { IpAddr::from([192, 0, 2, 1]) } else { [0x20; 16].into() };
        let datagram = datagram(input);
        let completions = rig.deliver(SocketAddr::new(ip, 9), &datagram);

        let is_for_us = (24..=24 + MTU).contains(&datagram.len())
            && datagram.starts_with(b"qUD\x01\0")
            && datagram[5] < 8
            && datagram[12..16] == QKEY.to_be_bytes();
        let Some(sges) = is_for_us.then(|| posted.pop_front()).flatten() else {
            assert!(completions.is_empty() && rig.memory() == expected);
            continue;
        };
        let (length, used) = (datagram.len() + 16, sges.iter().filter(|sge| sge.length != 0));
        let places: Option<Vec<_>> = used.map(|sge| listing.as_ref().and(place(sge))).collect();
        let status = match places {
            _ if sges.iter().map(|sge| sge.length as usize).sum::<usize>() < length => {
                IBV_WC_LOC_LEN_ERR
            }
            None => IBV_WC_LOC_PROT_ERR,
            Some(places) => {
                // The GRH's own bytes are checked elsewhere.
                let memory = rig.memory();
                for (index, at) in places.into_iter().flatten().take(length).enumerate() {
                    expected[at] = if index < 40 { memory[at] } else { datagram[index - 16] };
                }
                assert_eq!(completions[0].byte_len as usize, length);
                IBV_WC_SUCCESS
            }
        };
        let flushed = if status == IBV_WC_LOC_PROT_ERR { posted.drain(..).len() } else { 0 };
        let statuses =
            [status].into_iter().chain(std::iter::repeat_n(IBV_WC_WR_FLUSH_ERR, flushed));
        assert!(completions.iter().map(|wc| wc.status).eq(statuses) && rig.memory() == expected);
    }
}
