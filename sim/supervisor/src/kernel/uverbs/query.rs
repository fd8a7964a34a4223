//! The attributes of a device and of its port.

use super::abi::*;
use super::{Call, command::Command};
use crate::kernel::require;
use crate::machine::{self, FIRMWARE, MAX_SGE, MAX_WR, PCI_ID, PORT};
use nix::errno::Errno::EINVAL;

impl Call<'_> {
    /// What qed reports for a function that has the adapter to itself.
    fn device_attributes(&self) -> ib_uverbs_query_device_resp {
        const CAPABILITIES: u32 = IBV_DEVICE_CURR_QP_STATE_MOD
            | IBV_DEVICE_RC_RNR_NAK_GEN
            | IBV_DEVICE_MEM_MGT_EXTENSIONS;
        let machine = &self.platform.machine;
        let guid = u64::from_ne_bytes(machine::guid(self.caller.adapter));
        let (connections, max_qp) = (machine.connections.into(), machine.max_qps().into());
        ib_uverbs_query_device_resp {
            fw_ver: u32::from_be_bytes(FIRMWARE).into(),
            node_guid: guid,
            sys_image_guid: guid,
            max_mr_size: 1 << 40,
            page_size_cap: 0xffff_f000,
            vendor_id: PCI_ID.0,
            vendor_part_id: PCI_ID.1,
            max_qp,
            max_qp_wr: MAX_WR,
            device_cap_flags: CAPABILITIES | machine.by_protocol(IBV_DEVICE_XRC, 0),
            max_sge: MAX_SGE,
            max_sge_rd: MAX_SGE,
            max_cq: machine.by_protocol(2 * max_qp, max_qp),
            max_cqe: machine.max_cqe(),
            max_mr: (1 << 17) - 2,
            max_pd: 1 << 16,
            max_qp_rd_atom: 32,
            max_qp_init_rd_atom: 32,
            atomic_cap: if machine.atomics { IBV_ATOMIC_GLOB } else { IBV_ATOMIC_NONE },
            max_ah: connections,
            max_srq: connections,
            max_srq_sge: machine.max_srq_sge(),
            max_srq_wr: MAX_WR,
            max_pkeys: machine.by_protocol(1, 0),
            local_ca_ack_delay: 15,
            phys_port_cnt: PORT,
            ..Default::default()
        }
    }

    pub(super) fn query_device(&mut self, command: &Command) -> nix::Result<()> {
        let (ib_uverbs_query_device { .. }, parts) = command.split()?;
        parts.respond(&self.device_attributes())
    }

    pub(super) fn query_device_extended(&mut self, command: &Command) -> nix::Result<()> {
        let (ib_uverbs_ex_query_device { comp_mask, reserved }, parts) = command.split()?;
        require(comp_mask == 0 && reserved == 0, EINVAL)?;
        let base = self.device_attributes();
        parts.respond(&ib_uverbs_ex_query_device_resp {
            base,
            response_length: parts.response_length(),
            device_cap_flags_ex: base.device_cap_flags.into(),
            ..Default::default()
        })
    }

    pub(super) fn query_port(&mut self, command: &Command) -> nix::Result<()> {
        let (ib_uverbs_query_port { port_num, .. }, parts) = command.split()?;
        require(port_num == PORT, EINVAL)?;
        let machine = &self.platform.machine;
        parts.respond(&ib_uverbs_query_port_resp {
            port_cap_flags: IBV_PORT_IP_BASED_GIDS,
            max_msg_sz: 1 << 31,
            gid_tbl_len: machine.gid_slots().into(),
            pkey_tbl_len: machine.by_protocol(1, 0),
            state: 4,   // active
            max_mtu: 5, // 4096
            active_mtu: machine.active_mtu(self.caller.adapter),
            max_vl_num: 4,
            active_width: 1,                  // one lane
            active_speed: 32,                 // of 25 Gb/s
            phys_state: 5,                    // link up
            link_layer: 2,                    // Ethernet
            flags: machine.by_protocol(1, 0), // a GRH is required
            ..Default::default()
        })
    }
}
