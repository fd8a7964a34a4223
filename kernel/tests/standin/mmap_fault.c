// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Fails a call of qedr's into ib_core. Debian's kernel has no fault injection. */

#include <linux/kprobes.h>
#include <linux/module.h>

#include "standin.h"

static int fail_mmap_entry;

/* The function refuses a NULL entry, which is its second argument. */
static int before_insert(struct kprobe *probe, struct pt_regs *registers)
{
	if (fail_mmap_entry && !--fail_mmap_entry)
		registers->si = 0;
	return 0;
}

static struct kprobe insert_probe = {
	.symbol_name = "rdma_user_mmap_entry_insert",
	.pre_handler = before_insert,
};

/* Only the tests that use the probe pay for setting it. */
static int arm_probe(const char *text, const struct kernel_param *parameter)
{
	int rc = insert_probe.addr ? 0 : register_kprobe(&insert_probe);

	return rc ?: param_set_int(text, parameter);
}
module_param_call(fail_mmap_entry, arm_probe, param_get_int, &fail_mmap_entry, 0644);
MODULE_PARM_DESC(fail_mmap_entry, "Fail the Nth insertion of an mmap entry from now");

void standin_remove_probe(void)
{
	if (insert_probe.addr)
		unregister_kprobe(&insert_probe);
}
