/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
#include <linux/qed/qed_rdma_if.h>

#include "qed.h"
#include "qed_rdma.h"

/* The real qed_rdma_modify_qp(), which is static. */
__visible int modify_qp(struct qed_hwfn *hwfn, struct qed_rdma_qp *qp,
			struct qed_rdma_modify_qp_in_params *params);
