//! The commands and responses of `<rdma/rdma_user_cm.h>`, for IP addresses.

use nix::errno::Errno;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

abi! {
    AddressHandle {
        dgid: [u8; 16], flow_label: u32, sgid_index: u8, hop_limit: u8, traffic_class: u8,
        grh_reserved: u8, dlid: u16, sl: u8, src_path_bits: u8, static_rate: u8, is_global: u8,
        port_num: u8, reserved: u8,
    }
    Header { command: u32, input: u16, output: u16 }
    // A `sockaddr_in6`, or a `sockaddr_in` with its address in `ipv4`.
    Address { family: u16, port: [u8; 2], ipv4: [u8; 4], ipv6: [u8; 16], scope: u32 }
    CreateId { uid: u64, response: u64, port_space: u16, qp_type: u8, reserved: [u8; 5] }
    // DESTROY_ID, LEAVE_MCAST, QUERY_ROUTE, INIT_QP_ATTR and MIGRATE_ID.
    Question { response: u64, id: u32, argument: u32 }
    // RESOLVE_ROUTE, LISTEN and NOTIFY.
    Order { id: u32, argument: u32 }
    Bind { response: u64, address: Address, id: u32 }
    Resolve { source: Address, destination: Address, id: u32, timeout_ms: u32 }
    SetOption { value: u64, id: u32, level: u32, name: u32, length: u32 }
    Path {
        dgid: [u8; 16], sgid: [u8; 16], lids: [u16; 2], raw_traffic: u32, flow_label: u32,
        reversible: u32, mtu: u32, pkey: u16, hop_limit: u8, traffic_class: u8, numb_path: u8,
        sl: u8, mtu_selector: u8, rate_selector: u8, rate: u8, packet_life_time_selector: u8,
        packet_life_time: u8, preference: u8,
    }
    Route {
        node_guid: [u8; 8], paths: [Path; 2], source: Address, destination: Address,
        num_paths: u32, port_num: u8, reserved: [u8; 3], ibdev_index: u32, reserved1: u32,
    }
    Parameters {
        qp_num: u32, qkey: u32, private_data: [u8; 256], private_data_len: u8, srq: u8,
        responder_resources: u8, initiator_depth: u8, flow_control: u8, retry_count: u8,
        rnr_retry_count: u8, valid: u8,
    }
    DatagramParameters {
        qp_num: u32, qkey: u32, ah_attr: AddressHandle, private_data: [u8; 256],
        private_data_len: u8, reserved: [u8; 7],
    }
    Join { response: u64, uid: u64, address: Address, id: u32 }
    Connect { parameters: Parameters, id: u32 }
    Accept { uid: u64, parameters: Parameters, id: u32, reserved: u32 }
    Reject { id: u32, private_data_len: u8, reason: u8, reserved: [u8; 2], private_data: [u8; 256] }
    Event { uid: u64, id: u32, event: u32, status: i32, parameters: Parameters, rest: [u32; 11] }
    QpAttributes {
        mask: u32, qp_state: u32, cur_qp_state: u32, path_mtu: u32, path_mig_state: u32, qkey: u32,
        rq_psn: u32, sq_psn: u32, dest_qp_num: u32, qp_access_flags: u32, ah_attr: AddressHandle,
        alt_ah_attr: AddressHandle, cap: [u32; 5], pkey_indices: [u16; 2], draining: [u8; 2],
        max_rd_atomic: u8, max_dest_rd_atomic: u8, min_rnr_timer: u8, port_num: u8, timeout: u8,
        retry_cnt: u8, rnr_retry: u8, reserved: [u8; 7],
    }
}

/// `enum rdma_cm_event_type`.
pub mod event {
    pub const ADDR_RESOLVED: u32 = 0;
    pub const ADDR_ERROR: u32 = 1;
    pub const ROUTE_RESOLVED: u32 = 2;
    pub const CONNECT_REQUEST: u32 = 4;
    pub const CONNECT_RESPONSE: u32 = 5;
    pub const UNREACHABLE: u32 = 7;
    pub const REJECTED: u32 = 8;
    pub const ESTABLISHED: u32 = 9;
    pub const DISCONNECTED: u32 = 10;
    pub const MULTICAST_JOIN: u32 = 12;
}

/// `enum rdma_ucm_port_space`.
pub mod port_space {
    pub const IPOIB: u16 = 0x0002;
    pub const TCP: u16 = 0x0106;
    pub const UDP: u16 = 0x0111;
    pub const IB: u16 = 0x013f;
}

const INET: u16 = 2;
const INET6: u16 = 10;

impl Address {
    /// The address, or `None` if it was left out.
    pub fn parse(self) -> nix::Result<Option<SocketAddr>> {
        let ip = match self.family {
            0 => return Ok(None),
            INET => Ipv4Addr::from(self.ipv4).into(),
            INET6 => IpAddr::from(self.ipv6),
            _ => return Err(Errno::EINVAL),
        };
        Ok(Some(SocketAddr::new(ip, u16::from_be_bytes(self.port))))
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        let base = Self { port: address.port().to_be_bytes(), ..Self::default() };
        match address.ip() {
            IpAddr::V4(ip) => Self { family: INET, ipv4: ip.octets(), ..base },
            IpAddr::V6(ip) => Self { family: INET6, ipv6: ip.octets(), ..base },
        }
    }
}
