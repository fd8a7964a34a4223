// SPDX-License-Identifier: GPL-2.0-only OR BSD-2-Clause
/* qed's light L2 connections, which carry iWARP's SYNs and RoCE's management datagrams. */

#if __has_include(<linux/hex.h>)
#include <linux/hex.h>
#endif

#include "standin.h"

/* The most of a frame that the device is shown. It is enough for every header. */
#define HEADERS	128

struct buffer {
	void *cookie;
	dma_addr_t address;
};

/* A ring of buffers that the chip holds. */
struct held {
	struct buffer *buffers;
	unsigned int size, first, count;
};

struct connection {
	struct qed_ll2_cbs callbacks;
	struct held receives, sends;
};

static DEFINE_SPINLOCK(held_lock);

static int hold(struct held *held, void *cookie, dma_addr_t address)
{
	unsigned long flags;
	bool has_room;

	spin_lock_irqsave(&held_lock, flags);
	has_room = held->count < held->size;
	if (has_room)
		held->buffers[(held->first + held->count++) % held->size] =
			(struct buffer) { cookie, address };
	spin_unlock_irqrestore(&held_lock, flags);
	return has_room ? 0 : -EBUSY;
}

static bool take(struct held *held, struct buffer *oldest)
{
	unsigned long flags;
	bool has_one;

	spin_lock_irqsave(&held_lock, flags);
	has_one = held->count;
	if (has_one) {
		*oldest = held->buffers[held->first++ % held->size];
		held->count--;
	}
	spin_unlock_irqrestore(&held_lock, flags);
	return has_one;
}

static struct connection **find(void *hwfn, u8 handle)
{
	return &to_adapter(((struct qed_hwfn *)hwfn)->cdev)->ll2[handle];
}

int qed_ll2_acquire_connection(void *hwfn, struct qed_ll2_acquire_data *data)
{
	const unsigned int receives = data->input.rx_num_desc, sends = data->input.tx_num_desc;
	struct connection *connection;
	struct buffer *rings;
	u8 handle = 0;

	while (*find(hwfn, handle))
		if (++handle == LL2_CONNECTIONS)
			return -EBUSY;
	connection = kvzalloc(sizeof(*connection) + (receives + sends) * sizeof(*rings),
			      GFP_KERNEL);
	if (!connection)
		return -ENOMEM;
	rings = (void *)(connection + 1);
	connection->callbacks = *data->cbs;
	connection->receives = (struct held) { rings, receives };
	connection->sends = (struct held) { rings + receives, sends };
	*find(hwfn, handle) = connection;
	*data->p_connection_handle = handle;
	return 0;
}

int qed_ll2_terminate_connection(void *hwfn, u8 handle)
{
	struct connection *connection = *find(hwfn, handle);
	const struct qed_ll2_cbs *to = &connection->callbacks;
	struct buffer buffer;

	while (take(&connection->sends, &buffer))
		to->tx_release_cb(to->cookie, handle, buffer.cookie, buffer.address, true, true);
	while (take(&connection->receives, &buffer))
		to->rx_release_cb(to->cookie, handle, buffer.cookie, buffer.address, true);
	return 0;
}

void qed_ll2_release_connection(void *hwfn, u8 handle)
{
	kvfree(xchg(find(hwfn, handle), NULL));
}

int qed_ll2_post_rx_buffer(void *hwfn, u8 handle, dma_addr_t address, u16 length, void *cookie,
			   u8 notify)
{
	return hold(&(*find(hwfn, handle))->receives, cookie, address);
}

int qed_ll2_prepare_tx_packet(void *hwfn, u8 handle, struct qed_ll2_tx_pkt_info *packet,
			      bool notify)
{
	char hex[2 * HEADERS + 1];

	*bin2hex(hex, phys_to_virt(packet->first_frag),
		 min_t(size_t, packet->first_frag_len, HEADERS)) = '\0';
	return hold(&(*find(hwfn, handle))->sends, packet->cookie, packet->first_frag) ?:
	       standin_call(to_adapter(((struct qed_hwfn *)hwfn)->cdev), NULL,
			    "transmit frame=%s", hex);
}

/* Completes all that has been sent. */
void standin_ll2_complete(struct adapter *adapter)
{
	struct connection *connection;
	struct buffer buffer;
	u8 handle;

	for (handle = 0; handle < LL2_CONNECTIONS; handle++)
		while ((connection = adapter->ll2[handle]) && take(&connection->sends, &buffer))
			connection->callbacks.tx_comp_cb(connection->callbacks.cookie, handle,
							 buffer.cookie, buffer.address, true, true);
}

void standin_ll2_receive_syn(struct adapter *adapter, const char *hex)
{
	const u8 handle = to_hwfn(adapter)->p_rdma_info->iwarp.ll2_syn_handle;
	struct qed_ll2_comp_rx_data received = { .connection_handle = handle };
	struct connection *connection;
	struct buffer buffer;

	connection = handle < LL2_CONNECTIONS ? adapter->ll2[handle] : NULL;
	if (!connection || !take(&connection->receives, &buffer))
		return;
	received.cookie = buffer.cookie;
	received.length.packet_length = strlen(hex) / 2;
	WARN_ON(hex2bin(phys_to_virt(buffer.address), hex, received.length.packet_length));
	connection->callbacks.rx_comp_cb(connection->callbacks.cookie, &received);
}

RETURNS(0, int, qed_ll2_establish_connection, void *hwfn, u8 handle)
RETURNS(0, int, qed_ll2_set_fragment_of_tx_packet, void *hwfn, u8 handle, dma_addr_t address,
	u16 length)
RETURNS(-EOPNOTSUPP, int, qed_ll2_get_stats, void *hwfn, u8 handle, struct qed_ll2_stats *stats)
