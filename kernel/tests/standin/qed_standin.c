// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Compiled as one unit, because nearly all of the time goes on the kernel's headers. */

#include "main.c"
#include "dma.c"
#include "events.c"
#include "iwarp.c"
#include "mailbox.c"
#include "mmap_fault.c"
#include "ops.c"
#include "qp.c"
