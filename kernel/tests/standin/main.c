// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* The PCI driver, and qede's part: a netdev with a cable to the other, and qedr's registration. */

#include <linux/dma-map-ops.h>
#include <linux/etherdevice.h>
#include <linux/module.h>
#include <linux/rtnetlink.h>

#include "standin.h"

static bool standin_iwarp;
module_param_named(iwarp, standin_iwarp, bool, 0444);
MODULE_PARM_DESC(iwarp, "Speak iWARP rather than RoCE");

static bool standin_dpm = true;
module_param_named(dpm, standin_dpm, bool, 0444);
MODULE_PARM_DESC(dpm, "Let userspace use DPM");

/* Changes only while qedr is not loaded: it depends on this module. */
static LIST_HEAD(adapters);

int qede_rdma_register_driver(struct qedr_driver *driver)
{
	struct adapter *adapter;

	list_for_each_entry(adapter, &adapters, link)
		adapter->qedr = driver->add(&adapter->cdev, adapter->cdev.pdev,
					    adapter->netdev);
	return 0;
}
EXPORT_SYMBOL(qede_rdma_register_driver);

void qede_rdma_unregister_driver(struct qedr_driver *driver)
{
	struct adapter *adapter;

	list_for_each_entry(adapter, &adapters, link)
		if (adapter->qedr)
			driver->remove(adapter->qedr);
}
EXPORT_SYMBOL(qede_rdma_unregister_driver);

/* Each port's netdev while it is up. They use no ARP, so every frame is for the other one. */
static struct net_device __rcu *ports[2];

static netdev_tx_t transmit(struct sk_buff *skb, struct net_device *netdev)
{
	struct net_device *other = rcu_dereference_bh(ports[!netdev->dev_port]);

	if (!other) {
		dev_kfree_skb(skb);
	} else if (!__dev_forward_skb(other, skb)) {
		skb->pkt_type = PACKET_HOST;
		netif_rx(skb);
	}
	return NETDEV_TX_OK;
}

static int plug(struct net_device *netdev)
{
	rcu_assign_pointer(ports[netdev->dev_port], netdev);
	return 0;
}

static int unplug(struct net_device *netdev)
{
	RCU_INIT_POINTER(ports[netdev->dev_port], NULL);
	return 0;
}

static const struct net_device_ops netdev_ops = {
	.ndo_open = plug,
	.ndo_stop = unplug,
	.ndo_start_xmit = transmit,
};

static int add_netdev(struct adapter *adapter, u8 index)
{
	const u8 mac[ETH_ALEN] = { 0x02, 0, 0, 0, 0, index + 1 };
	struct device *device = &adapter->cdev.pdev->dev;
	struct net_device *netdev = devm_alloc_etherdev(device, 0);
	int rc;

	if (!netdev)
		return -ENOMEM;
	adapter->netdev = netdev;
	SET_NETDEV_DEV(netdev, device);
	eth_hw_addr_set(netdev, mac);
	netdev->netdev_ops = &netdev_ops;
	netdev->dev_port = index;
	netdev->flags |= IFF_NOARP;
	rc = devm_register_netdev(device, netdev);
	if (rc)
		return rc;

	rtnl_lock();
	rc = dev_open(netdev, NULL);
	rtnl_unlock();
	return rc;
}

static int probe(struct pci_dev *pdev, const struct pci_device_id *id)
{
	struct device *device = &pdev->dev;
	struct adapter *adapter;
	struct message reply;
	int rc;

	adapter = devm_kzalloc(device, sizeof(*adapter), GFP_KERNEL);
	if (!adapter)
		return -ENOMEM;
	adapter->cdev.pdev = pdev;
	spin_lock_init(&adapter->mailbox_lock);
	pci_set_drvdata(pdev, adapter);

	rc = pcim_enable_device(pdev);
	if (rc)
		return rc;
	adapter->mailbox = devm_kzalloc(device, MESSAGE_SIZE, GFP_KERNEL);
	adapter->mailbox_register = pcim_iomap(pdev, MAILBOX_BAR, 0);
	if (!adapter->mailbox || !adapter->mailbox_register)
		return -ENOMEM;

	rc = standin_call(adapter, &reply, "probe iwarp=%d dpm=%d",
			  standin_iwarp, standin_dpm);
	if (rc)
		return rc;
	rc = add_netdev(adapter, standin_number(&reply, "index"));
	if (rc)
		return rc;
	rc = standin_chip_init(adapter, &reply);
	if (rc)
		return rc;
	rc = standin_events_start(adapter);
	if (rc)
		return rc;

	set_dma_ops(device, &standin_dma_ops);
	list_add_tail(&adapter->link, &adapters);
	return 0;
}

static void remove(struct pci_dev *pdev)
{
	struct adapter *adapter = pci_get_drvdata(pdev);

	list_del(&adapter->link);
	set_dma_ops(&pdev->dev, NULL);
	standin_events_stop(adapter);
	qed_rdma_info_free(to_hwfn(adapter));
	if (list_empty(&adapters)) {
		standin_dma_forget();
		standin_faults_forget();
	}
}

static const struct pci_device_id ids[] = {
	{ PCI_VDEVICE(QLOGIC, 0x8070) },
	{}
};

static struct pci_driver standin = {
	.name = KBUILD_MODNAME,
	.id_table = ids,
	.probe = probe,
	.remove = remove,
	.dev_groups = standin_groups,
	.driver.suppress_bind_attrs = true,
};
module_pci_driver(standin);

MODULE_DESCRIPTION("qed's RDMA code on a stand-in for the chip, for testing in QEMU");
MODULE_LICENSE("Dual BSD/GPL");
