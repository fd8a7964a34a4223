// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Compiled as one unit, because nearly all of the time goes on the kernel's headers. */

#include "standin.h"

/* The code under test. */
#include "qed_chain.c"
#include "qed_init_ops.c"
#include "qed_iwarp.c"
#include "qed_roce.c"
#define qed_iwarp_create_qp standin_iwarp_create_qp
#include "qed_rdma.c"
#undef qed_iwarp_create_qp

/* What lies beneath it. */
#include "main.c"
#include "chip.c"
#include "common.c"
#include "dma.c"
#include "events.c"
#include "faults.c"
#include "ll2.c"
#include "mailbox.c"
#include "slow_path.c"
