// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The code under test. */

#include "driver.h"

#undef EXPORT_SYMBOL
#define EXPORT_SYMBOL(symbol)
#include "qed_rdma.c"

int modify_qp(struct qed_hwfn *hwfn, struct qed_rdma_qp *qp,
	      struct qed_rdma_modify_qp_in_params *params)
{
	return qed_rdma_modify_qp(hwfn, qp, params);
}
