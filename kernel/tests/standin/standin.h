/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * A qed.ko whose RDMA code is the real one. This stands in for what lies
 * beneath that code, and for qede. It decides nothing: firmware's commands go
 * as they are to the PCI device, which is sim/guest.
 */
#ifndef QED_STANDIN_H
#define QED_STANDIN_H

#include <linux/module.h>
#include <linux/pci.h>
#include <linux/version.h>
#include <linux/qed/qed_rdma_if.h>
#include <linux/qed/qede_rdma.h>

#include "qed.h"
#include "qed_cxt.h"
#include "qed_mcp.h"
#include "qed_sp.h"

#define MAILBOX_BAR	0
#define DOORBELL_BAR	2
#define MESSAGE_SIZE	1024
/* iWARP opens three ll2 connections, and RoCE's GSI QP one. */
#define LL2_CONNECTIONS	3

/* -fwhole-program keeps only these, and what they use. */
__visible int init_module(void);
__visible void cleanup_module(void);
__visible const struct qed_rdma_ops *qed_get_rdma_ops(void);
__visible typeof(qede_rdma_register_driver) qede_rdma_register_driver;
__visible typeof(qede_rdma_unregister_driver) qede_rdma_unregister_driver;
#if __has_include(<linux/qed/qed_rdma_counters.h>)
#include <linux/qed/qed_rdma_counters.h>
__visible typeof(qed_rdma_read_counters) qed_rdma_read_counters;
#endif

/* "CALL key=value ..." on the way out, and "STATUS key=value ..." back. */
struct message {
	char text[MESSAGE_SIZE];
};

/* One PCI function. */
struct adapter {
	struct qed_dev cdev;
	struct qed_cxt_mngr contexts;
	struct qed_mcp_info management;
	u32 first_cid;

	struct list_head link;
	struct net_device *netdev;
	struct qedr_dev *qedr;

	void __iomem *mailbox_register;
	struct message *mailbox;
	spinlock_t mailbox_lock;	/* one call at a time */
	struct message test_reply;

	struct msix_entry vector;
	u32 interrupt_acks;
	qed_spq_async_comp_cb async_event;
	struct delayed_work poll;
	struct mutex event_lock;	/* keeps events in order */

	struct connection *ll2[LL2_CONNECTIONS];
};

static inline struct adapter *to_adapter(struct qed_dev *cdev)
{
	return container_of(cdev, struct adapter, cdev);
}

static inline struct qed_hwfn *to_hwfn(struct adapter *adapter)
{
	return QED_LEADING_HWFN(&adapter->cdev);
}

/* chip.c */
int standin_chip_init(struct adapter *adapter, const struct message *probed);

/* dma.c */
extern const struct dma_map_ops standin_dma_ops;
void standin_dma_forget(void);

/* events.c */
int standin_events_start(struct adapter *adapter);
void standin_events_stop(struct adapter *adapter);
void standin_events_deliver(struct adapter *adapter, u64 most);

/* faults.c */
void standin_faults_forget(void);

/* ll2.c */
void standin_ll2_receive_syn(struct adapter *adapter, const char *hex);
void standin_ll2_complete(struct adapter *adapter);

/* mailbox.c */
__printf(3, 4)
int standin_call(struct adapter *adapter, struct message *reply,
		 const char *format, ...);
const char *standin_text(const struct message *reply, const char *key);
u64 standin_number(const struct message *reply, const char *key);
extern const struct attribute_group *standin_groups[];

/* slow_path.c */
int standin_iwarp_create_qp(struct qed_hwfn *hwfn, struct qed_rdma_qp *qp,
			    struct qed_rdma_create_qp_out_params *out);

#endif
