// SPDX-License-Identifier: GPL-2.0-only
/* The ll2 interface, with the adapter at its most awkward: it overwrites a
 * buffer as soon as it is posted, and reads a frame only when completing it.
 */

#include "harness.h"

#define RING		4096
#define MAX_BDS		3
#define OVERWRITTEN	0xee

struct rx_buffer {
	u8 *data;
	u16 size;
	void *cookie;
};

struct tx_packet {
	struct qed_ll2_tx_pkt_info info;
	int bds;
	dma_addr_t address[MAX_BDS];
	u16 length[MAX_BDS];
};

/* A connection's handle is its role. */
static struct connection {
	enum { FREE, ACQUIRED, ESTABLISHED } state;
	struct qed_ll2_acquire_data_inputs settings;
	struct qed_ll2_cbs cbs;
	unsigned int rx_posted, rx_used, tx_posted, tx_done;
	int bds_used, bds_limit;
	struct rx_buffer rx[RING];
	struct tx_packet tx[RING];
} connections[LL2_ROLES];

int qed_ll2_acquire_connection(void *cxt, struct qed_ll2_acquire_data *data)
{
	enum ll2_role role = LL2_SYN;
	struct connection *c;

	if (step_fails(_RET_IP_))
		return -ENOMEM;

	if (data->input.conn_type == QED_LL2_TYPE_OOO)
		role = LL2_OOO;
	else if (data->input.secondary_queue)
		role = LL2_MPA;

	c = &connections[role];
	CHECK_EQ(c->state, FREE);
	check(max(data->input.rx_num_desc, data->input.tx_num_desc) <= RING &&
	      data->input.tx_max_bds_per_packet <= MAX_BDS,
	      "the connection is too large for the test");
	c->state = ACQUIRED;
	c->settings = data->input;
	c->cbs = *data->cbs;
	c->bds_limit = data->input.tx_num_desc;
	*data->p_connection_handle = role;
	return 0;
}

int qed_ll2_establish_connection(void *cxt, u8 handle)
{
	CHECK_EQ(connections[handle].state, ACQUIRED);
	if (step_fails(_RET_IP_))
		return -EIO;

	connections[handle].state = ESTABLISHED;
	return 0;
}

int qed_ll2_terminate_connection(void *cxt, u8 handle)
{
	struct connection *c = &connections[handle];

	check(c->state != FREE, "connection %u was terminated twice", handle);
	c->state = ACQUIRED;
	c->bds_used = 0;
	while (c->tx_done != c->tx_posted) {
		struct tx_packet *packet = &c->tx[c->tx_done++ % RING];

		c->cbs.tx_release_cb(c->cbs.cookie, handle, packet->info.cookie,
				     packet->address[0], true, false);
	}
	while (c->rx_used != c->rx_posted) {
		struct rx_buffer *buffer = &c->rx[c->rx_used++ % RING];

		c->cbs.rx_release_cb(c->cbs.cookie, handle, buffer->cookie,
				     (uintptr_t)buffer->data, false);
	}
	return 0;
}

void qed_ll2_release_connection(void *cxt, u8 handle)
{
	CHECK_EQ(connections[handle].state, ACQUIRED);
	connections[handle].state = FREE;
}

int qed_ll2_post_rx_buffer(void *cxt, u8 handle, dma_addr_t address, u16 size,
			   void *cookie, u8 notify_fw)
{
	struct connection *c = &connections[handle];
	u8 *data = (u8 *)address;

	CHECK_EQ(c->state, ESTABLISHED);
	check(ll2_buffers_away(handle) > 0, "a buffer was posted twice");
	if (step_fails(_RET_IP_))
		return -EBUSY;

	memset(data, OVERWRITTEN, size);
	c->rx[c->rx_posted++ % RING] = (struct rx_buffer){ data, size, cookie };
	return 0;
}

int qed_ll2_prepare_tx_packet(void *cxt, u8 handle,
			      struct qed_ll2_tx_pkt_info *info, bool notify_fw)
{
	struct connection *c = &connections[handle];

	CHECK_EQ(c->state, ESTABLISHED);
	if (info->num_of_bds > c->settings.tx_max_bds_per_packet)
		return -EIO;
	if (c->bds_used + info->num_of_bds > c->bds_limit)
		return -EBUSY;

	c->bds_used += info->num_of_bds;
	c->tx[c->tx_posted++ % RING] = (struct tx_packet){ .info = *info };
	return qed_ll2_set_fragment_of_tx_packet(cxt, handle, info->first_frag,
						 info->first_frag_len);
}

int qed_ll2_set_fragment_of_tx_packet(void *cxt, u8 handle, dma_addr_t address,
				      u16 length)
{
	struct connection *c = &connections[handle];
	struct tx_packet *packet = &c->tx[(c->tx_posted - 1) % RING];

	if (packet->bds == packet->info.num_of_bds)
		return -EINVAL;

	packet->address[packet->bds] = address;
	packet->length[packet->bds++] = length;
	return 0;
}

/* How many connections are acquired or established. */
int ll2_connections(void)
{
	int role, count = 0;

	for (role = 0; role < LL2_ROLES; role++)
		count += connections[role].state != FREE;
	return count;
}

/* What a connection, which must be established, was acquired with. */
const struct qed_ll2_acquire_data_inputs *ll2_settings(enum ll2_role role)
{
	CHECK_EQ(connections[role].state, ESTABLISHED);
	return &connections[role].settings;
}

/* How many buffers the receive ring lacks. */
int ll2_buffers_away(enum ll2_role role)
{
	struct connection *c = &connections[role];

	return c->settings.rx_num_desc - (c->rx_posted - c->rx_used);
}

/* Leaves only @bds descriptors in the transmit ring, as if under load. */
void ll2_limit_tx(enum ll2_role role, int bds)
{
	connections[role].bds_limit = bds;
}

/* Hands the driver @frame, with the flags and opaque data of @cqe. */
void ll2_receive(enum ll2_role role, const void *frame, int length,
		 struct qed_ll2_comp_rx_data *cqe)
{
	struct connection *c = &connections[role];
	struct rx_buffer *buffer = &c->rx[c->rx_used % RING];

	check(c->rx_used != c->rx_posted, "the receive ring is empty");
	check(PLACEMENT_OFFSET + length <= buffer->size,
	      "a frame of %d bytes does not fit a buffer", length);
	c->rx_used++;
	memcpy(buffer->data + PLACEMENT_OFFSET, frame, length);

	cqe->cookie = buffer->cookie;
	cqe->rx_buf_addr = (uintptr_t)buffer->data;
	cqe->connection_handle = role;
	cqe->length.packet_length = length;
	cqe->u.placement_offset = PLACEMENT_OFFSET;
	local_bh_disable();
	c->cbs.rx_comp_cb(c->cbs.cookie, cqe);
	local_bh_enable();
}

/* Tells the driver to forget a TCP connection's unaligned data. */
void ll2_flush(u32 cid)
{
	struct qed_ll2_cbs *cbs = &connections[LL2_MPA].cbs;

	local_bh_disable();
	cbs->slowpath_cb(cbs->cookie, LL2_MPA, 0, cid);
	local_bh_enable();
}

/* Shows @sink the oldest frame and completes it, if there is one. */
bool ll2_complete_one(enum ll2_role role, ll2_sink sink)
{
	struct connection *c = &connections[role];
	static u8 frame[3 * TEST_MTU];
	struct tx_packet packet;
	int bd, length = 0;

	if (c->tx_done == c->tx_posted)
		return false;

	packet = c->tx[c->tx_done++ % RING];
	CHECK_EQ(packet.bds, packet.info.num_of_bds);
	for (bd = 0; bd < packet.bds; bd++) {
		check(length + packet.length[bd] <= sizeof(frame),
		      "a fragment has %u bytes", packet.length[bd]);
		memcpy(frame + length, (u8 *)packet.address[bd],
		       packet.length[bd]);
		length += packet.length[bd];
	}
	sink(&packet.info, frame, length);

	c->bds_used -= packet.bds;
	local_bh_disable();
	c->cbs.tx_comp_cb(c->cbs.cookie, role, packet.info.cookie,
			  packet.address[0], true, c->tx_done == c->tx_posted);
	local_bh_enable();
	return true;
}

/* Completes frames until the driver sends no more, and counts them. */
int ll2_complete_all(enum ll2_role role, ll2_sink sink)
{
	int count = 0;

	while (ll2_complete_one(role, sink))
		check(++count < RING, "the driver never stops sending");
	return count;
}
