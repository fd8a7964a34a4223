// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The operations that qed offers every kind of driver: status blocks, chains, doorbell recovery. */

#include "standin.h"

static u8 engine(struct qed_dev *cdev)
{
	return 0;
}

static u32 sb_init(struct qed_dev *cdev, struct qed_sb_info *info, void *block,
		   dma_addr_t address, u16 id, enum qed_sb_type type)
{
	struct adapter *adapter = to_adapter(cdev);

	info->sb_virt = block;
	info->sb_phys = address;
	info->igu_addr = (void __force __iomem *)&adapter->interrupt_acks;
	return standin_call(adapter, NULL, "status_block indices=%llu",
			    address + offsetof(struct status_block, pi_array));
}

static u32 sb_release(struct qed_dev *cdev, struct qed_sb_info *info, u16 id,
		      enum qed_sb_type type)
{
	return 0;
}

static int add_record(struct qed_dev *cdev, void __iomem *doorbell, void *record,
		      enum qed_db_rec_width width, enum qed_db_rec_space space)
{
	return standin_call(to_adapter(cdev), NULL, "add_record record=%lu doorbell=%td",
			    (uintptr_t)record, doorbell - QED_LEADING_HWFN(cdev)->doorbells);
}

static int remove_record(struct qed_dev *cdev, void __iomem *doorbell, void *record)
{
	return standin_call(to_adapter(cdev), NULL, "remove_record record=%lu", (uintptr_t)record);
}

const struct qed_common_ops qed_common_ops_pass = {
	.get_affin_hwfn_idx = engine,
	.sb_init = sb_init,
	.sb_release = sb_release,
	.chain_alloc = qed_chain_alloc,
	.chain_free = qed_chain_free,
	.db_recovery_add = add_record,
	.db_recovery_del = remove_record,
};
