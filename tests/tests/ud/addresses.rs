//! GIDs, the GRH, ports, and who can reach them.

use std::net::{IpAddr, UdpSocket};

use libc::{EADDRINUSE, EADDRNOTAVAIL, EINVAL};
use qedr_tests::{Node, Setup, Sim, built};
use qedr_verbs::{sys::*, *};

use crate::hostile::datagram;
use crate::rig::*;

#[test]
fn the_grh_is_an_ip_header_that_leads_back_to_the_sender() {
    for (sim, gid_index) in [(sim(), 0), (sim(), 1), (Sim::new(), 0)] {
        sim.run(|| {
            let mut pair = UdPair::new();
            let (from, to) = (gid_of(pair.a.ip(gid_index)), gid_of(pair.b.ip(gid_index)));
            let dgid = ibv_gid { raw: to };
            let grh = ibv_global_route {
                dgid,
                sgid_index: gid_index,
                hop_limit: 7,
                traffic_class: 0x68,
                flow_label: 0xabcde,
            };
            let attr = ibv_ah_attr { grh, is_global: 1, port_num: 1, ..Default::default() };
            pair.ah = pair.a.pd.create_ah_with(attr).unwrap();
            pair.b.receive(1, 0..100);
            pair.a.post(&[pair.send(1, 8)]);
            let mut wc = [ibv_wc::default()];
            qedr_tests::wait_for("the message", || {
                pair.b.recv_cq.poll_into(&mut wc).unwrap().first().map(drop)
            });
            let grh = pair.b.buffer.read(0..GRH_BYTES);
            if gid_index == 0 {
                assert_eq!((wc[0].sl, &grh[..20]), (2, &[0; 20][..]));
                assert_eq!(grh[20..30], [0x45, 0x68, 0, 60, 0, 0, 0x40, 0, 7, 17]);
                assert_eq!(grh[32..], [&from[12..], &to[12..]].concat());
                let sum: u32 =
                    grh.chunks(2).map(|pair| u32::from(pair[0]) << 8 | u32::from(pair[1])).sum();
                assert_eq!(sum % 0xffff, 0);
            } else {
                assert_eq!(
                    grh,
                    [&[0x66, 0x8a, 0xbc, 0xde, 0, 40, 17, 7], &from[..], &to[..]].concat()
                );
            }

            let back = pair.b.pd.create_ah_from_grh(&grh).unwrap();
            pair.a.receive(2, 0..100);
            pair.b.post(&[SendWr::new(2, Op::Send, []).to(back.qp(wc[0].src_qp, QKEY))]);
            assert_eq!(pair.a.recv_cq.expect_ok([2])[0].src_qp, pair.b.qp.number());
        });
    }
}

#[test]
fn a_qp_reaches_itself_and_its_neighbour_on_each_gid() {
    sim().run(|| {
        let node = Node::open(0, &Setup::default());
        let mut pair = UdPair::between(UdQp::on(&node).started(), UdQp::on(&node).started());
        for gid_index in [0, 1] {
            pair.ah = pair.a.ah_to(&pair.b, gid_index);
            pair.carry(pair.send(1, 8));
            pair.a.receive(2, 0..100);
            pair.a.post(&[pair.send(2, 8).unsignaled().to(pair.ah.qp(pair.a.qp.number(), QKEY))]);
            assert_eq!(node.recv_cq.expect_ok([2])[0].qp_num, pair.a.qp.number());
        }
    });
}

#[test]
fn a_bad_address_vector_is_refused() {
    sim().run(|| {
        let node = Node::open(0, &Setup::default());
        let [ipv4, ipv6] = [0, 1].map(|index| node.context.query_gid(1, index).unwrap());
        for (index, dgid) in [(0, ipv6), (1, ipv4), (1, [0; 16]), (2, ipv4), (255, ipv4)] {
            assert_eq!(
                node.pd.create_ah(index, dgid).unwrap_err().errno,
                EINVAL,
                "{index} {dgid:?}"
            );
        }
        let grh = ibv_global_route { dgid: ibv_gid { raw: ipv4 }, ..Default::default() };
        for (is_global, port_num) in [(0, 1), (1, 2)] {
            let attr = ibv_ah_attr { grh, is_global, port_num, ..Default::default() };
            assert_eq!(node.pd.create_ah_with(attr).unwrap_err().errno, EINVAL);
        }
    });
}

#[test]
fn a_send_that_cannot_arrive_fails_at_once_and_the_log_says_why() {
    let outcome = sim().env("VERBS_LOG_LEVEL", "1").try_output(|| {
        ip("address delete 2001:db8::1/64 dev qede0");
        for setup in Setup::interfaces() {
            let pair = UdPair::with(setup);
            for foreign in [0x1a7, 0xff_0002, 0xfe_0000, MULTICAST_QP] {
                assert_eq!(
                    pair.a.try_post(&[pair.send(1, 1).to(pair.ah.qp(foreign, QKEY))]),
                    Err(EINVAL)
                );
            }
            let absent = pair.a.ah_to(&pair.b, 1);
            let send = pair.send(1, 1).to(absent.qp(pair.b.qp.number(), QKEY));
            assert_eq!(pair.a.try_post(&[send]), Err(EADDRNOTAVAIL));
            pair.check_traffic(2);
        }
    });
    assert!(outcome.succeeded(), "{outcome}");
    for reason in [
        "can't send to QP 0x1a7 at 192.0.2.2",
        "only qedr-rs",
        "from GID 2001:db8::1, which must be",
    ] {
        assert!(outcome.stderr.contains(reason), "{outcome}");
    }
}

#[test]
fn a_qp_listens_at_its_gids_and_nowhere_else() {
    sim().run(|| {
        let end = UdQp::on(&Node::open(0, &Setup::default()));
        assert_eq!((end.qp.number() >> 16, sockets().len()), (0xfe, 1));
        let end = end.started();
        let is_free = |ip: IpAddr| UdpSocket::bind((ip, end.port())).is_ok();
        assert!(!is_free(end.ip(0)) && !is_free(end.ip(1)));
        assert!(is_free([127, 0, 0, 1].into()) && is_free([192, 0, 2, 2].into()));
        assert_eq!(sockets().len(), 2);
    });
}

/// Linux takes a packet for any of its addresses on any interface, and an adapter does not.
#[test]
fn a_datagram_that_comes_by_another_interface_is_not_heard() {
    Sim::new().options(["--network", "two-hosts"]).run(|| {
        let on_peer = |script: &str| {
            let mut peer = std::process::Command::new(built("qedr-sim"));
            assert!(peer.args(["peer", "bash", "-ec", script]).status().unwrap().success());
        };
        on_peer(&format!(
            "ip link add side1 type veth peer name side0 netns {}
             ip address add 198.51.100.2/24 dev side1; ip link set side1 up",
            std::process::id()
        ));
        ip("address add 198.51.100.1/24 dev side0");
        ip("link set side0 up");
        let end = UdQp::on(&Node::open(0, &Setup::default())).started();
        let witness = UdpSocket::bind("192.0.2.1:0").unwrap();
        let send = |port: u16, payload: &[u8]| {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, datagram(payload)).unwrap();
            on_peer(&format!("cat {} > /dev/udp/192.0.2.1/{port}", file.path().display()));
        };
        end.receive(1, 0..100);
        on_peer("ip route add 192.0.2.1 via 198.51.100.1");
        send(end.port(), b"side");
        send(witness.local_addr().unwrap().port(), b"side");
        witness.recv(&mut [0; 64]).unwrap();
        on_peer("ip route delete 192.0.2.1");
        send(end.port(), b"front");
        assert_eq!(end.recv_cq.expect_ok([1])[0].byte_len, 45);
    });
}

#[test]
fn the_ports_keep_to_their_range() {
    sim().env("QEDR_RS_UD_PORTS", " 20000 - 20003\r").run(|| {
        let _taken = UdpSocket::bind("127.0.0.1:20002").unwrap();
        let pair = UdPair::new();
        pair.check_traffic(1);
        let third = UdQp::on(&pair.a);
        let mut ports = [&pair.a, &pair.b, &third].map(UdQp::port);
        ports.sort_unstable();
        assert_eq!(ports, [20000, 20001, 20003]);
        assert_eq!(UdQp::spec(&pair.a).create().unwrap_err().errno, EADDRINUSE);
        let freed = third.port();
        drop(third);
        assert_eq!(UdQp::on(&pair.a).port(), freed);
    });
    for bad in ["20000", "9-8", "0-9", "1-65536", "a-b"] {
        let outcome =
            sim().env("QEDR_RS_UD_PORTS", bad).env("VERBS_LOG_LEVEL", "1").try_output(|| {
                UdQp::spec(&Node::open(0, &Setup::default())).create().unwrap_err().errno
            });
        assert_eq!(outcome.value, Some(EINVAL), "{outcome}");
        assert!(outcome.stderr.contains(&format!("QEDR_RS_UD_PORTS is \"{bad}\"")), "{outcome}");
    }
}
