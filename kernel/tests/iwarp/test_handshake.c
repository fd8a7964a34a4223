// SPDX-License-Identifier: GPL-2.0-only
/* From the SYN to the MPA request or reply. */

#include "connection.h"

#define V2_HEADER 4

/* An enhanced request or reply: IRD 5, ORD 7, and the application's bytes. */
static const u8 enhanced[] = { 0, 5, 0, 7, 'd', 'a', 't', 'a' };

static struct listener listener;

static void check_private_data(const struct events *events, const void *data,
			       int length)
{
	CHECK_EQ(events->info.private_data_len, length);
	check(!memcmp(events->info.private_data, data, length),
	      "the private data is wrong");
}

TEST(request_with_private_data)
{
	struct offload connection;
	int length;

	listen_on(&listener, local_v4);
	for (length = V2_HEADER; length <= sizeof(enhanced); length++) {
		connection = open_half(local_v4);
		request_mpa(&connection, MPA_NEGOTIATION_TYPE_ENHANCED,
			    enhanced, length);
		check_private_data(&listener.events, "data", length - V2_HEADER);
		CHECK_EQ(listener.events.info.ird, 5);
		CHECK_EQ(listener.events.info.ord, 7);
		reject(&listener);
		finish_reject(&connection);
	}

	connection = open_half(local_v4);
	request_mpa(&connection, MPA_NEGOTIATION_TYPE_BASIC, "ab", 2);
	check_private_data(&listener.events, "ab", 2);
	reject(&listener);
	finish_reject(&connection);
	stop_listening(&listener);
}

TEST(request_shorter_than_header)
{
	struct offload connection;
	int length;

	listen_on(&listener, local_v4);
	for (length = 0; length < V2_HEADER; length++) {
		connection = open_half(local_v4);
		request_mpa(&connection, MPA_NEGOTIATION_TYPE_ENHANCED,
			    enhanced, length);
		check(!listener.events.count,
		      "a request of %d bytes gave %u bytes of private data",
		      length, listener.events.info.private_data_len);
		CHECK_EQ(commands.rejects, length + 1);
		finish_reject(&connection);
		CHECK_EQ(listener.events.count, 0);
	}
	check_taken(local_v4, &listener);
	stop_listening(&listener);
}

/* Connects, and has the peer reject with @length bytes of an enhanced reply. */
static void check_reply(int length, int private_offset)
{
	struct qed_rdma_qp qp = {};
	struct events events = {};
	struct qed_iwarp_connect_in in = {
		.event_cb = record_event,
		.cb_context = &events,
		.qp = &qp,
	};
	struct qed_iwarp_connect_out out;

	CHECK_EQ(qed_iwarp_connect(hwfn, &in, &out), 0);
	firmware_event(&commands.last, IWARP_EVENT_TYPE_ASYNC_CONNECT_COMPLETE,
		       RDMA_RETURN_OK);
	firmware_store_mpa(&commands.last, 0, enhanced, length);
	finish_reject(&commands.last);

	CHECK_EQ(events.type, QED_IWARP_EVENT_ACTIVE_COMPLETE);
	CHECK_EQ(events.status, -ECONNREFUSED);
	check_private_data(&events, enhanced + private_offset,
			   length - private_offset);
	CHECK_EQ(qed_iwarp_destroy_qp(hwfn, &qp), 0);
}

TEST(reply_with_private_data)
{
	check_reply(V2_HEADER, V2_HEADER);
	check_reply(sizeof(enhanced), V2_HEADER);
}

TEST(reply_shorter_than_header)
{
	int length;

	for (length = 0; length < V2_HEADER; length++)
		check_reply(length, 0);
}

TEST(listener_destroyed_while_half_open)
{
	struct offload completing, silent, elsewhere;
	struct address tagged = local_v4, second = local_v4;
	struct listener other;
	int i;

	tagged.vlan = 7;
	second.port++;
	listen_on(&listener, any_v4);
	listen_on(&other, second);
	completing = open_half(local_v4);
	silent = open_half(tagged);
	elsewhere = open_half(second);
	stop_listening(&listener);

	request_mpa(&completing, MPA_NEGOTIATION_TYPE_ENHANCED, enhanced,
		    sizeof(enhanced));
	CHECK_EQ(commands.rejects, 1);
	finish_reject(&completing);
	time_out(&silent);

	request_mpa(&elsewhere, MPA_NEGOTIATION_TYPE_BASIC, "", 0);
	CHECK_EQ(other.events.count, 1);
	reject(&other);
	finish_reject(&elsewhere);

	/* The refused endpoints serve again when their turn comes round. */
	for (i = 0; i < QED_IWARP_PREALLOC_CNT; i++)
		check_taken(second, &other);
	stop_listening(&other);
}

static int chances_to_skip;

static void destroy_listener_in_turn(void)
{
	if (chances_to_skip--)
		return;

	other_cpu = NULL;
	stop_listening(&listener);
}

/* Another CPU destroys the listener, at each moment in turn when it could. */
TEST(listener_destroyed_at_any_moment)
{
	const struct syn syn = make_syn(local_v4);
	int moment = 0, rejects;

	do {
		listen_on(&listener, local_v4);
		rejects = commands.rejects;
		chances_to_skip = moment++;
		other_cpu = destroy_listener_in_turn;
		if (send_syn(&syn))
			continue;

		request_mpa(&commands.last, MPA_NEGOTIATION_TYPE_BASIC, "", 0);
		other_cpu = NULL;
		if (listener.events.count)
			reject(&listener);
		CHECK_EQ(commands.rejects, rejects + 1);
		finish_reject(&commands.last);
	} while (!listener.handle);

	check(moment > 3, "there were only %d such moments", moment - 1);
	stop_listening(&listener);
}
