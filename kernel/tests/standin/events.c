// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/*
 * Interrupts and the firmware's event queue. QEMU's proxy device can interrupt
 * only under KVM, so the stand-in polls, and raises a software interrupt.
 */

#include <linux/irq.h>

#include "standin.h"

static void deliver(struct adapter *adapter, const struct message *event)
{
	union event_ring_data data;

	if (standin_text(event, "interrupt")) {
		generic_handle_irq_safe(adapter->vector.vector);
	} else if (standin_text(event, "syn")) {
		standin_ll2_receive_syn(adapter, standin_text(event, "syn"));
	} else {
		DMA_REGPAIR_LE(data.rdma_data.async_handle, standin_number(event, "handle"));
		adapter->async_event(to_hwfn(adapter), standin_number(event, "opcode"), 0, &data,
				     standin_number(event, "code"));
	}
}

/* Delivers the @most oldest events, with bottom halves off as in qed's tasklet. */
void standin_events_deliver(struct adapter *adapter, u64 most)
{
	struct message event;

	mutex_lock(&adapter->event_lock);
	while (most-- && !standin_call(adapter, &event, "next_event")) {
		local_bh_disable();
		deliver(adapter, &event);
		local_bh_enable();
	}
	mutex_unlock(&adapter->event_lock);
}

static void poll(struct work_struct *work)
{
	struct adapter *adapter = container_of(work, struct adapter, poll.work);

	standin_events_deliver(adapter, U64_MAX);
	local_bh_disable();
	standin_ll2_complete(adapter);
	local_bh_enable();
	schedule_delayed_work(&adapter->poll, msecs_to_jiffies(10));
}

int standin_events_start(struct adapter *adapter)
{
	int irq = irq_alloc_desc(NUMA_NO_NODE);

	if (irq < 0)
		return irq;
	irq_set_chip_and_handler(irq, &dummy_irq_chip, handle_simple_irq);
	irq_clear_status_flags(irq, IRQ_NOREQUEST);
	adapter->vector.vector = irq;

	mutex_init(&adapter->event_lock);
	INIT_DELAYED_WORK(&adapter->poll, poll);
	schedule_delayed_work(&adapter->poll, 0);
	return 0;
}

void standin_events_stop(struct adapter *adapter)
{
	cancel_delayed_work_sync(&adapter->poll);
	irq_free_desc(adapter->vector.vector);
}
