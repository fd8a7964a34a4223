// SPDX-License-Identifier: GPL-2.0-only
/* Starts and stops iWARP in the order that qed_rdma.c does, and stands in for
 * the parts of qed that only keep accounts.
 */

#include "harness.h"

#define CIDS 512

static struct qed_dev cdev;
static struct qed_rdma_info rdma_info;
static int bitmaps, mac_filters, ooo_states;

struct qed_hwfn *hwfn = &cdev.hwfns[0];
const u8 local_mac[ETH_ALEN] __aligned(2) = { 0x02, 0, 0, 0, 0, 0x01 };
struct steps steps = { .failing = -1 };

bool step_fails(unsigned long caller)
{
	if (steps.count < MAX_STEPS)
		steps.caller[steps.count] = caller;
	return steps.count++ == steps.failing;
}

/* As in qed, rdma_info outlives any number of starts and stops. */
void device_probe(void)
{
	cdev.type = QED_DEV_TYPE_AH;
	hwfn->cdev = &cdev;
	hwfn->dp_level = QED_LEVEL_ERR;
	hwfn->p_rdma_info = &rdma_info;
	memset(&rdma_info, 0, sizeof(rdma_info));
	rdma_info.proto = PROTOCOLID_IWARP;
	rdma_info.num_qps = CIDS / 2;
	spin_lock_init(&rdma_info.lock);
}

int device_start(void)
{
	static struct qed_rdma_start_in_params params = { .max_mtu = TEST_MTU };
	static DECLARE_BITMAP(cids, CIDS);
	int rc;

	bitmap_zero(cids, CIDS);
	rdma_info.cid_map.bitmap = cids;
	rdma_info.cid_map.max_count = CIDS;
	memcpy(params.mac_addr, local_mac, ETH_ALEN);

	rc = qed_iwarp_alloc(hwfn);
	if (rc)
		return rc;

	rc = qed_iwarp_setup(hwfn, &params);
	if (rc)
		qed_iwarp_resc_free(hwfn);
	return rc;
}

void device_stop(void)
{
	CHECK_EQ(qed_iwarp_stop(hwfn), 0);
	qed_iwarp_resc_free(hwfn);
}

/* Checks that the driver holds nothing. */
void device_check_idle(void)
{
	CHECK_EQ(ll2_connections(), 0);
	CHECK_EQ(mac_filters, 0);
	CHECK_EQ(live_allocations, 0);
	CHECK_EQ(bitmaps, 0);
	CHECK_EQ(ooo_states, 0);
}

int qed_rdma_bmap_alloc(struct qed_hwfn *p_hwfn, struct qed_bmap *bmap,
			u32 max_count, char *name)
{
	if (step_fails(_RET_IP_))
		return -ENOMEM;

	bmap->max_count = max_count;
	bmap->bitmap = bitmap_zalloc(max_count, GFP_KERNEL);
	check(bmap->bitmap, "the guest is out of memory");
	bitmaps++;
	return 0;
}

void qed_rdma_bmap_free(struct qed_hwfn *p_hwfn, struct qed_bmap *bmap,
			bool report_used)
{
	bitmap_free(bmap->bitmap);
	bmap->bitmap = NULL;
	bitmaps--;
}

int qed_rdma_bmap_alloc_id(struct qed_hwfn *p_hwfn, struct qed_bmap *bmap,
			   u32 *id)
{
	*id = find_first_zero_bit(bmap->bitmap, bmap->max_count);
	if (*id == bmap->max_count)
		return -EINVAL;

	qed_bmap_set_id(p_hwfn, bmap, *id);
	return 0;
}

void qed_bmap_set_id(struct qed_hwfn *p_hwfn, struct qed_bmap *bmap, u32 id)
{
	__set_bit(id, bmap->bitmap);
}

void qed_bmap_release_id(struct qed_hwfn *p_hwfn, struct qed_bmap *bmap, u32 id)
{
	check(id < bmap->max_count, "id %u is not in the bitmap", id);
	__clear_bit(id, bmap->bitmap);
}

int qed_llh_add_mac_filter(struct qed_dev *dev, u8 ppfid,
			   const u8 mac[ETH_ALEN])
{
	if (step_fails(_RET_IP_))
		return -ENOSPC;

	mac_filters++;
	return 0;
}

void qed_llh_remove_mac_filter(struct qed_dev *dev, u8 ppfid, u8 mac[ETH_ALEN])
{
	check(!memcmp(mac, local_mac, ETH_ALEN), "another filter was removed");
	mac_filters--;
}

int qed_ooo_alloc(struct qed_hwfn *p_hwfn)
{
	if (step_fails(_RET_IP_))
		return -ENOMEM;

	ooo_states++;
	return 0;
}

void qed_ooo_free(struct qed_hwfn *p_hwfn)
{
	ooo_states--;
}

int qed_cxt_dynamic_ilt_alloc(struct qed_hwfn *p_hwfn,
			      enum qed_cxt_elem_type type, u32 iid)
{
	return step_fails(_RET_IP_) ? -ENOMEM : 0;
}

u32 qed_cxt_get_proto_cid_start(struct qed_hwfn *p_hwfn,
				enum protocol_type type)
{
	return FIRST_CID;
}

/* Four ports give the smallest window, and so the fewest buffers. */
int qed_device_num_ports(struct qed_dev *dev)
{
	return 4;
}

/* No test depends on what these do. */

u16 qed_get_cm_pq_idx(struct qed_hwfn *p_hwfn, u32 pq_flags)
{
	return 0;
}

void qed_ooo_setup(struct qed_hwfn *p_hwfn)
{
}

void qed_set_fw_mac_addr(__le16 *msb, __le16 *mid, __le16 *lsb, u8 *mac)
{
}

void qed_wr(struct qed_hwfn *p_hwfn, struct qed_ptt *ptt, u32 address, u32 val)
{
}
