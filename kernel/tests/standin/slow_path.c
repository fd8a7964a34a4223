// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The queue of commands to firmware, which are called ramrods. */

#include "standin.h"

int qed_spq_register_async_cb(struct qed_hwfn *hwfn, enum protocol_type protocol,
			      qed_spq_async_comp_cb callback)
{
	to_adapter(hwfn->cdev)->async_event = callback;
	return 0;
}

int qed_sp_init_request(struct qed_hwfn *hwfn, struct qed_spq_entry **out, u8 command,
			u8 protocol, struct qed_sp_init_data *request)
{
	const bool waits = request->comp_mode == QED_SPQ_MODE_EBLOCK;
	struct qed_spq_entry *entry = kzalloc(sizeof(*entry), waits ? GFP_KERNEL : GFP_ATOMIC);

	if (!entry)
		return -ENOMEM;
	entry->elem.hdr.cid = cpu_to_le32(request->cid);
	entry->elem.hdr.cmd_id = command;
	entry->comp_mode = request->comp_mode;
	*out = entry;
	return 0;
}

void qed_sp_destroy_request(struct qed_hwfn *hwfn, struct qed_spq_entry *entry)
{
	kfree(entry);
}

/*
 * A ramrod's completion shares a queue with firmware's events. So whoever
 * waits for it has seen the events that came earlier, and none that it caused.
 */
int qed_spq_post(struct qed_hwfn *hwfn, struct qed_spq_entry *entry, u8 *fw_return_code)
{
	struct adapter *adapter = to_adapter(hwfn->cdev);
	const struct ramrod_header *header = &entry->elem.hdr;
	struct message reply;
	int rc;

	rc = standin_call(adapter, &reply, "ramrod command=%u cid=%u data=%llu",
			  header->cmd_id, le32_to_cpu(header->cid),
			  (u64)virt_to_phys(&entry->ramrod));
	if (!rc && fw_return_code)
		*fw_return_code = standin_number(&reply, "code");
	if (!rc && entry->comp_mode == QED_SPQ_MODE_EBLOCK)
		standin_events_deliver(adapter, standin_number(&reply, "earlier"));
	kfree(entry);
	return rc;
}

/*
 * iWARP's firmware is told where a QP's page lists are only when it connects.
 * The model reads a receive when it is posted, so it must know from the start.
 */
int standin_iwarp_create_qp(struct qed_hwfn *hwfn, struct qed_rdma_qp *qp,
			    struct qed_rdma_create_qp_out_params *out)
{
	return qed_iwarp_create_qp(hwfn, qp, out) ?:
	       standin_call(to_adapter(hwfn->cdev), NULL, "shared_queue cid=%u address=%llu",
			    qp->icid, qp->shared_queue_phys_addr);
}
