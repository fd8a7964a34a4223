//! What anyone who reaches a QP's port can send.

use std::{fs, net::UdpSocket};

use qedr_tests::{PATIENCE, pattern};
use qedr_verbs::{sys::*, *};

use crate::rig::*;

/// A send with the right Q_Key, made without the provider.
pub fn datagram(payload: &[u8]) -> Vec<u8> {
    [&b"qUD\x01"[..], &[0; 8], &QKEY.to_be_bytes(), &[0; 8], payload].concat()
}

fn stranger(pair: &UdPair) -> UdpSocket {
    let socket = UdpSocket::bind("192.0.2.1:0").unwrap();
    socket.connect((pair.b.ip(0), pair.b.port())).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

#[test]
fn mangled_datagrams_write_only_into_posted_buffers() {
    const SLOT: usize = 2048;
    sim().run(|| {
        let pair = UdPair::new();
        let (b, stranger, mut random) = (&pair.b, stranger(&pair), fastrand::Rng::with_seed(1));
        let slot = |id: u64| {
            let index = usize::try_from(id).unwrap();
            index * SLOT..index * SLOT + 30 + 70 * index
        };
        (0..24).for_each(|id| b.receive(id, slot(id)));
        let mut outcomes = [0; 2];
        for _ in 0..200 {
            for _ in 0..16 {
                let length = [0, 1, 100, MTU, MTU + 1, 5000][random.usize(..6)];
                let mut bytes = datagram(&pattern(1, length));
                (0..random.u8(..3)).for_each(|_| bytes[random.usize(..24)] ^= 1 << random.u8(..8));
                bytes.truncate(if random.u8(..8) == 0 { random.usize(..25) } else { usize::MAX });
                stranger.send(&bytes).unwrap();
            }
            settle(&pair);
            for wc in b.recv_cq.drain() {
                assert!(matches!(wc.status, IBV_WC_SUCCESS | IBV_WC_LOC_LEN_ERR), "{wc:?}");
                assert!(wc.byte_len as usize <= slot(wc.id).len().min(GRH_BYTES + MTU));
                outcomes[usize::from(wc.is_ok())] += 1;
                b.receive(wc.id, slot(wc.id));
            }
        }
        assert!(outcomes.iter().all(|&count| count > 50), "{outcomes:?}");
        (0..24).for_each(|id| b.buffer.write(slot(id).start, &vec![0; slot(id).len()]));
        assert!(b.buffer.read(0..b.buffer.size()).iter().all(|&byte| byte == 0));
        assert_eq!(b.state(), IBV_QPS_RTS);
    });
}

#[test]
fn a_flood_from_many_senders_costs_no_memory() {
    sim().run(|| {
        let pair = UdPair::new();
        let resident = || -> u64 {
            let pages = fs::read_to_string("/proc/self/statm").unwrap();
            pages.split(' ').nth(1).unwrap().parse().unwrap()
        };
        let (send, mut probe, mut echo) = (datagram(&[1; MTU]), datagram(&[]), datagram(&[]));
        (probe[4], echo[4]) = (1, 2);
        let flood = |senders| {
            for _ in 0..senders {
                let stranger = stranger(&pair);
                (0..10).for_each(|_| drop((stranger.send(&send), stranger.send(&echo))));
                stranger.send(&probe).unwrap();
                // The answer is no longer than the question, and shows that all before was read.
                assert_eq!(stranger.recv(&mut [0; 100]).unwrap(), probe.len());
            }
        };
        (0..64).for_each(|id| pair.b.receive(id, 0..2000));
        flood(100);
        let before = resident();
        flood(3000);
        assert!(resident() < before + 32, "{before} pages became {}", resident());
        assert_eq!(pair.b.recv_cq.drain().len(), 64);
        pair.check_traffic(1);
    });
}
