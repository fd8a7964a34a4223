// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Queue pairs. */

#include "standin.h"

static void free_qp(struct adapter *adapter, struct qed_rdma_qp *qp)
{
	if (qp->shared)
		dma_free_coherent(&adapter->cdev.pdev->dev, IWARP_SHARED_QUEUE_PAGE_SIZE,
				  qp->shared, qp->shared_address);
	kfree(qp);
}

/* On iWARP the page lists live in a buffer of qed's, which limits the rings. */
static bool share_page_lists(struct adapter *adapter, struct qed_rdma_qp *qp,
			     const struct qed_rdma_create_qp_in_params *in,
			     struct qed_rdma_create_qp_out_params *out)
{
	if (in->sq_num_pages > IWARP_SHARED_QUEUE_PAGE_SQ_PBL_MAX_SIZE / sizeof(u64) ||
	    in->rq_num_pages > IWARP_SHARED_QUEUE_PAGE_RQ_PBL_MAX_SIZE / sizeof(u64))
		return false;
	qp->shared = dma_alloc_coherent(&adapter->cdev.pdev->dev, IWARP_SHARED_QUEUE_PAGE_SIZE,
					&qp->shared_address, GFP_KERNEL);
	out->sq_pbl_virt = qp->shared + IWARP_SHARED_QUEUE_PAGE_SQ_PBL_OFFSET;
	out->sq_pbl_phys = qp->shared_address + IWARP_SHARED_QUEUE_PAGE_SQ_PBL_OFFSET;
	out->rq_pbl_virt = qp->shared + IWARP_SHARED_QUEUE_PAGE_RQ_PBL_OFFSET;
	out->rq_pbl_phys = qp->shared_address + IWARP_SHARED_QUEUE_PAGE_RQ_PBL_OFFSET;
	return qp->shared;
}

struct qed_rdma_qp *
standin_create_qp(void *adapter, struct qed_rdma_create_qp_in_params *in,
		  struct qed_rdma_create_qp_out_params *out)
{
	struct qed_rdma_qp *qp = kzalloc(sizeof(*qp), GFP_KERNEL);
	struct message reply;

	if (!qp)
		return NULL;
	out->sq_pbl_phys = in->sq_pbl_ptr;
	out->rq_pbl_phys = in->rq_pbl_ptr;
	if ((standin_iwarp && !share_page_lists(adapter, qp, in, out)) ||
	    standin_call(adapter, &reply,
			 "create_qp type=%u dpi=%u pd=%u xrcd=%u handle=%llu async_handle=%llu edpm_mode=%u sq_cq=%u sq_list=%llu sq_pages=%u rq_cq=%u rq_list=%llu rq_pages=%u use_srq=%d srq=%u",
			 in->qp_type, in->dpi, in->pd, in->xrcd_id,
			 JOIN(in->qp_handle_hi, in->qp_handle_lo),
			 JOIN(in->qp_handle_async_hi, in->qp_handle_async_lo),
			 GET_FIELD(in->flags, QED_ROCE_EDPM_MODE),
			 in->sq_cq_id, out->sq_pbl_phys, in->sq_num_pages,
			 in->rq_cq_id, out->rq_pbl_phys, in->rq_num_pages,
			 in->use_srq, in->srq_id)) {
		free_qp(adapter, qp);
		return NULL;
	}
	qp->number = standin_number(&reply, "qp");
	out->qp_id = qp->number;
	out->icid = qp->number & U16_MAX;
	return qp;
}

#define VALID(flag)	GET_FIELD(in->modify_flags, QED_##flag)

/* Adds a field to the call, if @flag says that it changes. */
#define SEND(flag, ...) do {							\
	if (VALID(flag))							\
		used += scnprintf(fields + used, sizeof(fields) - used, __VA_ARGS__); \
} while (0)

/* Keeps a field for later queries, if @flag says that it changes. */
#define KEEP(flag, to, from) do {						\
	if (VALID(flag))							\
		qp->attributes.to = in->from;					\
} while (0)

int standin_modify_qp(void *adapter, struct qed_rdma_qp *qp,
		      struct qed_rdma_modify_qp_in_params *in)
{
	char fields[256] = "";
	int used = 0, rc;

	SEND(RDMA_MODIFY_QP_VALID_NEW_STATE, " state=%u", in->new_state);
	SEND(RDMA_MODIFY_QP_VALID_RDMA_OPS_EN, " read=%d write=%d atomic=%d",
	     in->incoming_rdma_read_en, in->incoming_rdma_write_en, in->incoming_atomic_en);
	SEND(ROCE_MODIFY_QP_VALID_ADDRESS_VECTOR, " sgid=%pI6 dgid=%pI6", &in->sgid, &in->dgid);
	SEND(ROCE_MODIFY_QP_VALID_DEST_QP, " dest_qp=%u", in->dest_qp);
	SEND(ROCE_MODIFY_QP_VALID_ACK_TIMEOUT, " timeout=%u", in->ack_timeout);
	SEND(ROCE_MODIFY_QP_VALID_RETRY_CNT, " retry=%u", in->retry_cnt);
	SEND(ROCE_MODIFY_QP_VALID_RNR_RETRY_CNT, " rnr_retry=%u", in->rnr_retry_cnt);
	SEND(ROCE_MODIFY_QP_VALID_MIN_RNR_NAK_TIMER, " rnr_timer=%u", in->min_rnr_nak_timer);
	rc = standin_call(adapter, NULL, "modify_qp qp=%u sqd_async=%d%s",
			  qp->number, in->sqd_async, fields);
	if (rc)
		return rc;

	KEEP(RDMA_MODIFY_QP_VALID_RDMA_OPS_EN, incoming_rdma_read_en, incoming_rdma_read_en);
	KEEP(RDMA_MODIFY_QP_VALID_RDMA_OPS_EN, incoming_rdma_write_en, incoming_rdma_write_en);
	KEEP(RDMA_MODIFY_QP_VALID_RDMA_OPS_EN, incoming_atomic_en, incoming_atomic_en);
	KEEP(RDMA_MODIFY_QP_VALID_MAX_RD_ATOMIC_REQ, max_rd_atomic, max_rd_atomic_req);
	KEEP(RDMA_MODIFY_QP_VALID_MAX_RD_ATOMIC_RESP, max_dest_rd_atomic, max_rd_atomic_resp);
	KEEP(ROCE_MODIFY_QP_VALID_ADDRESS_VECTOR, dgid, dgid);
	KEEP(ROCE_MODIFY_QP_VALID_ADDRESS_VECTOR, mtu, mtu);
	KEEP(ROCE_MODIFY_QP_VALID_ADDRESS_VECTOR, flow_label, flow_label);
	KEEP(ROCE_MODIFY_QP_VALID_ADDRESS_VECTOR, hop_limit_ttl, hop_limit_ttl);
	KEEP(ROCE_MODIFY_QP_VALID_ADDRESS_VECTOR, traffic_class_tos, traffic_class_tos);
	KEEP(ROCE_MODIFY_QP_VALID_DEST_QP, dest_qp, dest_qp);
	KEEP(ROCE_MODIFY_QP_VALID_RQ_PSN, rq_psn, rq_psn);
	KEEP(ROCE_MODIFY_QP_VALID_SQ_PSN, sq_psn, sq_psn);
	KEEP(ROCE_MODIFY_QP_VALID_RETRY_CNT, retry_cnt, retry_cnt);
	KEEP(ROCE_MODIFY_QP_VALID_RNR_RETRY_CNT, rnr_retry, rnr_retry_cnt);
	KEEP(ROCE_MODIFY_QP_VALID_MIN_RNR_NAK_TIMER, min_rnr_nak_timer, min_rnr_nak_timer);
	qp->attributes.sqd_async = in->sqd_async;
	return 0;
}

int standin_query_qp(void *adapter, struct qed_rdma_qp *qp,
		     struct qed_rdma_query_qp_out_params *out)
{
	struct message reply;
	int rc = standin_call(adapter, &reply, "query_qp qp=%u", qp->number);

	if (rc)
		return rc;
	*out = qp->attributes;
	out->state = standin_number(&reply, "state");
	/* iWARP has no sequence numbers, and one idle state, which qed calls INIT. */
	if (standin_iwarp) {
		out->rq_psn = 0;
		out->sq_psn = 0;
		if (out->state < QED_ROCE_QP_STATE_RTS)
			out->state = QED_ROCE_QP_STATE_INIT;
	}
	return 0;
}

int standin_destroy_qp(void *adapter, struct qed_rdma_qp *qp)
{
	int rc = standin_call(adapter, NULL, "destroy_qp qp=%u", qp->number);

	standin_events_deliver(adapter);
	free_qp(adapter, qp);
	return rc;
}
