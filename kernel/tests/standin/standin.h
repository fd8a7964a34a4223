/* SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause */
/*
 * Stands in for qed and qede under the real qedr.ko. It decides nothing: each
 * call goes as a line of text to the PCI device, which is sim/guest.
 */
#ifndef QED_STANDIN_H
#define QED_STANDIN_H

#include <linux/pci.h>
#include <linux/qed/qed_rdma_if.h>
#include <linux/qed/qede_rdma.h>
#include <linux/qed/iwarp_common.h>
#include <linux/qed/roce_common.h>

#include "qed.h"

#define MAILBOX_BAR	0
#define DOORBELL_BAR	2
#define MESSAGE_SIZE	1024

#define JOIN(high, low)	((u64)(high) << 32 | (low))

/* "CALL key=value ..." on the way out, and "STATUS key=value ..." back. */
struct message {
	char text[MESSAGE_SIZE];
};

/* One PCI function. It is both qedr's cdev and its rdma_ctx. */
struct adapter {
	struct qed_dev cdev;
	struct list_head link;
	struct net_device *netdev;
	struct qedr_dev *qedr;

	void __iomem *doorbells;
	void __iomem *mailbox_register;
	struct message *mailbox;
	spinlock_t mailbox_lock;	/* one call at a time */
	struct message test_reply;

	struct qed_rdma_device device;

	struct msix_entry vector;
	dma_addr_t status_block;
	u32 interrupt_acks;
	struct qed_rdma_events events;
	iwarp_event_handler cm_handler;
	struct delayed_work poll;
	struct mutex event_lock;	/* keeps events in order */
};

struct qed_rdma_qp {
	u32 number;
	/* iWARP's page lists, which qedr fills in after creation. */
	void *shared;
	dma_addr_t shared_address;
	/* What qed remembers for a query. */
	struct qed_rdma_query_qp_out_params attributes;
};

static inline struct adapter *to_adapter(struct qed_dev *cdev)
{
	return container_of(cdev, struct adapter, cdev);
}

/* main.c */
extern bool standin_iwarp, standin_dpm;

/* dma.c */
extern const struct dma_map_ops standin_dma_ops;
void standin_dma_forget(void);

/* mailbox.c */
__printf(3, 4)
int standin_call(struct adapter *adapter, struct message *reply,
		 const char *format, ...);
const char *standin_text(const struct message *reply, const char *key);
u64 standin_number(const struct message *reply, const char *key);
extern const struct attribute_group *standin_groups[];

/* mmap_fault.c */
void standin_remove_probe(void);

/* events.c */
int standin_events_start(struct adapter *adapter);
void standin_events_stop(struct adapter *adapter);
void standin_events_deliver(struct adapter *adapter);

/* qp.c */
struct qed_rdma_qp *
standin_create_qp(void *adapter, struct qed_rdma_create_qp_in_params *in,
		  struct qed_rdma_create_qp_out_params *out);
int standin_modify_qp(void *adapter, struct qed_rdma_qp *qp,
		      struct qed_rdma_modify_qp_in_params *in);
int standin_query_qp(void *adapter, struct qed_rdma_qp *qp,
		     struct qed_rdma_query_qp_out_params *out);
int standin_destroy_qp(void *adapter, struct qed_rdma_qp *qp);

/* iwarp.c */
int standin_listen(void *adapter, struct qed_iwarp_listen_in *in,
		   struct qed_iwarp_listen_out *out);
int standin_unlisten(void *adapter, void *handle);
int standin_connect(void *adapter, struct qed_iwarp_connect_in *in,
		    struct qed_iwarp_connect_out *out);
int standin_accept(void *adapter, struct qed_iwarp_accept_in *in);
int standin_reject(void *adapter, struct qed_iwarp_reject_in *in);
void standin_cm_event(struct adapter *adapter, const struct message *event);

#endif
