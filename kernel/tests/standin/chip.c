// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* What qed's probe finds out about the chip, and its registers and context memory. */

#include "standin.h"

/* As qed_main.c asks, and in qed's default page of context memory. */
#define QPS		8192
#define CONTEXT_PAGE	SZ_64K
/* The part of BAR 0 in which qed_rdma.c stores a CNQ's consumer index. */
#define REGISTER_SPACE	SZ_128K

static int numbers;
module_param(numbers, int, 0444);
MODULE_PARM_DESC(numbers, "Numbers that were still given out when RDMA stopped");

/* @probed is the device's reply to "probe". */
int standin_chip_init(struct adapter *adapter, const struct message *probed)
{
	struct qed_dev *cdev = &adapter->cdev;
	struct qed_hwfn *hwfn = to_hwfn(adapter);
	struct pci_dev *pdev = cdev->pdev;

	cdev->type = QED_DEV_TYPE_AH;
	cdev->vendor_id = pdev->vendor;
	cdev->device_id = pdev->device;
	cdev->num_hwfns = 1;
	cdev->int_params.out.int_mode = QED_INT_MODE_MSIX;
	cdev->int_params.msix_table = &adapter->vector;
	cdev->int_params.fp_msix_cnt = 1;
	cdev->int_params.rdma_msix_cnt = 1;
	cdev->dp_level = QED_LEVEL_NOTICE;
	qed_init_iro_array(cdev);

	hwfn->cdev = cdev;
	hwfn->dp_level = cdev->dp_level;
	hwfn->hw_info.personality = standin_iwarp ? QED_PCI_ETH_IWARP : QED_PCI_ETH_ROCE;
	ether_addr_copy(hwfn->hw_info.hw_mac_addr, adapter->netdev->dev_addr);
	hwfn->pf_params.rdma_pf_params.gl_pi = QED_ROCE_PROTOCOL_INDEX;
	FEAT_NUM(hwfn, QED_RDMA_CNQ) = 1;
	RESC_NUM(hwfn, QED_L2_QUEUE) = 1;
	RESC_NUM(hwfn, QED_RDMA_STATS_QUEUE) = 1;
	/* All three differ, so that a test sees which one a counter is indexed by. */
	hwfn->rel_pf_id = 1;
	hwfn->abs_pf_id = 3;
	RESC_START(hwfn, QED_RDMA_STATS_QUEUE) = 5;

	adapter->first_cid = standin_number(probed, "first_cid");
	adapter->contexts.srq_count = QPS;
	adapter->contexts.xrc_srq_count = CONTEXT_PAGE / sizeof(struct rdma_xrc_srq_context);
	hwfn->p_cxt_mngr = &adapter->contexts;
	adapter->management.link_output.link_up = true;
	adapter->management.link_output.speed = 25000;
	hwfn->mcp_info = &adapter->management;

	hwfn->db_bar_no_edpm = !standin_dpm;
	hwfn->dpi_count = standin_number(probed, "dpis");
	hwfn->dpi_size = standin_number(probed, "dpi_size");
	hwfn->wid_count = standin_number(probed, "windows");
	hwfn->db_phys_addr = pci_resource_start(pdev, DOORBELL_BAR);
	hwfn->doorbells = devm_ioremap_wc(&pdev->dev, hwfn->db_phys_addr,
					  hwfn->dpi_count * hwfn->dpi_size);
	hwfn->regview = (void __force __iomem *)devm_kmalloc(&pdev->dev, REGISTER_SPACE,
							     GFP_KERNEL);
	if (!hwfn->doorbells || !hwfn->regview)
		return -ENOMEM;
	return qed_rdma_info_alloc(hwfn);
}

int qed_fill_dev_info(struct qed_dev *cdev, struct qed_dev_info *info)
{
	info->num_hwfns = cdev->num_hwfns;
	return 0;
}

u32 qed_cxt_get_proto_cid_start(struct qed_hwfn *hwfn, enum protocol_type protocol)
{
	return to_adapter(hwfn->cdev)->first_cid;
}

u32 qed_cxt_get_proto_cid_count(struct qed_hwfn *hwfn, enum protocol_type protocol, u32 *of_vfs)
{
	return protocol == PROTOCOLID_ROCE ? 2 * QPS : QPS;
}

/*
 * qed calls this just before it frees its bitmaps. QP numbers are left out,
 * because an unpatched qed leaks them all the time; they have their own test.
 */
int qed_cxt_free_proto_ilt(struct qed_hwfn *hwfn, enum protocol_type protocol)
{
	const struct qed_rdma_info *info = hwfn->p_rdma_info;
	const struct qed_bmap *maps[] = {
		&info->cq_map, &info->dpi_map, &info->pd_map, &info->srq_map,
		&info->tid_map, &info->xrc_srq_map, &info->xrcd_map,
	};
	int i;

	for (i = 0; i < ARRAY_SIZE(maps); i++)
		numbers += bitmap_weight(maps[i]->bitmap, maps[i]->max_count);
	return 0;
}

/* The model counts nothing in firmware's RAM. Each word there holds its own address. */
void qed_memcpy_from(struct qed_hwfn *hwfn, struct qed_ptt *ptt, void *to, u32 address,
		     size_t size)
{
	__le32 *word = to;

	for (; size; size -= sizeof(*word), address += sizeof(*word))
		*word++ = cpu_to_le32(address);
}

int qed_mcp_drain(struct qed_hwfn *hwfn, struct qed_ptt *ptt)
{
	return standin_call(to_adapter(hwfn->cdev), NULL, "drain");
}

int qed_llh_add_mac_filter(struct qed_dev *cdev, u8 ppfid, const u8 mac[ETH_ALEN])
{
	return standin_call(to_adapter(cdev), NULL, "add_mac mac=%llu", ether_addr_to_u64(mac));
}

/* Firmware takes a MAC address as three little-endian words. */
void qed_set_fw_mac_addr(__le16 *high, __le16 *middle, __le16 *low, u8 *mac)
{
	const u64 address = ether_addr_to_u64(mac);

	*high = cpu_to_le16(address >> 32);
	*middle = cpu_to_le16(address >> 16);
	*low = cpu_to_le16(address);
}

/* Calls with nothing to do, or with one answer. */
#define RETURNS(value, type, name, ...)	type name(__VA_ARGS__) { return value; }
RETURNS(RDMA_MAX_TIDS, u32, qed_cxt_get_proto_tid_count, struct qed_hwfn *hwfn,
	enum protocol_type protocol)
RETURNS(CONTEXT_PAGE, u32, qed_cxt_get_ilt_page_size, struct qed_hwfn *hwfn,
	enum ilt_clients client)
RETURNS(0, int, qed_cxt_dynamic_ilt_alloc, struct qed_hwfn *hwfn, enum qed_cxt_elem_type type,
	u32 id)
RETURNS((void *)hwfn, struct qed_ptt *, qed_ptt_acquire, struct qed_hwfn *hwfn)
RETURNS(, void, qed_ptt_release, struct qed_hwfn *hwfn, struct qed_ptt *ptt)
RETURNS(0, u32, qed_rd, struct qed_hwfn *hwfn, struct qed_ptt *ptt, u32 address)
RETURNS(, void, qed_wr, struct qed_hwfn *hwfn, struct qed_ptt *ptt, u32 address, u32 value)
RETURNS(id, u16, qed_get_igu_sb_id, struct qed_hwfn *hwfn, u16 id)
RETURNS(0, u8, qed_dcbx_get_priority_tc, struct qed_hwfn *hwfn, u8 priority)
RETURNS(0, u16, qed_get_cm_pq_idx, struct qed_hwfn *hwfn, u32 flags)
RETURNS(0, u16, qed_get_cm_pq_idx_llt_mtc, struct qed_hwfn *hwfn, u8 class)
RETURNS(0, u16, qed_get_cm_pq_idx_ofld_mtc, struct qed_hwfn *hwfn, u8 class)
RETURNS(0, int, qed_llh_set_ppfid_affinity, struct qed_dev *cdev, u8 ppfid, enum qed_eng engine)
RETURNS(, void, qed_llh_remove_mac_filter, struct qed_dev *cdev, u8 ppfid, u8 mac[ETH_ALEN])
RETURNS(0, int, qed_ooo_alloc, struct qed_hwfn *hwfn)
RETURNS(, void, qed_ooo_setup, struct qed_hwfn *hwfn)
RETURNS(, void, qed_ooo_free, struct qed_hwfn *hwfn)
/* Four ports give iWARP the smallest window, and so the fewest buffers. */
RETURNS(4, int, qed_device_num_ports, struct qed_dev *cdev)
