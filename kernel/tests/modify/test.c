// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Loads only if qed leaves a RoCE QP in the right state after each outcome of a transition. */

#include <linux/module.h>

#include "driver.h"

#define STATE(name)	QED_ROCE_QP_STATE_##name

static const struct transition {
	enum qed_roce_qp_state from, to;
	/* What the ramrods do. */
	int result;
	bool offloads_requester;
	enum qed_roce_qp_state expected;
} transitions[] = {
	{ STATE(INIT), STATE(RTR), 0, false, STATE(RTR) },
	{ STATE(INIT), STATE(RTR), -EIO, false, STATE(INIT) },
	{ STATE(RTR), STATE(RTS), -EIO, false, STATE(RTR) },
	{ STATE(RTR), STATE(RTS), -EIO, true, STATE(RTS) },
	{ STATE(RTS), STATE(RESET), -EIO, false, STATE(RTS) },
	{ STATE(RTS), STATE(ERR), -EIO, false, STATE(ERR) },
}, *under_way;

int qed_roce_modify_qp(struct qed_hwfn *hwfn, struct qed_rdma_qp *qp,
		       enum qed_roce_qp_state previous,
		       struct qed_rdma_modify_qp_in_params *params)
{
	qp->req_offloaded |= under_way->offloads_requester;
	return under_way->result;
}

/* The iWARP branch only has to link. */
enum qed_iwarp_qp_state qed_roce2iwarp_state(enum qed_roce_qp_state state)
{
	return QED_IWARP_QP_STATE_ERROR;
}

int qed_iwarp_modify_qp(struct qed_hwfn *hwfn, struct qed_rdma_qp *qp,
			enum qed_iwarp_qp_state state, bool internal)
{
	return -EOPNOTSUPP;
}

static int __init run(void)
{
	static struct qed_hwfn hwfn = {
		.hw_info.personality = QED_PCI_ETH_ROCE,
		.dp_level = QED_LEVEL_ERR,
	};
	int i;

	for (i = 0; i < ARRAY_SIZE(transitions); i++) {
		const struct transition *t = &transitions[i];
		struct qed_rdma_modify_qp_in_params params = { .new_state = t->to };
		struct qed_rdma_qp qp = { .cur_state = t->from };
		int rc;

		under_way = t;
		SET_FIELD(params.modify_flags, QED_RDMA_MODIFY_QP_VALID_NEW_STATE, 1);
		rc = modify_qp(&hwfn, &qp, &params);
		if (rc != t->result || qp.cur_state != t->expected) {
			pr_err("a move from state %d to %d returned %d and left the QP in state %d\n",
			       t->from, t->to, rc, qp.cur_state);
			return -EINVAL;
		}
	}
	return 0;
}
module_init(run);

MODULE_DESCRIPTION("Test of qed_rdma_modify_qp()");
MODULE_LICENSE("Dual BSD/GPL");
