// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Faults that tests ask for. Debian's kernel has neither fault injection nor KASAN. */

#include <linux/kprobes.h>
#include <linux/vmalloc.h>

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

/* A page with nothing mapped after it, and the handler that qedr gave qed. */
static u16 *guarded;
static void (*qedr_event)(void *context, u8 code, void *handle);

static void guarded_event(void *context, u8 code, void *handle)
{
	u16 *last = guarded + PAGE_SIZE / sizeof(*guarded) - 1;

	if (code == ROCE_ASYNC_EVENT_SRQ_LIMIT) {
		*last = *(u16 *)handle;
		handle = last;
	}
	qedr_event(context, code, handle);
}

static int guard_handles(const char *text, const struct kernel_param *parameter)
{
	struct adapter *adapter;

	if (guarded)
		return 0;
	guarded = vmalloc(PAGE_SIZE);
	if (!guarded)
		return -ENOMEM;
	list_for_each_entry(adapter, &adapters, link)
		qedr_event = xchg(&to_hwfn(adapter)->p_rdma_info->events.affiliated_event,
				  guarded_event);
	return 0;
}
module_param_call(guard_srq_handle, guard_handles, NULL, NULL, 0200);
MODULE_PARM_DESC(guard_srq_handle, "Fault on reading past the handle of a RoCE SRQ's event");

void standin_faults_forget(void)
{
	vfree(guarded);
	if (insert_probe.addr)
		unregister_kprobe(&insert_probe);
}
