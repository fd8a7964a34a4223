//! Groups, over IP multicast.

use libc::{EBUSY, EINVAL, EOPNOTSUPP};
use qedr_tests::{Node, Setup};
use qedr_verbs::{sys::*, *};

use crate::rig::*;

#[test]
fn each_member_gets_one_copy_until_it_leaves() {
    sim().run(|| {
        for (gid_index, group, other) in [
            (0, "::ffff:239.1.2.3", "::ffff:239.1.2.4"),
            (0, "ff0e::ffff:239.1.2.3", "ff0e::ffff:239.1.2.4"),
            (1, "ff0e::1234", "ff0e::1235"),
        ] {
            let [group, other] = [group, other].map(|ip| gid_of(ip.parse().unwrap()));
            let ends = [(); 3].map(|()| UdQp::on(&Node::open(0, &Setup::default())).started());
            let [sender, member, outsider] = &ends;
            for (end, group) in
                [(sender, group), (member, group), (member, group), (outsider, other)]
            {
                end.qp.attach_mcast(group).unwrap();
            }
            let send = |group, imm| {
                let ah = sender.pd.create_ah(gid_index, group).unwrap();
                sender.post(&[SendWr::new(0, Op::SendImm(imm), []).to(ah.qp(MULTICAST_QP, QKEY))]);
            };
            let next = |end: &UdQp| end.recv_cq.next().imm.unwrap();
            ends.iter().for_each(|end| (0..4).for_each(|id| end.receive(id, 0..40)));
            send(group, 1);
            send(group, 2);
            send(other, 3);
            assert_eq!([sender, sender, member, member, outsider].map(next), [1, 2, 1, 2, 3]);
            assert_eq!(member.buffer.read(36..40), group[12..]);

            // SAFETY: it is refused, and so changes nothing.
            assert_eq!(unsafe { ibv_destroy_qp(member.qp.raw()) }, EBUSY);
            member.qp.detach_mcast(group).unwrap();
            assert_eq!(member.qp.detach_mcast(group).unwrap_err().errno, EINVAL);
            member.qp.attach_mcast(other).unwrap();
            send(group, 4);
            send(other, 5);
            assert_eq!([sender, member, outsider].map(next), [4, 5, 5]);
            for (end, group) in [(sender, group), (member, other), (outsider, other)] {
                end.qp.detach_mcast(group).unwrap();
            }
        }
    });
}

#[test]
fn only_a_ud_qp_joins_and_only_a_group() {
    sim().run(|| {
        let node = Node::open(0, &Setup::default());
        let (end, group) = (UdQp::on(&node), gid_of([239, 1, 2, 3].into()));
        assert_eq!(end.qp.attach_mcast(gid_of(end.ip(0))).unwrap_err().errno, EINVAL);
        assert_eq!(node.side(node.spec()).qp.attach_mcast(group).unwrap_err().errno, EOPNOTSUPP);
    });
}
