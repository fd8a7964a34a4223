// SPDX-License-Identifier: GPL-2.0-only
/* Rebuilding FPDUs from the segments that come up the MPA connection. */

#include <linux/prandom.h>
#include "harness.h"

/* The ULPDU of an FPDU that fills a segment. */
#define FULL_ULPDU	1442
#define SMALL_ULPDU	30
/* The descriptors of one FPDU that arrived whole, and of one that did not. */
#define WHOLE_FPDU_BDS	2
#define SPLIT_FPDU_BDS	3

static struct peer *const peer = &peers[0];
static struct peer *const bystander = &peers[PEERS - 1];

/* FPDUs with each amount of padding, and an empty one. */
static void write_mixture(void)
{
	static const u16 lengths[] = { 14, 0, 15, 16, 17 };
	int i;

	for (i = 0; i < ARRAY_SIZE(lengths); i++)
		peer_write(peer, lengths[i]);
}

static void write_full(void)
{
	peer_write(peer, FULL_ULPDU);
}

static void send_whole(struct peer *from)
{
	peer_write(from, SMALL_ULPDU);
	peer_send_rest(from);
}

static void send_partial(struct peer *from, int length)
{
	peer_write(from, SMALL_ULPDU);
	peer_send(from, length, 0);
}

/* Flushes a connection whose last FPDU will never be whole. */
static void abandon(struct peer *closed, int complete_bytes)
{
	peer_flush(closed);
	peers_complete_all();
	CHECK_EQ(closed->delivered, complete_bytes);
	peer_restart(closed);
}

static void split_in_two(void (*write)(void))
{
	int cut = 1, length;

	do {
		write();
		length = peer->written;
		peer_send(peer, cut, 0);
		peers_complete_all();
		peer_send_rest(peer);
		peers_check_done();
	} while (++cut < length);
}

TEST(fpdu_split_at_every_byte)
{
	split_in_two(write_full);
	split_in_two(write_mixture);
}

TEST(fpdu_split_at_every_two_bytes)
{
	int first, second, length;

	write_mixture();
	length = peer->written;
	peer_restart(peer);

	for (first = 1; first < length; first++) {
		for (second = 1; first + second < length; second++) {
			write_mixture();
			peer_send(peer, first, 0);
			peer_send(peer, second, 0);
			peers_complete_all();
			peer_send_rest(peer);
			peers_check_done();
		}
	}
}

TEST(fpdu_in_single_bytes)
{
	write_full();
	write_mixture();
	while (peer->sent < peer->written) {
		peer_send(peer, 1, 0);
		peers_complete_all();
	}
	peers_check_done();
}

TEST(fpdu_at_right_edge)
{
	peer_write(peer, SMALL_ULPDU);
	peer_send(peer, 10, RIGHT_EDGE | AFTER_ALIGNED);
	peers_complete_all();
	CHECK_EQ(peer->right_edges, 1);
	peer_send_rest(peer);
	peers_check_done();
}

/* Several connections, any cuts, a short ring, and completions at any time. */
TEST(fpdu_random_traffic)
{
	struct rnd_state state;
	struct peer *from;
	int round, i;

#define BELOW(limit) (prandom_u32_state(&state) % (limit))
	prandom_seed_state(&state, 1);
	for (round = 0; round < 100; round++) {
		ll2_limit_tx(LL2_MPA, SPLIT_FPDU_BDS + BELOW(12));
		for (i = 0; i < 8 * PEERS; i++)
			peer_write(&peers[i % PEERS],
				   BELOW(BELOW(2) ? 40 : FULL_ULPDU + 1));

		for (i = 0; i < 100; i++) {
			int length = 1 + BELOW(BELOW(2) ? 8 : 1000);

			from = &peers[BELOW(PEERS)];
			if (from->sent + length <= from->written)
				peer_send(from, length,
					  BELOW(8) ? 0 : RIGHT_EDGE);
			while (BELOW(2))
				peers_complete_one();
		}
		for (i = 0; i < PEERS; i++)
			peer_send_rest(&peers[i]);
		peers_check_done();
	}
#undef BELOW
}

/* Fills the transmit ring, and leaves one FPDU waiting for room. */
static void congest(void)
{
	ll2_limit_tx(LL2_MPA, SPLIT_FPDU_BDS);
	send_whole(bystander);
	send_whole(bystander);
}

/* Checks that an FPDU which joins the queue now leaves it with no more input. */
static void check_queue_drains(void)
{
	send_whole(bystander);
	peers_complete_all();
	CHECK_EQ(bystander->delivered, bystander->written);
}

TEST(queue_passes_partial_fpdus)
{
	int i;

	congest();
	for (i = 0; i < PEERS - 1; i++)
		send_partial(&peers[i], 10);
	check_queue_drains();

	for (i = 0; i < PEERS - 1; i++)
		peer_send_rest(&peers[i]);
	peers_check_done();
}

TEST(queue_passes_bad_segments)
{
	int i;

	congest();
	for (i = 0; i < 3; i++) {
		peer_write(peer, SMALL_ULPDU);
		peer_send_as(FIRST_CID - 1, peer, FPDU_SIZE(SMALL_ULPDU), 0);
	}
	peer_restart(peer);
	check_queue_drains();
	peers_check_done();
}

TEST(right_edge_sent_once)
{
	/* There is room to report the edge, but not to recycle the buffer. */
	send_partial(peer, 10);
	ll2_limit_tx(LL2_MPA, WHOLE_FPDU_BDS + 1);
	send_whole(bystander);
	peer_send(peer, 10, RIGHT_EDGE);
	peers_complete_all();
	CHECK_EQ(peer->right_edges, 1);
	abandon(peer, 0);
	peers_check_done();
}

TEST(queue_resumes_within_a_segment)
{
	ll2_limit_tx(LL2_MPA, 2 * WHOLE_FPDU_BDS);
	write_mixture();
	peer_send_rest(peer);
	peers_check_done();
}

TEST(flush_returns_buffer)
{
	int length;

	for (length = 1; length < FPDU_SIZE(SMALL_ULPDU); length++) {
		/* The adapter has yet to read the first FPDU in the buffer. */
		peer_write(peer, SMALL_ULPDU);
		send_partial(peer, FPDU_SIZE(SMALL_ULPDU) + length);
		abandon(peer, FPDU_SIZE(SMALL_ULPDU));
		peers_check_done();
	}

	/* With nothing held, a flush gives nothing back. */
	send_whole(peer);
	peer_flush(peer);
	peers_check_done();
}

TEST(flush_waits_its_turn)
{
	/* The ring has no room when the flush comes. */
	send_partial(peer, 10);
	ll2_limit_tx(LL2_MPA, WHOLE_FPDU_BDS);
	send_whole(bystander);
	peer_flush(peer);
	abandon(peer, 0);
	peers_check_done();

	/* The rest of one FPDU, and the start of another, are still queued. */
	send_partial(peer, 10);
	congest();
	send_partial(peer, FPDU_SIZE(SMALL_ULPDU));
	abandon(peer, FPDU_SIZE(SMALL_ULPDU));

	/* The next connection with that number starts clean. */
	send_whole(peer);
	peers_check_done();
}

TEST(fpdu_length_near_64k)
{
	/* The length arrives with data, or split between segments. */
	static const int first_segment[] = { 100, 1 };
	int ulpdu, i;

	for (ulpdu = 0xffff; ulpdu >= 0xfff0; ulpdu--) {
		for (i = 0; i < ARRAY_SIZE(first_segment); i++) {
			peer_write(peer, ulpdu);
			peer_send(peer, first_segment[i], 0);
			peer_send(peer, 100, 0);
			check_queue_drains();
			abandon(peer, 0);
			peers_check_done();
		}
	}
}

static void send_oversized(void)
{
	peer_write(peer, 5 * TEST_MTU);
	/* To pass this one on would hide the gap before it. */
	peer_write(peer, SMALL_ULPDU);
	send_whole(bystander);
	peer_send_rest(peer);
	check_queue_drains();
	CHECK_EQ(ll2_buffers_away(LL2_MPA), 0);
	abandon(peer, 0);

	send_whole(peer);
	peers_check_done();
}

TEST(fpdu_longer_than_buffer)
{
	send_oversized();
	ll2_limit_tx(LL2_MPA, WHOLE_FPDU_BDS);
	send_oversized();
}

/* The check for leaks that follows every test is what matters here. */
TEST(stop_frees_held_buffers)
{
	send_partial(peer, 10);
	send_partial(&peers[1], 10);
	send_partial(&peers[2], 1);
	congest();
	peer_send_rest(peer);
	peer_flush(&peers[1]);
	CHECK_EQ(ll2_buffers_away(LL2_MPA), 6);
}
