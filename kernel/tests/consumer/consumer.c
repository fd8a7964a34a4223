// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* Reaches what no program on an x86 kernel can of qedr0. Each parameter does one thing. */

#include <linux/crc32.h>
#include <linux/iommu.h>
#include <linux/module.h>
#include <net/ip.h>
#include <net/ipv6.h>
#include <net/udp.h>
#include <rdma/ib_cache.h>
#include <rdma/iw_cm.h>
#include <rdma/uverbs_ioctl.h>
#include "qedr.h"

__visible int init_module(void);
__visible void cleanup_module(void);

/* The kernel's headers are all in, so this changes only qedr's own code. */
#undef PAGE_SIZE
#define PAGE_SIZE 16384UL
#include "verbs.c"

static bool large_pages;
module_param(large_pages, bool, 0);
MODULE_PARM_DESC(large_pages, "While loaded, create SRQs as qedr does with 16 KiB pages");

static bool qp_on_srq;
module_param(qp_on_srq, bool, 0);
MODULE_PARM_DESC(qp_on_srq, "Create and destroy a kernel QP that has an SRQ");

static struct ib_device *device;
static typeof(qedr_create_srq) *own_create_srq;

/* On failure it leaks, which ends the test anyway. */
static int use_qp_on_srq(void)
{
	struct ib_srq_init_attr shared = { .attr = { .max_wr = 8, .max_sge = 1 } };
	struct ib_qp_init_attr pair = {
		.cap = { .max_send_wr = 8, .max_send_sge = 1 },
		.qp_type = IB_QPT_RC,
	};
	struct ib_pd *pd = ib_alloc_pd(device, 0);
	struct ib_qp *qp;

	if (IS_ERR(pd))
		return PTR_ERR(pd);
	pair.send_cq = ib_alloc_cq(device, NULL, 16, 0, IB_POLL_DIRECT);
	pair.recv_cq = pair.send_cq;
	pair.srq = ib_create_srq(pd, &shared);
	if (IS_ERR(pair.send_cq) || IS_ERR(pair.srq))
		return -EIO;
	qp = ib_create_qp(pd, &pair);
	if (IS_ERR(qp))
		return PTR_ERR(qp);

	ib_destroy_qp(qp);
	ib_destroy_srq(pair.srq);
	ib_free_cq(pair.send_cq);
	ib_dealloc_pd(pd);
	return 0;
}

static int __init start(void)
{
	struct net_device *netdev = dev_get_by_name(&init_net, "eth0");
	int rc;

	if (!netdev)
		return -ENODEV;
	device = ib_device_get_by_netdev(netdev, RDMA_DRIVER_QEDR);
	dev_put(netdev);
	if (!device)
		return -ENODEV;

	rc = qp_on_srq ? use_qp_on_srq() : 0;
	own_create_srq = device->ops.create_srq;
	if (rc)
		ib_device_put(device);
	else if (large_pages)
		device->ops.create_srq = qedr_create_srq;
	return rc;
}
module_init(start);

static void __exit stop(void)
{
	device->ops.create_srq = own_create_srq;
	ib_device_put(device);
}
module_exit(stop);

MODULE_DESCRIPTION("A kernel consumer of qedr, for tests");
MODULE_LICENSE("Dual BSD/GPL");
